package controller

import (
	"slices"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/source"
)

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
	}
}
