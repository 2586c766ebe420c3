package doctor

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// Pool is a MetalLB IPAddressPool.
type Pool struct {
	Name string
	// Addresses are CIDRs or first-last.
	Addresses []string
	Labels    map[string]string
}

func (p *Pool) contains(ip netip.Addr) bool {
	return slices.ContainsFunc(p.Addresses, func(text string) bool {
		span, ok := lb.ParseSpan(text, "-")
		return ok && span.Contains(ip)
	})
}

// allocatable returns the parts of s that Kube-OVN can give to a pod of the Subnet.
func allocatable(s lb.Span, subnet *cluster.Subnet) []lb.Span {
	var excluded, free []lb.Span
	for _, text := range subnet.ExcludeIPs {
		if x, ok := lb.ParseSpan(text, ".."); ok {
			excluded = append(excluded, x)
		}
	}
	for _, prefix := range subnet.Ranges {
		usable := lb.SpanOf(prefix)
		if usable.First = usable.First.Next(); usable.Last.Is4() {
			usable.Last = usable.Last.Prev()
		}
		both := lb.Span{
			First: slices.MaxFunc([]netip.Addr{s.First, usable.First}, netip.Addr.Compare),
			Last:  slices.MinFunc([]netip.Addr{s.Last, usable.Last}, netip.Addr.Compare),
		}
		if !both.Last.Less(both.First) {
			free = append(free, both)
		}
	}
	for _, x := range excluded {
		var rest []lb.Span
		for _, f := range free {
			if x.Last.Less(f.First) || f.Last.Less(x.First) {
				rest = append(rest, f)
				continue
			}
			if f.First.Less(x.First) {
				rest = append(rest, lb.Span{First: f.First, Last: x.First.Prev()})
			}
			if x.Last.Less(f.Last) {
				rest = append(rest, lb.Span{First: x.Last.Next(), Last: f.Last})
			}
		}
		free = rest
	}
	return free
}

// pools finds pool addresses that a pod could get. It also checks ingress IPs, as the controller passes no Pools.
func (e *examiner) pools() {
	var ingress []netip.Addr
	for s := range cluster.All[*cluster.Service](e.Cluster) {
		for _, vip := range s.VIPs {
			if vip.Origin == lb.IngressIP {
				ingress = append(ingress, vip.IP)
			}
		}
	}
	for subnet := range cluster.All[*cluster.Subnet](e.Cluster) {
		// An overlay of another VPC may reuse any range.
		if subnet.Vlan == "" && e.Cluster.VPCOf(subnet) != e.Cluster.Options().DefaultVPC {
			continue
		}
		report := func(what string, free []lb.Span) {
			var texts []string
			for _, s := range free {
				texts = append(texts, s.String())
			}
			if len(texts) > 0 {
				e.add(PoolExcluded, Warning, fmt.Sprintf("Add to spec.excludeIps of Subnet %s: %s", subnet.Name, Some(texts)),
					"%s is not within the excludeIps of Subnet %s, so a pod can be given %s", what, subnet.Name, Some(texts))
			}
		}
		var reported, unreported []lb.Span
		for _, pool := range e.Pools {
			from := len(reported)
			for _, text := range pool.Addresses {
				if s, ok := lb.ParseSpan(text, "-"); ok {
					reported = append(reported, allocatable(s, subnet)...)
				}
			}
			report("IPAddressPool "+pool.Name, reported[from:])
		}
		for _, ip := range ingress {
			hasIP := func(s lb.Span) bool { return s.Contains(ip) }
			if lb.Contains(subnet.Ranges, ip) && !slices.ContainsFunc(reported, hasIP) {
				unreported = append(unreported, allocatable(lb.Span{First: ip, Last: ip}, subnet)...)
			}
		}
		report("an ingress IP", unreported)
	}
}
