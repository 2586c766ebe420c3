package source

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/ovnlb/ovnlb/pkg/apis"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// Resolve returns what an owner should have. For one that does not exist, that is nothing.
func (c *Cluster) Resolve(owner lb.Owner, home Homes) lb.Balancer {
	r := resolver{Cluster: c, home: home, self: c.claimant(owner), out: lb.Balancer{Owner: owner}}
	switch o := r.self.(type) {
	case *Service:
		r.service(o)
	case *Rule:
		r.rule(o)
	}
	return r.out
}

// resolver builds the Balancer of one owner.
type resolver struct {
	*Cluster
	home     Homes
	self     claimant
	backends []backend
	out      lb.Balancer
}

// backend is a Member and where it was found to be.
type backend struct {
	*Member
	slice *Slice
	// port is nil outside OVN.
	port  *Port
	state lb.State
	// node is the Member's, or failing that the port's or the host's.
	node string
}

func (r *resolver) service(s *Service) {
	r.out.Problems, r.out.Refused, r.out.Affinity = s.Problems, s.Refused, s.Affinity
	r.out.HashAffinity = s.HashAffinity
	if s.Refused || len(s.VIPs) == 0 {
		return
	}
	r.out.VPC = r.locate(s, r.home, &r.out.Problems)
	if !r.findBackends(false) {
		return
	}
	for _, vip := range s.VIPs {
		shape, ok := r.admit(s, vip)
		if !ok {
			continue
		}
		for _, port := range s.Ports {
			r.addFrontend(shape, vip.IP, port, func(slice *Slice) (uint16, bool) { return slice.target(port) }, nil)
		}
	}
}

func (r *resolver) rule(rule *Rule) {
	r.out.Problems, r.out.Refused, r.out.Affinity = rule.Problems, len(rule.Problems) > 0, rule.Affinity
	r.out.HashAffinity = rule.HashAffinity
	if r.out.Refused {
		return
	}
	if r.nameTaken(rule) {
		r.out.Problems.Addf(lb.ServiceNameTaken, "the Service %s exists and is not this rule's (it is not headless, or its %s annotation is not the rule's VIP); rename one of them",
			rule.ServiceName(), apis.AnnotationRuleVIP)
	}
	r.out.VPC = r.locate(rule, r.home, &r.out.Problems)
	if r.out.VPC == "" || !r.findBackends(rule.pinned()) {
		return
	}
	shape := lb.Frontend{Origin: lb.RuleVIP}
	if r.options.PreferLocal {
		shape.Locality = lb.LocalFirst
	}
	var check checker
	if rule.HealthChecked() {
		check = r.checkHealth
	}
	for _, vip := range rule.VIPs {
		r.checkAnswered(vip.IP)
		for i, port := range rule.Ports {
			// The number comes from the rule, so an edit need not wait for the slices.
			r.addFrontend(shape, vip.IP, port, func(*Slice) (uint16, bool) { return rule.Targets[i], true }, check)
		}
	}
	for _, f := range r.out.Frontends {
		if !slices.ContainsFunc(f.Endpoints, func(e lb.Endpoint) bool { return e.State <= lb.Draining }) {
			r.out.Problems.Addf(lb.NoBackends, "%s has no backend that is ready and passes its health check; connections are refused", f.Address)
		}
	}
}

// findBackends joins the owner's members to their ports. It refuses the owner,
// and returns false, if there are too many. pinned says that an administrator
// chose the VPC, in which an address is unique whatever the namespace.
func (r *resolver) findBackends(pinned bool) bool {
	var ipv4, all int
	for slice := range r.slicesFor(r.self) {
		for _, p := range slice.Problems {
			r.out.Problems.Addf(p.Reason, "%s", p.Message)
		}
		all += len(slice.Members)
		for i := range slice.Members {
			if slice.Members[i].IP.Is4() {
				ipv4++
			}
		}
	}
	vips, ports := r.self.claims()
	if most := max(ipv4, all-ipv4); most > lb.MaxEndpoints || most*len(vips)*len(ports) > lb.MaxBackendEntries {
		r.out.Refused = true
		r.out.Problems.Addf(lb.LimitExceeded, "too many endpoints: the limits are %d in a family, and %d endpoints times frontends", lb.MaxEndpoints, lb.MaxBackendEntries)
		return false
	}
	r.backends = make([]backend, 0, all)
	for slice := range r.slicesFor(r.self) {
		for i := range slice.Members {
			r.backends = append(r.backends, r.place(slice, &slice.Members[i], pinned))
		}
	}
	return true
}

