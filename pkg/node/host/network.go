package host

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// NodePortAddresses says which of a node's addresses have node ports. The zero value means all but the loopback's.
type NodePortAddresses struct {
	// Primary means those in the Node's status.
	Primary bool
	Ranges  []netip.Prefix
}

// rangesOn returns the choice for a Node, which may be nil.
func (n NodePortAddresses) rangesOn(node *cluster.Node) []netip.Prefix {
	if !n.Primary && len(n.Ranges) == 0 {
		return []netip.Prefix{netip.PrefixFrom(netip.IPv4Unspecified(), 0), netip.PrefixFrom(netip.IPv6Unspecified(), 0)}
	}
	if n.Primary && node != nil {
		return slices.Concat(n.Ranges, singleAddresses(node.IPs))
	}
	return n.Ranges
}

func singleAddresses(ips []netip.Addr) []netip.Prefix {
	var ranges []netip.Prefix
	for _, ip := range ips {
		ranges = append(ranges, netip.PrefixFrom(ip, ip.BitLen()))
	}
	return ranges
}

// Network is what the table knows of the cluster's addresses. See the Roles of the same names.
type Network map[Role][]netip.Prefix

// NetworkOf reads the Subnets and the Nodes.
func NetworkOf(index cluster.Index) Network {
	network := Network{}
	for node := range cluster.All[*cluster.Node](index) {
		network[Routed] = append(network[Routed], singleAddresses(node.InternalIPs)...)
	}
	for s := range cluster.All[*cluster.Subnet](index) {
		if !s.HasSwitch || index.VPCOf(s) != index.Options().DefaultVPC {
			continue
		}
		overlay, join := s.Vlan == "", s.Name == index.Options().NodeSwitch
		if overlay && !join {
			network[Pods] = append(network[Pods], s.Ranges...)
		}
		if overlay || s.U2O || s.LogicalGateway {
			network[Routed] = append(network[Routed], s.Ranges...)
		}
		if (overlay || s.LogicalGateway) && !join && !s.Centralized {
			network[Distributed] = append(network[Distributed], s.Ranges...)
		}
	}
	return network
}

// podsOn returns the addresses of a node's pods that are inside the given ranges of the default VPC.
func podsOn(index cluster.Index, node string, ranges []netip.Prefix) []netip.Prefix {
	var ips []netip.Addr
	for port := range cluster.All[*cluster.SwitchPort](index) {
		if port.Node != node {
			continue
		}
		if s := cluster.Get[*cluster.Subnet](index, cluster.Name{Name: port.Subnet}); s != nil && index.VPCOf(s) == index.Options().DefaultVPC {
			ips = append(ips, port.IPs...)
		}
	}
	return singleAddresses(slices.DeleteFunc(ips, func(ip netip.Addr) bool { return !lb.Contains(ranges, ip) }))
}

// Elements returns all that the table holds for the Network.
func (n Network) Elements() []Element {
	distinct := map[Element]bool{}
	for role, ranges := range n {
		for _, r := range ranges {
			distinct[Element{Set: Set{Scope: Scope{IPv6: r.Addr().Is6()}, Role: role, Size: r.Bits()}, Network: r.Addr()}] = true
		}
	}
	return slices.Collect(maps.Keys(distinct))
}
