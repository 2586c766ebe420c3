package nodecheck

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/cluster/kube"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/ovn"
)

const (
	workers = 4
	// batchTime lets the changes of several rules share one write.
	batchTime    = 100 * time.Millisecond
	writeTimeout = 30 * time.Second
	// lastingFailures is how many failures in a row are too many to blame on a stale cache.
	lastingFailures = 4
	// everything is the queue's key for a comparison of all objects. Any other key is a node's name.
	everything = ""
)

// Writer keeps the NodeChecks' specs in line with the rules. It has a queue and goroutines of its own, so that a slow
// API server never holds up a row.
type Writer struct {
	client   *kube.Client
	store    *kube.Store
	verdicts *prometheus.GaugeVec
	queue    workqueue.TypedRateLimitingInterface[string]

	mu    sync.Mutex
	rules map[lb.Owner]decided
	nodes map[string]map[lb.Owner][]lb.Check
	// complete is set once every rule has been decided. A spec written sooner would drop checks, and so their verdicts.
	complete bool
	// compared holds the version of each node's object that was last found to be right.
	compared map[string]*cluster.NodeCheck
}

// decided is a rule's checks by node, and how many of its backends have each verdict.
type decided struct {
	checks map[string][]lb.Check
	counts map[lb.CheckResult]int
}

// NewWriter returns a Writer that queues its work until Run is called. It counts backends in verdicts.
func NewWriter(client *kube.Client, store *kube.Store, verdicts *prometheus.GaugeVec) *Writer {
	return &Writer{
		client: client, store: store, verdicts: verdicts,
		queue: workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[string](50*time.Millisecond, 5*time.Second)),
		rules: map[lb.Owner]decided{}, nodes: map[string]map[lb.Owner][]lb.Check{}, compared: map[string]*cluster.NodeCheck{},
	}
}

// Decided takes a rule's checks.
func (w *Writer) Decided(d *ovn.Decision) {
	if !d.Owner.Kind.IsRule() {
		return
	}
	next := decided{checks: byNode(d.Checks), counts: map[lb.CheckResult]int{}}
	for _, health := range d.Healths() {
		next.counts[health.Result]++
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	before := w.rules[d.Owner]
	w.rules[d.Owner] = next
	if len(next.counts) == 0 {
		delete(w.rules, d.Owner)
	}
	for _, result := range lb.CheckResults() {
		w.verdicts.WithLabelValues(string(result)).Add(float64(next.counts[result] - before.counts[result]))
	}
	for _, node := range slices.AppendSeq(slices.Collect(maps.Keys(before.checks)), maps.Keys(next.checks)) {
		w.setChecks(node, d.Owner, next.checks[node])
	}
}

func (w *Writer) setChecks(node string, rule lb.Owner, checks []lb.Check) {
	if slices.Equal(w.nodes[node][rule], checks) {
		return
	}
	if w.nodes[node] == nil {
		w.nodes[node] = map[lb.Owner][]lb.Check{}
	}
	w.nodes[node][rule] = checks
	if len(checks) == 0 {
		delete(w.nodes[node], rule)
	}
	if len(w.nodes[node]) == 0 {
		delete(w.nodes, node)
	}
	w.queue.AddAfter(node, batchTime)
}

// AllRulesDecided lets the Writer begin.
func (w *Writer) AllRulesDecided() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.complete {
		w.complete = true
		w.Recheck()
	}
}

// Recheck has every NodeCheck that has changed compared again.
func (w *Writer) Recheck() { w.queue.AddAfter(everything, batchTime) }

// Run writes until ctx ends.
func (w *Writer) Run(ctx context.Context) {
	context.AfterFunc(ctx, w.queue.ShutDown)
	var running sync.WaitGroup
	for range workers {
		running.Go(func() {
			for key, closed := w.queue.Get(); !closed; key, closed = w.queue.Get() {
				w.work(ctx, key)
				w.queue.Done(key)
			}
		})
	}
	running.Wait()
	for _, result := range lb.CheckResults() {
		w.verdicts.WithLabelValues(string(result)).Set(0)
	}
}

