package resolve

import (
	"net/netip"
	"slices"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// gatherSwitchRule claims a SwitchLBRule's addresses.
func (r *resolution) gatherSwitchRule(rule *cluster.Rule) {
	shape := lb.Frontend{Origin: lb.RuleVIP}
	if r.Index.Options().PreferLocal {
		shape.Locality = lb.LocalFirst
	}
	for _, vip := range rule.VIPs {
		if device := r.deviceAt(r.out.VPC, vip.IP); device != "" {
			r.leaveOut(vip, lb.AddressRefused, "it is "+device)
			continue
		}
		r.checkAnswered(vip.IP)
		first := len(r.won)
		r.claimPorts(shape, vip.IP)
		r.attachSubnets(vip.IP, r.won[first:])
	}
}

// deviceAt names the node, port or gateway that the pods of a VPC reach at an address, or returns "".
func (v view) deviceAt(vpc string, ip netip.Addr) string {
	if node := v.Index.NodeAt(ip); node != "" {
		// A custom VPC has addresses of its own. It shares them with the nodes only on an underlay.
		subnet, _ := v.subnetsAround(vpc, ip)
		if vpc == v.Index.Options().DefaultVPC || subnet != nil && subnet.Vlan != "" {
			return "an address of node " + node
		}
	}
	if port := v.portIn(vpc, v.Index.PortsAt(ip)); port != nil {
		return "the address of port " + port.Name
	}
	return v.gatewayAt(vpc, ip)
}

// gatewayAt names the gateway of a VPC's Subnet that has an address, or returns "".
func (v view) gatewayAt(vpc string, ip netip.Addr) string {
	if subnet, _ := v.subnetsAround(vpc, ip); subnet != nil && slices.Contains(subnet.Gateways, ip) {
		return "the gateway of the Subnet " + subnet.Name
	}
	return ""
}

// checkAnswered looks at what answers ARP and ND for a rule's VIP that is inside a Subnet.
func (r *resolution) checkAnswered(ip netip.Addr) {
	subnet, _ := r.subnetsAround(r.out.VPC, ip)
	if subnet == nil {
		return
	}
	for _, vip := range r.Index.VipsAt(ip) {
		if vip.AnswersForRule && vip.Subnet == subnet.Name {
			r.checkRouted(vip, subnet, ip)
			return
		}
	}
	r.out.Problems.Addf(lb.AddressUnanswered, "spec.vip: %s is inside the Subnet %s, whose own pods reach it only if a Vip of type %s has that address",
		ip, subnet.Name, apis.VipTypeRule)
}

// checkRouted reports a Vip whose MAC keeps its Subnet's pods from some backends. A balanced frame still has that MAC,
// unless the backend is on the same switch. So it leaves the Subnet only if the MAC is the router's.
func (r *resolution) checkRouted(vip *cluster.Vip, subnet *cluster.Subnet, ip netip.Addr) {
	isOutside := func(b backend) bool { return b.state <= lb.Draining && b.IP.Is4() == ip.Is4() && !b.inSubnet(subnet) }
	if r.RouterMAC == nil || vip.MAC == (lb.MAC{}) || !slices.ContainsFunc(r.backends, isOutside) {
		return
	}
	if router := r.RouterMAC(r.out.VPC, subnet.Name); router != (lb.MAC{}) && router != vip.MAC {
		r.out.Problems.Addf(lb.BackendUnreachable,
			"spec.vip: the Vip %s answers for %s with the MAC %s, and the router's is %s, so pods of the Subnet %s cannot reach the backends outside it",
			vip.Name, ip, vip.MAC, router, subnet.Name)
	}
}
