package controller

import (
	"context"
	"slices"
	"time"

	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/ovnlb/ovnlb/pkg/kube"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/northbound"
	"github.com/ovnlb/ovnlb/pkg/plan"
	"github.com/ovnlb/ovnlb/pkg/serve"
	"github.com/ovnlb/ovnlb/pkg/source"
)

// resyncInterval is a safety net: nothing is known to need it.
const resyncInterval = 10 * time.Minute

// writer syncs owners through one session, on one goroutine.
type writer struct {
	store    *kube.Store
	session  *northbound.Session
	term     *term
	options  plan.Options
	queue    *queue
	reporter *reporter
	objects  *objectWriter
	metrics  *metrics
	watchdog *serve.Watchdog
	// homes outlives the rows, so that an owner without backends is put back in
	// its own VPC after a wipe. Services of the default VPC need no entry.
	homes map[lb.Owner]string

	pacer   *pacer
	held    *heldTasks
	backoff workqueue.TypedRateLimiter[lb.Owner]
	// claimed is set by the writer's first claim. The session may still hold the token of
	// an earlier term, but nobody has kept track of what changed since that one ended.
	claimed bool
	// unplanned holds the rules that have yet to be planned since the last claim.
	unplanned map[lb.Owner]bool
}

// job is a task, and what planning it found.
type job struct {
	task
	outcome
	changes []northbound.Change
}

// run returns when ctx or the session ends.
func (w *writer) run(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(w.session.Context(), cancel)()
	w.pacer, w.held = newPacer(), &heldTasks{queue: w.queue}
	w.backoff = workqueue.NewTypedItemExponentialFailureRateLimiter[lb.Owner](50*time.Millisecond, 30*time.Second)
	w.store.Listen(w.enqueue)
	defer w.store.Listen(nil)
	defer w.watchdog.Idle()
	go w.resync(ctx)

	for ctx.Err() == nil {
		w.watchdog.Idle()
		if !w.claimed || !w.session.Claimed() || w.term.lapsed() {
			w.claim(ctx)
			continue
		}
		if batch := w.queue.next(ctx); len(batch) > 0 {
			w.watchdog.Busy()
			w.sync(ctx, batch)
		}
	}
}

// claim tries once to become the database's writer, and then checks every
// owner: someone else may have written in between.
func (w *writer) claim(ctx context.Context) {
	pause := func() {
		select {
		case <-ctx.Done():
		case <-time.After(250 * time.Millisecond):
		}
	}
	if w.term.lapsed() {
		pause() // The elector is about to renew the Lease or end the term.
		return
	}
	again := w.claimed
	if err := w.session.Claim(ctx, w.term.holder, w.term.confirm); err != nil {
		if ctx.Err() == nil {
			klog.V(1).InfoS("Cannot claim the northbound database yet", "err", err)
		}
		pause()
		return
	}
	w.claimed, w.unplanned = true, map[lb.Owner]bool{}
	for _, owner := range w.enqueueAll(causeFullSync) {
		if owner.Kind == lb.Rule {
			w.unplanned[owner] = true
		}
	}
	if again {
		klog.InfoS("Took the northbound database back; is a second controller running without the same Lease?")
		pause()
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
			w.enqueueAll(causeFullSync)
		}
	}
}

// enqueueAll covers what the cluster wants, what the database has and what has been reported on.
func (w *writer) enqueueAll(cause *kube.Cause) []lb.Owner {
	var owners []lb.Owner
	w.store.Read(func(c *source.Cluster) { owners = slices.Collect(c.Owners()) })
	owners = slices.Concat(owners, w.session.Owners(), w.reporter.owners(), w.objects.owners())
	w.queue.add(task{lane: urgent, cause: cause}, attachments)
	w.queue.add(task{lane: bulk, cause: cause}, owners...)
	w.objects.queue.Add(objectKey{kind: probeVips})
	return owners
}

func (w *writer) enqueue(c *source.Cluster, impact *source.Impact, cause kube.Cause) {
	w.queue.add(task{lane: urgent, cause: &cause, triggered: cause.Triggered}, impact.Owners...)
	if impact.Everything {
		w.queue.add(task{lane: urgent, cause: &cause}, attachments)
		w.queue.add(task{lane: bulk, cause: &cause}, slices.Collect(c.Owners())...)
	} else if impact.NodesChanged {
		w.queue.add(task{lane: urgent, cause: &cause}, c.NodeDependent()...)
		// A node that has gone may have left an empty template row.
		w.queue.add(task{lane: urgent, cause: &cause}, attachments)
	}
	if impact.VipsChanged {
		w.objects.queue.Add(objectKey{kind: probeVips})
	}
}