func (w *Writer) work(term context.Context, key string) {
	w.mu.Lock()
	complete := w.complete
	w.mu.Unlock()
	if !complete {
		return
	}
	ctx, cancel := context.WithTimeout(term, writeTimeout)
	defer cancel()
	var err error
	if key == everything {
		w.queueChangedNodes()
		err = w.deleteProbeVips(ctx)
	} else {
		err = w.syncNode(ctx, key)
	}
	if err == nil || term.Err() != nil {
		w.queue.Forget(key)
		return
	}
	if w.queue.NumRequeues(key) == lastingFailures {
		klog.ErrorS(err, "Cannot write to the API server; retrying")
	}
	w.queue.AddRateLimited(key)
}

func (w *Writer) queueChangedNodes() {
	stored := map[string]*cluster.NodeCheck{}
	w.store.View(func(index cluster.Index) {
		for object := range cluster.All[*cluster.NodeCheck](index) {
			stored[object.Node] = object
			if index.Lookup(cluster.KindNode, object.Key()) == nil {
				w.queue.Add(object.Node)
			}
		}
	})
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, node := range slices.AppendSeq(slices.Collect(maps.Keys(stored)), maps.Keys(w.nodes)) {
		if stored[node] == nil || stored[node] != w.compared[node] {
			w.queue.Add(node)
		}
	}
}

// syncNode keeps an empty object for as long as its Node exists, since that records that a daemon runs there.
func (w *Writer) syncNode(ctx context.Context, node string) error {
	var stored *cluster.NodeCheck
	var nodeExists bool
	w.store.View(func(index cluster.Index) {
		stored = cluster.Get[*cluster.NodeCheck](index, cluster.Name{Name: node})
		nodeExists = index.Lookup(cluster.KindNode, cluster.Name{Name: node}) != nil
	})
	w.mu.Lock()
	byRule := maps.Clone(w.nodes[node])
	delete(w.compared, node)
	w.mu.Unlock()
	want := assign(byRule)

	switch {
	case !nodeExists && stored == nil:
		return nil
	case !nodeExists:
		err := w.request(http.MethodDelete, cluster.KindNodeCheck).Name(node).Do(ctx).Error()
		return kube.LogWrite(ignoreGone(err), "delete", "NodeCheck", klog.KRef("", node), "its Node is gone")
	case want.isStored(stored):
		w.mu.Lock()
		defer w.mu.Unlock()
		w.compared[node] = stored
		return nil
	}
	object := apis.NodeCheck{ObjectMeta: metav1.ObjectMeta{Name: node}, Spec: cluster.NodeCheckSpec(want.checks, want.full)}
	if stored == nil {
		err := w.request(http.MethodPost, cluster.KindNodeCheck).Body(&object).Do(ctx).Error()
		return kube.LogWrite(err, "create", "NodeCheck", klog.KRef("", node), "the node has backends to check")
	}
	// A merge patch needs no resource version, and so never conflicts with the daemon's write.
	patch, _ := json.Marshal(map[string]apis.NodeCheckSpec{"spec": object.Spec}) // Strings and numbers always encode.
	err := w.request(http.MethodPatch, cluster.KindNodeCheck).SetHeader("Content-Type", string(types.MergePatchType)).Name(node).Body(patch).Do(ctx).Error()
	return kube.LogWrite(err, "update", "NodeCheck", klog.KRef("", node), "the node's checks have changed")
}

// deleteProbeVips removes the Vips from which an earlier release had OVN probe. Their rows have gone by now.
func (w *Writer) deleteProbeVips(ctx context.Context) error {
	var vips []*cluster.Vip
	w.store.View(func(index cluster.Index) { vips = cluster.ProbeVips(index) })
	var errs []error
	for _, v := range vips {
		err := w.request(http.MethodDelete, cluster.KindVip).Name(v.Name).Body(metav1.NewPreconditionDeleteOptions(string(v.UID))).Do(ctx).Error()
		errs = append(errs, kube.LogWrite(ignoreGone(err), "delete", "Vip", klog.KRef("", v.Name), "health checks need none"))
	}
	return errors.Join(errs...)
}

func ignoreGone(err error) error {
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return nil
	}
	return err
}

func (w *Writer) request(verb string, kind cluster.Kind) *rest.Request {
	return w.client.Request(verb, kube.ResourceOf(kind))
}
