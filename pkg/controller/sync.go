package controller

import (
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
	paced:  {owners: 10_000, deciding: 300 * time.Millisecond, bytes: 8 << 20},
	urgent: {owners: 2000, deciding: 50 * time.Millisecond, bytes: 1 << 20},
	// A budget of effort bounds the rest.
	heavy: {deciding: 50 * time.Millisecond},
}

// job is a task, what was decided for it, and the writes that this takes.
type job struct {
	task
	decision decide.Decision
	changes  []northbound.Change
	// waits means that changes are only for the meanwhile, and the rest needs the pacer's turn.
	waits bool
	// partial means that changes are one step of several, and next is where the following one begins.
	partial bool
	next    plan.Cursor
	// counts asks northd to say when it has finished with the changes.
	counts bool
}

// want returns the Plan that the job is to reach.
func (j *job) want() *plan.Plan {
	if j.waits {
		return j.decision.Meanwhile
	}
	return &j.decision.Plan
}

func (j *job) size() int {
	size := 0
	for i := range j.changes {
		size += j.changes[i].Size()
	}
	return size
}

func (w *writer) recall() decide.Recall {
	return decide.Recall{Database: w.session, Records: w.records}
}

func (w *writer) world() decide.World {
	return decide.World{Read: w.store.Lend, Database: w.recall(), Observations: w.south, Abilities: w.south.Abilities(), Options: w.options}
}

// sync decides one batch of a light lane's owners, and writes what differs.
func (w *writer) sync(ctx context.Context, from lane) {
	began, limit := time.Now(), batchLimits[from]
	var jobs []*job
	inBatch := map[lb.Owner]bool{}
	size := 0
	for taken := 0; taken < limit.owners && size < limit.bytes && time.Since(began) < limit.deciding; taken++ {
		t, found := w.takeAnother(from, inBatch)
		if !found {
			break
		}
		if t.owner == attachments {
			w.syncAttachments(ctx, t)
			continue
		}
		if j := w.prepareLight(t); j != nil {
			jobs = append(jobs, j)
			inBatch[t.owner] = true
			size += j.size()
		}
	}
	w.commit(ctx, jobs)
	w.allowances.tidy()
	w.endBatch(began)
}

// takeAnother returns a lane's next task, unless that must wait for the next batch.
func (w *writer) takeAnother(from lane, inBatch map[lb.Owner]bool) (task, bool) {
	t, found := w.queue.take(from)
	if found && inBatch[t.owner] {
		// It has changed again, and can be compared with the database only once this batch is in.
		w.queue.add(t, t.owner)
		return task{}, false
	}
	return t, found
}

// prepareLight returns a job that has something light to write. It finishes any other, or leaves it to the heavy lane.
func (w *writer) prepareLight(t task) *job {
	if !w.isLarge(t.owner) {
		j := w.decide(t)
		if !w.compare(j, j.want()) {
			w.finish(j)
			return nil
		}
		if w.allowances.admit(j) {
			return j
		}
	}
	t.lane = heavy
	w.queue.add(t, t.owner)
	return nil
}

func (w *writer) endBatch(began time.Time) {
	if w.unplanned.isEmpty() {
		w.objects.settle()
	}
	w.metrics.sync.Observe(time.Since(began).Seconds())
}

// syncAttachments writes alone and at once, because the changes of owners may create or fill the same groups.
func (w *writer) syncAttachments(ctx context.Context, t task) {
	w.store.Lend(func(index object.Index) { w.objects.setRouterMACs(upkeep.WrongRouterMACs(index, w.session.RouterMAC)) })
	w.commitEach(ctx, &job{task: t, changes: w.session.DiffSwitches(w.world().Attachments(w.south.Holds))})
}

func (w *writer) decide(t task) *job {
	j := &job{task: t, decision: w.world().Decide(t.owner)}
	moved := w.recall().Note(&j.decision)
	if moved {
		w.enqueueRivals(t.owner)
	}
	// A repair does not wait, since what was lost may be carrying traffic.
	j.waits = j.decision.Meanwhile != nil && !t.released && !t.repair
	if t.owner.Kind.IsRule() {
		w.objects.needProbes(t.owner, j.decision.ProbeSubnets)
		w.unplanned.remove(t.owner)
	}
	return j
}

// compare gives a job the changes that lead to a Plan, and reports whether there are any.
func (w *writer) compare(j *job, want *plan.Plan) bool {
	change := w.session.Diff(j.owner, want)
	if change.Empty() {
		return false
	}
	j.changes = []northbound.Change{change}
	return true
}

// finish records that the database is as a job wants it.
func (w *writer) finish(j *job) {
	w.backoff.Forget(j.owner)
	if j.partial {
		w.carryOn(j)
	}
	if j.next != (plan.Cursor{}) {
		// The problems are known already, but a rule is not ready in the middle of a pass.
		result := outcomeOf(&j.decision)
		w.reporter.report(j.owner, result.uid, result.problems)
		return
	}
	if j.waits {
		w.pacer.hold(j.owner, waiter{unserved: j.decision.WithholdsAddress(), catchesUp: j.catchesUp})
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
	// By then a light lane may be syncing the owner, and only that may hand it over.
	retry.lane = min(retry.lane, urgent)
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
