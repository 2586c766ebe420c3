package controller

import (
	"context"
	"sync"
	"time"

	"github.com/ovnlb/ovnlb/pkg/kube"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/northbound"
)

// attachments is the queue's key for the groups and the switches that hold them.
var attachments = lb.Owner{}

// lane is how soon an owner is synced.
type lane uint8

const (
	// bulk is for passes over many owners, most of which need nothing.
	bulk lane = iota
	// urgent is for a change. It waits for one bulk batch at most.
	urgent
)

// batchSizes bound a transaction, and so how long a change can wait behind one.
var batchSizes = [...]int{bulk: 500, urgent: 2000}

// task is an owner that needs a sync, and why.
type task struct {
	owner lb.Owner
	lane  lane
	cause *kube.Cause
	// repair is set if someone else changed the owner's part of the database.
	repair bool
	// triggered is the earliest trigger time of the slice changes that are waiting.
	triggered time.Time
}

// Causes that are not Kubernetes events.
var (
	causeFullSync = &kube.Cause{Other: "full sync"}
	causeRepair   = &kube.Cause{Other: "someone else changed the database"}
	causeVerify   = &kube.Cause{Other: "the database changed during our write"}
)

// queue holds each owner once, in the more urgent of the lanes it was added to.
type queue struct {
	mu      sync.Mutex
	pending map[lb.Owner]*task
	// lanes may still list a task that has moved up or been taken.
	lanes [2][]*task
	last  lane
	// writing holds the owners of the transaction in flight.
	writing map[lb.Owner]bool
	token   bool
	wake    chan struct{}
}

func newQueue() *queue {
	return &queue{pending: map[lb.Owner]*task{}, wake: make(chan struct{}, 1)}
}

func (q *queue) add(t task, owners ...lb.Owner) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, t.owner = range owners {
		q.addLocked(t)
	}
}

func (q *queue) addAll(tasks []task) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, t := range tasks {
		q.addLocked(t)
	}
}

func (q *queue) addLocked(t task) {
	defer q.signal()
	old := q.pending[t.owner]
	if old == nil {
		q.pending[t.owner] = &t
		q.lanes[t.lane] = append(q.lanes[t.lane], &t)
		return
	}
	old.repair = old.repair || t.repair
	if old.triggered.IsZero() || !t.triggered.IsZero() && t.triggered.Before(old.triggered) {
		old.triggered = t.triggered
	}
	if t.lane > old.lane {
		old.lane, old.cause = t.lane, t.cause
		q.lanes[t.lane] = append(q.lanes[t.lane], old)
	}
}

func (q *queue) signal() {
	select {
	case q.wake <- struct{}{}:
	default:
	}
}

// addTouched enqueues what the database says has changed. The news of our own
// write may carry someone else's with it, so it is checked too, but in no hurry.
func (q *queue) addTouched(touched northbound.Touched) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for owner := range touched.Owners {
		if q.writing[owner] {
			q.addLocked(task{owner: owner, lane: bulk, cause: causeVerify})
		} else {
			q.addLocked(task{owner: owner, lane: urgent, cause: causeRepair, repair: true})
		}
	}
	if touched.Attachments && q.writing != nil {
		q.addLocked(task{owner: attachments, lane: urgent, cause: causeVerify})
		// A write to a group or a chassis' row that has just gone succeeds, and leaves no news.
		for owner := range q.writing {
			q.addLocked(task{owner: owner, lane: bulk, cause: causeVerify})
		}
	} else if touched.Attachments {
		q.addLocked(task{owner: attachments, lane: urgent, cause: causeRepair, repair: true})
	}
	if touched.Token {
		q.token = true
		q.signal()
	}
}

func (q *queue) setWriting(owners map[lb.Owner]bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.writing = owners
}

// next waits for a batch, with no delay to let one fill. It returns nothing
// if ctx has ended or the leader's token has changed.
func (q *queue) next(ctx context.Context) []task {
	for ctx.Err() == nil {
		if batch, token := q.take(); len(batch) > 0 || token {
			return batch
		}
		select {
		case <-q.wake:
		case <-ctx.Done():
		}
	}
	return nil
}

// take alternates between the lanes, so that neither starves the other.
func (q *queue) take() (batch []task, token bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.token {
		q.token = false
		return nil, true
	}
	for _, from := range []lane{1 - q.last, q.last} {
		waiting := q.lanes[from]
		for len(waiting) > 0 && len(batch) < batchSizes[from] {
			if t := waiting[0]; t.lane == from {
				batch = append(batch, *t)
				delete(q.pending, t.owner)
			}
			waiting[0], waiting = nil, waiting[1:]
		}
		if q.lanes[from] = waiting; len(batch) > 0 {
			q.last = from
			return batch, false
		}
	}
	q.last = bulk
	return nil, false
}

func (q *queue) depth() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.pending)
}
