package flow

import (
	"maps"
	"net/netip"
	"reflect"
	"slices"

	"github.com/ovnlb/ovnlb/pkg/decide"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/object"
	"github.com/ovnlb/ovnlb/pkg/plan"
)

// Planner follows, for one node, the Decisions about the Services that may be steered and the
// rules that contest their addresses. It borrows the objects for one owner at a time, and is not safe for concurrent use.
type Planner struct {
	node string
	read decide.Reader
	// memory stands in for the northbound database, which says who holds an address.
	memory   decide.Memory
	services map[lb.Owner]*steering
	rules    map[lb.Owner]bool
	// concerned holds, sorted, the Services that have an IP as a VIP or as an endpoint.
	concerned map[netip.Addr][]lb.Owner
	// changed holds the IPs whose flows may differ since Update last returned.
	changed map[netip.Addr]bool
}

// NewPlanner returns a Planner that remembers nothing, as a daemon's does when it starts.
func NewPlanner(node string, read decide.Reader) *Planner {
	return &Planner{
		node: node, read: read,
		services: map[lb.Owner]*steering{}, rules: map[lb.Owner]bool{},
		concerned: map[netip.Addr][]lb.Owner{}, changed: map[netip.Addr]bool{},
	}
}

// Changes says whom to decide anew. Contesting rules always are.
type Changes struct {
	All    bool
	Owners []lb.Owner
	// Addresses are those of the ports and nodes that have changed.
	Addresses []netip.Addr
	// PortsPending means that the IP objects of PortScope are still being listed, so no
	// contest can be judged. The Services concerned stay as they are until an Update of All.
	PortsPending bool
}

// maxDecisions bounds how often rivals can bring one owner round again in an Update.
const maxDecisions = 8

// Update decides the owners that may have changed, and returns the IPs for which PlanAt may now differ.
func (p *Planner) Update(changes Changes) []netip.Addr {
	var contests map[lb.Owner]contest
	services := slices.Clone(changes.Owners)
	for _, ip := range changes.Addresses {
		services = append(services, p.concerned[ip]...)
	}
	p.read(func(index object.Index) {
		contests = p.contests(index)
		if changes.All {
			services = slices.AppendSeq(candidates(index), maps.Keys(p.services))
		}
	})
	var queue worklist
	waiting := map[lb.Owner]bool{}
	for rule, c := range contests {
		p.rules[rule] = true
		services = append(services, c.services...)
		for _, service := range c.services {
			waiting[service] = changes.PortsPending
		}
	}
	if !changes.PortsPending {
		queue.add(slices.SortedFunc(maps.Keys(p.rules), lb.Owner.Compare)...)
	}
	slices.SortFunc(services, lb.Owner.Compare)
	queue.add(services...)

	for owner := range queue.drain {
		var shift plan.Shift
		switch {
		case waiting[owner]:
		case !owner.Kind.IsRule():
			shift = p.decideService(owner)
		case p.rules[owner] && !changes.PortsPending:
			_, contesting := contests[owner]
			shift = p.decideRule(owner, contesting)
		}
		queue.add(shift.Rivals...)
		queue.add(p.claimantsOf(shift.Released)...)
		queue.add(p.claimantsOf(p.claimedBy(shift.Moved))...)
	}
	changed := slices.Collect(maps.Keys(p.changed))
	p.changed = map[netip.Addr]bool{}
	return changed
}

// set replaces what a Service needs, which is nil if it needs nothing.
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

func candidates(index object.Index) []lb.Owner {
	var owners []lb.Owner
	for s := range object.All[*object.Service](index) {
		if maySteer(s) {
			owners = append(owners, s.Owner())
		}
	}
	return owners
}

func maySteer(s *object.Service) bool { return s != nil && s.ExternalLocal && s.Has(lb.IngressIP) }

func (p *Planner) claimedBy(owners []lb.Owner) []lb.Address {
	var addresses []lb.Address
	for _, owner := range owners {
		p.read(func(index object.Index) {
			request, _ := object.RequestOf(index, owner)
			for address := range request.Addresses() {
				addresses = append(addresses, address)
			}
		})
	}
	return addresses
}

func (p *Planner) claimantsOf(addresses []lb.Address) []lb.Owner {
	if len(addresses) == 0 {
		return nil
	}
	var owners []lb.Owner
	p.read(func(index object.Index) {
		for _, address := range addresses {
			for _, claim := range index.ClaimsOn(address) {
				owners = append(owners, claim.Claimant.Request().Owner)
			}
		}
	})
	return owners
}

func (p *Planner) decide(owner lb.Owner, read decide.Reader) decide.Decision {
	return decide.World{Read: read, Database: &p.memory, Observations: lb.Observed{}}.Decide(owner)
}

func (p *Planner) decideService(owner lb.Owner) plan.Shift {
	var service *object.Service
	p.read(func(index object.Index) {
		service = object.Get[*object.Service](index, object.Name{Namespace: owner.Namespace, Name: owner.Name})
	})
	before := p.services[owner]
	if before == nil && !maySteer(service) {
		return plan.Shift{}
	}
	d := p.decide(owner, p.read)
	if !d.Frozen && !maySteer(service) {
		p.set(owner, nil)
		return p.memory.Apply(owner, &plan.Plan{})
	}
	next := &steering{uid: d.Balancer.UID, refused: d.Balancer.Refused}
	if d.Frozen {
		next.locals = slices.Clone(before.locals)
		next.entries = slices.DeleteFunc(slices.Clone(before.entries), func(e entry) bool { return slices.Contains(d.Yielded, e.address) })
	} else {
		next.take(&d, p.node)
	}
	p.read(func(index object.Index) { next.complete(index, service) })
	p.set(owner, next)
	if !d.Frozen {
		// The rows are kept to say who holds an address, which their options do not.
		for _, row := range d.Plan.Rows {
			row.Options = nil
		}
	}
	return p.memory.Apply(owner, &d.Plan)
}

// worklist is a queue in which an owner waits once at a time, and at most maxDecisions times.
type worklist struct {
	owners  []lb.Owner
	waiting map[lb.Owner]bool
	turns   map[lb.Owner]int
}

func (w *worklist) add(owners ...lb.Owner) {
	if w.waiting == nil {
		w.waiting, w.turns = map[lb.Owner]bool{}, map[lb.Owner]int{}
	}
	for _, owner := range owners {
		if !w.waiting[owner] && w.turns[owner] < maxDecisions {
			w.waiting[owner] = true
			w.turns[owner]++
			w.owners = append(w.owners, owner)
		}
	}
}

// drain also yields the owners that are added meanwhile.
func (w *worklist) drain(yield func(lb.Owner) bool) {
	for len(w.owners) > 0 {
		owner := w.owners[0]
		w.owners = w.owners[1:]
		delete(w.waiting, owner)
		if !yield(owner) {
			return
		}
	}
}
