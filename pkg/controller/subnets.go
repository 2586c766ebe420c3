package controller

import (
	"context"
	"errors"

	"k8s.io/klog/v2"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// SetRouterMACs has the annotations of some Subnets corrected.
func (o *objectWriter) SetRouterMACs(wrong map[string]lb.MAC) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.macs = wrong
	if len(wrong) > 0 {
		o.queue.Add(objectKey{kind: subnetMACs})
	}
}

func (o *objectWriter) syncRouterMACs(ctx context.Context) error {
	o.mu.Lock()
	wrong := o.macs
	o.mu.Unlock()
	var errs []error
	for subnet, mac := range wrong {
		annotations := map[string]*string{apis.AnnotationRouterMAC: nil}
		if mac != (lb.MAC{}) {
			annotations[apis.AnnotationRouterMAC] = new(mac.String())
		}
		err := o.patch(cluster.KindSubnet, subnet, map[string]any{"metadata": map[string]any{"annotations": annotations}}).Do(ctx).Error()
		errs = append(errs, logWrite(err, "annotate", "Subnet", klog.KRef("", subnet), "the daemons need its router port's MAC"))
	}
	return errors.Join(errs...)
}
