package controller

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/ovn"
)

const (
	// featuresWait is how long a first start waits for northd to write the canaries' flows. Without them the rows are
	// keyed, which is right on any OVN.
	featuresWait = time.Second
	fencePause   = 250 * time.Millisecond
)

// fence tries once to become the database's writer. It pauses when an immediate retry would be of no use.
func (l *Loop) fence(ctx context.Context) {
	if l.term.Expired() {
		pause(ctx, fencePause) // The elector is about to renew the Lease or end the term.
		return
	}
	again := l.fenced
	err := l.takeOver(ctx)
	switch {
	case ctx.Err() != nil:
	case err != nil:
		klog.V(1).InfoS("Cannot claim the northbound database yet", "err", err)
		pause(ctx, fencePause)
	case again:
		klog.InfoS("Took the northbound database back; is a second controller running without the same Lease?")
		pause(ctx, fencePause)
	}
}

// takeOver writes our token, and then resyncs every owner: someone else may have written in between.
func (l *Loop) takeOver(ctx context.Context) error {
	err := l.Database.Fence(ctx, l.term.Identity, l.term.Confirm)
	if err != nil {
		return err
	}
	l.fenced = true
	for _, owner := range l.Database.Owners() {
		if served := l.Database.Served(owner); served.VPC != "" {
			l.Addresses.Restore(owner, served)
		}
	}
	l.transition = transition{}
	l.followChassis()
	l.writeSharedRows(ctx)
	undecided := map[lb.Owner]bool{}
	for _, owner := range l.enqueueAll() {
		if owner.Kind.IsRule() {
			undecided[owner] = true
		}
	}
	l.undecided = undecided
	return nil
}

func pause(ctx context.Context, length time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(length):
	}
}

// writeSharedRows writes what all owners share, and waits briefly for the canaries to show OVN's features. Otherwise a
// first start would write every owner with locality twice.
func (l *Loop) writeSharedRows(ctx context.Context) {
	l.syncAttachments(ctx, task{owner: attachments, lane: urgent, cause: causeFullSync})
	j := l.decide(task{owner: ovn.ClusterOwner(), lane: urgent, cause: causeFullSync})
	if !j.change.Empty() {
		l.commit(ctx, []*job{j})
	}
	if len(j.decision.Plan.Rows) == 0 {
		return
	}
	answered := func(context.Context) (bool, error) { return !l.Southbound.Features().Pending(), nil }
	_ = wait.PollUntilContextTimeout(ctx, 5*time.Millisecond, featuresWait, true, answered) // A timeout is harmless.
}
