package doctor

import (
	"slices"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

func (e *examiner) refusedSubnets() {
	for s := range cluster.All[*cluster.Subnet](e.Cluster) {
		if s.Refusal != "" {
			e.add(Subnets, Error, "Correct that field. Until then the switch keeps the VIPs that it has, and the Subnet's pods are in no known VPC.",
				"Subnet %s is refused: %s", s.Name, s.Refusal).Subnets = []string{s.Name}
		}
	}
}

// subnetsWithoutVlan finds the Subnets that have enableExternalLBAddress but are not underlays.
func (e *examiner) subnetsWithoutVlan() {
	for subnet := range cluster.All[*cluster.Subnet](e.Cluster) {
		if !subnet.ExternalAddresses || subnet.Vlan != "" {
			continue
		}
		inside := func(vip cluster.VIP) bool { return vip.Origin == lb.IngressIP && lb.Contains(subnet.Ranges, vip.IP) }
		severity := Warning
		var owners []lb.Owner
		for s := range cluster.All[*cluster.Service](e.Cluster) {
			if slices.ContainsFunc(s.VIPs, inside) {
				severity, owners = Error, append(owners, s.Owner())
			}
		}
		e.add(Subnets, severity, "Make the Subnet an underlay with spec.vlan, or take the ingress IPs from a pool outside it.",
			"Subnet %s has enableExternalLBAddress but no vlan, so no outside traffic is steered into it", subnet.Name).Owners = owners
	}
}

// vipMACs finds the Vips whose port Kube-OVN has given the router's MAC. A switch delivers a MAC to one port only.
func (e *examiner) vipMACs() {
	if e.RouterMAC == nil {
		return
	}
	for vip := range cluster.All[*cluster.Vip](e.Cluster) {
		subnet := cluster.Get[*cluster.Subnet](e.Cluster, cluster.Name{Name: vip.Subnet})
		if !vip.AnswersForRule || subnet == nil || vip.MAC == (lb.MAC{}) || vip.MAC != e.RouterMAC(e.Cluster.VPCOf(subnet), subnet.Name) {
			continue
		}
		e.add(VipMAC, Warning, "Give the rule a VIP outside the Subnet and delete the Vip, or run a Kube-OVN that gives such a Vip its own MAC.",
			"the port of Vip %s has the MAC of the router of Subnet %s, so frames for the VIP and the gateway may go to the wrong one",
			vip.Name, subnet.Name).Subnets = []string{subnet.Name}
	}
}
