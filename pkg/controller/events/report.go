// Package events reports problems to users, in Kubernetes Events, log lines and a gauge.
package events

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

// SettleTime is how long a problem must last to be reported, if its reason is in mustSettle.
const SettleTime = 2 * time.Second

// mustSettle holds the reasons that a valid object can have briefly, while the objects that it needs are created.
var mustSettle = map[lb.Reason]bool{
	lb.UnknownVPC:         true,
	lb.NoBackends:         true,
	lb.HealthCheckLacking: true,
	lb.NodeCannotServe:    true,
	lb.NoAddress:          true,
	lb.BackendGone:        true,
	lb.BackendUnplaced:    true,
}

// Reporter turns owners' problems into Events, log lines and a gauge. It reports each one once.
type Reporter struct {
	queue    *Queue
	problems *prometheus.GaugeVec
	mu       sync.Mutex
	current  map[lb.Owner]reported
}

type reported struct {
	uid types.UID
	// since holds when each problem began, so that a timer can detect that its problem has ended and come back.
	since map[lb.Problem]time.Time
}

// NewReporter returns a Reporter that counts the current problems in a gauge with one label, their reason.
func NewReporter(queue *Queue, problems *prometheus.GaugeVec) *Reporter {
	return &Reporter{queue: queue, problems: problems, current: map[lb.Owner]reported{}}
}

// Report replaces an owner's problems.
func (r *Reporter) Report(owner lb.Owner, uid types.UID, problems lb.Problems) {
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

func (r *Reporter) begin(owner lb.Owner, state reported, p lb.Problem) {
	since := time.Now()
	state.since[p] = since
	r.problems.WithLabelValues(string(p.Reason)).Inc()
	if !mustSettle[p.Reason] {
		r.Warn(owner, state.uid, p)
		return
	}
	time.AfterFunc(SettleTime, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if state.since[p].Equal(since) {
			r.Warn(owner, state.uid, p)
		}
	})
}

func (r *Reporter) end(owner lb.Owner, state reported, p lb.Problem) {
	delete(state.since, p)
	r.problems.WithLabelValues(string(p.Reason)).Dec()
	r.queue.withdraw(event{*reference(owner, state.uid), corev1.EventTypeWarning, string(p.Reason), p.Message})
}

// Warn logs a problem and sends its Event at once, without counting it as current.
func (r *Reporter) Warn(owner lb.Owner, uid types.UID, p lb.Problem) {
	klog.InfoS("Problem", "owner", owner, "reason", p.Reason, "message", p.Message)
	r.queue.Event(reference(owner, uid), corev1.EventTypeWarning, string(p.Reason), p.Message)
}

// reference names an owner as the object of an Event.
func reference(owner lb.Owner, uid types.UID) *corev1.ObjectReference {
	kind := owner.Kind.Info()
	return &corev1.ObjectReference{APIVersion: kind.APIVersion, Kind: kind.Name, Namespace: owner.Namespace, Name: owner.Name, UID: uid}
}

// Owners returns those that have problems.
func (r *Reporter) Owners() []lb.Owner {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Keys(r.current))
}

// Reset forgets every problem: a standby has none to report.
func (r *Reporter) Reset() {
	for _, owner := range r.Owners() {
		r.Report(owner, "", nil)
	}
}

// Event sends an Event that is not about a problem.
func (r *Reporter) Event(owner lb.Owner, uid types.UID, reason, message string) {
	r.queue.Event(reference(owner, uid), corev1.EventTypeNormal, reason, message)
}
