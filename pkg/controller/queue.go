package controller

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ovnlb/ovnlb/pkg/kube"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/northbound"
	"github.com/ovnlb/ovnlb/pkg/plan"
)

// attachments is the queue's key for the groups and the switches that hold them.
var attachments = lb.Owner{}

// lane is how soon an owner is synced. The first three lanes take turns, one batch each.
type lane uint8

const (
	// bulk is for passes over many owners, most of which need nothing.
	bulk lane = iota
	// paced is for the owners that the pacer has let go, so that they share a transaction.
	paced
	// urgent is for a change.
	urgent
	// heavy has a goroutine of its own. See heavyWorker.
	heavy
	laneCount
)

// task is an owner that needs a sync, and why.
type task struct {
	owner lb.Owner
	lane  lane
	// cause is for the log alone, since a task that stands for several has only one of theirs.
	cause *kube.Cause
	// repair is set if someone else changed the owner's part of the database.
	repair bool
	// catchesUp is set until the owner has had what it lacked when the database was claimed.
	catchesUp bool
	// released is set if the pacer lets the owner make northd recompute.
	released bool
	// triggered is the earliest trigger time of the slice changes that are waiting.
	triggered time.Time
	// from is where a change that is written in steps goes on.
	from plan.Cursor
}

// Causes that are not Kubernetes events.
var (
	causeFullSync = &kube.Cause{Other: "full sync"}
	causeRepair   = &kube.Cause{Other: "someone else changed the database"}
	causeVerify   = &kube.Cause{Other: "the database changed during our write"}
	causeRival    = &kube.Cause{Other: "another owner took or gave up an address"}
	causePaced    = &kube.Cause{Other: "its turn to make northd recompute"}
	causeAbility  = &kube.Cause{Other: "what OVN can do changed"}
	causeChassis  = &kube.Cause{Other: "a chassis changed"}
)

// queue holds each owner once, in the highest of the lanes that it was added to.
type queue struct {
	mu      sync.Mutex
	pending map[lb.Owner]*task
	// lanes may still list a task that has since moved to another lane or been taken.
	lanes [laneCount]fairList
	// counts holds how many tasks each lane really has.
	counts [laneCount]int
	last   lane
	// writing holds the owners of the transaction in flight.
	writing map[lb.Owner]bool
	// inHand holds the owners that the heavy lane's goroutine is syncing. No other lane may have them meanwhile.
	inHand map[lb.Owner]bool
	// lastHeavy is the namespace of the last of those.
	lastHeavy string
	// shifted holds the addresses that rows have given up and the owners that have moved. Their claimants and rivals have yet to be queued.
	shifted plan.Shift
	token   bool
	// wakeHeavy is for the heavy lane, and wake for the others.
	wake, wakeHeavy chan struct{}
}

func newQueue() *queue {
	return &queue{
		pending: map[lb.Owner]*task{}, inHand: map[lb.Owner]bool{},
		wake: make(chan struct{}, 1), wakeHeavy: make(chan struct{}, 1),
	}
}

func (q *queue) add(t task, owners ...lb.Owner) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.addLocked(t, owners...)
}

// addEach queues tasks that name their owners, all at once, so that they can share a batch.
func (q *queue) addEach(tasks []task) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, t := range tasks {
		q.addLocked(t, t.owner)
	}
}

func (q *queue) addLocked(t task, owners ...lb.Owner) {
	for _, owner := range owners {
		t.owner = owner
		q.merge(t)
	}
	signal(q.wake)
}

func (q *queue) merge(t task) {
	if q.inHand[t.owner] {
		t.lane = heavy
	}
	old := q.pending[t.owner]
	if old == nil {
		q.pending[t.owner] = &t
		q.enter(&t)
		return
	}
	old.repair = old.repair || t.repair
	old.catchesUp = old.catchesUp || t.catchesUp
	old.released = old.released || t.released
	old.from = cmp.Or(t.from, old.from)
	if old.cause == causeVerify {
		old.cause = t.cause
	}
	if old.triggered.IsZero() || !t.triggered.IsZero() && t.triggered.Before(old.triggered) {
		old.triggered = t.triggered
	}
	if t.lane > old.lane {
		q.counts[old.lane]--
		old.lane, old.cause = t.lane, t.cause
		q.enter(old)
	}
}

