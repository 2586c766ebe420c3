package controller

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/source"
)

// A pass over the many claimants of an address waits, so that their edits can share it. While a
// namespace's edits go on, each wait is twice the last. An address that rows take or give up does not wait.
const (
	crowdDelay        = 500 * time.Millisecond
	longestCrowdDelay = 16 * crowdDelay
)

// crowds gathers the addresses whose many claimants must be checked again. It is safe for concurrent use.
type crowds struct {
	check func([]lb.Address)

	mu sync.Mutex
	// touched has an entry for each namespace that has a pass due.
	touched map[string]map[lb.Address]bool
}

func newCrowds(check func([]lb.Address)) *crowds {
	return &crowds{check: check, touched: map[string]map[lb.Address]bool{}}
}

// add takes the addresses that an edit in a namespace has touched.
func (c *crowds) add(namespace string, addresses []lb.Address) {
	if len(addresses) == 0 {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.touched[namespace] == nil {
		c.touched[namespace] = map[lb.Address]bool{}
		c.passAfter(crowdDelay, namespace)
	}
	for _, address := range addresses {
		c.touched[namespace][address] = true
	}
}

func (c *crowds) passAfter(delay time.Duration, namespace string) {
	time.AfterFunc(delay, func() {
		addresses := c.take(namespace)
		if len(addresses) > 0 {
			c.check(addresses)
			c.passAfter(min(2*delay, longestCrowdDelay), namespace)
		}
	})
}

// take forgets a namespace that has been quiet since its last pass.
func (c *crowds) take(namespace string) []lb.Address {
	c.mu.Lock()
	defer c.mu.Unlock()
	addresses := slices.Collect(maps.Keys(c.touched[namespace]))
	clear(c.touched[namespace])
	if len(addresses) == 0 {
		delete(c.touched, namespace)
	}
	return addresses
}

// enqueueClaimants checks whoever claims one of some addresses. It locks the store for a few of them at a time.
func (w *writer) enqueueClaimants(addresses []lb.Address) {
	const atOnce = 50
	var impact source.Impact
	for some := range slices.Chunk(addresses, atOnce) {
		w.store.Read(func(c *source.Cluster) {
			for _, address := range some {
				c.AffectClaimsOn(address, &impact)
			}
		})
	}
	if len(impact.Owners) > 0 {
		w.queue.add(task{lane: bulk, cause: causeRival}, impact.Owners...)
	}
}

// enqueueRivals checks whoever shares a claim with owners that have left their VPC.
func (w *writer) enqueueRivals(moved ...lb.Owner) {
	for _, owner := range moved {
		var impact source.Impact
		w.store.Read(func(c *source.Cluster) { c.AffectOwner(owner, &impact) })
		rivals := slices.DeleteFunc(impact.Owners, func(other lb.Owner) bool { return other == owner })
		w.queue.add(task{lane: bulk, cause: causeRival}, rivals...)
		w.crowds.add(owner.Namespace, impact.Crowded)
	}
}
