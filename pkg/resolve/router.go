package resolve

import (
	"slices"

	"github.com/ovnlb/ovnlb/pkg/apis"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/object"
)

// gatherRouterRule claims a RouterLBRule's addresses.
func (r *resolver) gatherRouterRule(rule *object.Rule) {
	if holder := r.holderOfEIP(rule); holder != "" {
		for _, vip := range rule.VIPs {
			r.leaveOut(vip, lb.AddressConflict, "spec.ovnEip: "+rule.Gateway.EIP+" is on another VPC's router, for "+holder)
		}
		return
	}
	port := object.Get[*object.EIP](r.Index, object.Name{Name: rule.RouterPort()})
	if port == nil || !port.Ready || port.Type != apis.EIPTypeRouterPort {
		r.out.Problems.Addf(lb.AddressUnanswered,
			"spec.ovnEip: only the VPC's own pods reach it, because VPC %s has no ready port in the Subnet %q; add that to the Vpc's extraExternalSubnets",
			r.out.VPC, rule.Gateway.Subnet)
	}
	r.forwarded = map[object.ServicePort]string{}
	for _, dnat := range slices.Backward(r.Index.DNATsOf(rule.Gateway.EIP)) {
		r.forwarded[object.ServicePort{Number: dnat.Port, Protocol: dnat.Protocol}] = "the OvnDnatRule " + dnat.Name
	}
	for _, vip := range rule.VIPs {
		r.claimPorts(lb.Frontend{Origin: lb.RuleVIP}, vip.IP)
	}
}

// holderOfEIP names what has a better claim to put the rule's address on another router, or returns "".
// Two routers that both answered for it would each get some of the traffic, whatever its port.
func (r *resolver) holderOfEIP(rule *object.Rule) string {
	for _, dnat := range r.Index.DNATsOf(rule.Gateway.EIP) {
		if dnat.VPC != "" && dnat.VPC != r.out.VPC {
			return "the OvnDnatRule " + dnat.Name
		}
	}
	oldest := rule
	for _, rival := range r.Index.RulesOf(rule.Gateway.EIP) {
		older := object.Claim{Claimant: rival}.Compare(object.Claim{Claimant: oldest}) < 0
		if older && r.routerOf(rival) != "" {
			oldest = rival
		}
	}
	if oldest == rule || r.routerOf(oldest) == r.out.VPC {
		return ""
	}
	return oldest.Owner().String()
}

// routerOf returns the VPC on whose router a RouterLBRule is or wants to be, or "". A refused one is where its rows are.
func (r *resolver) routerOf(rule *object.Rule) string {
	request := rule.Request()
	if !r.rivals.isRefused(&request) {
		return rule.Annotations[apis.AnnotationRouter]
	}
	if record := r.Records.Record(request.Owner); record.Of(string(rule.UID)) {
		return record.VPC
	}
	return ""
}

// MayKeep reports whether a refused owner may keep rows that serve some addresses. A RouterLBRule
// may not once no OvnEip has them, since Kube-OVN can then give them to anyone.
func (w World) MayKeep(owner lb.Owner, addresses func() []lb.Address) bool {
	if owner.Kind != lb.RouterRule {
		return true
	}
	return !slices.ContainsFunc(addresses(), func(address lb.Address) bool { return len(w.Index.EIPsAt(address.Addr())) == 0 })
}
