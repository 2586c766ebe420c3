package ovn

import (
	"net/netip"
	"slices"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

// serveDistributed uses OVN's own option for local only, under which a chassis keeps
// the backends whose mapped port it has. It returns false if that would not be exact.
//
// Each backend is mapped to its node's port and never to its own, because
// ovn-controller does not revisit the flow when a port comes or goes.
func (p *planner) serveDistributed(f *frontend) bool {
	var backends []netip.AddrPort
	mappings := map[netip.Addr]string{}
	for _, node := range f.selector.Distinct() {
		if _, hasChassis := p.Topology.OfNode(node); !hasChassis {
			continue
		}
		if !p.isBoundOn(lb.JoinPort(node), node) {
			return false
		}
		own, _ := f.selector.For(lb.Node{Name: node})
		for _, backend := range own {
			if !mapTo(mappings, backend.Addr(), lb.JoinPort(node)) {
				return false
			}
		}
		backends = append(backends, own...)
	}
	if len(backends) == 0 {
		// All nodes agree, either on refusing or on dropping.
		p.serveByKeys(f)
		return true
	}
	slices.SortFunc(backends, netip.AddrPort.Compare)
	return p.serveMapped(f, ShapeDistributed, backends, mappings)
}
