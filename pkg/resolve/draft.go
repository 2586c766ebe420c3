package resolve

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// draft is an owner's addresses and backends, before they are joined into
// Frontends. It refers only to objects that never change, and so needs no lock.
type draft struct {
	request cluster.Request
	// served is what the owner has served until now, and stored is what its rows say about its backends.
	served       lb.Served
	stored       Stored
	observations lb.Observations
	topology     *lb.Topology
	backends     []backend
	won          []wonAddress
	// lastLaunchers is what launchers was when the owner was last resolved.
	lastLaunchers, launchers launchers
	// switches counts those of the VPC, if the owner has affinity.
	switches int
	// tuning is a rule's, and timing is the default for its checks.
	tuning cluster.Tuning
	timing lb.Timing
	// weighted means that the backends differ in weight.
	weighted bool
	// overProbed means that the owner is past lb.MaxProbes.
	overProbed bool
	// steered holds the Subnets of the steered addresses.
	steered map[string]*cluster.Subnet
	// host is Resolver.Host. A host has no verdicts, and takes a rule's failing backends from the controller.
	host    string
	failing map[lb.Address]bool
	out     lb.Balancer
}

// wonAddress is a Frontend without its endpoints, and its place among the owner's ports.
type wonAddress struct {
	lb.Frontend
	port int
}

// finish joins the addresses to the backends. It can be called once.
func (d *draft) finish() lb.Balancer {
	d.settleUncertain()
	// Equal addresses keep the order of their slices.
	slices.SortStableFunc(d.backends, func(a, b backend) int { return a.IP.Compare(b.IP) })
	if slices.ContainsFunc(d.won, func(won wonAddress) bool { return won.Locality != lb.Anywhere }) {
		d.followBindings()
	}
	entries, widest := 0, 0
	for _, won := range d.won {
		f := won.Frontend
		f.Endpoints = d.endpointsOf(won)
		length := len(f.Endpoints)
		if d.weighted {
			length = max(length, d.limitWeights(&f))
		}
		entries, widest = entries+length, max(widest, length)
		d.out.Frontends = append(d.out.Frontends, f)
		usable := slices.ContainsFunc(f.Endpoints, func(e lb.Endpoint) bool { return e.State <= lb.Draining })
		if drained := slices.ContainsFunc(f.Endpoints, func(e lb.Endpoint) bool { return e.State == lb.Drained }); !usable && drained {
			d.out.Problems.Addf(lb.NoBackends, "every usable backend of %s has the weight 0; new connections are refused", f.Address)
		} else if !usable && d.request.Rule != nil {
			d.out.Problems.Addf(lb.NoBackends, "%s has no backend that is ready and passes its health check; connections are refused", f.Address)
		}
	}
	d.boundAffinity(entries, widest)
	return d.out
}

// followBindings puts each backend on the node that has its port. When a VM moves,
// the binding is what packets go by, and the objects may follow much later.
func (d *draft) followBindings() {
	for i := range d.backends {
		b := &d.backends[i]
		if b.port == nil {
			continue
		}
		if chassis, bound := d.topology.WithID(d.observations.Binding(b.port.Name).ChassisID); bound {
			b.node = chassis.Name
		}
	}
}

func (d *draft) endpointsOf(won wonAddress) []lb.Endpoint {
	endpoints := make([]lb.Endpoint, 0, len(d.backends))
	for i := range d.backends {
		b := &d.backends[i]
		if b.IP.Is4() != won.Address.Addr().Is4() {
			continue
		}
		target, found := d.targetOf(b, won.port)
		if found {
			endpoints = append(endpoints, d.endpointOf(&won.Frontend, b, target))
		}
	}
	return orderEndpoints(endpoints)
}

// targetOf takes a rule's number from the rule, so that an edit need not wait for the slices.
func (d *draft) targetOf(b *backend, port int) (uint16, bool) {
	if rule := d.request.Rule; rule != nil {
		return rule.Targets[port], rule.Targets[port] != 0
	}
	return b.slice.Target(d.request.Ports[port])
}

func (d *draft) endpointOf(f *lb.Frontend, b *backend, target uint16) lb.Endpoint {
	e := lb.Endpoint{Backend: netip.AddrPortFrom(b.IP, target), State: b.state, Node: b.node}
	if b.port != nil {
		e.Port = b.port.Name
	}
	switch {
	case f.Locality == lb.LocalOnly && b.Node == "":
		e.Node = "" // To Kubernetes, an endpoint without a nodeName is local nowhere.
	case f.Locality == lb.Steered && e.State <= lb.Draining && !b.inSubnet(d.steered[f.Steering.Subnet]):
		e.State = lb.OtherSubnet
	case f.MayBeHinted:
		e.Hints = b.Hints
	}
	if f.Exposure != nil {
		e.Node = b.Node // An endpoint without a nodeName is local nowhere here either.
	}
	switch {
	case d.request.Rule == nil:
	case e.State <= lb.Draining && d.failing[targetOf(&e, f.Address.Protocol).Address]:
		e.State = lb.Failing
	case d.host != "":
	case e.State <= lb.Draining:
		d.checkHealth(&e, b, f.Address.Protocol)
	case e.State == lb.NotReady:
		d.keepFailure(&e, f.Address.Protocol)
	}
	applyWeight(&e, b.weight, f)
	return e
}

// orderEndpoints gives the order that lb.Frontend promises. Equal copies keep the order that they have.
func orderEndpoints(endpoints []lb.Endpoint) []lb.Endpoint {
	slices.SortStableFunc(endpoints, func(a, b lb.Endpoint) int {
		return cmp.Or(a.Backend.Compare(b.Backend), cmp.Compare(a.State, b.State))
	})
	type copyOn struct {
		backend netip.AddrPort
		node    string
	}
	seen := map[copyOn]bool{}
	kept := endpoints[:0]
	for _, e := range endpoints {
		if len(kept) > 0 && kept[len(kept)-1].Backend == e.Backend {
			seen[copyOn{e.Backend, kept[len(kept)-1].Node}] = true
			if seen[copyOn{e.Backend, e.Node}] {
				continue
			}
		}
		kept = append(kept, e)
	}
	return kept
}
