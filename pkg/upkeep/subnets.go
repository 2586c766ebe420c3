package upkeep

import (
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/object"
)

// WrongRouterMACs returns the Subnets whose router-mac annotation is wrong, each
// with the right MAC, or with zero if it should have none.
func WrongRouterMACs(index object.Index, routerMAC func(vpc, subnet string) lb.MAC) map[string]lb.MAC {
	wrong := map[string]lb.MAC{}
	for s := range object.All[*object.Subnet](index) {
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
