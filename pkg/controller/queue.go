package controller

import (
	"sync"
	"time"

	"github.com/ovnlb/ovnlb/pkg/cluster/kube"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/ovn"
)

// attachments is the queue's key for the groups and the switches that hold them.
var attachments = lb.Owner{}

// lane is the priority of a task. A batch comes from one lane, which nextLane chooses.
type lane uint8

const (
	// bulk is for passes over many owners, most of which need nothing.
	bulk lane = iota
	// paced is for the owners that the pacer has released, so that they share a transaction.
	paced
	// urgent is for a change.
	urgent
	laneCount
)

// task is an owner that needs a sync, and why.
type task struct {
	owner lb.Owner
	lane  lane
	// tenant is the task's key for round robin within its lane. If it is empty, the owner's namespace is used.
	tenant string
	// cause is only for the log, because merged tasks keep just one of their causes.
	cause *kube.Cause
	// repair is set if someone else changed the owner's part of the database.
	repair bool
	// mayRecompute is set if the pacer has let the owner make northd recompute.
	mayRecompute bool
	// triggered is the earliest trigger time of the slice changes that are waiting.
	triggered time.Time
}

// These are the causes that are not Kubernetes events.
var (
	causeFullSync   = &kube.Cause{Other: "full sync"}
	causeRepair     = &kube.Cause{Other: "someone else changed the database"}
	causeVerify     = &kube.Cause{Other: "the database changed during our write"}
	causeConflict   = &kube.Cause{Other: "another owner took or gave up an address"}
	causePaced      = &kube.Cause{Other: "its turn to make northd recompute"}
	causeFeatures   = &kube.Cause{Other: "what OVN can do changed"}
	causePort       = &kube.Cause{Other: "a port's binding changed"}
	causeChassis    = &kube.Cause{Other: "a chassis changed"}
	causeNodes      = &kube.Cause{Other: "the nodes changed"}
	causeRouterPort = &kube.Cause{Other: "a router's port changed"}
	causeExpiry     = &kube.Cause{Other: "a migrating VM did not become ready in time"}
)

// queue holds each owner once, in the highest of the lanes that it was added to. It is safe for concurrent use.
type queue struct {
	mu      sync.Mutex
	pending map[lb.Owner]*task
	// lanes may still list a task that has since moved to another lane or been taken.
	lanes [laneCount]fairList
	// counts holds how many tasks each lane really has.
	counts [laneCount]int
	last   lane
	// wake has a value if something may have been added since it was last read.
	wake chan struct{}
}

func newQueue() *queue {
	return &queue{pending: map[lb.Owner]*task{}, wake: make(chan struct{}, 1)}
}

// add queues a task like t for each of owners, all at once, so that they can share a batch.
func (q *queue) add(t task, owners ...lb.Owner) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, owner := range owners {
		t.owner = owner
		q.merge(t)
	}
	signal(q.wake)
}

func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

func (q *queue) merge(t task) {
	old := q.pending[t.owner]
	if old == nil {
		q.pending[t.owner] = &t
		q.enter(&t)
		return
	}
	old.repair = old.repair || t.repair
	old.mayRecompute = old.mayRecompute || t.mayRecompute
	if old.cause == causeVerify {
		old.cause = t.cause
	}
	if old.triggered.IsZero() || !t.triggered.IsZero() && t.triggered.Before(old.triggered) {
		old.triggered = t.triggered
	}
	if t.lane > old.lane {
		q.leave(old)
		old.lane, old.tenant, old.cause = t.lane, t.tenant, t.cause
		q.enter(old)
	}
}

func (q *queue) enter(t *task) {
	q.lanes[t.lane].push(t)
	q.counts[t.lane]++
}

func (q *queue) leave(t *task) {
	q.counts[t.lane]--
	if q.counts[t.lane] == 0 {
		q.lanes[t.lane] = fairList{}
	}
}

// nextLane gives every other batch to the urgent lane. In the batches between, paced goes before bulk.
func (q *queue) nextLane() (lane, bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	order := []lane{urgent, paced, bulk}
	if q.last == urgent {
		order = []lane{paced, bulk, urgent}
	}
	for _, from := range order {
		if q.counts[from] > 0 {
			q.last = from
			return from, true
		}
	}
	q.last = bulk
	return 0, false
}

// take returns a lane's next task. Every keyed row needs the cluster's variables, so those come first in any lane.
func (q *queue) take(from lane) (task, bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	t := q.pending[ovn.ClusterOwner()]
	for t == nil {
		t = q.lanes[from].pop()
		if t == nil {
			return task{}, false
		}
		if t.lane != from || q.pending[t.owner] != t {
			t = nil
		}
	}
	delete(q.pending, t.owner)
	q.leave(t)
	return *t, true
}

func (q *queue) depth() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.pending)
}
