package rules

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
	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/cluster/kube"
	"github.com/ovnlb/ovnlb/pkg/controller/events"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/ovn"
)

const (
	objectWorkers = 4
	objectTimeout = 30 * time.Second
	// lastingFailures is how many failures in a row are too many to blame on a stale cache.
	lastingFailures = 4
	// longestRetry bounds the wait of a write that keeps failing, as into a namespace that is gone.
	longestRetry = 2 * time.Minute
)

type objectKind uint8

const (
	ruleObjects objectKind = iota
	subnetMACs
)

// objectKey is a unit of work on the API: one rule's Service, Endpoints and
// status, or all Subnets' router MACs.
type objectKey struct {
	kind objectKind
	rule lb.Owner
}

// outcome is the result of an owner's last sync.
type outcome struct {
	// uid is empty if the owner is gone.
	uid      types.UID
	serving  bool
	problems lb.Problems
	work     RuleWork
	// health is the condition BackendsHealthy, or zero if the rule has no checks.
	health apis.Condition
}

// Writer makes the controller's writes for rules to the Kubernetes API. It has a queue and goroutines of its own, so
// that a slow or failing API server never holds up a row.
type Writer struct {
	client   *kube.Client
	store    *kube.Store
	reporter *events.Reporter
	queue    workqueue.TypedRateLimitingInterface[objectKey]
	// noConditions says, for each kind of rule, whether its schema drops status.conditions.
	noConditions map[lb.OwnerKind]*atomic.Bool

	mu       sync.Mutex
	outcomes map[lb.Owner]outcome
	macs     map[string]lb.MAC
	// reported holds the UID of each rule whose Ready Event has been sent, and "" for a rule that is not ready.
	reported map[lb.Owner]types.UID
}

// NewWriter returns a Writer that queues its work until Run is called.
func NewWriter(client *kube.Client, store *kube.Store, reporter *events.Reporter) *Writer {
	noConditions := map[lb.OwnerKind]*atomic.Bool{}
	for kind := range lb.OwnerKinds() {
		noConditions[kind] = new(atomic.Bool)
	}
	return &Writer{
		client: client, store: store, reporter: reporter, noConditions: noConditions,
		queue:    workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[objectKey](20*time.Millisecond, longestRetry)),
		outcomes: map[lb.Owner]outcome{}, reported: map[lb.Owner]types.UID{},
	}
}

// Close drops the work that waits.
func (w *Writer) Close() { w.queue.ShutDown() }

// Run writes until ctx ends, and then closes the Writer.
func (w *Writer) Run(ctx context.Context) {
	context.AfterFunc(ctx, w.Close)
	var workers sync.WaitGroup
	defer workers.Wait()
	for range objectWorkers {
		workers.Go(func() {
			for key, closed := w.queue.Get(); !closed; key, closed = w.queue.Get() {
				w.work(ctx, key)
				w.queue.Done(key)
			}
		})
	}
}

func (w *Writer) work(term context.Context, key objectKey) {
	ctx, cancel := context.WithTimeout(term, objectTimeout)
	defer cancel()
	var err error
	switch key.kind {
	case ruleObjects:
		err = w.syncRule(ctx, key.rule)
	case subnetMACs:
		err = w.syncRouterMACs(ctx)
	}
	if err == nil || term.Err() != nil {
		w.queue.Forget(key)
		return
	}
	if w.queue.NumRequeues(key)%(2*lastingFailures) == lastingFailures {
		klog.ErrorS(err, "Cannot write to the API server; retrying")
	}
	w.queue.AddRateLimited(key)
}

// Synced reports an owner's problems, and queues the writes that a rule needs.
func (w *Writer) Synced(d *ovn.Decision, failure error) {
	result := outcome{uid: types.UID(d.UID), serving: d.Serving() && failure == nil, problems: d.Problems}
	if failure != nil {
		result.problems.Addf(lb.WriteFailed, "%v", failure)
	}
	w.reporter.Report(d.Owner, result.uid, result.problems)
	if d.Owner.Kind.IsRule() {
		result.health = Healthiness(d.Healths())
		w.store.View(func(index cluster.Index) { result.work = ForRule(index, &d.Result) })
		w.ruleSynced(d.Owner, result)
	}
}

func (w *Writer) ruleSynced(rule lb.Owner, result outcome) {
	w.mu.Lock()
	defer w.mu.Unlock()
	before := w.outcomes[rule]
	w.outcomes[rule] = result
	if result.uid == "" {
		delete(w.reported, rule)
	}
	// Writing a failure to the rule's status triggers another sync, which must not cut the backoff short.
	key := objectKey{ruleObjects, rule}
	if w.queue.NumRequeues(key) < lastingFailures || !before.asksTheSameAs(result) {
		w.queue.Add(key)
	}
}

func (o outcome) asksTheSameAs(other outcome) bool {
	if o.work.Rule == nil || other.work.Rule == nil {
		return false
	}
	sameSpec := o.uid == other.uid && o.work.Rule.Generation == other.work.Rule.Generation
	sameWork := o.work.Have == other.work.Have && reflect.DeepEqual(o.work.Service, other.work.Service)
	return sameSpec && sameWork && o.serving == other.serving && o.health == other.health && slices.Equal(o.problems, other.problems)
}

// retryNamespace retries at once the rules that have been failing in a namespace where a write has just succeeded.
func (w *Writer) retryNamespace(namespace string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for rule, result := range w.outcomes {
		key := objectKey{ruleObjects, rule}
		if result.work.Rule != nil && result.work.Rule.BackendNamespace == namespace && w.queue.NumRequeues(key) >= lastingFailures {
			w.queue.Add(key)
		}
	}
}

// Owners returns the rules that are remembered here, and the owners that have problems.
func (w *Writer) Owners() []lb.Owner {
	owners := w.reporter.Owners()
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.AppendSeq(owners, maps.Keys(w.outcomes))
}

func (w *Writer) request(verb string, kind cluster.Kind) *rest.Request {
	return w.client.Request(verb, kube.ResourceOf(kind))
}

// patch starts a merge patch, which needs no resource version and so never conflicts.
func (w *Writer) patch(kind cluster.Kind, name string, body map[string]any) *rest.Request {
	data, _ := json.Marshal(body) // Maps of strings and API types always encode.
	return w.request(http.MethodPatch, kind).SetHeader("Content-Type", string(types.MergePatchType)).Name(name).Body(data)
}

// delete removes an object, unless another of the same name has taken its place.
func (w *Writer) delete(ctx context.Context, kind cluster.Kind, name cluster.Name, uid types.UID) error {
	err := w.request(http.MethodDelete, kind).NamespaceIfScoped(name.Namespace, name.Namespace != "").Name(name.Name).
		Body(metav1.NewPreconditionDeleteOptions(string(uid))).Do(ctx).Error()
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return nil
	}
	return err
}
