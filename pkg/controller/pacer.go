package controller

import (
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// Every write to a template variable makes northd recompute everything. A few
// go at once; in a rollout, the rest gather and go together once a second.
const (
	templateBurst    = 3
	templateInterval = time.Second
)

// pacer spaces the transactions that write template variables. It belongs to one goroutine.
type pacer struct {
	limiter *rate.Limiter
	// due is when the held owners come back. Their turn is already paid for.
	due time.Time
}

func newPacer() *pacer {
	return &pacer{limiter: rate.NewLimiter(rate.Every(templateInterval), templateBurst)}
}

// wait returns how long template writes must wait. Zero lets one transaction go.
func (p *pacer) wait(now time.Time) time.Duration {
	if p.due.IsZero() {
		p.due = now.Add(p.limiter.ReserveN(now, 1).DelayFrom(now))
	}
	if now.Before(p.due) {
		return p.due.Sub(now)
	}
	p.due = time.Time{}
	return 0
}

// heldTasks returns tasks to the queue all at once, so that they share a transaction.
type heldTasks struct {
	queue *queue
	mu    sync.Mutex
	tasks []task
}

// hold keeps a task until the time given for the first of those now held.
func (h *heldTasks) hold(t task, until time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if t.lane = urgent; len(h.tasks) == 0 {
		time.AfterFunc(time.Until(until), h.release)
	}
	h.tasks = append(h.tasks, t)
}

func (h *heldTasks) release() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.queue.addAll(h.tasks)
	h.tasks = nil
}
