package resolve

import (
	"net/netip"
	"slices"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// A host serves the same backends as OVN does, at more addresses: the node ports, and all that OVN leaves to the host.

// gatherServiceOnHost claims the addresses at which the host serves a Service.
func (r *resolution) gatherServiceOnHost(s *cluster.Service) {
	hinted := r.isHinted(s)
	for _, vip := range r.request.VIPs {
		shape, admitted := r.admitOnHost(s, vip)
		if admitted {
			shape.MayBeHinted = hinted && shape.Locality == lb.Anywhere
			r.claimPorts(shape, vip.IP)
		}
		if vip.Origin == lb.ClusterIP && len(s.NodePorts) > 0 {
			r.claimNodePorts(s, vip.IP, hinted)
		}
	}
	// A Service may have the node's own address. It may not have the API server's port there, or it could cut every node off.
	r.won = slices.DeleteFunc(r.won, func(won wonAddress) bool { return won.Exposure != nil && r.isAPIServerOnNode(won.Address) })
}

// admitOnHost decides whether the host serves one of a Service's IPs.
func (r *resolution) admitOnHost(s *cluster.Service, vip cluster.VIP) (lb.Frontend, bool) {
	if vip.Origin == lb.ClusterIP {
		return r.admit(s, vip)
	}
	f := lb.Frontend{Origin: vip.Origin, Exposure: &lb.Exposure{Local: s.ExternalLocal}}
	if !r.isOwnAddress(vip.IP) {
		if server := r.servedBy(s, vip); server != "" {
			return f, r.leaveOut(vip, "", "it is "+server)
		}
		if other := r.takenFrom(vip); other != "" {
			return f, r.leaveOut(vip, "", "it is "+other)
		}
	}
	if vip.Origin == lb.IngressIP {
		f.Exposure.Sources, f.Exposure.Restricted = r.sourcesFor(s, vip.IP)
	}
	// A host that has the ingress IP on an interface connects from that address.
	if slices.ContainsFunc(r.ownAddresses(), func(ip netip.Addr) bool { return lb.Contains(f.Exposure.Sources, ip) }) && !lb.Contains(f.Exposure.Sources, vip.IP) {
		f.Exposure.Sources = append(slices.Clip(f.Exposure.Sources), netip.PrefixFrom(vip.IP, vip.IP.BitLen()))
	}
	return f, true
}

// claimNodePorts adds a Service's node ports in the family of a cluster IP. The API server gives each to only one Service.
func (r *resolution) claimNodePorts(s *cluster.Service, clusterIP netip.Addr, hinted bool) {
	shape := lb.Frontend{Origin: lb.NodePort, MayBeHinted: hinted, Exposure: &lb.Exposure{Local: s.ExternalLocal}}
	for i, port := range r.request.Ports {
		number, allocated := s.NodePorts[port]
		shape.Address = lb.NodePortLike(clusterIP, number, port.Protocol)
		if allocated && (!r.out.Refused || r.served.Has(shape.Address)) {
			r.won = append(r.won, wonAddress{shape, i})
		}
	}
}

func (r *resolution) ownAddresses() []netip.Addr {
	if node := cluster.Get[*cluster.Node](r.Index, cluster.Name{Name: r.host}); node != nil {
		return node.IPs
	}
	return nil
}

func (r *resolution) isOwnAddress(ip netip.Addr) bool { return slices.Contains(r.ownAddresses(), ip) }

func (r *resolution) isAPIServerOnNode(address lb.Address) bool {
	if !r.isOwnAddress(address.Addr()) || !r.isAPIServer(address.Addr()) {
		return false
	}
	return slices.ContainsFunc(r.Index.SlicesOf(cluster.APIServerService()).Slices, func(slice *cluster.Slice) bool {
		return slices.ContainsFunc(slice.Ports, func(port cluster.ServicePort) bool { return port.At(address.Addr()) == address })
	})
}

// hostMayServe reports whether a host may serve an external IP that is inside some Subnets. It may on an underlay,
// which is a LAN like any other, if no pod can get the address.
func (r *resolution) hostMayServe(subnets []*cluster.Subnet, ip netip.Addr) bool {
	isTaken := func(s *cluster.Subnet) bool {
		return s.Vlan == "" || !s.Excludes(ip) || slices.Contains(s.Gateways, ip) || slices.Contains(s.U2OIPs, ip)
	}
	return r.host != "" && !slices.ContainsFunc(subnets, isTaken)
}
