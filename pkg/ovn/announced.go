package ovn

import (
	"net/netip"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

// isAnnounced reports whether a Frontend gets the marker. With one for a node that has no backend, or that has gone
// while MetalLB's record stays, no node would balance the address.
func (p *planner) isAnnounced(f *frontend) bool {
	if f.Steering == nil {
		return false
	}
	_, hasChassis := p.Topology.OfNode(f.Steering.Announcer)
	return hasChassis && f.selector.HasLocal(f.Steering.Announcer)
}

// serveAnnounced has only the announcing node balance an address on its Subnet's switch. Pods of that Subnet on other
// nodes then reach it over the underlay, as outside hosts do.
func (p *planner) serveAnnounced(f *frontend) {
	announcer, _ := p.Topology.OfNode(f.Steering.Announcer)
	onSubnet := *f
	onSubnet.scope = onlyOn(f.Steering.Subnet)
	own, _ := f.selector.For(lb.Node{Name: f.Steering.Announcer})

	isNative := p.markNatively(&onSubnet, own)
	if !isNative {
		p.addKeys(&onSubnet, ownKeys(f, []lb.Chassis{announcer}))
	}
	switch {
	case f.scope.only != "":
	case isNative:
		// The marker's flows outrank a keyed row's, so that row can be on the Subnet's switch too.
		elsewhere := *f
		p.addAffinityRows(&elsewhere)
		p.serveByKeys(&elsewhere)
	default:
		// Even if it is attached to no switch, this row shows ServedBy that the source ranges are not unknown.
		elsewhere := *f
		elsewhere.scope = beside(f.Steering)
		// On the Subnet's switch an affinity row would drop what the other nodes must pass on, so there the hash is all.
		p.addAffinityRows(&elsewhere)
		p.serveByNode(&elsewhere)
		f.choice = elsewhere.choice
	}
}

// markNatively uses Kube-OVN's marker, and returns false if northd does not support it or it would cost too much.
func (p *planner) markNatively(f *frontend, own []netip.AddrPort) bool {
	if f.choice.Rendering != RenderNative || p.Features.Marker == Ignored || !p.affordsNative(1, len(own)) {
		return false
	}
	mappings := map[netip.Addr]string{}
	for _, e := range firstCopies(f.Endpoints, own) {
		port := lb.JoinPort(f.Steering.Announcer)
		// northd delivers straight to a backend only if its own port is mapped.
		unseen := !p.Observations.Binding(e.Port).Known && e.Node == f.Steering.Announcer
		if e.Port != "" && (unseen || p.isBoundOn(e.Port, f.Steering.Announcer)) {
			port = e.Port
		}
		mappings[e.Backend.Addr()] = port
	}
	if !p.serveMapped(f, ShapeAnnounced, own, mappings) {
		return false
	}
	p.row(f, ShapeAnnounced).ExternalIDs[keyMarker+f.vip()] = lb.JoinPort(f.Steering.Announcer)
	return true
}
