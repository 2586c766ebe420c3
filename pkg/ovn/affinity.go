package ovn

import (
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

// OVN keeps ClientIP affinity in learned flows, which pin a client to the backend that any row has chosen for it. Only
// a row with affinity_timeout makes it learn, and the pins go with that row's flows. A Frontend with locality moves
// between rows as its backends change. So its timeout is on a row that it never leaves.

// pinsClients reports whether the owner's affinity has a timeout.
func (p *planner) pinsClients() bool { return p.Affinity > 0 && !p.HashAffinity }

// hashesClients reports whether the owner's affinity rests on the hash alone.
func (p *planner) hashesClients() bool { return p.Affinity > 0 && p.HashAffinity }

// addAffinityRows lists every backend that some node may get, in rows that learn pins and never choose.
//
// Their choosing flow must not compete with that of the serving row. From OVN 26.03 on, "distributed" with no mappings
// makes that flow a drop, to which ovn-controller prefers the other. Earlier, northd copies the list into the flow as it
// is, and ovn-controller skips the flow because of the leading comma.
func (p *planner) addAffinityRows(f *frontend) {
	if !p.pinsClients() {
		return
	}
	lists := map[Shape][]netip.AddrPort{}
	for _, backend := range f.reachable() {
		shape := ShapeAffinity
		if f.Locality == lb.LocalOnly || f.Locality == lb.Steered {
			shape = p.placeLocalBackend(f, backend.Addr(), f.nodeOf(backend))
		}
		lists[shape] = append(lists[shape], backend)
	}
	for shape, backends := range lists {
		p.row(f, shape).VIPs[f.vip()] = "," + join(backends)
	}
}

// reachable returns, sorted, every backend that some node may get.
func (f *frontend) reachable() []netip.AddrPort {
	shared, _ := f.selector.For(lb.Node{})
	backends := slices.Clone(shared)
	for _, node := range f.selector.Distinct() {
		if own, _ := f.selector.For(lb.Node{Name: node}); !sameBackends(own, shared) {
			backends = append(backends, own...)
		}
	}
	slices.SortFunc(backends, netip.AddrPort.Compare)
	return slices.Compact(backends)
}

// nodeOf returns the node of the first endpoint for one of the Frontend's backends.
func (f *frontend) nodeOf(backend netip.AddrPort) string {
	at, _ := slices.BinarySearchFunc(f.Endpoints, backend, func(e lb.Endpoint, b netip.AddrPort) int { return e.Backend.Compare(b) })
	return f.Endpoints[at].Node
}

// pinnedBackend is the row that has a backend of a local-only or steered Frontend, and the backend's node.
type pinnedBackend struct {
	shape Shape
	node  string
}

// placeLocalBackend returns the row for a backend of a local-only or steered Frontend, and records the backend's node there.
//
// A pin must not follow a migrating VM off its node. So a backend that changes its node changes between two rows, whose
// timeouts differ by a second. That replaces its learning flow, and so deletes its pins and no others.
func (p *planner) placeLocalBackend(f *frontend, ip netip.Addr, node string) Shape {
	if p.pinnedBefore == nil {
		p.pinnedBefore, p.pinnedNow = pinnedBackends(p.before.Rows), map[netip.Addr]pinnedBackend{}
	}
	placed, isPlaced := p.pinnedNow[ip]
	if !isPlaced {
		before, known := p.pinnedBefore[ip]
		placed = pinnedBackend{ShapeAffinity, node}
		if hasMoved := known && before.node != node; hasMoved != (before.shape == ShapeAffinityMoved) {
			placed.shape = ShapeAffinityMoved
		}
		p.pinnedNow[ip] = placed
	}
	p.row(f, placed.shape).ExternalIDs[keyNode+ip.String()] = placed.node
	return placed.shape
}

func pinnedBackends(rows []*Row) map[netip.Addr]pinnedBackend {
	backends := map[netip.Addr]pinnedBackend{}
	for _, row := range rows {
		shape, _ := row.Shape()
		for key, node := range row.ExternalIDs {
			text, isNode := strings.CutPrefix(key, keyNode)
			if ip, err := netip.ParseAddr(text); isNode && err == nil {
				backends[ip] = pinnedBackend{shape, node}
			}
		}
	}
	return backends
}

// timeout returns the affinity_timeout of a row.
func (p *planner) timeout(shape Shape) time.Duration {
	switch {
	case shape != ShapeAffinityMoved:
		return p.Affinity
	case p.Affinity == lb.MaxAffinity:
		return p.Affinity - time.Second
	}
	return p.Affinity + time.Second
}

// hashFields returns sorted selection_fields that also tell the clients of vip
// apart. ip_src alone hashes all IPv6 clients alike; before ipv6_src, the next
// best is their MAC.
func (p *planner) hashFields(fields []string, vip netip.Addr) []string {
	switch {
	case vip.Is6() && p.HashIPv6:
		return []string{"ip_src", "ipv6_src"}
	case vip.Is6():
		return []string{"eth_src", "ip_src"}
	case fields == nil:
		return []string{"ip_src"}
	}
	return fields
}
