package underlay

import (
	"maps"
	"net/netip"
	"reflect"
	"slices"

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
	expiries expiries
}

// NewPlanner returns a Planner with no state, as at a daemon's start.
func NewPlanner(node string, read resolve.Reader) *Planner {
	return &Planner{
		node: node, resolver: resolve.Resolver{Read: read, Addresses: &resolve.AddressIndex{}, Observations: lb.Observed{}},
		services: map[lb.Owner]*steering{}, concerned: map[netip.Addr][]lb.Owner{}, changed: map[netip.Addr]bool{},
		expiries: expiries{},
	}
}

// Changes collects what the next Update must resolve again. The zero value is ready to use.
type Changes struct {
	All    bool
	owners map[lb.Owner]bool
	claims []lb.Address
	// addresses are those of the ports and nodes that have changed.
	addresses []netip.Addr
}

// maxChanges bounds the Changes that pile up while Open vSwitch is down. Past it, every Service is resolved again.
const maxChanges = 10_000

// Add records what a change to the cluster has affected.
func (c *Changes) Add(impact *cluster.Impact) {
	if c.All || impact.Everything || len(c.owners)+len(c.claims)+len(c.addresses) > maxChanges {
		*c = Changes{All: true}
		return
	}
	if c.owners == nil {
		c.owners = map[lb.Owner]bool{}
	}
	for _, owner := range impact.Owners {
		c.owners[owner] = true
	}
	c.claims = append(c.claims, impact.Claims...)
	c.addresses = append(c.addresses, impact.Addresses...)
}

// Update resolves the Services that may have changed, and returns the IPs for which PlanAt may now differ.
func (p *Planner) Update(changes Changes) []netip.Addr {
	owners := slices.AppendSeq(p.resolver.Wanting(append(p.indexRules(), changes.claims...)), maps.Keys(changes.owners))
	owners = append(owners, p.expiries.due(p.resolver.Now)...)
	for _, ip := range changes.addresses {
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
	p.expiries.set(owner, result.Expires)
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
