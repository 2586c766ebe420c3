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
}

// steering is what one Service needs of the node, whatever its bridges look like.
type steering struct {
	uid     string
	refused bool
	// entries are as they were last decided, or found on a bridge, before any refusal.
	entries []entry
	locals  []local
	// guards stand in for the entries of a refused Service that has none.
	guards   []entry
	networks map[string]network
}

// entry is one steered address.
type entry struct {
	address    lb.Address
	subnet     string
	restricted bool
	sources    []netip.Prefix
	hasBackend bool
}

// local is a backend on this node.
type local struct {
	port, subnet string
	ip           netip.Addr
	mac          lb.MAC
}

// network is a Subnet and its Vlan, which is nil if it does not exist.
type network struct {
	subnet *object.Subnet
	vlan   *object.Vlan
}

// NewPlanner returns a Planner that remembers nothing, as a daemon's does when it starts.
func NewPlanner(node string, read decide.Reader) *Planner {
	return &Planner{node: node, read: read, services: map[lb.Owner]*steering{}, rules: map[lb.Owner]bool{}}
}

// Changes says whom to decide anew. Contesting rules always are.
type Changes struct {
	All    bool
	Owners []lb.Owner
	// PortsPending means that the IP objects of PortScope are still being listed, so no
	// contest can be judged. The Services concerned stay as they are until an Update of All.
	PortsPending bool
}

// maxDecisions bounds how often rivals can bring one owner round again in an Update.
const maxDecisions = 8

// Update decides the owners that may have changed, and reports whether Plan may now differ.
func (p *Planner) Update(changes Changes) bool {
	var contests map[lb.Owner]contest
	services := slices.Clone(changes.Owners)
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

	changed := false
	for owner := range queue.drain {
		var shift plan.Shift
		switch {
		case waiting[owner]:
		case !owner.Kind.IsRule():
			before := p.services[owner]
			shift = p.decideService(owner)
			changed = changed || !reflect.DeepEqual(before, p.services[owner])
		case p.rules[owner] && !changes.PortsPending:
			_, contesting := contests[owner]
			shift = p.decideRule(owner, contesting)
		}
		queue.add(shift.Rivals...)
		queue.add(p.claimantsOf(shift.Released)...)
	}
	return changed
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
		delete(p.services, owner)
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
	p.services[owner] = next
	return p.memory.Apply(owner, &d.Plan)
}

// take keeps what a Decision means for one node.
func (s *steering) take(d *decide.Decision, node string) {
	seen := map[local]bool{}
	for f := range d.Steered() {
		e := entry{address: f.Address, subnet: f.Steering.Subnet, restricted: f.Steering.Restricted, sources: f.Steering.Sources}
		selector := lb.NewSelector(f)
		e.hasBackend = selector.HasLocal(node)
		s.entries = append(s.entries, e)
		for _, endpoint := range f.Endpoints {
			backend := local{port: endpoint.Port, subnet: e.subnet, ip: endpoint.Backend.Addr()}
			if endpoint.Node == node && endpoint.State <= lb.Draining && !seen[backend] {
				seen[backend] = true
				s.locals = append(s.locals, backend)
			}
		}
	}
}

// complete looks up what is not the Service's own, and so stays current while it is frozen.
func (s *steering) complete(index object.Index, service *object.Service) {
	if s.refused && len(s.entries) == 0 && maySteer(service) {
		s.guards = guardsOf(index, service)
	}
	s.networks = map[string]network{}
	for _, e := range slices.Concat(s.entries, s.guards) {
		if subnet := object.Get[*object.Subnet](index, object.Name{Name: e.subnet}); subnet != nil {
			s.networks[e.subnet] = networkOf(index, subnet)
		}
	}
	for i, backend := range s.locals {
		s.locals[i].mac = lb.MAC{}
		if port := object.Get[*object.Port](index, object.Name{Name: backend.port}); port != nil && slices.Contains(port.IPs, backend.ip) {
			s.locals[i].mac = port.MAC
		}
	}
}

func networkOf(index object.Index, subnet *object.Subnet) network {
	return network{subnet, object.Get[*object.Vlan](index, object.Name{Name: subnet.Vlan})}
}

// guardsOf returns the addresses of a refused Service that has source ranges. It may have rows
// in OVN, so frames may reach the host, where kube-proxy enforces the ranges, and nothing else.
func guardsOf(index object.Index, service *object.Service) []entry {
	if len(service.SourceRanges) == 0 {
		return nil
	}
	var guards []entry
	for _, vip := range service.VIPs {
		for _, subnet := range index.SubnetsAt(vip.IP) {
			if vip.Origin != lb.IngressIP || !subnet.Steerable() {
				continue
			}
			for _, port := range service.Ports {
				guards = append(guards, entry{address: port.At(vip.IP), subnet: subnet.Name})
			}
		}
	}
	return guards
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
