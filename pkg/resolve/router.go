package resolve

import (
	"net/netip"
	"slices"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// gatherRouterRule claims a RouterLBRule's addresses.
func (r *resolution) gatherRouterRule(rule *cluster.Rule) {
	if other := r.winnerOfEIP(rule); other != "" {
		for _, vip := range rule.VIPs {
			r.leaveOut(vip, lb.AddressConflict, "spec.ovnEip: "+rule.Gateway.EIP+" is on another VPC's router, for "+other)
		}
		return
	}
	port := cluster.Get[*cluster.EIP](r.Index, cluster.Name{Name: rule.RouterPort()})
	if port == nil || !port.Ready || !port.IsRouterPort() {
		r.out.Problems.Addf(lb.AddressUnanswered,
			"spec.ovnEip: only the VPC's own pods reach it, because VPC %s has no ready port in the Subnet %q; add that to the Vpc's extraExternalSubnets",
			r.out.VPC, rule.Gateway.Subnet)
	}
	r.forwarded = map[cluster.ServicePort]string{}
	for _, dnat := range slices.Backward(r.Index.DNATsOf(rule.Gateway.EIP)) {
		r.forwarded[cluster.ServicePort{Number: dnat.Port, Protocol: dnat.Protocol}] = "the OvnDnatRule " + dnat.Name
	}
	vips := r.inBackendsFamilies(rule)
	r.checkFamilies(rule, vips)
	for _, vip := range vips {
		r.claimPorts(lb.Frontend{Origin: lb.RuleVIP}, vip.IP)
	}
}

// inBackendsFamilies returns the addresses that a RouterLBRule serves. An OvnEip has every family of its Subnet,
// whatever the rule's author wants, so one that the backends lack is left out and is no fault.
func (r *resolution) inBackendsFamilies(rule *cluster.Rule) []cluster.VIP {
	if len(rule.VIPs) < 2 {
		return rule.VIPs
	}
	used, unused := rule.VIPs[0], rule.VIPs[1]
	firstFits, secondFits := r.backendsHaveFamily(rule, used.IP), r.backendsHaveFamily(rule, unused.IP)
	if firstFits == secondFits {
		return rule.VIPs
	}
	if secondFits {
		used, unused = unused, used
	}
	r.leaveOut(unused, "", "the backends have no "+string(cluster.Family(unused.IP))+" address")
	return []cluster.VIP{used}
}

// backendsHaveFamily reports whether a rule's backends have addresses of vip's family. With none, the VPC's Subnets decide.
func (r *resolution) backendsHaveFamily(rule *cluster.Rule, vip netip.Addr) bool {
	fits := func(ip netip.Addr) bool { return ip.Is4() == vip.Is4() }
	if len(r.backends) > 0 {
		return slices.ContainsFunc(r.backends, func(b backend) bool {
			// A selected pod's other family comes in a slice of its own, which may be late.
			return fits(b.IP) || rule.Selector != nil && b.port != nil && slices.ContainsFunc(b.port.IPs, fits)
		})
	}
	for s := range cluster.All[*cluster.Subnet](r.Index) {
		if r.Index.VPCOf(s) == r.out.VPC && slices.ContainsFunc(s.Ranges, func(prefix netip.Prefix) bool { return fits(prefix.Addr()) }) {
			return true
		}
	}
	return false
}

// winnerOfEIP names what has a better claim to put the rule's address on another router, or returns "".
// Two routers that both answered for it would each get some of the traffic, whatever its port.
func (r *resolution) winnerOfEIP(rule *cluster.Rule) string {
	for _, dnat := range r.Index.DNATsOf(rule.Gateway.EIP) {
		if dnat.VPC != "" && dnat.VPC != r.out.VPC {
			return "the OvnDnatRule " + dnat.Name
		}
	}
	// A refused rule whose spec now names another OvnEip gives way to any rule that names this one.
	var oldest *cluster.Rule
	for _, other := range r.Index.RulesOf(rule.Gateway.EIP) {
		isOlder := oldest == nil || cluster.Claim{Claimant: other}.Compare(cluster.Claim{Claimant: oldest}) < 0
		if isOlder && r.routerOf(other) != "" {
			oldest = other
		}
	}
	if oldest == nil || r.routerOf(oldest) == r.out.VPC {
		return ""
	}
	return oldest.Owner().String()
}

// routerOf returns the VPC on whose router a RouterLBRule has or wants its OvnEip. It is "" for a refused rule that
// does not serve that OvnEip.
func (r *resolution) routerOf(rule *cluster.Rule) string {
	if !Refuses(r.Index, new(rule.Request()), new(lb.Problems)) {
		return rule.Annotations[apis.AnnotationRouter]
	}
	served := r.Addresses.Served(rule.Owner())
	eip := cluster.Get[*cluster.EIP](r.Index, cluster.Name{Name: rule.Gateway.EIP})
	isEIPs := func(address lb.Address) bool { return eip != nil && slices.Contains(eip.IPs, address.Addr()) }
	if served.IsOf(string(rule.UID)) && slices.ContainsFunc(served.Addresses, isEIPs) {
		return served.VPC
	}
	return ""
}
