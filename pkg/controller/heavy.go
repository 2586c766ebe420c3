package controller

import (
	"context"
	"time"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/plan"
)

// northd takes all changes in one line, so a heavy write holds up everybody's. Heavy work has a
// goroutine of its own, which writes a step, waits until northd has finished with it, and only then
// writes the next. A light change so waits for one step at most. See plan.NextStep.
const (
	// stepEffort is the budget of a step while northd is quick.
	stepEffort = 200 * time.Millisecond
	// Where northd is slow whatever the write, small steps would only be many. So a step may have
	// this part of the time that the last one took, up to longestStep.
	stepShare   = 6
	longestStep = 4 * stepEffort
	// northdPatience lets the steps go on while northd is away.
	northdPatience = 10 * time.Second
)

// heavyWorker syncs the owners of the heavy lane.
type heavyWorker struct {
	*writer
	budget time.Duration
	// unawaited is the effort of what has been written since the last wait for northd.
	unawaited time.Duration
}

// runHeavy returns when ctx ends.
func (w *writer) runHeavy(ctx context.Context) {
	h := &heavyWorker{writer: w, budget: stepEffort}
	for w.queue.awaitHeavy(ctx) {
		w.watchdogs.heavy.Busy()
		awaited, claimed := h.sync(ctx)
		w.watchdogs.heavy.Idle()
		switch {
		case !claimed:
			pause(ctx, claimPause)
		case awaited != 0:
			h.awaitNorthd(ctx, awaited)
		}
	}
}

// sync writes one step. It returns the sequence number that northd must reach before the next, or zero.
func (h *heavyWorker) sync(ctx context.Context) (awaited int64, claimed bool) {
	h.claiming.Lock()
	defer h.claiming.Unlock()
	if !h.session.Claimed() || h.term.lapsed() {
		return 0, false
	}
	h.queue.beginHeavy()
	defer h.queue.endHeavy()
	began := time.Now()
	jobs := h.gather()
	// Asking northd for its progress wakes every chassis, so small writes share one question.
	counts := h.unawaited >= stepEffort/2
	for _, j := range jobs {
		j.counts = counts
	}
	before := h.session.Sequence()
	h.commit(ctx, jobs)
	h.endBatch(began)
	if after := h.session.Sequence(); counts && after != before {
		return after, true
	}
	return 0, true
}

// gather decides owners until their writes fill the budget.
func (h *heavyWorker) gather() []*job {
	var jobs []*job
	inBatch := map[lb.Owner]bool{}
	left := h.budget
	for began := time.Now(); left > 0 && time.Since(began) < batchLimits[heavy].deciding; {
		t, found := h.takeAnother(heavy, inBatch)
		if !found {
			break
		}
		j := h.decide(t)
		step := plan.NextStep(&j.decision.Stored, j.want(), t.from, left)
		j.partial, j.next = !step.Whole, step.Next
		if !h.compare(j, &step.Plan) {
			h.finish(j)
			continue
		}
		jobs = append(jobs, j)
		inBatch[t.owner] = true
		left -= step.Effort
		h.unawaited += step.Effort
		if j.partial || j.changes[0].Regroups() || j.changes[0].Recomputes() {
			// These cost northd more than their effort, and more of them are likely to follow.
			h.unawaited += stepEffort
		}
		if j.partial {
			break
		}
	}
	return jobs
}

func (h *heavyWorker) awaitNorthd(ctx context.Context, sequence int64) {
	ctx, cancel := context.WithTimeout(ctx, northdPatience)
	defer cancel()
	began := time.Now()
	h.compiled.await(ctx, func(reached *int64) bool { return *reached >= sequence })
	h.budget = min(max(stepEffort, time.Since(began)/stepShare), longestStep)
	h.unawaited = 0
}

// carryOn queues the rest of a job that has written one step.
func (w *writer) carryOn(j *job) {
	rest := j.task
	rest.from = j.next
	if j.next == (plan.Cursor{}) {
		// An owner that never stops changing must not keep its leave to make northd recompute.
		rest = task{lane: heavy, cause: j.cause}
	}
	w.queue.add(rest, j.owner)
}
