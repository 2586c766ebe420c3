package controller

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/ovnlb/ovnlb/pkg/decide"
	"github.com/ovnlb/ovnlb/pkg/kube"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/northbound"
	"github.com/ovnlb/ovnlb/pkg/plan"
	"github.com/ovnlb/ovnlb/pkg/serve"
	"github.com/ovnlb/ovnlb/pkg/source"
)

const (
	// resyncInterval is a safety net: nothing is known to need it.
	resyncInterval = 10 * time.Minute
	// verdictWait is how long a first start waits for northd to answer the canaries.
	// Without an answer the rows are keyed, which is right on any OVN.
	verdictWait = time.Second
	claimPause  = 250 * time.Millisecond
)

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

// writer syncs owners through one session, on one goroutine.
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
	records map[lb.Owner]lb.Record

	queue   *queue
	pacer   *pacer
	backoff workqueue.TypedRateLimiter[lb.Owner]
	// claimed is set by the writer's first claim. The session may still hold the token of
	// an earlier term, but nobody has kept track of what changed since that one ended.
	claimed bool
	// unplanned holds the rules that have yet to be decided since the last claim.
	unplanned map[lb.Owner]bool
}

// prepare makes the parts that a writer has to itself. It must come before anyone else sees the writer.
func (w *writer) prepare() *writer {
	w.queue = newQueue()
	w.pacer = newPacer(func(owners []lb.Owner) { w.queue.add(task{lane: paced, cause: causePaced, released: true}, owners...) })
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
	go w.resync(ctx)

	for ctx.Err() == nil {
		w.watchdog.Idle()
		if !w.claimed || !w.session.Claimed() || w.term.lapsed() {
			w.claim(ctx)
			continue
		}
		from, found := w.queue.next(ctx)
		if found {
			w.watchdog.Busy()
			w.enqueueClaimants()
			w.sync(ctx, from)
		}
	}
}

// claim tries once to become the database's writer, and then checks every
// owner: someone else may have written in between.
func (w *writer) claim(ctx context.Context) {
	if w.term.lapsed() {
		pause(ctx, claimPause) // The elector is about to renew the Lease or end the term.
		return
	}
	again := w.claimed
	err := w.session.Claim(ctx, w.term.holder, w.term.confirm)
	if err != nil {
		if ctx.Err() == nil {
			klog.V(1).InfoS("Cannot claim the northbound database yet", "err", err)
		}
		pause(ctx, claimPause)
		return
	}
	w.claimed = true
	w.layGround(ctx)
	w.unplanned = map[lb.Owner]bool{}
	for _, owner := range w.enqueueAll(causeFullSync) {
		if owner.Kind.IsRule() {
			w.unplanned[owner] = true
		}
	}
	if again {
		klog.InfoS("Took the northbound database back; is a second controller running without the same Lease?")
		pause(ctx, claimPause)
	}
}

func pause(ctx context.Context, length time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(length):
	}
}

// layGround writes what all owners share, and gives northd a moment to show what it can
// do. Otherwise a first start would write every local owner twice.
func (w *writer) layGround(ctx context.Context) {
	w.syncAttachments(ctx, task{owner: attachments, lane: urgent, cause: causeFullSync})
	j := w.decide(task{owner: plan.ClusterOwner(), lane: urgent, cause: causeFullSync})
	w.commit(ctx, []*job{j})
	if len(j.decision.Plan.Rows) == 0 {
		return
	}
	answered := func(context.Context) (bool, error) { return !w.south.Abilities().Pending(), nil }
	_ = wait.PollUntilContextTimeout(ctx, 5*time.Millisecond, verdictWait, true, answered) // Running out of time is an answer too.
}

func (w *writer) resync(ctx context.Context) {
	ticker := time.NewTicker(resyncInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			w.enqueueAll(causeFullSync)
		}
	}
}

// enqueueAll covers what the cluster wants, what the database has and what has been reported on.
func (w *writer) enqueueAll(cause *kube.Cause) []lb.Owner {
	var owners []lb.Owner
	w.store.Read(func(c *source.Cluster) { owners = slices.Collect(c.Owners()) })
	owners = slices.Concat(owners, w.session.Owners(), w.reporter.owners(), w.objects.owners())
	w.queue.add(task{lane: urgent, cause: cause}, plan.ClusterOwner(), attachments)
	w.queue.add(task{lane: bulk, cause: cause}, owners...)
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

// enqueueClaimants gives the addresses that rows have given up to whoever else claims them.
func (w *writer) enqueueClaimants() {
	const atOnce = 1000
	for addresses := range slices.Chunk(w.queue.takeFreed(), atOnce) {
		var impact source.Impact
		w.store.Read(func(c *source.Cluster) {
			for _, address := range addresses {
				c.AffectClaimsOn(address, &impact)
			}
		})
		w.queue.add(task{lane: bulk, cause: causeRival}, impact.Owners...)
	}
}

// noteNorthbound hears of every change to the database, on the session's goroutine.
func (w *writer) noteNorthbound(touched northbound.Touched) {
	if touched.Compiled != 0 {
		w.pacer.reached(stamp{touched.Compiled, time.Now()})
	}
	w.queue.addTouched(touched)
}
