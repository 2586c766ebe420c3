package rules

import (
	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// WrongRouterMACs returns the Subnets whose router-mac annotation is wrong, each
// with the right MAC, or with zero if it should have none.
func WrongRouterMACs(index cluster.Index, routerMAC func(vpc, subnet string) lb.MAC) map[string]lb.MAC {
	wrong := map[string]lb.MAC{}
	for s := range cluster.All[*cluster.Subnet](index) {
		if s.Refusal != "" {
			continue
		}
		var want lb.MAC
		if s.LogicalGateway && s.Steerable() {
			want = routerMAC(index.VPCOf(s), s.Name)
		}
		if want != s.GatewayMAC {
			wrong[s.Name] = want
		}
	}
	return wrong
}
