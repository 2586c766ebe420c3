package controller

import (
	"maps"
	"time"

	"golang.org/x/time/rate"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/object"
	"github.com/ovnlb/ovnlb/pkg/plan"
	"github.com/ovnlb/ovnlb/pkg/resolve"
)

const (
	// mostLightEntries bounds an owner that is decided in the other owners' way. It takes some tens of milliseconds.
	mostLightEntries = 20_000
	// lightEffortPerSecond is how much of northd's time one namespace's writes may take without waiting for it.
	lightEffortPerSecond = 400 * time.Millisecond
	// northd reads a VPC's whole group again for each transaction that adds a row or deletes one,
	// so a namespace may have only so many of those. The heavy lane gathers the rest into a few.
	lightRegroupsPerSecond = 20
)

// isLarge reports whether even deciding an owner is heavy work.
func (w *writer) isLarge(owner lb.Owner) bool {
	if owner == plan.ClusterOwner() {
		return false
	}
	entries := w.session.Entries(owner)
	w.store.Lend(func(index object.Index) { entries = max(entries, resolve.World{Index: index}.Entries(owner)) })
	return entries > mostLightEntries
}

// allowance is what one namespace may still write outside the heavy lane.
// So many middling changes are held back as one large one is.
type allowance struct {
	// effort counts microseconds.
	effort, regroups *rate.Limiter
}

type allowances map[string]allowance

// admit reports whether a job's writes are light, and counts them if so.
func (a allowances) admit(j *job) bool {
	change := &j.changes[0]
	effort := change.Effort()
	switch {
	case j.owner == plan.ClusterOwner():
		return true
	case effort > stepEffort:
		return false
	case j.repair || j.catchesUp:
		// No tenant has asked for these, and the sooner northd has them all the better.
		return true
	case j.released:
		// Holding back what merely tidies up would cost another recompute.
		effort = change.Growth()
	}
	left := a.of(j.owner.Namespace)
	if change.Regroups() && !j.released && !left.regroups.Allow() {
		return false
	}
	return left.effort.AllowN(time.Now(), int(effort.Microseconds()))
}

func (a allowances) of(namespace string) allowance {
	if _, known := a[namespace]; !known {
		a[namespace] = allowance{
			effort:   rate.NewLimiter(rate.Limit(lightEffortPerSecond.Microseconds()), int(stepEffort.Microseconds())),
			regroups: rate.NewLimiter(lightRegroupsPerSecond, lightRegroupsPerSecond),
		}
	}
	return a[namespace]
}

// tidy forgets the namespaces that have their whole allowance again.
func (a allowances) tidy() {
	isFull := func(left *rate.Limiter) bool { return left.Tokens() >= float64(left.Burst()) }
	maps.DeleteFunc(a, func(_ string, left allowance) bool { return isFull(left.effort) && isFull(left.regroups) })
}
