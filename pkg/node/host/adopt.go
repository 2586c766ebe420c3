package host

import (
	"slices"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/resolve"
)

// A refused owner keeps the addresses that it has. After a restart, only the table says which those are.

// RefusedOwners returns the refused owners by UID.
func (p *Planner) RefusedOwners() map[string]lb.Owner {
	refused := map[string]lb.Owner{}
	p.resolver.Read(func(index cluster.Index) {
		for request := range cluster.Requests(index) {
			if resolve.Refuses(index, &request, new(lb.Problems)) {
				refused[string(request.UID)] = request.Owner
			}
		}
	})
	return refused
}

// Adopt lets owners, given by UID, keep their addresses among the stored Frontends. Call it before the first Update.
func (p *Planner) Adopt(owners map[string]lb.Owner, stored map[lb.Address]*Frontend) {
	var vpc string
	p.resolver.Read(func(index cluster.Index) { vpc = index.Options().DefaultVPC })
	byUID := map[string]*lb.Served{}
	for address, f := range stored {
		if _, wanted := owners[f.UID]; !wanted || f.Remote {
			continue
		}
		if byUID[f.UID] == nil {
			byUID[f.UID] = &lb.Served{UID: f.UID, VPC: vpc}
		}
		served := byUID[f.UID]
		served.Addresses = append(served.Addresses, address)
		if f.Restricted {
			served.Restrict(address.Addr(), f.Sources)
		}
	}
	for uid, served := range byUID {
		slices.SortFunc(served.Addresses, lb.Address.Compare)
		p.resolver.Addresses.Restore(owners[uid], *served)
	}
}
