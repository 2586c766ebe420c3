package live

import (
	"net"
	"net/netip"
	"slices"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// HasAddressIn reports whether the tool's own machine has an address in one of some ranges.
func HasAddressIn(ranges ...netip.Prefix) bool {
	return hasAddress(func(ip netip.Addr) bool { return lb.Contains(ranges, ip) })
}

// RunsInCluster reports whether the tool's own machine is a node or a pod. Its connections
// to an ingress IP are then balanced where they start, and never come in as an outside client's do.
func RunsInCluster(index cluster.Index) bool {
	return hasAddress(func(ip netip.Addr) bool { return index.NodeAt(ip) != "" || len(index.PortsAt(ip)) > 0 })
}

func hasAddress(wanted func(netip.Addr) bool) bool {
	own, _ := net.InterfaceAddrs() // A machine that cannot list its addresses counts as having none.
	return slices.ContainsFunc(own, func(address net.Addr) bool {
		prefix, err := netip.ParsePrefix(address.String())
		return err == nil && wanted(prefix.Addr())
	})
}