func (r *resolver) place(slice *Slice, m *Member, pinned bool) backend {
	b := backend{Member: m, slice: slice, state: m.State, node: m.Node}
	candidates := r.candidatePorts(slice.Namespace, m)
	b.port = r.portIn(r.out.VPC, candidates)
	if b.port == nil && pinned && m.Pod == "" {
		b.port = r.portIn(r.out.VPC, r.portsAt[m.IP])
	}
	switch {
	case b.port != nil:
		b.node = cmp.Or(b.node, b.port.Node)
	case len(candidates) == 0:
		b.node = cmp.Or(b.node, r.nodeAt(m.IP))
	case !pinned || r.subnetIn(r.out.VPC, m.IP) != nil:
		// In this VPC the address would reach some other pod, or nothing.
		b.state = lb.OtherVPC
		if pinned {
			r.out.Problems.Addf(lb.MixedVPCs, "backends outside VPC %s have addresses that mean something else inside it, and are not used", r.out.VPC)
		}
	}
	return b
}

// subnetIn returns the Subnet of a VPC that holds ip, or nil.
func (c *Cluster) subnetIn(vpc string, ip netip.Addr) *Subnet {
	for _, s := range c.SubnetsAt(ip) {
		if s.HasSwitch && c.VPCOf(s) == vpc {
			return s
		}
	}
	return nil
}

// checker applies health checks to an endpoint.
type checker func(e *lb.Endpoint, b *backend, protocol lb.Protocol)

// addFrontend completes f for one IP and port, unless another owner has a better claim.
func (r *resolver) addFrontend(f lb.Frontend, ip netip.Addr, port ServicePort, target func(*Slice) (uint16, bool), check checker) {
	f.Address = lb.Address{AddrPort: netip.AddrPortFrom(ip, port.Number), Protocol: port.Protocol}
	if winner := r.winner(ip, port); winner != r.self {
		why := f.Address.String() + " in VPC " + r.out.VPC + " belongs to the " + originAt(winner, ip).String() + " of " + winner.owner().String()
		r.out.Problems.Addf(lb.AddressConflict, "%s", why)
		r.out.LeftOut = append(r.out.LeftOut, lb.LeftOut{IP: ip, Why: why})
		return
	}
	f.Endpoints = make([]lb.Endpoint, 0, len(r.backends))
	for i := range r.backends {
		b := &r.backends[i]
		number, ok := target(b.slice)
		if !ok || b.IP.Is4() != ip.Is4() {
			continue
		}
		e := lb.Endpoint{Backend: netip.AddrPortFrom(b.IP, number), State: b.state, Node: b.node}
		if b.port != nil {
			e.Port = b.port.Name
		}
		switch {
		case f.Locality == lb.LocalOnly:
			e.Node = b.Node // To Kubernetes, an endpoint without a nodeName is local nowhere.
		case f.Locality == lb.Steered && e.State <= lb.Draining && !r.inSubnet(b, f.Steering.Subnet):
			e.State = lb.OtherSubnet
		case f.Locality == lb.Anywhere && f.Origin != lb.RuleVIP:
			e.Hints = b.Hints
		}
		if check != nil && e.State <= lb.Draining {
			check(&e, b, port.Protocol)
		}
		f.Endpoints = append(f.Endpoints, e)
	}
	f.Endpoints = orderEndpoints(f.Endpoints)
	r.out.Frontends = append(r.out.Frontends, f)
}

// orderEndpoints gives the order that lb.Frontend promises. Equal copies keep
// the order of their slices.
func orderEndpoints(endpoints []lb.Endpoint) []lb.Endpoint {
	slices.SortStableFunc(endpoints, func(a, b lb.Endpoint) int {
		return cmp.Or(a.Backend.Compare(b.Backend), cmp.Compare(a.State, b.State))
	})
	kept, first := endpoints[:0], 0
	for _, e := range endpoints {
		if len(kept) > 0 && kept[first].Backend != e.Backend {
			first = len(kept)
		}
		if !slices.ContainsFunc(kept[first:], func(better lb.Endpoint) bool { return better.Node == e.Node }) {
			kept = append(kept, e)
		}
	}
	return kept
}
