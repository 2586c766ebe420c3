package rules

import (
	"context"
	"errors"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/klog/v2"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/cluster/kube"
)

func (w *Writer) syncProbeVips(ctx context.Context) error {
	wanted := map[string]bool{}
	w.mu.Lock()
	for _, subnets := range w.probes {
		for _, subnet := range subnets {
			wanted[subnet] = true
		}
	}
	complete := w.allDecided
	w.mu.Unlock()
	var work VipWork
	w.store.View(func(index cluster.Index) { work = ProbeVips(index, wanted, complete) })

	var errs []error
	for _, v := range work.Create {
		err := w.request(http.MethodPost, cluster.KindVip).Body(v).Do(ctx).Error()
		if !apierrors.IsAlreadyExists(err) {
			errs = append(errs, kube.LogWrite(err, "create", "Vip", klog.KObj(v), "health checks need a source address"))
		}
	}
	for _, v := range work.Adopt {
		label := map[string]any{"metadata": map[string]any{"labels": map[string]string{apis.LabelGenerated: "true"}}}
		err := w.patch(cluster.KindVip, v.Name, label).Do(ctx).Error()
		errs = append(errs, kube.LogWrite(err, "adopt", "Vip", klog.KRef("", v.Name), "it is its Subnet's probe address"))
	}
	for _, v := range work.Delete {
		err := w.delete(ctx, cluster.KindVip, v.Key(), v.UID)
		errs = append(errs, kube.LogWrite(err, "delete", "Vip", klog.KRef("", v.Name), "no health check uses it"))
	}
	return errors.Join(errs...)
}
