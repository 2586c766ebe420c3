package northbound

import (
	"slices"

	"github.com/ovnlb/ovnlb/pkg/ovn"
)

// maxVariableBytes bounds the variables that one transaction adds or cleans up. The
// server answers nobody while it commits, and takes about a tenth of a second for a megabyte.
const maxVariableBytes = 2 << 20

func (v VariableChange) size() int { return len(v.Name) + max(len(v.Before), len(v.After)) }

// Split cuts a change that has very many variables down to its next transaction, and reports whether it cut anything.
// New variables go ahead of the rows, and those that no row needs any more follow them. All rows and all new
// values stay together, so a backend leaves an owner in one transaction. want is the Plan that the change leads to.
func (c *Change) Split(want *ovn.Plan) (partial bool) {
	if c.Size() <= maxVariableBytes {
		return false
	}
	// A new variable that a stored row refers to changes that row's flows, but only to backends that are wanted.
	added, rest := takeVariables(c.Variables, func(v VariableChange) bool { return v.Add })
	if len(rest) > 0 {
		*c = Change{Owner: c.Owner, Variables: added}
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
func takeVariables(changes []VariableChange, matches func(VariableChange) bool) (taken []VariableChange, rest map[ovn.Variable]bool) {
	size := 0
	rest = map[ovn.Variable]bool{}
	for _, v := range changes {
		switch {
		case !matches(v):
		case size < maxVariableBytes:
			taken = append(taken, v)
			size += v.size()
		default:
			rest[v.Variable] = true
		}
	}
	return taken, rest
}
