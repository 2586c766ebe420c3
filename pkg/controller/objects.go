package controller

import (
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/ovnlb/ovnlb/pkg/kube"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/source"
)

const (
	objectWorkers = 4
	objectTimeout = 30 * time.Second
)

type objectKind uint8

const (
	ruleObjects objectKind = iota
	probeVips
	subnetMACs
)

// objectKey is a unit of work on the API: one rule's Service, Endpoints and
// status, or all probe Vips, or all Subnets' router MACs.
type objectKey struct {
	kind objectKind
	rule string
}

// outcome is what a sync of an owner came to.
type outcome struct {
	uid          types.UID
	generation   int64
	serving      bool
	problems     lb.Problems
	probeSubnets []string
}

// objectWriter does all writing to the Kubernetes API, apart from the writer,
// so that a slow or refusing API server never holds up a row.
type objectWriter struct {
	client   *kube.Client
	store    *kube.Store
	reporter *reporter
	queue    workqueue.TypedRateLimitingInterface[objectKey]
	// noConditions is set while the rule's schema drops status.conditions.
	noConditions atomic.Bool

	mu       sync.Mutex
	outcomes map[string]outcome
	// probes holds the Subnets whose probe Vips each rule uses or is about to.
	probes map[string][]string
	// settled is set once every rule has been planned, and probes is complete.
	settled bool
	macs    map[string]lb.MAC
	// told holds the rules whose readiness has had its Event.
	told map[string]types.UID
}

func newObjectWriter(client *kube.Client, store *kube.Store, reporter *reporter) *objectWriter {
	return &objectWriter{
		client: client, store: store, reporter: reporter,
		queue:    workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[objectKey](20*time.Millisecond, 10*time.Second)),
		outcomes: map[string]outcome{}, probes: map[string][]string{}, told: map[string]types.UID{},
	}
}

func (o *objectWriter) run(ctx context.Context) {
	context.AfterFunc(ctx, o.queue.ShutDown)
	var workers sync.WaitGroup
	defer workers.Wait()
	for range objectWorkers {
		workers.Go(func() {
			for key, closed := o.queue.Get(); !closed; key, closed = o.queue.Get() {
				o.work(ctx, key)
				o.queue.Done(key)
			}
		})
	}
}

func (o *objectWriter) work(term context.Context, key objectKey) {
	ctx, cancel := context.WithTimeout(term, objectTimeout)
	defer cancel()
	var err error
	switch key.kind {
	case ruleObjects:
		err = o.syncRule(ctx, key.rule)
	case probeVips:
		err = o.syncProbeVips(ctx)
	case subnetMACs:
		err = o.syncRouterMACs(ctx)
	}
	if err == nil || term.Err() != nil {
		o.queue.Forget(key)
		return
	}
	// The first few failures are usually our cache lagging behind our own write.
	if retries := o.queue.NumRequeues(key); retries >= 4 && retries%8 == 4 {
		klog.ErrorS(err, "Cannot write to the API server; retrying")
	}
	o.queue.AddRateLimited(key)
}

// needProbes reserves probe addresses before the rows that will use them.
func (o *objectWriter) needProbes(rule string, subnets []string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.setProbes(rule, slices.Compact(slices.Sorted(slices.Values(slices.Concat(o.probes[rule], subnets)))))
}

func (o *objectWriter) setProbes(rule string, subnets []string) {
	if slices.Equal(o.probes[rule], subnets) {
		return
	}
	if o.probes[rule] = subnets; len(subnets) == 0 {
		delete(o.probes, rule)
	}
	o.queue.Add(objectKey{kind: probeVips})
}

func (o *objectWriter) ruleSynced(rule string, result outcome) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.outcomes[rule] = result; result.uid == "" {
		delete(o.outcomes, rule)
		delete(o.told, rule)
	}
	if !result.problems.Has(lb.WriteFailed) {
		o.setProbes(rule, result.probeSubnets)
	}
	o.queue.Add(objectKey{ruleObjects, rule})
}

func (o *objectWriter) settle() {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.settled {
		o.settled = true
		o.queue.Add(objectKey{kind: probeVips})
	}
}

// owners returns the rules that are remembered here, which may have gone while there was no session.
func (o *objectWriter) owners() []lb.Owner {
	o.mu.Lock()
	defer o.mu.Unlock()
	var owners []lb.Owner
	for _, rule := range slices.AppendSeq(slices.Collect(maps.Keys(o.outcomes)), maps.Keys(o.probes)) {
		owners = append(owners, lb.RuleOwner(rule))
	}
	return owners
}

func (o *objectWriter) request(verb string, kind source.Kind) *rest.Request {
	return o.client.Request(verb, kube.ResourceOf(kind))
}

// patch starts a merge patch, which needs no resource version and so never conflicts.
func (o *objectWriter) patch(kind source.Kind, name string, body map[string]any) *rest.Request {
	data, _ := json.Marshal(body) // Maps of strings and API types always encode.
	return o.request(http.MethodPatch, kind).SetHeader("Content-Type", string(types.MergePatchType)).Name(name).Body(data)
}

// delete removes an object, unless another of the same name has taken its place.
func (o *objectWriter) delete(ctx context.Context, kind source.Kind, name source.Name, uid types.UID) error {
	err := o.request(http.MethodDelete, kind).NamespaceIfScoped(name.Namespace, name.Namespace != "").Name(name.Name).
		Body(metav1.NewPreconditionDeleteOptions(string(uid))).Do(ctx).Error()
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return nil
	}
	return err
}
