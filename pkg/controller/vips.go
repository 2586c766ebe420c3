package controller

import (
	"context"
	"errors"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/ovnlb/ovnlb/pkg/apis"
	"github.com/ovnlb/ovnlb/pkg/source"
)

// vipWork is what must be done for each wanted Subnet to have one probe Vip, and no other to.
type vipWork struct {
	create        []*apis.Vip
	adopt, delete []*source.Vip
}

func planProbeVips(c *source.Cluster, wanted map[string]bool, complete bool) vipWork {
	var work vipWork
	for subnet := range wanted {
		if v := c.ProbeVip(subnet); v != nil {
			if !v.Generated {
				work.adopt = append(work.adopt, v)
			}
			continue
		}
		for _, name := range source.ProbeVipNames(subnet) {
			taken := source.Get[*source.Vip](c, source.Name{Name: name})
			if taken == nil {
				work.create = append(work.create, &apis.Vip{
					ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{apis.LabelGenerated: "true"}},
					Spec:       apis.VipSpec{Subnet: subnet},
				})
			}
			if taken == nil || taken.Deleting {
				break // The name will be free soon.
			}
		}
	}
	for v := range source.All[*source.Vip](c) {
		if complete && v.Generated && !v.Deleting && (!wanted[v.Subnet] || c.ProbeVip(v.Subnet) != v) {
			work.delete = append(work.delete, v)
		}
	}
	return work
}

func (o *objectWriter) syncProbeVips(ctx context.Context) error {
	wanted := map[string]bool{}
	o.mu.Lock()
	for _, subnets := range o.probes {
		for _, subnet := range subnets {
			wanted[subnet] = true
		}
	}
	complete := o.settled
	o.mu.Unlock()
	var work vipWork
	o.store.Read(func(c *source.Cluster) { work = planProbeVips(c, wanted, complete) })

	var errs []error
	for _, v := range work.create {
		if err := o.request(http.MethodPost, source.KindVip).Body(v).Do(ctx).Error(); !apierrors.IsAlreadyExists(err) {
			errs = append(errs, logWrite(err, "create", "Vip", klog.KObj(v), "health checks need a source address"))
		}
	}
	for _, v := range work.adopt {
		label := map[string]any{"metadata": map[string]any{"labels": map[string]string{apis.LabelGenerated: "true"}}}
		err := o.patch(source.KindVip, v.Name, label).Do(ctx).Error()
		errs = append(errs, logWrite(err, "adopt", "Vip", klog.KRef("", v.Name), "it is its Subnet's probe address"))
	}
	for _, v := range work.delete {
		err := o.delete(ctx, source.KindVip, v.Key(), v.UID)
		errs = append(errs, logWrite(err, "delete", "Vip", klog.KRef("", v.Name), "no health check uses it"))
	}
	return errors.Join(errs...)
}
