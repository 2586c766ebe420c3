package source

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ovnlb/ovnlb/pkg/apis"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// VipWork is what must be done for each wanted Subnet to have one probe Vip, and no other to.
type VipWork struct {
	Create        []*apis.Vip
	Adopt, Delete []*Vip
}

// PlanProbeVips deletes nothing unless wanted is complete.
func (c *Cluster) PlanProbeVips(wanted map[string]bool, complete bool) VipWork {
	var work VipWork
	for subnet := range wanted {
		if v := c.ProbeVip(subnet); v != nil {
			if !v.Generated {
				work.Adopt = append(work.Adopt, v)
			}
			continue
		}
		for _, name := range ProbeVipNames(subnet) {
			taken := Get[*Vip](c, Name{Name: name})
			if taken == nil {
				work.Create = append(work.Create, &apis.Vip{
					ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{apis.LabelGenerated: "true"}},
					Spec:       apis.VipSpec{Subnet: subnet},
				})
			}
			if taken == nil || taken.Deleting {
				break // The name will be free soon.
			}
		}
	}
	for v := range All[*Vip](c) {
		if complete && v.Generated && !v.Deleting && (!wanted[v.Subnet] || c.ProbeVip(v.Subnet) != v) {
			work.Delete = append(work.Delete, v)
		}
	}
	return work
}

// WrongRouterMACs returns the Subnets whose router-mac annotation is wrong, each
// with the right MAC, or with zero if it should have none.
func (c *Cluster) WrongRouterMACs(routerMAC func(vpc, subnet string) lb.MAC) map[string]lb.MAC {
	wrong := map[string]lb.MAC{}
	for s := range All[*Subnet](c) {
		var want lb.MAC
		if s.LogicalGateway && s.Steerable() {
			want = routerMAC(c.VPCOf(s), s.Name)
		}
		if want != s.GatewayMAC {
			wrong[s.Name] = want
		}
	}
	return wrong
}
