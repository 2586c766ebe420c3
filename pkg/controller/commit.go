package controller

import (
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/northbound"
	"github.com/ovnlb/ovnlb/pkg/ovsrpc"
)

// commit writes jobs in one transaction. If the database refuses it, it writes
// each half, so that one bad owner holds up no other.
func (w *writer) commit(ctx context.Context, jobs []*job) {
	if len(jobs) == 0 {
		return
	}
	err := w.transact(ctx, jobs)
	_, refused := errors.AsType[*ovsrpc.RefusedError](err)
	switch {
	case err == nil:
		for _, j := range jobs {
			w.finish(j)
		}
	case !refused:
		// Another writer, or the end of the session. Whoever writes next checks every owner.
		for _, j := range jobs {
			w.queue.add(j.task, j.owner)
		}
	case len(jobs) == 1:
		w.fail(jobs[0], err)
	default:
		w.commit(ctx, jobs[:len(jobs)/2])
		w.commit(ctx, jobs[len(jobs)/2:])
	}
}

func (w *writer) transact(ctx context.Context, jobs []*job) error {
	if w.term.lapsed() {
		return errDeposed
	}
	changes := make([]northbound.Change, 0, len(jobs))
	owners := make(map[lb.Owner]bool, len(jobs))
	for _, j := range jobs {
		changes = append(changes, j.change)
		owners[j.owner] = true
	}
	recomputes := slices.ContainsFunc(changes, func(c northbound.Change) bool { return c.Recomputes() })
	timed := recomputes && !w.pacer.isTiming()
	changes[0].Count = timed
	w.watchdog.Busy()
	w.writing.Store(&owners)
	began := time.Now()
	err := w.session.Commit(ctx, changes)
	took := time.Since(began)
	w.writing.Store(nil)
	w.metrics.observeTransaction(took, err)
	klog.V(2).InfoS("Transaction", "owners", len(jobs), "took", took, "err", err)
	if errors.Is(err, northbound.ErrFenced) {
		klog.InfoS("Wrote nothing, because another controller has claimed the northbound database", "token", w.session.Token())
	}
	if err != nil {
		return err
	}
	if timed {
		w.pacer.written(stamp{w.session.Sequence(), time.Now()})
	}
	if recomputes && !slices.ContainsFunc(jobs, func(j *job) bool { return j.mayRecompute }) {
		w.pacer.charge()
	}
	for _, j := range jobs {
		if j.repair {
			w.metrics.repairs.Inc()
		}
		klog.InfoS("Updated OVN", "owner", describe(j.owner), "change", j.change.Summary(), "cause", j.cause)
	}
	return nil
}
