package controller

import (
	"context"
	"slices"
	"sync"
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
	Entries(lb.Owner) int
	RouterMAC(vpc, subnet string) lb.MAC
	Diff(lb.Owner, *plan.Plan) northbound.Change
	DiffSwitches(plan.Attachments) []northbound.Change
	Commit(context.Context, []northbound.Change) error
	Sequence() int64
	Claim(ctx context.Context, holder string, confirm func(context.Context) error) error
	Claimed() bool
	Token() string
}

// writer syncs owners through one session. One goroutine has the heavy lane, and another the rest.
type writer struct {
	store     *kube.Store
	session   database
	south     southView
	term      *term
	options   plan.Options
	reporter  *reporter
	objects   *objectWriter
	metrics   *metrics
	watchdogs *watchdogs
	// records outlives the session. See decide.Recall.
	records *decide.Records

	queue      *queue
	pacer      *pacer
	backoff    workqueue.TypedRateLimiter[lb.Owner]
	allowances allowances
	crowds     *crowds
	// compiled is the last sequence number that northd has reached.
	compiled latest[int64]
	// claiming keeps a claim out of a heavy batch, which would write what it had decided before.
	claiming sync.Mutex
	// writing is held for a transaction.
	writing sync.Mutex
	// claimed is set by the writer's first claim. The session may still hold the token of
	// an earlier term, but nobody has kept track of what changed since that one ended.
	claimed bool
	// unplanned holds the rules that have yet to be decided since the last claim.
	unplanned ownerSet
}

// watchdogs has one for each of a writer's goroutines.
type watchdogs struct{ light, heavy serve.Watchdog }

func (w *watchdogs) of(l lane) *serve.Watchdog {
	if l == heavy {
		return &w.heavy
	}
	return &w.light
}

// prepare makes the parts that a writer has to itself. It must come before anyone else sees the writer.
func (w *writer) prepare() *writer {
	w.queue = newQueue()
	w.allowances = allowances{}
	w.crowds = newCrowds(w.enqueueClaimants)
	w.pacer = newPacer(w.queue.addEach)
	w.backoff = workqueue.NewTypedItemExponentialFailureRateLimiter[lb.Owner](50*time.Millisecond, 30*time.Second)
	return w
}

// run returns when ctx or the session ends.
func (w *writer) run(ctx context.Context) {
	var group sync.WaitGroup
	defer group.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(w.session.Context(), cancel)()
	w.store.Listen(w.enqueue)
	defer w.store.Listen(nil)
	defer w.pacer.stop()
	defer w.watchdogs.light.Idle()
	group.Go(func() { w.resync(ctx) })
	group.Go(func() { w.runHeavy(ctx) })

	for ctx.Err() == nil {
		w.watchdogs.light.Idle()
		if !w.claimed || !w.session.Claimed() || w.term.lapsed() {
			w.claim(ctx)
			continue
		}
		from, found := w.queue.next(ctx)
		if found {
			w.watchdogs.light.Busy()
			shifted := w.queue.takeShifted()
			w.enqueueClaimants(shifted.Released)
			w.enqueueRivals(shifted.Moved...)
			w.sync(ctx, from)
		}
	}
}

func (w *writer) resync(ctx context.Context) {
	ticker := time.NewTicker(resyncInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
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
	w.crowds.add(cause.Name.Namespace, impact.Crowded)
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
		w.compiled.set(new(touched.Compiled))
	}
	w.queue.addTouched(touched)
}
