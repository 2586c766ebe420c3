package controller

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/record"
	"k8s.io/klog/v2"

	"github.com/ovnlb/ovnlb/pkg/apis"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// settleTime is how long a problem that every new object has at first must last to be told.
const settleTime = 2 * time.Second

func newRecorder(api *rest.Config) (record.EventRecorder, func(), error) {
	client, err := typedcorev1.NewForConfig(api)
	if err != nil {
		return nil, nil, fmt.Errorf("set up Events: %w", err)
	}
	// The default lets an object have one Event in five minutes, once it has had 25.
	broadcaster := record.NewBroadcaster(record.WithCorrelatorOptions(record.CorrelatorOptions{QPS: 0.2}))
	broadcaster.StartRecordingToSink(&typedcorev1.EventSinkImpl{Interface: client.Events("")})
	return broadcaster.NewRecorder(runtime.NewScheme(), corev1.EventSource{Component: "ovnlb-controller"}), broadcaster.Shutdown, nil
}

// reporter turns owners' problems into Events, log lines and a gauge. It tells each one once.
type reporter struct {
	events  record.EventRecorder
	metrics *metrics
	mu      sync.Mutex
	current map[lb.Owner]reported
}

type reported struct {
	uid types.UID
	// since gives each problem an identity for as long as it lasts.
	since map[lb.Problem]time.Time
}

func newReporter(events record.EventRecorder, metrics *metrics) *reporter {
	return &reporter{events: events, metrics: metrics, current: map[lb.Owner]reported{}}
}

// report replaces an owner's problems.
func (r *reporter) report(owner lb.Owner, uid types.UID, problems lb.Problems) {
	r.mu.Lock()
	defer r.mu.Unlock()
	before := r.current[owner]
	for p := range before.since {
		r.metrics.problems.WithLabelValues(string(p.Reason)).Dec()
	}
	if len(problems) == 0 {
		delete(r.current, owner)
		return
	}
	now := reported{uid, map[lb.Problem]time.Time{}}
	r.current[owner] = now
	for _, p := range problems {
		r.metrics.problems.WithLabelValues(string(p.Reason)).Inc()
		if since, known := before.since[p]; known && before.uid == uid {
			now.since[p] = since
			continue
		}
		since := time.Now()
		now.since[p] = since
		if p.Reason != lb.UnknownVPC && p.Reason != lb.NoBackends && p.Reason != lb.HealthCheckLacking {
			r.warn(owner, uid, p)
			continue
		}
		time.AfterFunc(settleTime, func() {
			r.mu.Lock()
			defer r.mu.Unlock()
			if r.current[owner].since[p].Equal(since) {
				r.warn(owner, uid, p)
			}
		})
	}
}

func (r *reporter) warn(owner lb.Owner, uid types.UID, p lb.Problem) {
	klog.InfoS("Problem", "owner", owner, "reason", p.Reason, "message", p.Message)
	r.events.Event(reference(owner, uid), corev1.EventTypeWarning, string(p.Reason), p.Message)
}

func reference(owner lb.Owner, uid types.UID) *corev1.ObjectReference {
	ref := &corev1.ObjectReference{APIVersion: "v1", Kind: owner.Kind.String(), Namespace: owner.Namespace, Name: owner.Name, UID: uid}
	if owner.Kind == lb.Rule {
		ref.APIVersion = apis.KubeOVN.String()
	}
	return ref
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
