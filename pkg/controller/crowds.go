package controller

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/source"
)

// crowdDelay lets the edits of many rivals share one pass over them all. An address
// that rows give up does not wait for it.
const crowdDelay = 500 * time.Millisecond

// crowds gathers the addresses whose many claimants must be checked again. It is safe for concurrent use.
type crowds struct {
	check func([]lb.Address)

	mu sync.Mutex
	// addresses is nil while no check is due.
	addresses map[lb.Address]bool
}

func (c *crowds) add(addresses []lb.Address) {
	if len(addresses) == 0 {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.addresses == nil {
		c.addresses = map[lb.Address]bool{}
		time.AfterFunc(crowdDelay, func() { c.check(c.take()) })
	}
	for _, address := range addresses {
		c.addresses[address] = true
	}
}

func (c *crowds) take() []lb.Address {
	c.mu.Lock()
	defer c.mu.Unlock()
	addresses := slices.Collect(maps.Keys(c.addresses))
	c.addresses = nil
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
