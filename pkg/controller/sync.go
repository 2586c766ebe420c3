package controller

import (
	"cmp"
	"context"
	"time"

	"k8s.io/klog/v2"

	"github.com/ovnlb/ovnlb/pkg/decide"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/northbound"
	"github.com/ovnlb/ovnlb/pkg/object"
	"github.com/ovnlb/ovnlb/pkg/plan"
	"github.com/ovnlb/ovnlb/pkg/upkeep"
)

// batchLimit bounds one transaction, and so how long a change can wait behind it.
type batchLimit struct {
	owners   int
	deciding time.Duration
	// bytes may be passed by one owner alone.
	bytes int
}

// Each transaction of the paced lane costs a recompute, so its batches are the largest.
var batchLimits = [laneCount]batchLimit{
	bulk:   {owners: 500, deciding: 50 * time.Millisecond, bytes: 1 << 20},
	paced:  {owners: 10_000, deciding: 200 * time.Millisecond, bytes: 3 << 20},
	urgent: {owners: 2000, deciding: 50 * time.Millisecond, bytes: 1 << 20},
}

// job is a task, what was decided for it, and the writes that this takes.
type job struct {
	task
	decision decide.Decision
	change   northbound.Change
	// deferred means that the change leads only to the interim plan, and the rest must wait for the pacer.
	deferred bool
	// partial means that the change has too many variables for one transaction, and is only the first part.
	partial bool
}

// want returns the Plan that the job is to reach.
func (j *job) want() *plan.Plan {
	if j.deferred {
		return j.decision.Meanwhile
	}
	return &j.decision.Plan
}

func (w *writer) recall() decide.Recall {
	return decide.Recall{Database: w.session, Records: w.records}
}

func (w *writer) world() decide.World {
	return decide.World{Read: w.store.Lend, Database: w.recall(), Observations: w.south, Abilities: w.south.Abilities(), Options: w.options}
}

// sync decides one batch of a lane's owners, and writes what differs in one transaction.
func (w *writer) sync(ctx context.Context, from lane) {
	began, limit := time.Now(), batchLimits[from]
	var jobs []*job
	inBatch := map[lb.Owner]bool{}
	size := 0
	for taken := 0; taken < limit.owners && size < limit.bytes && time.Since(began) < limit.deciding; taken++ {
		t, found := w.queue.take(from)
		if !found {
			break
		}
		if inBatch[t.owner] {
			// It has changed again, and can be compared with the database only once this batch is in.
			w.queue.add(t, t.owner)
			break
		}
		if t.owner == attachments {
			w.syncAttachments(ctx, t)
			continue
		}
		j := w.decide(t)
		if j.change.Empty() {
			w.finish(j)
			continue
		}
		jobs = append(jobs, j)
		inBatch[t.owner] = true
		size += j.change.Size()
	}
	w.commit(ctx, jobs)
	if len(w.unplanned) == 0 {
		w.objects.settle()
	}
	w.metrics.sync.Observe(time.Since(began).Seconds())
}

// syncAttachments writes alone and at once, because the changes of owners may create or fill the same groups.
func (w *writer) syncAttachments(ctx context.Context, t task) {
	w.store.Lend(func(index object.Index) { w.objects.setRouterMACs(upkeep.WrongRouterMACs(index, w.session.RouterMAC)) })
	// A change that the database refuses must not hold up the next.
	var failed error
	for _, change := range w.session.DiffSwitches(w.world().Attachments(w.south.Holds)) {
		failed = cmp.Or(w.transact(ctx, []*job{{task: t, change: change}}), failed)
	}
	if failed == nil {
		w.finish(&job{task: t})
	} else if ctx.Err() == nil {
		w.fail(&job{task: t}, failed)
	}
}

func (w *writer) decide(t task) *job {
	j := &job{task: t, decision: w.world().Decide(t.owner)}
	moved := w.recall().Note(&j.decision)
	if moved {
		w.enqueueRivals(t.owner)
	}
	// A repair does not wait, since what was lost may be carrying traffic.
	j.deferred = j.decision.Meanwhile != nil && !t.mayRecompute && !t.repair
	j.change = w.session.Diff(t.owner, j.want())
	j.partial = j.change.Split(j.want())
	if t.owner.Kind.IsRule() {
		w.objects.needProbes(t.owner, j.decision.ProbeSubnets)
		delete(w.unplanned, t.owner)
	}
	return j
}

// finish records that the database is as a job wants it.
func (w *writer) finish(j *job) {
	w.backoff.Forget(j.owner)
	if j.partial {
		w.queue.add(j.task, j.owner)
		return
	}
	if j.deferred {
		w.pacer.hold(j.owner)
	} else {
		w.pacer.forget(j.owner)
	}
	if !j.triggered.IsZero() && j.triggered.After(w.metrics.started) {
		w.metrics.programming.Observe(max(0, time.Since(j.triggered).Seconds()))
	}
	w.report(j, outcomeOf(&j.decision))
}

// fail has a job retried, later each time.
func (w *writer) fail(j *job, err error) {
	retry := j.task
	time.AfterFunc(w.backoff.When(j.owner), func() { w.queue.add(retry, retry.owner) })
	// A first refusal is usually a race with another writer, which the retry wins.
	if w.backoff.NumRequeues(j.owner) < 2 {
		return
	}
	klog.ErrorS(err, "Cannot write to the northbound database; retrying", "owner", describe(j.owner))
	result := outcomeOf(&j.decision)
	result.problems.Addf(lb.WriteFailed, "%v", err)
	result.serving = false
	w.report(j, result)
}

func (w *writer) report(j *job, result outcome) {
	if j.owner == attachments || j.owner == plan.ClusterOwner() {
		return
	}
	w.reporter.report(j.owner, result.uid, result.problems)
	if j.owner.Kind.IsRule() {
		w.objects.ruleSynced(j.owner, result)
	}
}

func describe(owner lb.Owner) string {
	switch owner {
	case attachments:
		return "switches"
	case plan.ClusterOwner():
		return "cluster"
	}
	return owner.String()
}
