package resolve

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// Changes collects what a node's loop must resolve again. The zero value is ready to use.
type Changes struct {
	All    bool
	Owners map[lb.Owner]bool
	// The other fields are those of cluster.Impact.
	Claims          []lb.Address
	Addresses       []netip.Addr
	NodesChanged    bool
	HostPodsChanged bool
}

// maxChanges bounds the Changes that pile up while a loop cannot write. Past it, every owner is resolved again.
const maxChanges = 10_000

// Add records what a change to the cluster has affected.
func (c *Changes) Add(impact *cluster.Impact) {
	if c.All || impact.Everything || len(c.Owners)+len(c.Claims)+len(c.Addresses) > maxChanges {
		*c = Changes{All: true}
		return
	}
	for _, owner := range impact.Owners {
		remember(&c.Owners, owner, true)
	}
	c.Claims = append(c.Claims, impact.Claims...)
	c.Addresses = append(c.Addresses, impact.Addresses...)
	c.NodesChanged = c.NodesChanged || impact.NodesChanged
	c.HostPodsChanged = c.HostPodsChanged || impact.HostPodsChanged
}

// Expiries holds the times at which some owners must be resolved again. See Result.Expires.
type Expiries map[lb.Owner]time.Time

// Note records when a Result expires, if it does.
func (e Expiries) Note(result *Result) {
	if result.Expires.IsZero() {
		delete(e, result.Owner)
		return
	}
	e[result.Owner] = result.Expires
}

// Due returns the owners whose Results have expired.
func (e Expiries) Due(now time.Time) []lb.Owner {
	var owners []lb.Owner
	for owner, at := range e {
		if !now.Before(at) {
			owners = append(owners, owner)
		}
	}
	return owners
}

// Next returns the first of the times, if there is any.
func (e Expiries) Next() (time.Time, bool) {
	if len(e) == 0 {
		return time.Time{}, false
	}
	return slices.MinFunc(slices.Collect(maps.Values(e)), time.Time.Compare), true
}
