package controller

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/client-go/util/workqueue"

	"github.com/ovnlb/ovnlb/pkg/decide"
	"github.com/ovnlb/ovnlb/pkg/kube"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/northbound"
	"github.com/ovnlb/ovnlb/pkg/plan"
	"github.com/ovnlb/ovnlb/pkg/serve"
	"github.com/ovnlb/ovnlb/pkg/source"
)

// resyncInterval is a safety net: nothing is known to need it.
const resyncInterval = 10 * time.Minute

// database is what a writer needs of a northbound.Session.
type database interface {
	decide.Database
	Context() context.Context
	Owners() []lb.Owner
	RouterMAC(vpc, subnet string) lb.MAC
	Diff(lb.Owner, *plan.Plan) northbound.Change
	DiffSwitches(plan.Attachments) []northbound.Change
	Commit(context.Context, []northbound.Change) error
	Sequence() int64
	Claim(ctx context.Context, holder string, confirm func(context.Context) error) error
	Claimed() bool
	Token() string
}

// writer syncs owners through one session, on one goroutine: take a batch, decide, diff, commit, report.
type writer struct {
	store    *kube.Store
	session  database
	south    southView
	term     *term
	options  plan.Options
	reporter *reporter
	objects  *objectWriter
	metrics  *metrics
	watchdog *serve.Watchdog
	// records outlives the session. See decide.Recall.
	records *decide.Records

	queue   *queue
	pacer   *pacer
	backoff workqueue.TypedRateLimiter[lb.Owner]
	// writing holds the owners of the transaction in flight.
	writing atomic.Pointer[map[lb.Owner]bool]
	// claimed is set by the writer's first claim. The session may still hold the token of
	// an earlier term, but nobody has kept track of what changed since that one ended.
	claimed bool
	// unplanned holds the rules that have yet to be decided since the last claim.
	unplanned map[lb.Owner]bool
}

// prepare makes the parts that a writer has to itself. It must come before anyone else sees the writer.
func (w *writer) prepare() *writer {
	w.queue = newQueue()
	w.pacer = newPacer(func(owners []lb.Owner) {
		w.queue.add(task{lane: paced, cause: causePaced, mayRecompute: true}, owners...)
	})
	w.backoff = workqueue.NewTypedItemExponentialFailureRateLimiter[lb.Owner](50*time.Millisecond, 30*time.Second)
	return w
}

// run returns when ctx or the session ends.
func (w *writer) run(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(w.session.Context(), cancel)()
	w.store.Listen(w.enqueue)
	defer w.store.Listen(nil)
	defer w.pacer.stop()
	defer w.watchdog.Idle()
	resync := time.NewTicker(resyncInterval)
	defer resync.Stop()

	for ctx.Err() == nil {
		w.watchdog.Idle()
		if !w.claimed || !w.session.Claimed() || w.term.lapsed() {
			w.claim(ctx)
			continue
		}
		if from, found := w.queue.nextLane(); found {
			w.watchdog.Busy()
			w.sync(ctx, from)
			continue
		}
		select {
		case <-ctx.Done():
		case <-w.queue.wake:
		case <-resync.C:
			w.enqueueAll(task{lane: bulk, cause: causeFullSync})
		}
	}
}

// enqueueAll covers what the cluster wants, what the database has and what has been reported on.
func (w *writer) enqueueAll(each task) []lb.Owner {
	var owners []lb.Owner
	w.store.Read(func(c *source.Cluster) { owners = slices.Collect(c.Owners()) })
	owners = slices.Concat(owners, w.session.Owners(), w.reporter.owners(), w.objects.owners())
	w.queue.add(task{lane: urgent, cause: each.cause}, plan.ClusterOwner(), attachments)
	w.queue.add(each, owners...)
	w.objects.queue.Add(objectKey{kind: probeVips})
	return owners
}

// enqueue is the store's Listener.
func (w *writer) enqueue(c *source.Cluster, impact *source.Impact, cause kube.Cause) {
	now := task{lane: urgent, cause: &cause}
	if impact.Everything || impact.NodesChanged {
		// The cluster's variables go before the rows that use them. A node that has gone may leave an empty template row.
		w.queue.add(now, plan.ClusterOwner(), attachments)
	}
	w.queue.add(task{lane: urgent, cause: &cause, triggered: cause.Triggered}, impact.Owners...)
	if impact.NodesChanged {
		w.queue.add(now, c.NodeDependent()...)
	}
	if impact.Everything {
		w.queue.add(task{lane: bulk, cause: &cause}, slices.Collect(c.Owners())...)
	}
	if impact.VipsChanged {
		w.queue.add(now, attachments)
		w.objects.queue.Add(objectKey{kind: probeVips})
	}
}

// noteNorthbound hears of every change to the database, on the session's goroutine.
func (w *writer) noteNorthbound(touched northbound.Touched) {
	if touched.Compiled != 0 {
		w.pacer.reached(stamp{touched.Compiled, time.Now()})
	}
	// The news of our own write may carry someone else's with it, so it is checked too, but in no hurry.
	verify := task{lane: bulk, cause: causeVerify}
	repair := task{lane: urgent, cause: causeRepair, repair: true}
	writing := *cmp.Or(w.writing.Load(), new(map[lb.Owner]bool))
	var repairs []lb.Owner
	for owner := range touched.Owners {
		if writing[owner] {
			w.queue.add(verify, owner)
		} else {
			repairs = append(repairs, owner)
		}
	}
	switch {
	case !touched.Attachments:
	case writing == nil:
		repairs = append(repairs, attachments)
	default:
		w.queue.add(task{lane: urgent, cause: causeVerify}, attachments)
		// A write to a group or a chassis' row that has just gone succeeds, and leaves no news.
		w.queue.add(verify, slices.Collect(maps.Keys(writing))...)
	}
	// Even with no owners this wakes the loop, which then sees whether the token is still ours.
	w.queue.add(repair, repairs...)
	w.queue.add(task{lane: urgent, cause: causeRival}, touched.Rivals...)
	w.enqueueClaimants(touched.Released)
	w.enqueueRivals(touched.Moved...)
}
