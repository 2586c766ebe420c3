package resolve

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// AddressIndex caches what each owner serves, and who serves each address. A sync loop fills it from the stored rows or
// flows, and then updates it with every Result. So it survives a wipe of the database, and covers owners that have no
// rows. The zero value is empty. It is safe for concurrent use.
type AddressIndex struct {
	mu      sync.Mutex
	entries map[lb.Owner]*entry
	// owners has slices that are replaced and never changed, so they can be handed out.
	owners map[lb.Address][]lb.Owner
}

// entry never changes once it is in the index.
type entry struct {
	lb.Served
	// refusedSpec identifies, by pointer, the version of the object that was refused. It is nil for an accepted one.
	refusedSpec *cluster.Identity
	launchers   launchers
}

// Restore replaces what an owner serves with what its stored rows or flows say.
func (x *AddressIndex) Restore(owner lb.Owner, served lb.Served) {
	x.set(owner, &entry{Served: served, launchers: cmp.Or(x.get(owner), &entry{}).launchers})
}

// Update records a Result. The caller must then requeue the owners that want its Conflicts; see Resolver.Wanting.
func (x *AddressIndex) Update(result *Result) { x.set(result.Owner, result.entry) }

// Forget removes an owner.
func (x *AddressIndex) Forget(owner lb.Owner) { x.set(owner, nil) }

func (x *AddressIndex) set(owner lb.Owner, next *entry) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.entries == nil {
		x.entries, x.owners = map[lb.Owner]*entry{}, map[lb.Address][]lb.Owner{}
	}
	before, after := cmp.Or(x.entries[owner], &entry{}), cmp.Or(next, &entry{})
	x.entries[owner] = next
	if next == nil {
		delete(x.entries, owner)
	}
	for _, address := range before.Addresses {
		if after.Has(address) {
			continue
		}
		x.owners[address] = slices.DeleteFunc(slices.Clone(x.owners[address]), func(other lb.Owner) bool { return other == owner })
		if len(x.owners[address]) == 0 {
			delete(x.owners, address)
		}
	}
	for _, address := range after.Addresses {
		if !before.Has(address) {
			x.owners[address] = append(slices.Clip(x.owners[address]), owner)
		}
	}
}

// get returns nil for an owner of which nothing is known.
func (x *AddressIndex) get(owner lb.Owner) *entry {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.entries[owner]
}

// Served returns what an owner is known to serve. The caller must not change its slices and maps.
func (x *AddressIndex) Served(owner lb.Owner) lb.Served { return cmp.Or(x.get(owner), &entry{}).Served }

// Serving returns the owners, in any VPC, that serve an address.
func (x *AddressIndex) Serving(address lb.Address) []lb.Owner {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.owners[address]
}

// Owners returns, in no order, every owner of which something is known.
func (x *AddressIndex) Owners() []lb.Owner {
	x.mu.Lock()
	defer x.mu.Unlock()
	return slices.Collect(maps.Keys(x.entries))
}
