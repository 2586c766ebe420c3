package host

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

// The table sets these bits in the conntrack mark of a connection.
const (
	// MarkBalanced is on every connection that it translates.
	MarkBalanced = 0x10
	// MarkLocal is on those under externalTrafficPolicy: Local, whose source is kept where it can be.
	MarkLocal = 0x20
)

// Only a flow's first packet meets the table. A UDP client that keeps its port keeps its flow, until that is deleted.

// UDPFlow is a conntrack entry of the host.
type UDPFlow struct {
	Client netip.Addr
	// To is where the client sends, and Backend is where that arrives.
	To, Backend netip.AddrPort
	Mark        uint32
}

// UDPFrontends is what UDPFlows are judged by. It never changes, and so is safe for concurrent use.
type UDPFrontends struct {
	frontends map[lb.Address]*Frontend
	nodePorts []netip.Prefix
}

// UDPFrontends returns them as of the last Update.
func (p *Planner) UDPFrontends() *UDPFrontends {
	frontends := map[lb.Address]*Frontend{}
	for address := range p.claims {
		if address.Protocol == lb.UDP {
			frontends[address] = p.frontendAt(address)
		}
	}
	return &UDPFrontends{frontends, p.network[NodeAddresses]}
}

// IsStale reports whether a new flow would not go where this one does. own holds the host's addresses.
func (u *UDPFrontends) IsStale(flow UDPFlow, own map[netip.Addr]bool) bool {
	f := u.frontends[lb.Address{AddrPort: flow.To, Protocol: lb.UDP}]
	if ip := flow.To.Addr(); f == nil && own[ip] && !ip.IsLoopback() && lb.Contains(u.nodePorts, ip) {
		f = u.frontends[lb.NodePortLike(ip, flow.To.Port(), lb.UDP)]
	}
	switch {
	case f == nil || f.Remote && flow.Mark&MarkBalanced == 0:
		return flow.Mark&MarkBalanced != 0 && flow.Backend != flow.To
	case !f.Admits(flow.Client):
		return true
	case flow.Mark&MarkBalanced == 0:
		// kube-proxy made it, or nothing translated it.
		return !f.Uses(flow.Backend)
	case f.OutsideLocal && own[flow.Client]:
		// The node's own flows have MarkLocal, so that they keep their source, but may reach any backend.
	case flow.Mark&MarkLocal != 0:
		return !slices.Contains(f.LocalBackends, flow.Backend)
	}
	return !slices.Contains(f.Backends, flow.Backend)
}

// MayStrandUDP reports whether the Update can have made a UDPFlow stale.
func (u *Update) MayStrandUDP() bool {
	return slices.ContainsFunc(u.Replaced, func(r Replacement) bool { return cmp.Or(r.Old, r.New).Address.Protocol == lb.UDP })
}
