package rules

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
)

// VipWork is the writes that leave each wanted Subnet with one probe Vip, and every other Subnet with none.
type VipWork struct {
	Create        []*apis.Vip
	Adopt, Delete []*cluster.Vip
}

// ProbeVips compares the probe Vips with the wanted Subnets. It deletes none unless wanted is complete.
func ProbeVips(index cluster.Index, wanted map[string]bool, complete bool) VipWork {
	var work VipWork
	for subnet := range wanted {
		if v := cluster.ProbeVip(index, subnet); v != nil {
			if !v.Generated {
				work.Adopt = append(work.Adopt, v)
			}
			continue
		}
		for _, name := range cluster.ProbeVipNames(subnet) {
			taken := cluster.Get[*cluster.Vip](index, cluster.Name{Name: name})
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
	for v := range cluster.All[*cluster.Vip](index) {
		if complete && v.Generated && !v.Deleting && (!wanted[v.Subnet] || cluster.ProbeVip(index, v.Subnet) != v) {
			work.Delete = append(work.Delete, v)
		}
	}
	return work
}
