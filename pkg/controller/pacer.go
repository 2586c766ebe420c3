package controller

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

// A write to a template variable or to a row with health checks makes northd recompute
// everything, and then once more when it hears of its own southbound write. Such writes
// gather and go together, at intervals that follow what a recompute costs in this cluster.
const (
	// recomputeSpacing is the interval between turns, in recomputes. With up to four
	// recomputes a turn, that takes a tenth of northd's time.
	recomputeSpacing = 40
	recomputeBurst   = 3
	// shortestWait lets what was written for the meanwhile reach the nodes before northd gets busy.
	shortestWait = 500 * time.Millisecond
	longestWait  = 5 * time.Minute
	// firstCost is assumed until a recompute has been timed.
	firstCost = 25 * time.Millisecond
	// costGrowth keeps a northd that was away for a while from passing for a slow one.
	costGrowth = 8
	// An address that is not served until its turn must not depend on what others have left of the
	// turns. It may have an extra one, of which a single namespace can use only half.
	extraTurnsPerTurn = 2
)

// pacer holds owners until they may make northd recompute. It is safe for concurrent use.
type pacer struct {
	release func([]task)

	mu      sync.Mutex
	limiter *rate.Limiter
	held    map[lb.Owner]waiter
	// extra limits the extra turns, and lastExtra is when each namespace has lately had one.
	extra     *rate.Limiter
	lastExtra map[string]time.Time
	// timer is set while a turn is due.
	timer *time.Timer

	cost, lastSample time.Duration
	// timed is the write whose recompute is being timed, if its sequence is not zero.
	timed, compiled stamp
}

// waiter is what the pacer knows of an owner that it holds.
type waiter struct {
	// unserved means that one of its addresses is not served until its turn.
	unserved bool
	// catchesUp is that of the task which has to wait.
	catchesUp bool
}

// stamp is when the database or northd reached a sequence number.
type stamp struct {
	sequence int64
	at       time.Time
}

func newPacer(release func([]task)) *pacer {
	turns := rate.Every(spacing(firstCost))
	return &pacer{
		release: release, limiter: rate.NewLimiter(turns, recomputeBurst), held: map[lb.Owner]waiter{}, cost: firstCost,
		extra: rate.NewLimiter(extraTurnsPerTurn*turns, recomputeBurst), lastExtra: map[string]time.Time{},
	}
}

func spacing(cost time.Duration) time.Duration {
	return min(max(recomputeSpacing*cost, shortestWait), longestWait)
}

// hold keeps an owner for the next turn.
func (p *pacer) hold(owner lb.Owner, as waiter) {
	p.mu.Lock()
	defer p.mu.Unlock()
	as.catchesUp = as.catchesUp || p.held[owner].catchesUp
	p.held[owner] = as
	if p.timer == nil {
		p.timer = time.AfterFunc(shortestWait, p.turn)
	}
}

// forget is for an owner that no longer needs a turn.
func (p *pacer) forget(owner lb.Owner) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.held, owner)
}

// turn asks again and again in place of reserving, so that a new estimate of the cost counts at once.
func (p *pacer) turn() {
	p.mu.Lock()
	var owners []lb.Owner
	if len(p.held) > 0 && p.limiter.Allow() {
		owners = slices.Collect(maps.Keys(p.held))
	} else {
		owners = p.extraTurn()
	}
	var tasks []task
	for _, owner := range owners {
		tasks = append(tasks, task{owner: owner, lane: paced, cause: causePaced, released: true, catchesUp: p.held[owner].catchesUp})
		delete(p.held, owner)
	}
	p.timer = nil
	if len(p.held) > 0 {
		p.timer = time.AfterFunc(shortestWait/5, p.turn)
	}
	p.mu.Unlock()
	p.release(tasks)
}

// extraTurn returns the owners with an address that is not served, of the namespaces that may have an extra turn.
func (p *pacer) extraTurn() []lb.Owner {
	maps.DeleteFunc(p.lastExtra, func(_ string, at time.Time) bool { return time.Since(at) >= spacing(p.cost) })
	var owners []lb.Owner
	for owner, held := range p.held {
		if _, had := p.lastExtra[owner.Namespace]; held.unserved && !had {
			owners = append(owners, owner)
		}
	}
	if len(owners) == 0 || !p.extra.Allow() {
		return nil
	}
	for _, owner := range owners {
		p.lastExtra[owner.Namespace] = time.Now()
	}
	return owners
}

// stop drops the owners that are held.
func (p *pacer) stop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	clear(p.held)
}

// charge counts a recompute that could not wait against those that can.
func (p *pacer) charge() { p.limiter.Allow() }

// isTiming reports whether northd has yet to finish the recompute that is being timed.
func (p *pacer) isTiming() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.timed.sequence != 0
}

// written starts timing the recompute of a write that has just been committed.
func (p *pacer) written(write stamp) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.timed = write
	p.sample()
}

// reached hears that northd has caught up with a sequence number. That may come before written.
func (p *pacer) reached(compiled stamp) {
	p.mu.Lock()
	defer p.mu.Unlock()
	// A sequence that goes back belongs to a database that was wiped or restored.
	if compiled.sequence < p.compiled.sequence {
		p.timed = stamp{}
	}
	p.compiled = compiled
	p.sample()
}

// sample takes the lesser of the last two times, since northd may also have been busy with the work of others.
func (p *pacer) sample() {
	if p.timed.sequence == 0 || p.compiled.sequence < p.timed.sequence {
		return
	}
	took := max(p.compiled.at.Sub(p.timed.at), time.Millisecond)
	p.cost = min(took, cmp.Or(p.lastSample, took), costGrowth*max(p.cost, firstCost))
	p.lastSample, p.timed = took, stamp{}
	turns := rate.Every(spacing(p.cost))
	p.limiter.SetLimit(turns)
	p.extra.SetLimit(extraTurnsPerTurn * turns)
}

// state returns the number of owners that wait, and what a recompute is thought to cost.
func (p *pacer) state() (held int, cost time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.held), p.cost
}
