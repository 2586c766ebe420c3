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
)

// pacer holds owners until they may make northd recompute. It is safe for concurrent use.
type pacer struct {
	release func([]lb.Owner)

	mu      sync.Mutex
	limiter *rate.Limiter
	held    map[lb.Owner]bool
	// timer is set while a turn is due.
	timer *time.Timer

	cost, lastSample time.Duration
	// timed is the write whose recompute is being timed, if its sequence is not zero.
	timed, compiled stamp
}

// stamp is when the database or northd reached a sequence number.
type stamp struct {
	sequence int64
	at       time.Time
}

func newPacer(release func([]lb.Owner)) *pacer {
	turns := rate.Every(spacing(firstCost))
	return &pacer{
		release: release, limiter: rate.NewLimiter(turns, recomputeBurst), held: map[lb.Owner]bool{}, cost: firstCost,
	}
}

func spacing(cost time.Duration) time.Duration {
	return min(max(recomputeSpacing*cost, shortestWait), longestWait)
}

// hold keeps an owner for the next turn.
func (p *pacer) hold(owner lb.Owner) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.held[owner] = true
	if p.timer == nil {
		p.timer = time.AfterFunc(shortestWait, p.tick)
	}
}

// forget is for an owner that no longer needs a turn.
func (p *pacer) forget(owner lb.Owner) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.held, owner)
}

// tick releases the owners if the rate limit allows. It polls in place of reserving, so that a new estimate of the cost counts at once.
func (p *pacer) tick() {
	p.mu.Lock()
	mustWait := len(p.held) > 0 && !p.limiter.Allow()
	p.timer = nil
	if mustWait {
		p.timer = time.AfterFunc(shortestWait/5, p.tick)
	}
	p.mu.Unlock()
	if !mustWait {
		p.releaseAll()
	}
}

// releaseAll reports whether any owner was held.
func (p *pacer) releaseAll() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	owners := slices.Collect(maps.Keys(p.held))
	clear(p.held)
	p.release(owners)
	return len(owners) > 0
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
	p.limiter.SetLimit(rate.Every(spacing(p.cost)))
}

// state returns the number of owners that wait, and what a recompute is thought to cost.
func (p *pacer) state() (held int, cost time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.held), p.cost
}
