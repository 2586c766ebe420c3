package resolve

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// candidates returns the serving backends of each node that has any. Under externalTrafficPolicy: Local,
// MetalLB elects among those nodes, whatever the backends' family or network.
func (r *resolution) candidates() map[string][]*backend {
	byNode := map[string][]*backend{}
	for i := range r.backends {
		if b := &r.backends[i]; b.State <= lb.Draining && b.Node != "" {
			byNode[b.Node] = append(byNode[b.Node], b)
		}
	}
	return byNode
}

// checkAnnouncers names the nodes that may be elected for an ingress IP of a Local Service, and cannot
// serve it. around is the underlay Subnet that holds the IP, or nil.
func (r *resolution) checkAnnouncers(ip netip.Addr, around *cluster.Subnet, steered bool) {
	nodesBy := map[string][]string{}
	for node, backends := range r.candidates() {
		backends = slices.DeleteFunc(backends, func(b *backend) bool { return b.IP.Is4() != ip.Is4() })
		if steered && slices.ContainsFunc(backends, func(b *backend) bool { return b.inSubnet(around) }) {
			continue
		}
		if obstacle := r.hostObstacle(backends, around); obstacle != "" {
			nodesBy[obstacle] = append(nodesBy[obstacle], node)
		}
	}
	for _, obstacle := range slices.Sorted(maps.Keys(nodesBy)) {
		r.out.Problems.Addf(lb.NodeCannotServe, "ingress IP %s may be announced from %s, where %s", ip, some(nodesBy[obstacle]), obstacle)
	}
}

// hostObstacle says why the host's proxy cannot serve outside clients from a node's own backends, or returns "".
func (r *resolution) hostObstacle(backends []*backend, around *cluster.Subnet) string {
	if len(backends) == 0 {
		return "no backend has an address of that family"
	}
	for _, b := range backends {
		if b.port == nil {
			continue
		}
		switch subnet, vpc := r.subnetOf(b.port), r.vpcOf(b.port); {
		case vpc != r.Index.Options().DefaultVPC:
			return "the host cannot reach the backends, which are in VPC " + vpc
		case r.Index.Options().KubeProxyReplacement:
			// Our proxy masquerades where the answer would pass the host by.
		case subnet.Vlan != "" && !subnet.LogicalGateway:
			return "it is left to the host, and a backend in the underlay Subnet " + subnet.Name + " answers past the host, from its own address"
		case around != nil && (around.U2O || around.LogicalGateway) && r.Index.VPCOf(around) == vpc:
			return "it is left to the host, and OVN's router takes the answers to clients inside the Subnet " + around.Name + " past the host"
		}
	}
	return ""
}

// some names the first few of nodes, sorted, and counts the rest.
func some(nodes []string) string {
	const most = 5
	slices.Sort(nodes)
	text := fmt.Sprintf("node %.300s", strings.Join(nodes[:min(most, len(nodes))], ", "))
	if len(nodes) > most {
		text += fmt.Sprintf(" and %d more", len(nodes)-most)
	}
	return text
}
