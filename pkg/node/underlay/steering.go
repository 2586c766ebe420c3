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
	locals  []local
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
	intoOVN
)

// local is a backend on this node.
type local struct {
	subnet string
	ip     netip.Addr
	mac    lb.MAC
}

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
			s.add(index, f, node)
		}
	}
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

func (s *steering) add(index cluster.Index, f *lb.Frontend, node string) {
	e := entry{address: f.Address, subnet: f.Steering.Subnet, restricted: f.Steering.Restricted, sources: f.Steering.Sources, path: pathOn(node, f)}
	if e.restricted && len(e.sources) == 0 && e.path == intoOVN {
		// The ranges are unknown, so OVN would admit everyone. kube-proxy enforces those of the current spec.
		e.path = toHost
	}
	s.entries = append(s.entries, e)
	for _, endpoint := range f.Endpoints {
		if endpoint.Node != node || endpoint.State > lb.Draining {
			continue
		}
		backend := local{subnet: e.subnet, ip: endpoint.Backend.Addr()}
		if port := cluster.Get[*cluster.SwitchPort](index, cluster.Name{Name: endpoint.Port}); port != nil {
			backend.mac = port.MAC
		}
		if !slices.Contains(s.locals, backend) {
			s.locals = append(s.locals, backend)
		}
	}
}

// hasLocal reports whether an IP is a backend on this node. It works on a nil pointer.
func (s *steering) hasLocal(ip netip.Addr) bool {
	return s != nil && slices.ContainsFunc(s.locals, func(backend local) bool { return backend.ip == ip })
}

func pathOn(node string, f *lb.Frontend) path {
	selector := lb.NewSelector(f)
	switch {
	case selector.HasLocal(node):
		return intoOVN
	case slices.Contains(f.Steering.Electable, node):
		return toHost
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
	for _, backend := range s.locals {
		ips = append(ips, backend.ip)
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
	a.watched, b.watched = nil, nil
	if reflect.DeepEqual(a, b) {
		return nil
	}
	return append(a.destinations(), b.destinations()...)
}
