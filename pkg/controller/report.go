package controller

import (
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

// settleTime is how long a problem must last to be told, if its reason is in mustSettle.
const settleTime = 2 * time.Second

// mustSettle holds the reasons that a sound object can have for a moment, while what it depends on is on its way.
var mustSettle = map[lb.Reason]bool{
	lb.UnknownVPC:         true,
	lb.NoBackends:         true,
	lb.HealthCheckLacking: true,
	lb.NodeCannotServe:    true,
	lb.NoAddress:          true,
	lb.BackendGone:        true,
	lb.BackendUnplaced:    true,
}

// recorder takes Events without blocking.
type recorder interface {
	Event(object runtime.Object, eventType, reason, message string)
}

// withdrawer is a recorder that wants to know when an Event that it may still hold is no longer true.
type withdrawer interface {
	withdraw(event)
}

// reporter turns owners' problems into Events, log lines and a gauge. It tells each one once.
type reporter struct {
	events  recorder
	metrics *metrics
	mu      sync.Mutex
	current map[lb.Owner]reported
}

type reported struct {
	uid types.UID
	// since gives each problem an identity for as long as it lasts.
	since map[lb.Problem]time.Time
}

func newReporter(events recorder, metrics *metrics) *reporter {
	return &reporter{events: events, metrics: metrics, current: map[lb.Owner]reported{}}
}

// report replaces an owner's problems.
func (r *reporter) report(owner lb.Owner, uid types.UID, problems lb.Problems) {
	r.mu.Lock()
	defer r.mu.Unlock()
	before := r.current[owner]
	for p := range before.since {
		if before.uid != uid || !slices.Contains(problems, p) {
			r.end(owner, before, p)
		}
	}
	if len(problems) == 0 {
		delete(r.current, owner)
		return
	}
	now := before
	if now.since == nil || now.uid != uid {
		now = reported{uid, map[lb.Problem]time.Time{}}
		r.current[owner] = now
	}
	for _, p := range problems {
		if _, known := now.since[p]; !known {
			r.begin(owner, now, p)
		}
	}
}

func (r *reporter) begin(owner lb.Owner, state reported, p lb.Problem) {
	since := time.Now()
	state.since[p] = since
	r.metrics.problems.WithLabelValues(string(p.Reason)).Inc()
	if !mustSettle[p.Reason] {
		r.warn(owner, state.uid, p)
		return
	}
	time.AfterFunc(settleTime, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if state.since[p].Equal(since) {
			r.warn(owner, state.uid, p)
		}
	})
}

func (r *reporter) end(owner lb.Owner, state reported, p lb.Problem) {
	delete(state.since, p)
	r.metrics.problems.WithLabelValues(string(p.Reason)).Dec()
	if queue, ok := r.events.(withdrawer); ok {
		queue.withdraw(event{*reference(owner, state.uid), corev1.EventTypeWarning, string(p.Reason), p.Message})
	}
}

func (r *reporter) warn(owner lb.Owner, uid types.UID, p lb.Problem) {
	klog.InfoS("Problem", "owner", owner, "reason", p.Reason, "message", p.Message)
	r.events.Event(reference(owner, uid), corev1.EventTypeWarning, string(p.Reason), p.Message)
}

func reference(owner lb.Owner, uid types.UID) *corev1.ObjectReference {
	kind := owner.Kind.Info()
	return &corev1.ObjectReference{APIVersion: kind.APIVersion, Kind: kind.Name, Namespace: owner.Namespace, Name: owner.Name, UID: uid}
}

func (r *reporter) owners() []lb.Owner {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Keys(r.current))
}

// reset forgets every problem: a standby has none to report.
func (r *reporter) reset() {
	for _, owner := range r.owners() {
		r.report(owner, "", nil)
	}
}
