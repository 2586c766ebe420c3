package flow

import (
	"cmp"
	"net/netip"
	"reflect"
	"slices"

	"github.com/ovnlb/ovnlb/pkg/decide"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/object"
)

// steering is what one Service needs of the node, whatever its bridges look like.
type steering struct {
	uid     string
	refused bool
	// entries are as they were last decided, or found on a bridge, before any refusal.
	entries []entry
	locals  []local
	// guards stand in for the entries of a refused Service that has none.
	guards   []entry
	networks map[string]network
	// watched holds the Service's VIPs and endpoints. A port or node that has one of them can change the decision.
	watched []netip.Addr
}

// entry is one steered address.
type entry struct {
	address    lb.Address
	subnet     string
	restricted bool
	// sources is empty if the flows admit anyone.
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
	port, subnet string
	ip           netip.Addr
	mac          lb.MAC
}

// network is a Subnet and its Vlan, which is nil if it does not exist.
type network struct {
	subnet *object.Subnet
	vlan   *object.Vlan
}

// take keeps what a Decision means for one node.
func (s *steering) take(d *decide.Decision, node string) {
	seen := map[local]bool{}
	for f := range d.Steered() {
		e := entry{address: f.Address, subnet: f.Steering.Subnet, restricted: f.Steering.Restricted, sources: f.Steering.Sources}
		e.path = pathOn(node, f)
		s.entries = append(s.entries, e)
		for _, endpoint := range f.Endpoints {
			backend := local{port: endpoint.Port, subnet: e.subnet, ip: endpoint.Backend.Addr()}
			if endpoint.Node == node && endpoint.State <= lb.Draining && !seen[backend] {
				seen[backend] = true
				s.locals = append(s.locals, backend)
			}
		}
	}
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

// complete looks up what is not the Service's own, and so stays current while it is frozen.
func (s *steering) complete(index object.Index, service *object.Service) {
	if s.refused && len(s.entries) == 0 && maySteer(service) {
		s.guards = guardsOf(index, service)
	}
	s.watched = watchedBy(index, service)
	s.networks = map[string]network{}
	for _, e := range slices.Concat(s.entries, s.guards) {
		if subnet := object.Get[*object.Subnet](index, object.Name{Name: e.subnet}); subnet != nil {
			s.networks[e.subnet] = networkOf(index, subnet)
		}
	}
	for i, backend := range s.locals {
		s.locals[i].mac = lb.MAC{}
		if port := object.Get[*object.Port](index, object.Name{Name: backend.port}); port != nil && slices.Contains(port.IPs, backend.ip) {
			s.locals[i].mac = port.MAC
		}
	}
}

func networkOf(index object.Index, subnet *object.Subnet) network {
	return network{subnet, object.Get[*object.Vlan](index, object.Name{Name: subnet.Vlan})}
}

// guardsOf returns the addresses of a refused Service that has source ranges. It may have rows
// in OVN, so frames may reach the host, where kube-proxy enforces the ranges, and nothing else.
func guardsOf(index object.Index, service *object.Service) []entry {
	if len(service.SourceRanges) == 0 {
		return nil
	}
	var guards []entry
	for _, vip := range service.VIPs {
		for _, subnet := range object.WiresOf(index, vip.IP) {
			if vip.Origin != lb.IngressIP || !subnet.Steerable() {
				continue
			}
			for _, port := range service.Ports {
				guards = append(guards, entry{address: port.At(vip.IP), subnet: subnet.Name, restricted: true, path: toHost})
			}
		}
	}
	return guards
}

func watchedBy(index object.Index, service *object.Service) []netip.Addr {
	if service == nil {
		return nil
	}
	var ips []netip.Addr
	for _, vip := range service.VIPs {
		if vip.Origin == lb.IngressIP {
			ips = append(ips, vip.IP)
		}
	}
	for _, slice := range index.SlicesOf(service.Key()).Slices {
		for i := range slice.Members {
			ips = append(ips, slice.Members[i].IP)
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

// ips returns, sorted, all the IPs that concern the Service. It works on a nil pointer.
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
