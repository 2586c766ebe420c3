package resolve

import (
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
	if port == nil || !port.Ready || port.Type != apis.EIPTypeRouterPort {
		r.out.Problems.Addf(lb.AddressUnanswered,
			"spec.ovnEip: only the VPC's own pods reach it, because VPC %s has no ready port in the Subnet %q; add that to the Vpc's extraExternalSubnets",
			r.out.VPC, rule.Gateway.Subnet)
	}
	r.forwarded = map[cluster.ServicePort]string{}
	for _, dnat := range slices.Backward(r.Index.DNATsOf(rule.Gateway.EIP)) {
		r.forwarded[cluster.ServicePort{Number: dnat.Port, Protocol: dnat.Protocol}] = "the OvnDnatRule " + dnat.Name
	}
	for _, vip := range rule.VIPs {
		r.claimPorts(lb.Frontend{Origin: lb.RuleVIP}, vip.IP)
	}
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