func (w *writer) home(owner lb.Owner) string {
	if vpc, known := w.homes[owner]; known {
		return vpc
	}
	return w.session.Home(owner)
}

// sync plans a batch, and writes what differs.
func (w *writer) sync(ctx context.Context, batch []task) {
	began := time.Now()
	defer func() { w.metrics.sync.Observe(time.Since(began).Seconds()) }()
	var jobs []*job
	size, templateWait := 0, time.Duration(-1)
	for i, t := range batch {
		if size > maxTransactionSize {
			w.queue.addAll(batch[i:])
			break
		}
		j := w.plan(t)
		if len(j.changes) == 0 {
			w.finish(j)
			continue
		}
		if len(j.changes[0].Variables) > 0 && !t.repair {
			if templateWait < 0 {
				templateWait = w.pacer.wait(began)
			}
			if templateWait > 0 {
				w.held.hold(t, began.Add(templateWait))
				continue
			}
		}
		if t.owner == attachments {
			// Alone and at once: the changes of owners may create or fill the same groups.
			w.commitEach(ctx, j)
			continue
		}
		size += j.changes[0].Size()
		jobs = append(jobs, j)
	}
	w.commit(ctx, jobs)
	if len(w.unplanned) == 0 {
		w.objects.settle()
	}
}

func (w *writer) plan(t task) *job {
	j := &job{task: t}
	if t.owner == attachments {
		w.store.Read(func(c *source.Cluster) {
			j.changes = w.session.DiffAttachments(c.Switches(), c.Nodes())
			w.objects.setRouterMACs(c.WrongRouterMACs(w.session.RouterMAC))
		})
		return j
	}
	var balancer lb.Balancer
	var nodes []lb.Node
	var defaultVPC string
	w.store.Read(func(c *source.Cluster) {
		balancer, nodes, defaultVPC = c.Resolve(t.owner, w.home), c.Nodes(), c.Options().DefaultVPC
		j.uid, j.generation = c.Revision(t.owner)
	})
	want := plan.Build(&balancer, nodes, w.options)
	j.problems, j.probeSubnets, j.serving = want.Problems, balancer.ProbeSubnets, len(want.Rows) > 0
	if change := w.session.Diff(t.owner, &want); !change.Empty() {
		j.changes = []northbound.Change{change}
	}
	switch {
	case want.Keep:
	case balancer.VPC == "" || balancer.VPC == defaultVPC && t.owner.Kind == lb.Service:
		delete(w.homes, t.owner)
	default:
		w.homes[t.owner] = balancer.VPC
	}
	if t.owner.Kind == lb.Rule {
		w.objects.needProbes(t.owner.Name, j.probeSubnets)
		delete(w.unplanned, t.owner)
	}
	return j
}

// finish records that the database is as a job wants it.
func (w *writer) finish(j *job) {
	w.backoff.Forget(j.owner)
	if !j.triggered.IsZero() && j.triggered.After(w.metrics.started) {
		w.metrics.programming.Observe(max(0, time.Since(j.triggered).Seconds()))
	}
	w.report(j)
}

// fail has a job retried, later each time.
func (w *writer) fail(j *job, err error) {
	time.AfterFunc(w.backoff.When(j.owner), func() { w.queue.add(j.task, j.owner) })
	// A first refusal is usually a race with another writer, which the retry wins.
	if w.backoff.NumRequeues(j.owner) < 2 {
		return
	}
	klog.ErrorS(err, "Cannot write to the northbound database; retrying", "owner", describe(j.owner))
	j.problems.Addf(lb.WriteFailed, "%v", err)
	j.serving = false
	w.report(j)
}

func (w *writer) report(j *job) {
	if j.owner == attachments {
		return
	}
	w.reporter.report(j.owner, j.uid, j.problems)
	if j.owner.Kind == lb.Rule {
		w.objects.ruleSynced(j.owner.Name, j.outcome)
	}
}

func describe(owner lb.Owner) string {
	if owner == attachments {
		return "switches"
	}
	return owner.String()
}
