package daemon

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/cluster/kube"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

const (
	// reportInterval is the least time between two writes of the verdicts, however fast backends flap.
	reportInterval = 250 * time.Millisecond
	reportRetry    = time.Second
	reportTimeout  = 10 * time.Second
)

// runChecks takes this node's checks from its NodeCheck, and writes the verdicts back, until ctx ends. It has a Store
// of its own, so that a missing right to that object holds up no flow.
func (d *Daemon) runChecks(ctx context.Context) {
	resource := kube.ResourceOf(cluster.KindNodeCheck)
	resource.Name = d.node
	store := kube.NewStore(cluster.NewState(cluster.Options{}), []cluster.Kind{resource.Kind})
	store.Listen(func(*cluster.State, *cluster.Impact, kube.Cause) { signal(d.checker.wakeReport) })
	var group sync.WaitGroup
	defer group.Wait()
	group.Go(func() { d.client.Watch(ctx, resource, store) })
	group.Go(func() { d.checker.probe(ctx) })

	failing := false
	for {
		select {
		case <-ctx.Done():
			return
		case <-d.checker.wakeReport:
		}
		var object *cluster.NodeCheck
		store.View(func(index cluster.Index) { object = cluster.Get[*cluster.NodeCheck](index, cluster.Name{Name: d.node}) })
		d.checker.setChecks(cmp.Or(object, &cluster.NodeCheck{}))
		var verdicts map[lb.Check]lb.Health
		d.checker.locked(func() { verdicts = d.checker.prober.Verdicts() })
		if object == nil || object.Reported && object.Strays == 0 && maps.Equal(verdicts, object.Checks) {
			continue
		}

		pause := reportInterval
		err := d.report(ctx, resource, verdicts)
		if err != nil && !failing && ctx.Err() == nil {
			klog.ErrorS(err, "Cannot report the verdicts of health checks; retrying")
		}
		if failing = err != nil; failing {
			pause = reportRetry
			signal(d.checker.wakeReport)
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
	}
}

// report uses a merge patch, which needs no resource version and so never conflicts with the controller's write.
func (d *Daemon) report(ctx context.Context, resource kube.Resource, verdicts map[lb.Check]lb.Health) error {
	patch, _ := json.Marshal(map[string]*apis.NodeCheckStatus{"status": cluster.NodeCheckStatus(verdicts)}) // Strings always encode.
	err := d.client.Request(http.MethodPatch, resource).SetHeader("Content-Type", string(types.MergePatchType)).
		Name(d.node).SubResource("status").Timeout(reportTimeout).Body(patch).Do(ctx).Error()
	return kube.LogWrite(err, "report verdicts in", "NodeCheck", klog.KRef("", d.node), "they differ from those stored")
}
