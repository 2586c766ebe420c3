package underlay

import (
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"time"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/resolve"
)

// Planner works out one node's flows for the Services that have an ingress IP. It locks
// the cluster's objects for only one owner at a time, and is not safe for concurrent use.
type Planner struct {
	node     string
	resolver resolve.Resolver
	services map[lb.Owner]*steering
	// rules caches the last result of indexRules.
	rules map[lb.Owner]lb.Served
	// concerned maps an IP to the sorted Services that have it as a VIP or as an endpoint.
	concerned map[netip.Addr][]lb.Owner
	// changed holds the IPs whose flows may differ since Update last returned.
	changed  map[netip.Addr]bool
	expiries resolve.Expiries
}

// NewPlanner returns a Planner with no state, as at a daemon's start.
func NewPlanner(node string, read resolve.Reader) *Planner {
	return &Planner{
		node: node, resolver: resolve.Resolver{Read: read, Addresses: &resolve.AddressIndex{}, Observations: lb.Observed{}},
		services: map[lb.Owner]*steering{}, concerned: map[netip.Addr][]lb.Owner{}, changed: map[netip.Addr]bool{},
		expiries: resolve.Expiries{},
	}
}

// Update resolves the Services that may have changed, and returns the IPs for which PlanAt may now differ.
func (p *Planner) Update(changes resolve.Changes) []netip.Addr {
	owners := slices.AppendSeq(p.resolver.Wanting(append(p.indexRules(), changes.Claims...)), maps.Keys(changes.Owners))
	owners = append(owners, p.expiries.Due(p.resolver.Now)...)
	for _, ip := range changes.Addresses {
		owners = append(owners, p.concerned[ip]...)
	}
	if changes.All {
		owners = append(owners, p.resolver.Addresses.Owners()...)
		p.resolver.Read(func(index cluster.Index) {
			for s := range cluster.All[*cluster.Service](index) {
				owners = append(owners, s.Owner())
			}
		})
	}
	// A Service reports conflicts only when its UID, VPC or refusal changes, or it loses an address. So this ends.
	for len(owners) > 0 {
		var conflicts []lb.Address
		slices.SortFunc(owners, lb.Owner.Compare)
		for _, owner := range slices.Compact(owners) {
			if owner.Kind == lb.Service {
				conflicts = append(conflicts, p.resolve(owner)...)
			}
		}
		owners = p.resolver.Wanting(conflicts)
	}
	changed := slices.Collect(maps.Keys(p.changed))
	p.changed = map[netip.Addr]bool{}
	return changed
}

// resolve updates one Service's steering, and returns the addresses that other owners may now win or lose.
func (p *Planner) resolve(owner lb.Owner) []lb.Address {
	result := p.resolver.Resolve(owner, resolve.Stored{Serves: p.services[owner].hasLocal})
	p.resolver.Addresses.Update(&result)
	p.expiries.Note(&result)
	var next *steering
	p.resolver.Read(func(index cluster.Index) {
		if service := cluster.Get[*cluster.Service](index, cluster.Name{Namespace: owner.Namespace, Name: owner.Name}); maySteer(service) {
			next = newSteering(index, service, &result.Balancer, p.node)
		}
	})
	p.set(owner, next)
	return result.Conflicts
}

func maySteer(s *cluster.Service) bool { return s != nil && s.ExternalLocal && s.Has(lb.IngressIP) }

// set replaces a Service's steering. next is nil if the Service is not steered.
func (p *Planner) set(owner lb.Owner, next *steering) {
	before := p.services[owner]
	if reflect.DeepEqual(before, next) {
		return
	}
	for _, ip := range before.differences(next) {
		p.changed[ip] = true
	}
	for _, ip := range before.ips() {
		p.concerned[ip] = slices.DeleteFunc(p.concerned[ip], func(other lb.Owner) bool { return other == owner })
		if len(p.concerned[ip]) == 0 {
			delete(p.concerned, ip)
		}
	}
	for _, ip := range next.ips() {
		at, _ := slices.BinarySearchFunc(p.concerned[ip], owner, lb.Owner.Compare)
		p.concerned[ip] = slices.Insert(p.concerned[ip], at, owner)
	}
	p.services[owner] = next
	if next == nil {
		delete(p.services, owner)
	}
}

// SetTime gives the time for the next Update, and reports whether that is needed even if no object has changed.
func (p *Planner) SetTime(now time.Time) (due bool) {
	p.resolver.Now = now
	return len(p.expiries.Due(now)) > 0
}

// NextExpiry returns when SetTime will next report an Update as needed, if it will.
func (p *Planner) NextExpiry() (time.Time, bool) { return p.expiries.Next() }
