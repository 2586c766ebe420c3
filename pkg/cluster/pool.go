package cluster

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// Pool is one of MetalLB's IPAddressPools.
type Pool struct {
	Name Name
	// Subnet is the underlay on which traffic to the addresses arrives. It is empty unless the pool names one.
	Subnet     string
	Spans      []lb.Span
	Allocation apis.ServiceAllocation
}

func newPool(in *apis.IPAddressPool) *Pool {
	p := &Pool{Name: Name{Namespace: in.Namespace, Name: in.Name}, Subnet: strings.TrimSpace(in.Annotations[apis.AnnotationSubnet])}
	p.Allocation = in.Spec.ServiceAllocation
	for _, text := range in.Spec.Addresses {
		// MetalLB refuses a pool with an address that does not parse.
		if span, ok := lb.ParseSpan(text, "-"); ok {
			p.Spans = append(p.Spans, span)
		}
	}
	return p
}

// Contains reports whether an address is the pool's.
func (p *Pool) Contains(ip netip.Addr) bool {
	return slices.ContainsFunc(p.Spans, func(span lb.Span) bool { return span.Contains(ip) })
}

// IsOpenTo reports whether every Service of a namespace is sure to be allowed the pool's addresses.
func (p *Pool) IsOpenTo(namespace string) bool {
	a := p.Allocation
	isForAll := len(a.Namespaces)+len(a.NamespaceSelectors) == 0
	return len(a.ServiceSelectors) == 0 && (isForAll || slices.Contains(a.Namespaces, namespace))
}

// Kind implements Object.
func (*Pool) Kind() Kind { return KindPool }

// Key implements Object.
func (p *Pool) Key() Name { return p.Name }

// RoutedPoolAt returns the pool that has an address and names a Subnet, or nil. Of several, it takes the first by name.
func RoutedPoolAt(index Index, ip netip.Addr) *Pool {
	var found *Pool
	for p := range All[*Pool](index) {
		if p.Subnet != "" && p.Contains(ip) && (found == nil || p.Name.String() < found.Name.String()) {
			found = p
		}
	}
	return found
}

// UnderlaysFor returns the Subnets on which traffic to an ingress IP may arrive. Those are the ones that contain it,
// unless none of them is an underlay and its pool names a Subnet.
func UnderlaysFor(index Index, ip netip.Addr) []*Subnet {
	around := index.SubnetsAt(ip)
	if slices.ContainsFunc(around, func(s *Subnet) bool { return s.Vlan != "" }) {
		return around
	}
	if pool := RoutedPoolAt(index, ip); pool != nil {
		if named := Get[*Subnet](index, Name{Name: pool.Subnet}); named != nil {
			return []*Subnet{named}
		}
	}
	return around
}

// SteeredAround returns the steerable Subnets on which traffic to any of vips may arrive.
func SteeredAround(index Index, vips []VIP) []*Subnet {
	var steered []*Subnet
	for _, vip := range vips {
		for _, subnet := range UnderlaysFor(index, vip.IP) {
			if subnet.Steerable() {
				steered = append(steered, subnet)
			}
		}
	}
	return steered
}
