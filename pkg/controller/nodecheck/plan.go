// Package nodecheck hands rules' health checks to the daemons, in one NodeCheck for each node.
package nodecheck

import (
	"cmp"
	"maps"
	"slices"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// maxBytes keeps a NodeCheck well within etcd's 1.5 MiB, whatever the lengths of its names.
const maxBytes = 1_200_000

// assignment is the checks that one node is to run.
type assignment struct {
	checks []lb.Check
	// full means that there was no room for some.
	full bool
}

// assign takes the rules' checks round robin, so that a large rule leaves the others theirs when a node is full.
func assign(byRule map[lb.Owner][]lb.Check) assignment {
	var a assignment
	taken, probes, bytes := map[lb.Check]bool{}, map[lb.Probe]bool{}, 0
	rules := slices.SortedFunc(maps.Keys(byRule), lb.Owner.Compare)
	for round := 0; len(rules) > 0; round++ {
		rules = slices.DeleteFunc(rules, func(rule lb.Owner) bool { return round >= len(byRule[rule]) })
		for _, rule := range rules {
			check := byRule[rule][round]
			if taken[check] {
				continue
			}
			bytes += sizeOf(check, !probes[check.Probe])
			if len(a.checks) == lb.MaxNodeChecks || bytes > maxBytes {
				a.full = true
				return a
			}
			taken[check], probes[check.Probe] = true, true
			a.checks = append(a.checks, check)
		}
	}
	return a
}

// sizeOf estimates a check's bytes in the spec and in the status.
func sizeOf(check lb.Check, withProbe bool) int {
	size := 240 + len(check.Port) + 2*len(check.Backend.String())
	if withProbe {
		// JSON can take six bytes for a character of the path.
		size += 220 + 6*len(check.HTTP.Path) + len(check.HTTP.Host)
	}
	return size
}

// isStored reports whether a NodeCheck lists exactly the assignment. A node with no checks needs no object.
func (a assignment) isStored(stored *cluster.NodeCheck) bool {
	stored = cmp.Or(stored, &cluster.NodeCheck{})
	isMissing := func(check lb.Check) bool { return stored.Checks[check] == lb.Health{} }
	return a.full == stored.Full && len(a.checks) == len(stored.Checks) && !slices.ContainsFunc(a.checks, isMissing)
}

// byNode groups a rule's checks by node, in a stable order.
func byNode(checks map[lb.Check]string) map[string][]lb.Check {
	nodes := map[string][]lb.Check{}
	for check, node := range checks {
		nodes[node] = append(nodes[node], check)
	}
	for _, own := range nodes {
		slices.SortFunc(own, func(a, b lb.Check) int {
			return cmp.Or(a.Backend.Compare(b.Backend), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Port, b.Port))
		})
	}
	return nodes
}
