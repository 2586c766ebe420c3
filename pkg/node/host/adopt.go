package host

import (
	"slices"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/resolve"
)

// OwnersToAdopt returns, by UID, the owners whose past only the table knows after a restart. A refused owner keeps
// the addresses that it has, and a rule that names no VPC stays in its own while its backends show none.
func (p *Planner) OwnersToAdopt() map[string]lb.Owner {
	owners := map[string]lb.Owner{}
	p.resolver.Read(func(index cluster.Index) {
		for request := range cluster.Requests(index) {
			if request.Rule != nil && !request.Rule.Pinned() || resolve.Refuses(index, &request, new(lb.Problems)) {
				owners[string(request.UID)] = request.Owner
			}
		}
	})
	return owners
}

// AdoptedRoles are those of the Sets that Adopt needs. The backends, which are most of the table, are never adopted.
func AdoptedRoles() []Role { return []Role{Frontends, Remote, Restricted, Sources} }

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
