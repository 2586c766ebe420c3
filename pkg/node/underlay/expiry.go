package underlay

import (
	"maps"
	"slices"
	"time"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

// expiries holds the times at which some Services must be resolved again. See resolve.Result.Expires.
type expiries map[lb.Owner]time.Time

func (e expiries) set(owner lb.Owner, at time.Time) {
	if at.IsZero() {
		delete(e, owner)
		return
	}
	e[owner] = at
}

func (e expiries) due(now time.Time) []lb.Owner {
	var owners []lb.Owner
	for owner, at := range e {
		if !now.Before(at) {
			owners = append(owners, owner)
		}
	}
	return owners
}

// SetTime gives the time for the next Update, and reports whether that is needed even if no object has changed.
func (p *Planner) SetTime(now time.Time) (due bool) {
	p.resolver.Now = now
	return len(p.expiries.due(now)) > 0
}

// NextExpiry returns when SetTime will next report an Update as needed, if it will.
func (p *Planner) NextExpiry() (time.Time, bool) {
	if len(p.expiries) == 0 {
		return time.Time{}, false
	}
	return slices.MinFunc(slices.Collect(maps.Values(p.expiries)), time.Time.Compare), true
}
