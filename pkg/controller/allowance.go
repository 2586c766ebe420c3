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

// allowances holds what each namespace may still write outside the heavy lane, in
// microseconds of effort. So many middling changes are held back as one large one is.
type allowances map[string]*rate.Limiter

// admit reports whether a job's writes are light, and counts them if so.
func (a allowances) admit(j *job) bool {
	change := &j.changes[0]
	effort := change.Effort()
	switch {
	case j.owner == plan.ClusterOwner():
		return true
	case effort > stepEffort:
		return false
	case j.repair || j.cause == causeFullSync:
		// No tenant has asked for these, and the sooner northd has them all the better.
		return true
	case j.released:
		// Holding back what merely tidies up would cost another recompute.
		effort = change.Growth()
	}
	if a[j.owner.Namespace] == nil {
		a[j.owner.Namespace] = rate.NewLimiter(rate.Limit(lightEffortPerSecond.Microseconds()), int(stepEffort.Microseconds()))
	}
	return a[j.owner.Namespace].AllowN(time.Now(), int(effort.Microseconds()))
}

// tidy forgets the namespaces that have their whole allowance again.
func (a allowances) tidy() {
	maps.DeleteFunc(a, func(_ string, left *rate.Limiter) bool { return left.Tokens() >= float64(left.Burst()) })
}