func (q *queue) enter(t *task) {
	q.lanes[t.lane].push(t)
	q.counts[t.lane]++
	if t.lane == heavy {
		signal(q.wakeHeavy)
	}
}

func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// addTouched enqueues what the database says has changed. The news of our own
// write may carry someone else's with it, so it is checked too, but in no hurry.
func (q *queue) addTouched(touched northbound.Touched) {
	verify := task{lane: bulk, cause: causeVerify}
	repair := task{lane: urgent, cause: causeRepair, repair: true}
	q.mu.Lock()
	defer q.mu.Unlock()
	for owner := range touched.Owners {
		if q.writing[owner] {
			q.addLocked(verify, owner)
		} else {
			q.addLocked(repair, owner)
		}
	}
	if touched.Attachments && q.writing != nil {
		q.addLocked(task{lane: urgent, cause: causeVerify}, attachments)
		// A write to a group or a chassis' row that has just gone succeeds, and leaves no news.
		q.addLocked(verify, slices.Collect(maps.Keys(q.writing))...)
	} else if touched.Attachments {
		q.addLocked(repair, attachments)
	}
	q.shifted.Add(plan.Shift{Released: touched.Released, Moved: touched.Moved})
	q.token = q.token || touched.Token
	q.addLocked(task{lane: urgent, cause: causeRival}, touched.Rivals...)
}

func (q *queue) setWriting(owners map[lb.Owner]bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.writing = owners
}

func (q *queue) takeShifted() plan.Shift {
	q.mu.Lock()
	defer q.mu.Unlock()
	shifted := q.shifted
	q.shifted = plan.Shift{}
	return shifted
}

// next waits for a lane that has tasks, with no delay to let it fill. It returns
// false if ctx has ended or the leader's token has changed.
func (q *queue) next(ctx context.Context) (lane, bool) {
	for ctx.Err() == nil {
		if q.takeToken() {
			return 0, false
		}
		if from, found := q.nextLane(); found {
			return from, true
		}
		select {
		case <-q.wake:
		case <-ctx.Done():
		}
	}
	return 0, false
}

// awaitHeavy waits until the heavy lane has tasks. It returns false if ctx has ended.
func (q *queue) awaitHeavy(ctx context.Context) bool {
	for ctx.Err() == nil {
		q.mu.Lock()
		waiting := q.counts[heavy]
		q.mu.Unlock()
		if waiting > 0 {
			return true
		}
		select {
		case <-q.wakeHeavy:
		case <-ctx.Done():
		}
	}
	return false
}

// beginHeavy begins a batch of the heavy lane, and lets those who have come since the last one go first.
func (q *queue) beginHeavy() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.lanes[heavy].endTurn(q.lastHeavy)
}

// endHeavy ends a batch of the heavy lane.
func (q *queue) endHeavy() {
	q.mu.Lock()
	defer q.mu.Unlock()
	clear(q.inHand)
}

func (q *queue) takeToken() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	changed := q.token
	q.token = false
	return changed
}

// nextLane gives every other batch to the urgent lane. The two others share the rest.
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

// take returns a lane's next task. Every keyed row needs the cluster's variables, so those come first in any light lane.
func (q *queue) take(from lane) (task, bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	var t *task
	if from != heavy {
		t = q.pending[plan.ClusterOwner()]
	}
	for t == nil {
		t = q.lanes[from].pop()
		if t == nil {
			return task{}, false
		}
		// A turn is one owner, but in the heavy lane a batch: an owner there may be a thousand times the work of the next.
		if from != heavy {
			q.lanes[from].endTurn(t.owner.Namespace)
		}
		if t.lane != from || q.pending[t.owner] != t {
			t = nil
		}
	}
	delete(q.pending, t.owner)
	q.counts[t.lane]--
	if from == heavy {
		q.inHand[t.owner], q.lastHeavy = true, t.owner.Namespace
	}
	return *t, true
}

// depth includes the owners that are in the middle of a step.
func (q *queue) depth() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	depth := len(q.pending)
	for owner := range q.inHand {
		if q.pending[owner] == nil {
			depth++
		}
	}
	return depth
}
