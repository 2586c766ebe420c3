package plan

import (
	"net/netip"
	"slices"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

// serveNatively uses prefer_local_backend, under which a node gets the row's
// backends that are mapped to it, or all of them if there are none. It returns
// false if that is not what some node should get, or if other switches still
// need a row.
func (p *planner) serveNatively(f *lb.Frontend, selector *lb.Selector) bool {
	backends, _ := selector.For(lb.Node{})
	// With a marker for a node that has no backend, no node would balance the VIP.
	marked := f.Steering != nil && selector.HasLocal(f.Steering.Announcer)
	if marked {
		// Only the announcing node balances, so its draining backends reach nobody else.
		own, _ := selector.For(lb.Node{Name: f.Steering.Announcer})
		backends = slices.Compact(slices.SortedFunc(slices.Values(slices.Concat(backends, own)), netip.AddrPort.Compare))
	}
	var mapped []*lb.Endpoint
	byNode := map[string][]netip.AddrPort{}
	for i := range f.Endpoints {
		e := &f.Endpoints[i]
		_, listed := slices.BinarySearchFunc(backends, e.Backend, netip.AddrPort.Compare)
		if listed && (i == 0 || f.Endpoints[i-1].Backend != e.Backend) {
			mapped = append(mapped, e)
			byNode[e.Node] = append(byNode[e.Node], e.Backend)
		}
	}
	if !marked && !nativeIsExact(f, selector, backends, byNode) {
		return false
	}
	s := local
	if marked {
		s = announced
	}
	row, vip := p.row(f, s), f.Address.AddrPort.String()
	row.VIPs[vip] = join(backends)
	for _, e := range mapped {
		// Without a health check northd reads only the port, whatever the family.
		switch {
		case e.Port != "":
			row.setMapping(e.Backend.Addr(), e.Port, "0.0.0.0")
		case e.Node != "":
			row.setMapping(e.Backend.Addr(), lb.NodePort(e.Node), "0.0.0.0")
		}
	}
	if marked {
		row.ExternalIDs[keyMarker+vip] = lb.NodePort(f.Steering.Announcer)
		// The marker stops all other nodes from balancing, which would cut off their
		// overlay pods. Those get an ordinary row, whose flows the marker's outrank.
		return f.Steering.Restricted
	}
	return true
}

func nativeIsExact(f *lb.Frontend, selector *lb.Selector, all []netip.AddrPort, byNode map[string][]netip.AddrPort) bool {
	checked := map[string]bool{"": true}
	for _, e := range f.Endpoints {
		if checked[e.Node] {
			continue
		}
		checked[e.Node] = true
		got := byNode[e.Node]
		if len(got) == 0 {
			got = all
		}
		if want, _ := selector.For(lb.Node{Name: e.Node}); !sameBackends(got, want) {
			return false
		}
	}
	return true
}

// sameBackends is quick for the slices that a Selector shares between nodes.
func sameBackends(a, b []netip.AddrPort) bool {
	return len(a) == len(b) && (len(a) == 0 || &a[0] == &b[0] || slices.Equal(a, b))
}
