package controller

import (
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"github.com/ovnlb/ovnlb/pkg/controller/leader"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/ovn/northbound"
	"github.com/ovnlb/ovnlb/pkg/ovsdb"
)

// commit writes jobs in one transaction. If the database refuses it, it writes
// each half, so that one bad owner holds up no other.
func (l *Loop) commit(ctx context.Context, jobs []*job) {
	if len(jobs) == 0 {
		return
	}
	err := l.transact(ctx, jobs)
	_, refused := errors.AsType[*ovsdb.RefusedError](err)
	switch {
	case err == nil:
		for _, j := range jobs {
			l.finish(j)
		}
	case !refused:
		// We have been fenced off or deposed, or the session has ended. The next takeover resyncs every owner.
		for _, j := range jobs {
			l.queue.add(j.task, j.owner)
		}
	case len(jobs) == 1:
		l.fail(jobs[0], err)
	default:
		l.commit(ctx, jobs[:len(jobs)/2])
		l.commit(ctx, jobs[len(jobs)/2:])
	}
}

func (l *Loop) transact(ctx context.Context, jobs []*job) error {
	if l.term.Expired() {
		return leader.ErrDeposed
	}
	changes := make([]northbound.Change, 0, len(jobs))
	owners := make(map[lb.Owner]bool, len(jobs))
	for _, j := range jobs {
		changes = append(changes, j.change)
		owners[j.owner] = true
	}
	recomputes := slices.ContainsFunc(changes, func(c northbound.Change) bool { return c.Recomputes() })
	timed := recomputes && !l.pacer.isTiming()
	changes[0].BumpNbCfg = timed
	l.watchdog.Busy()
	l.writing.Store(&owners)
	began := time.Now()
	err := l.Database.Commit(ctx, changes)
	took := time.Since(began)
	l.writing.Store(nil)
	l.metrics.observeTransaction(took, err)
	klog.V(2).InfoS("Transaction", "owners", len(jobs), "took", took, "err", err)
	if errors.Is(err, northbound.ErrFenced) {
		klog.InfoS("Wrote nothing, because another controller has claimed the northbound database", "token", l.Database.Token())
	}
	if err != nil {
		return err
	}
	if timed {
		l.pacer.written(stamp{l.Database.Sequence(), time.Now()})
	}
	if recomputes && !slices.ContainsFunc(jobs, func(j *job) bool { return j.mayRecompute }) {
		l.pacer.charge()
	}
	for _, j := range jobs {
		if j.repair {
			l.metrics.repairs.Inc()
		}
		klog.InfoS("Updated OVN", "owner", describe(j.owner), "change", j.change.Summary(), "cause", j.cause)
	}
	return nil
}
