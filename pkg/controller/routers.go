package controller

import (
	"maps"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// followRouterMACs queues the rules if a router's port has changed its MAC in a Subnet where a Vip answers for a rule.
// Whether such a Vip works depends on that MAC, and no object of the cluster shows it.
func (l *Loop) followRouterMACs() {
	l.Store.Update(*causeRouterPort, func(c *cluster.State, impact *cluster.Impact) {
		macs := map[string]lb.MAC{}
		for vip := range cluster.All[*cluster.Vip](c) {
			subnet := cluster.Get[*cluster.Subnet](c, cluster.Name{Name: vip.Subnet})
			if _, seen := macs[vip.Subnet]; vip.AnswersForRule && subnet != nil && !seen {
				macs[vip.Subnet] = l.Database.RouterMAC(c.VPCOf(subnet), subnet.Name)
			}
		}
		if impact != nil && !maps.Equal(macs, l.routerMACs) {
			c.AffectRules(impact)
		}
		l.routerMACs = macs
	})
}
