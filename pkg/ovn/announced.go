package ovn

import (
	"net/netip"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

// serveAnnounced has only the announcing node balance an address on its Subnet's switch. Pods of that Subnet on other
// nodes then reach it over the underlay, as outside hosts do.
func (p *planner) serveAnnounced(f *frontend) {
	if _, hasChassis := p.Topology.OfNode(f.Steering.Announcer); !hasChassis {
		// MetalLB's record can outlive the Node. A marker for it would leave no node to balance the address.
		p.serveByNode(f)
		return
	}
	onSubnet := *f
	onSubnet.scope = scope{only: f.Steering.Subnet}
	own, _ := f.selector.For(lb.Node{Name: f.Steering.Announcer})

	if p.markNatively(&onSubnet, own) {
		if !f.Steering.Restricted {
			// The marker's flows outrank a keyed row's, so that row can be in the VPC's group.
			elsewhere := *f
			p.serveByKeys(&elsewhere)
		}
		return
	}
	p.addKeys(&onSubnet, []key{{suffix: "^" + markerVariable(letterNode, f.Steering.Announcer), backends: own}})
	if !f.Steering.Restricted {
		// Even if it is attached to no switch, this row shows ServedBy that the address is not restricted.
		f.scope = scope{except: f.Steering.Subnet, others: f.Steering.OtherSwitches}
		p.serveByNode(f)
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
