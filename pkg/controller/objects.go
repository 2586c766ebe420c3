package controller

import (
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"reflect"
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

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/cluster/kube"
	"github.com/ovnlb/ovnlb/pkg/controller/rules"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/ovn"
)

const (
	objectWorkers = 4
	objectTimeout = 30 * time.Second
	// lastingFailures is more than come of our cache lagging behind our own write.
	lastingFailures = 4
	// longestRetry bounds the wait of a write that keeps failing, as into a namespace that is gone.
	longestRetry = 2 * time.Minute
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
	rule lb.Owner
}

// outcome is what a sync of an owner came to.
type outcome struct {
	// uid is empty if the owner is gone.
	uid          types.UID
	serving      bool
	problems     lb.Problems
	work         rules.RuleWork
	probeSubnets []string
}

// objectWriter does all writing to the Kubernetes API, apart from the writer,
// so that a slow or refusing API server never holds up a row.
type objectWriter struct {
	client   *kube.Client
	store    *kube.Store
	reporter *reporter
	queue    workqueue.TypedRateLimitingInterface[objectKey]
	// noConditions says, for each kind of rule, whether its schema drops status.conditions.
	noConditions map[lb.OwnerKind]*atomic.Bool

	mu       sync.Mutex
	outcomes map[lb.Owner]outcome
	// probes holds the Subnets whose probe Vips each rule uses or is about to.
	probes map[lb.Owner][]string
	// settled is set once every rule has been planned, and probes is complete.
	settled bool
	macs    map[string]lb.MAC
	// reported holds the rules whose readiness has had its Event.
	reported map[lb.Owner]types.UID
}

func newObjectWriter(client *kube.Client, store *kube.Store, reporter *reporter) *objectWriter {
	noConditions := map[lb.OwnerKind]*atomic.Bool{}
	for kind := range lb.OwnerKinds() {
		noConditions[kind] = new(atomic.Bool)
	}
	return &objectWriter{
		client: client, store: store, reporter: reporter, noConditions: noConditions,
		queue:    workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[objectKey](20*time.Millisecond, longestRetry)),
		outcomes: map[lb.Owner]outcome{}, probes: map[lb.Owner][]string{}, reported: map[lb.Owner]types.UID{},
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
	if o.queue.NumRequeues(key)%(2*lastingFailures) == lastingFailures {
		klog.ErrorS(err, "Cannot write to the API server; retrying")
	}
	o.queue.AddRateLimited(key)
}

// Decided reserves probe addresses before the rows that will use them.
func (o *objectWriter) Decided(d *ovn.Decision) {
	if !d.Owner.Kind.IsRule() {
		return
	}
	rule, subnets := d.Owner, d.NeededProbes()
	o.mu.Lock()
	defer o.mu.Unlock()
	o.setProbes(rule, slices.Compact(slices.Sorted(slices.Values(slices.Concat(o.probes[rule], subnets)))))
}

func (o *objectWriter) setProbes(rule lb.Owner, subnets []string) {
	if slices.Equal(o.probes[rule], subnets) {
		return
	}
	o.probes[rule] = subnets
	if len(subnets) == 0 {
		delete(o.probes, rule)
	}
	o.queue.Add(objectKey{kind: probeVips})
}

// Synced reports an owner's problems, and queues the writes that a rule needs.
func (o *objectWriter) Synced(d *ovn.Decision, failure error) {
	result := outcome{uid: types.UID(d.UID), serving: d.Serving() && failure == nil, problems: d.Problems}
	if failure != nil {
		result.problems.Addf(lb.WriteFailed, "%v", failure)
	}
	o.reporter.report(d.Owner, result.uid, result.problems)
	if d.Owner.Kind.IsRule() {
		result.probeSubnets = d.NeededProbes()
		o.store.View(func(index cluster.Index) { result.work = rules.ForRule(index, &d.Result) })
		o.ruleSynced(d.Owner, result)
	}
}

// VipsChanged has the probe Vips checked.
func (o *objectWriter) VipsChanged() { o.queue.Add(objectKey{kind: probeVips}) }

func (o *objectWriter) ruleSynced(rule lb.Owner, result outcome) {
	o.mu.Lock()
	defer o.mu.Unlock()
	before := o.outcomes[rule]
	o.outcomes[rule] = result
	if result.uid == "" {
		delete(o.reported, rule)
	}
	if !result.problems.Has(lb.WriteFailed) {
		o.setProbes(rule, result.probeSubnets)
	}
	// The write of a failure to the rule's status brings the rule here again, which must not cut its wait short.
	key := objectKey{ruleObjects, rule}
	if o.queue.NumRequeues(key) < lastingFailures || !before.asksTheSameAs(result) {
		o.queue.Add(key)
	}
}

func (o outcome) asksTheSameAs(other outcome) bool {
	if o.work.Rule == nil || other.work.Rule == nil {
		return false
	}
	sameSpec := o.uid == other.uid && o.work.Rule.Generation == other.work.Rule.Generation
	sameWork := o.work.Have == other.work.Have && reflect.DeepEqual(o.work.Service, other.work.Service)
	return sameSpec && sameWork && o.serving == other.serving && slices.Equal(o.problems, other.problems)
}

// retryNamespace retries at once the rules that have been failing in a namespace where a write has just succeeded.
func (o *objectWriter) retryNamespace(namespace string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for rule, result := range o.outcomes {
		key := objectKey{ruleObjects, rule}
		if result.work.Rule != nil && result.work.Rule.BackendNamespace == namespace && o.queue.NumRequeues(key) >= lastingFailures {
			o.queue.Add(key)
		}
	}
}

// AllRulesDecided allows probe Vips that no rule needs to be deleted.
func (o *objectWriter) AllRulesDecided() {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.settled {
		o.settled = true
		o.queue.Add(objectKey{kind: probeVips})
	}
}

// Owners returns the rules that are remembered here, and the owners that have problems.
func (o *objectWriter) Owners() []lb.Owner {
	owners := o.reporter.owners()
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.AppendSeq(slices.AppendSeq(owners, maps.Keys(o.outcomes)), maps.Keys(o.probes))
}

func (o *objectWriter) request(verb string, kind cluster.Kind) *rest.Request {
	return o.client.Request(verb, kube.ResourceOf(kind))
}

// patch starts a merge patch, which needs no resource version and so never conflicts.
func (o *objectWriter) patch(kind cluster.Kind, name string, body map[string]any) *rest.Request {
	data, _ := json.Marshal(body) // Maps of strings and API types always encode.
	return o.request(http.MethodPatch, kind).SetHeader("Content-Type", string(types.MergePatchType)).Name(name).Body(data)
}

// delete removes an object, unless another of the same name has taken its place.
func (o *objectWriter) delete(ctx context.Context, kind cluster.Kind, name cluster.Name, uid types.UID) error {
	err := o.request(http.MethodDelete, kind).NamespaceIfScoped(name.Namespace, name.Namespace != "").Name(name.Name).
		Body(metav1.NewPreconditionDeleteOptions(string(uid))).Do(ctx).Error()
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return nil
	}
	return err
}
