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

// A write to a template variable makes northd recompute everything, and then once more
// when it sees its own southbound write. Such writes are batched and rate-limited, at an interval that follows what a
// recompute costs in this cluster.
const (
	// recomputeSpacing is the interval between rate-limit tokens, as a multiple of a recompute's cost. With up to four
	// recomputes for a token, these writes take a tenth of northd's time.
	recomputeSpacing = 40
	recomputeBurst   = 3
	// shortestWait lets the interim plan reach the nodes before northd gets busy.
	shortestWait = 500 * time.Millisecond
	longestWait  = 5 * time.Minute
	// firstCost is assumed until a recompute has been timed.
	firstCost = 25 * time.Millisecond
	// costGrowth is the most by which one sample can multiply the cost, so an outage of northd
	// is not taken for slowness.
	costGrowth = 8
)

// pacer rate-limits the owners whose writes make northd recompute. It is safe for concurrent use.
type pacer struct {
	release func([]lb.Owner)

	mu      sync.Mutex
	limiter *rate.Limiter
	held    map[lb.Owner]bool
	// timer is set while a tick is scheduled.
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
	limit := rate.Every(spacing(firstCost))
	return &pacer{
		release: release, limiter: rate.NewLimiter(limit, recomputeBurst), held: map[lb.Owner]bool{}, cost: firstCost,
	}
}

func spacing(cost time.Duration) time.Duration {
	return min(max(recomputeSpacing*cost, shortestWait), longestWait)
}

// hold keeps an owner until the rate limit allows the next release.
func (p *pacer) hold(owner lb.Owner) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.held[owner] = true
	if p.timer == nil {
		p.timer = time.AfterFunc(shortestWait, p.tick)
	}
}

// forget drops an owner that no longer has a write waiting.
func (p *pacer) forget(owner lb.Owner) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.held, owner)
}

// tick releases the owners if the rate limit allows. It polls instead of reserving a token, so that a new estimate of
// the cost takes effect at once.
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

// charge spends a token, if there is one, for a recompute that bypassed the rate limit.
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

// reached records that northd has caught up with a sequence number. That may come before written.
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

// sample updates the cost. It takes the lesser of the last two times, since northd may have had other work too.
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
