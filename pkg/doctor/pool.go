package doctor

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/object"
)

// Pool is a MetalLB IPAddressPool.
type Pool struct {
	Name string
	// Addresses are CIDRs or first-last.
	Addresses []string
}

// span is an inclusive range of one family.
type span struct{ first, last netip.Addr }

// String is the form that excludeIps takes.
func (s span) String() string {
	if s.first == s.last {
		return s.first.String()
	}
	return s.first.String() + ".." + s.last.String()
}

func (s span) contains(ip netip.Addr) bool { return !ip.Less(s.first) && !s.last.Less(ip) }

func spanOf(prefix netip.Prefix) span {
	last := prefix.Addr().AsSlice()
	for bit := prefix.Bits(); bit < 8*len(last); bit++ {
		last[bit/8] |= 0x80 >> (bit % 8)
	}
	end, _ := netip.AddrFromSlice(last)
	return span{prefix.Addr(), end}
}

func parseSpan(text, separator string) (span, bool) {
	if prefix, err := lb.ParseRange(text); err == nil {
		return spanOf(prefix), true
	}
	from, to, isRange := strings.Cut(text, separator)
	if !isRange {
		to = from
	}
	first, firstErr := netip.ParseAddr(strings.TrimSpace(from))
	last, lastErr := netip.ParseAddr(strings.TrimSpace(to))
	return span{first, last}, firstErr == nil && lastErr == nil && first.Is4() == last.Is4() && !last.Less(first)
}

// allocatable returns the parts of s that Kube-OVN can give to a pod of the Subnet.
func allocatable(s span, subnet *object.Subnet) []span {
	var excluded, free []span
	for _, text := range subnet.ExcludeIPs {
		if x, ok := parseSpan(text, ".."); ok {
			excluded = append(excluded, x)
		}
	}
	for _, prefix := range subnet.Ranges {
		usable := spanOf(prefix)
		if usable.first = usable.first.Next(); usable.last.Is4() {
			usable.last = usable.last.Prev()
		}
		both := span{slices.MaxFunc([]netip.Addr{s.first, usable.first}, netip.Addr.Compare), slices.MinFunc([]netip.Addr{s.last, usable.last}, netip.Addr.Compare)}
		if !both.last.Less(both.first) {
			free = append(free, both)
		}
	}
	for _, x := range excluded {
		var rest []span
		for _, f := range free {
			if x.last.Less(f.first) || f.last.Less(x.first) {
				rest = append(rest, f)
				continue
			}
			if f.first.Less(x.first) {
				rest = append(rest, span{f.first, x.first.Prev()})
			}
			if x.last.Less(f.last) {
				rest = append(rest, span{x.last.Next(), f.last})
			}
		}
		free = rest
	}
	return free
}

// pools also looks at ingress IPs, which is all that the controller sees of a pool.
func (e *examiner) pools() {
	var ingress []netip.Addr
	for s := range object.All[*object.Service](e.Cluster) {
		for _, vip := range s.VIPs {
			if vip.Origin == lb.IngressIP {
				ingress = append(ingress, vip.IP)
			}
		}
	}
	for subnet := range object.All[*object.Subnet](e.Cluster) {
		// An overlay of another VPC may reuse any range.
		if subnet.Vlan == "" && e.Cluster.VPCOf(subnet) != e.Cluster.Options().DefaultVPC {
			continue
		}
		report := func(what string, free []span) {
			var texts []string
			for _, s := range free {
				texts = append(texts, s.String())
			}
			if len(texts) > 0 {
				e.add(PoolExcluded, Warning, fmt.Sprintf("Add to spec.excludeIps of Subnet %s: %s", subnet.Name, Some(texts)),
					"%s is not within the excludeIps of Subnet %s, so a pod can be given %s", what, subnet.Name, Some(texts))
			}
		}
		var told, loose []span
		for _, pool := range e.Pools {
			from := len(told)
			for _, text := range pool.Addresses {
				if s, ok := parseSpan(text, "-"); ok {
					told = append(told, allocatable(s, subnet)...)
				}
			}
			report("IPAddressPool "+pool.Name, told[from:])
		}
		for _, ip := range ingress {
			if lb.Contains(subnet.Ranges, ip) && !slices.ContainsFunc(told, func(s span) bool { return s.contains(ip) }) {
				loose = append(loose, allocatable(span{ip, ip}, subnet)...)
			}
		}
		report("an ingress IP", loose)
	}
}
