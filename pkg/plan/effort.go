package plan

import (
	"slices"
	"strings"
	"time"
)

// The effort of a write is about how long northd and the southbound server take for it on the
// machine of docs/performance.md. Nobody else's change gets through them in that time.
const (
	// flowEffort is for one logical flow that comes or goes.
	flowEffort = 250 * time.Microsecond
	// flowsPerKey is what one key of a row makes, apart from any flows for its backends.
	flowsPerKey = 2
	// textEffort is for one byte of a row, all of which is sent again when any of it changes.
	textEffort = 130 * time.Nanosecond
	// variableEffort is for one byte of a template variable.
	variableEffort = 400 * time.Nanosecond
)

const optionAffinity = "affinity_timeout"

// RowEffort estimates the effort of changing a row. Either side may be nil.
func RowEffort(before, after *Row) time.Duration {
	switch {
	case before == nil && after == nil:
		return 0
	case before == nil:
		return after.effort()
	case after == nil:
		return before.effort()
	case before.Options[optionAffinity] != after.Options[optionAffinity] || !slices.Equal(before.SelectionFields, after.SelectionFields):
		// These are in the text of every flow.
		return before.effort() + after.effort()
	}
	var effort time.Duration
	for key, list := range after.VIPs {
		earlier, had := before.VIPs[key]
		switch {
		case !had:
			effort += after.keyEffort(key)
		case earlier == list:
			effort += time.Duration(len(key)+len(list)) * textEffort
		default:
			effort += after.effortOf(len(key)+len(list), func() int { return countUnshared(earlier, list) })
		}
	}
	for key := range before.VIPs {
		if _, kept := after.VIPs[key]; !kept {
			effort += before.keyEffort(key)
		}
	}
	return effort
}

// VariableEffort estimates the effort of writing a variable, without the recompute that any such write costs.
func VariableEffort(name, value string) time.Duration {
	return time.Duration(len(name)+len(value)) * variableEffort
}

// effort is that of adding or deleting the whole row.
func (r *Row) effort() time.Duration {
	var effort time.Duration
	for key := range r.VIPs {
		effort += r.keyEffort(key)
	}
	return effort
}

// keyEffort is that of adding or deleting one key.
func (r *Row) keyEffort(key string) time.Duration {
	list := r.VIPs[key]
	return r.effortOf(len(key)+len(list), func() int { return strings.Count(list, ",") + 1 })
}

// effortOf is for one key that changes. It counts the backends that change only if they have flows of their own.
func (r *Row) effortOf(bytes int, backends func() int) time.Duration {
	flows := flowsPerKey
	switch {
	case r.Options[optionAffinity] != "":
		flows += 2 * backends()
	case r.PrefersLocal():
		// Each node with a backend has a flow, and there are no more such nodes than backends.
		flows += backends()
	}
	return time.Duration(flows)*flowEffort + time.Duration(bytes)*textEffort
}

// countUnshared counts the backends that are in only one of two lists.
func countUnshared(a, b string) int {
	alone := map[string]bool{}
	for backend := range strings.SplitSeq(a+","+b, ",") {
		if alone[backend] {
			delete(alone, backend)
		} else {
			alone[backend] = true
		}
	}
	return len(alone)
}
