package northbound

import (
	"cmp"
	"slices"

	"github.com/ovnlb/ovnlb/pkg/ovn"
)

// maxVariableBytes bounds the variables that one transaction sets or cleans up. The
// server answers nobody while it commits, and takes about a tenth of a second for a megabyte.
const maxVariableBytes = 2 << 20

func (v VariableChange) size() int { return len(v.Name) + max(len(v.Before), len(v.After)) }

// Split cuts a change that has very many variables down to its next transaction, and reports whether it cut anything.
// The variables that are set go ahead of the rows, and those that no row needs any more follow them. All rows stay
// together, and so do the variables of a chassis. A backend is in its own node's variables and in the rows, so it
// leaves them all in one transaction, unless so many others change with it. want is the Plan that the change leads to.
func (c *Change) Split(want *ovn.Plan) (partial bool) {
	if c.Size() <= maxVariableBytes {
		return false
	}
	slices.SortStableFunc(c.Variables, func(a, b VariableChange) int { return cmp.Compare(a.Chassis, b.Chassis) })
	// A variable that a stored row refers to changes that row's flows, but only to backends that are wanted.
	set, rest := takeVariables(c.Variables, func(v VariableChange) bool { return !v.Remove })
	if len(rest) > 0 {
		*c = Change{Owner: c.Owner, Variables: set}
		return true
	}
	used := want.VariablesInUse()
	_, rest = takeVariables(c.Variables, func(v VariableChange) bool { return v.Remove && !used[v.Name] })
	if len(rest) == 0 {
		return false
	}
	c.Variables = slices.DeleteFunc(c.Variables, func(v VariableChange) bool { return rest[v.Variable] })
	return true
}

// takeVariables divides the changes that match into those that fit in one transaction and the rest.
// They must be sorted by chassis.
func takeVariables(changes []VariableChange, matches func(VariableChange) bool) (taken []VariableChange, rest map[ovn.Variable]bool) {
	size := 0
	rest = map[ovn.Variable]bool{}
	for _, v := range changes {
		switch {
		case !matches(v):
		case size < maxVariableBytes || v.Chassis == taken[len(taken)-1].Chassis:
			taken = append(taken, v)
			size += v.size()
		default:
			rest[v.Variable] = true
		}
	}
	return taken, rest
}
