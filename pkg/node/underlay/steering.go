package underlay

import (
	"cmp"
	"net/netip"
	"reflect"
	"slices"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// steering is what one Service needs on this node. It does not depend on the node's bridges.
type steering struct {
	uid     string
	entries []entry
	// locals are the usable backends on this node.
	locals []netip.Addr
	// ports are the logical ports of the backends on every node.
	ports []string
	// guards replace the entries of a refused Service that this node has never steered. See guardsOf.
	guards   []entry
	networks map[string]network
	// watched holds the ingress IPs and endpoints. If a port or node with one changes, the Service is resolved again.
	watched []netip.Addr
}

// entry is one steered address.
type entry struct {
	address    lb.Address
	subnet     string
	restricted bool
	// sources are the ranges of a restricted address. They are empty if a refused Service's last ranges are unknown.
	sources []netip.Prefix
	path    path
}

// path is where a node sends the frames that it admits.
type path uint8

const (
	dropped path = iota
	// toHost leaves them to kube-proxy.
	toHost
	// ifOpen takes only open TCP connections into OVN. They may be to a backend that has left.
	ifOpen
	intoOVN
)

// network is a Subnet and its Vlan, which is nil if it does not exist.
type network struct {
	subnet *cluster.Subnet
	vlan   *cluster.Vlan
	vpc    string
}

// newSteering extracts from a Service's Balancer what one node's flows depend on.
func newSteering(index cluster.Index, service *cluster.Service, b *lb.Balancer, node string) *steering {
	s := &steering{uid: b.UID, watched: watchedBy(index, service), networks: map[string]network{}}
	for i := range b.Frontends {
		if f := &b.Frontends[i]; f.Locality == lb.Steered {
			s.add(f, node)
		}
	}
	slices.Sort(s.ports)
	s.ports = slices.Clone(slices.Compact(s.ports))
	if b.Refused && len(s.entries) == 0 {
		s.guards = guardsOf(index, service)
	}
	for _, e := range slices.Concat(s.entries, s.guards) {
		if subnet := cluster.Get[*cluster.Subnet](index, cluster.Name{Name: e.subnet}); subnet != nil {
			s.networks[e.subnet] = networkOf(index, subnet)
		}
	}
	return s
}

func (s *steering) add(f *lb.Frontend, node string) {
	e := entry{address: f.Address, subnet: f.Steering.Subnet, restricted: f.Steering.Restricted, sources: f.Steering.Sources, path: pathOn(node, f)}
	// If the ranges are unknown, OVN would admit everyone. kube-proxy enforces those of the current spec.
	switch unknown := e.restricted && len(e.sources) == 0; {
	case unknown && e.path == intoOVN:
		e.path = toHost
	case unknown && e.path == ifOpen:
		e.path = dropped
	}
	s.entries = append(s.entries, e)
	for _, endpoint := range f.Endpoints {
		s.ports = append(s.ports, endpoint.Port)
		if ip := endpoint.Backend.Addr(); endpoint.Node == node && endpoint.State <= lb.Draining && !s.hasLocal(ip) {
			s.locals = append(s.locals, ip)
		}
	}
}

// hasLocal reports whether an IP is a backend on this node. It works on a nil pointer.
func (s *steering) hasLocal(ip netip.Addr) bool { return s != nil && slices.Contains(s.locals, ip) }

func pathOn(node string, f *lb.Frontend) path {
	selector := lb.NewSelector(f)
	isUnreadyHere := func(e lb.Endpoint) bool { return e.Node == node && e.State == lb.NotReady }
	switch {
	case selector.HasLocal(node):
		return intoOVN
	case slices.Contains(f.Steering.Electable, node):
		return toHost
	case f.Address.Protocol == lb.TCP:
		return ifOpen
	case f.Address.Protocol == lb.SCTP && slices.ContainsFunc(f.Endpoints, isUnreadyHere):
		// The bridge cannot tell a new association from an open one.
		return intoOVN
	}
	return dropped
}

func networkOf(index cluster.Index, subnet *cluster.Subnet) network {
	return network{subnet, cluster.Get[*cluster.Vlan](index, cluster.Name{Name: subnet.Vlan}), index.VPCOf(subnet)}
}

// guardsOf returns entries for a refused Service that has source ranges. It may still have rows in OVN,
// which do not check sources, so its frames may go only to the host, where kube-proxy enforces the ranges.
func guardsOf(index cluster.Index, service *cluster.Service) []entry {
	if !service.HasSourceRanges {
		return nil
	}
	var guards []entry
	for _, vip := range service.VIPs {
		for _, subnet := range cluster.UnderlaysFor(index, vip.IP) {
			if vip.Origin != lb.IngressIP || !subnet.Steerable() {
				continue
			}
			for _, port := range service.Ports[:min(len(service.Ports), lb.MaxFrontends-len(guards))] {
				guards = append(guards, entry{address: port.At(vip.IP), subnet: subnet.Name, restricted: true, path: toHost})
			}
		}
	}
	return guards
}

// maxWatched bounds steering.watched. A change to an endpoint past it is still seen, through its EndpointSlice.
const maxWatched = 2 * lb.MaxEndpoints

func watchedBy(index cluster.Index, service *cluster.Service) []netip.Addr {
	var ips []netip.Addr
	for _, vip := range service.VIPs {
		if vip.Origin == lb.IngressIP {
			ips = append(ips, vip.IP)
		}
	}
	for _, slice := range index.SlicesOf(service.Key()).Slices {
		for i := 0; i < len(slice.Endpoints) && len(ips) < maxWatched; i++ {
			ips = append(ips, slice.Endpoints[i].IP)
		}
	}
	return ips
}

// destinations returns the IPs for which the Service has flows, with repeats.
func (s *steering) destinations() []netip.Addr {
	var ips []netip.Addr
	for _, e := range slices.Concat(s.entries, s.guards) {
		ips = append(ips, e.address.Addr())
	}
	return ips
}

// ips returns, sorted, the Service's destinations and watched IPs. It works on a nil pointer.
func (s *steering) ips() []netip.Addr {
	if s == nil {
		return nil
	}
	ips := append(s.destinations(), s.watched...)
	slices.SortFunc(ips, netip.Addr.Compare)
	return slices.Compact(ips)
}

// differences returns the IPs whose flows may differ between two states of a Service, either of which may be nil.
func (s *steering) differences(other *steering) []netip.Addr {
	a, b := *cmp.Or(s, &steering{}), *cmp.Or(other, &steering{})
	a.watched, a.locals, b.watched, b.locals = nil, nil, nil, nil
	if reflect.DeepEqual(a, b) {
		return nil
	}
	return append(a.destinations(), b.destinations()...)
}
