package northbound

import (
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
	// A variable that a stored row refers to changes that row's flows, but only to backends that are wanted.
	isSet := func(v VariableChange) bool { return !v.Remove }
	if end := chunkEnd(c.Variables, isSet); end < len(c.Variables) {
		*c = Change{Owner: c.Owner, Variables: slices.DeleteFunc(c.Variables[:end], func(v VariableChange) bool { return v.Remove })}
		return true
	}
	used := want.VariablesInUse()
	isUnused := func(v VariableChange) bool { return v.Remove && !used[v.Name] }
	end := chunkEnd(c.Variables, isUnused)
	if end == len(c.Variables) {
		return false
	}
	needed := slices.DeleteFunc(c.Variables[end:], isUnused)
	c.Variables = c.Variables[:end+len(needed)]
	return true
}

// chunkEnd returns the index of the first matching change that does not fit in one transaction with the earlier
// ones, or len(changes) if all fit. The changes are sorted by chassis.
func chunkEnd(changes []VariableChange, matches func(VariableChange) bool) int {
	size, chassis := 0, ""
	for i, v := range changes {
		if !matches(v) {
			continue
		}
		if size >= maxVariableBytes && v.Chassis != chassis {
			return i
		}
		size, chassis = size+v.size(), v.Chassis
	}
	return len(changes)
}
