package controller

import (
	"cmp"
	"context"
	"time"

	"k8s.io/klog/v2"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/controller/rules"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/ovn"
	"github.com/ovnlb/ovnlb/pkg/ovn/northbound"
	"github.com/ovnlb/ovnlb/pkg/resolve"
)

// batchLimit bounds one transaction, and so how long a change can wait behind it.
type batchLimit struct {
	owners   int
	deciding time.Duration
	// bytes is checked between owners, so the last owner of a batch may exceed it.
	bytes int
}

// Each transaction of the paced lane costs a recompute, so its batches are the largest.
var batchLimits = [laneCount]batchLimit{
	bulk:   {owners: 1000, deciding: 50 * time.Millisecond, bytes: 1 << 20},
	paced:  {owners: 10_000, deciding: 200 * time.Millisecond, bytes: 3 << 20},
	urgent: {owners: 2000, deciding: 50 * time.Millisecond, bytes: 1 << 20},
}

// rowsPerBulkBatch scales the bulk lane's batches. A transaction that adds rows costs OVN as much as the whole group,
// so with batches of one size a cold start would take the square of the cluster's size.
const rowsPerBulkBatch = 10_000

func (l *Loop) limitOf(from lane) batchLimit {
	limit := batchLimits[from]
	if from != bulk {
		return limit
	}
	rows, _ := l.Database.Counts()
	scale := max(1, rows/rowsPerBulkBatch)
	return batchLimit{scale * limit.owners, time.Duration(scale) * limit.deciding, scale * limit.bytes}
}

// manyVariables is the most that an owner can have and still be decided within an urgent batch's time.
const manyVariables = 10_000

// job is a task, what was decided for it, and the writes that are needed.
type job struct {
	task
	decision ovn.Decision
	change   northbound.Change
	// deferred means that the change leads only to the interim plan, and the rest must wait for the pacer.
	deferred bool
	// partial means that the change has too many variables for one transaction, and is only the first part.
	partial bool
	// transition is set if the cluster's old variables must stay for now. See holdVariables.
	transition *ovn.Plan
}

// want returns the Plan that the job is to reach.
func (j *job) want() *ovn.Plan {
	if j.deferred {
		return j.decision.Interim
	}
	return cmp.Or(j.transition, &j.decision.Plan)
}

func (l *Loop) resolver() resolve.Resolver {
	return resolve.Resolver{Read: l.Store.View, Addresses: l.Addresses, Observations: l.Southbound, RouterMAC: l.Database.RouterMAC, Now: l.Clock.Now()}
}

func (l *Loop) inputs() ovn.Inputs {
	return ovn.Inputs{Resolver: l.resolver(), Database: l.Database, Features: l.Southbound.Features(), Options: l.Options}
}

// sync decides one batch of a lane's owners, and writes what differs in one transaction.
func (l *Loop) sync(ctx context.Context, from lane) {
	began, limit := time.Now(), l.limitOf(from)
	var jobs []*job
	inBatch := map[lb.Owner]bool{}
	size := 0
	for taken := 0; taken < limit.owners && size < limit.bytes && time.Since(began) < limit.deciding; taken++ {
		t, found := l.queue.take(from)
		if !found {
			break
		}
		if inBatch[t.owner] {
			// It has changed again, and can be compared with the database only after this batch has committed.
			l.queue.add(t, t.owner)
			break
		}
		if t.owner == attachments {
			l.syncAttachments(ctx, t)
			continue
		}
		if from == urgent && l.slow[t.owner] {
			t.lane = bulk
			l.queue.add(t, t.owner)
			continue
		}
		j := l.decide(t)
		if l.awaitsVariables(j) {
			continue
		}
		if j.change.Empty() {
			l.finish(j)
			continue
		}
		jobs = append(jobs, j)
		inBatch[t.owner] = true
		size += j.change.Size()
	}
	l.commit(ctx, jobs)
	if len(l.undecided) == 0 {
		l.Reporter.AllRulesDecided()
	}
	l.metrics.sync.Observe(time.Since(began).Seconds())
}

// syncAttachments writes alone and at once, because the changes of owners may create or fill the same groups.
func (l *Loop) syncAttachments(ctx context.Context, t task) {
	l.Store.View(func(index cluster.Index) {
		l.Reporter.SetRouterMACs(rules.WrongRouterMACs(index, l.Database.RouterMAC))
	})
	l.followRouterMACs()
	// A change that the database refuses must not hold up the next.
	var failed error
	for _, change := range l.Database.DiffSwitches(l.inputs().Attachments(l.Southbound.Holds)) {
		failed = cmp.Or(l.transact(ctx, []*job{{task: t, change: change}}), failed)
	}
	if failed == nil {
		l.finish(&job{task: t})
	} else if ctx.Err() == nil {
		l.fail(&job{task: t}, failed)
	}
}

func (l *Loop) decide(t task) *job {
	j := &job{task: t, decision: l.inputs().Decide(t.owner)}
	l.Addresses.Update(&j.decision.Result)
	l.conflicts.add(j.decision.Conflicts)
	// A repair does not wait, since what was lost may be carrying traffic.
	j.deferred = j.decision.Interim != nil && !t.mayRecompute && !t.repair
	if t.owner == ovn.ClusterOwner() {
		l.holdVariables(j)
	}
	if expires := j.decision.Expires; !expires.IsZero() {
		l.Clock.AfterFunc(expires.Sub(l.Clock.Now()), func() { l.queue.add(task{lane: urgent, cause: causeExpiry}, t.owner) })
	}
	j.change = l.Database.Diff(t.owner, j.want())
	j.partial = j.change.Split(j.want())
	l.Reporter.Decided(&j.decision)
	delete(l.undecided, t.owner)
	delete(l.slow, t.owner)
	if len(j.decision.Plan.Variables) > manyVariables && t.owner != ovn.ClusterOwner() {
		l.slow[t.owner] = true
	}
	return j
}

// finish runs once the database matches a job. It queues what remains of the work, and reports the result.
func (l *Loop) finish(j *job) {
	l.backoff.Forget(j.owner)
	if j.partial {
		l.queue.add(j.task, j.owner)
		return
	}
	l.catchUp(j)
	if j.deferred {
		l.pacer.hold(j.owner)
	} else {
		l.pacer.forget(j.owner)
	}
	if !j.triggered.IsZero() && j.triggered.After(l.metrics.started) {
		l.metrics.programming.Observe(max(0, time.Since(j.triggered).Seconds()))
	}
	l.report(j, nil)
}

// fail retries a job with exponential backoff, and reports the failure if it repeats.
func (l *Loop) fail(j *job, err error) {
	retry := j.task
	time.AfterFunc(l.backoff.When(j.owner), func() { l.queue.add(retry, retry.owner) })
	// A first refusal is usually a race with another writer, which the retry wins.
	if l.backoff.NumRequeues(j.owner) < 2 {
		return
	}
	klog.ErrorS(err, "Cannot write to the northbound database; retrying", "owner", describe(j.owner))
	// Stop waiting for this owner, or the nodes' old variables would never be removed.
	l.catchUp(j)
	l.report(j, err)
}

func (l *Loop) report(j *job, failure error) {
	if j.owner != attachments && j.owner != ovn.ClusterOwner() {
		l.Reporter.Synced(&j.decision, failure)
	}
}

func describe(owner lb.Owner) string {
	switch owner {
	case attachments:
		return "switches"
	case ovn.ClusterOwner():
		return "cluster"
	}
	return owner.String()
}
