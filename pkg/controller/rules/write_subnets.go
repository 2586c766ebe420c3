package rules

import (
	"context"
	"errors"

	"k8s.io/klog/v2"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/cluster/kube"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// SetRouterMACs queues a correction of the router-mac annotation of each Subnet in wrong.
func (w *Writer) SetRouterMACs(wrong map[string]lb.MAC) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.macs = wrong
	if len(wrong) > 0 {
		w.queue.Add(objectKey{kind: subnetMACs})
	}
}

func (w *Writer) syncRouterMACs(ctx context.Context) error {
	w.mu.Lock()
	wrong := w.macs
	w.mu.Unlock()
	var errs []error
	for subnet, mac := range wrong {
		annotations := map[string]*string{apis.AnnotationRouterMAC: nil}
		if mac != (lb.MAC{}) {
			annotations[apis.AnnotationRouterMAC] = new(mac.String())
		}
		err := w.patch(cluster.KindSubnet, subnet, map[string]any{"metadata": map[string]any{"annotations": annotations}}).Do(ctx).Error()
		errs = append(errs, kube.LogWrite(err, "annotate", "Subnet", klog.KRef("", subnet), "the daemons need its router port's MAC"))
	}
	return errors.Join(errs...)
}
