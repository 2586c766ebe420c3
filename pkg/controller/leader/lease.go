// Package leader elects the one replica that writes, with a Lease and a heartbeat in the northbound database.
package leader

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/klog/v2"

	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/program/config"
	"github.com/ovnlb/ovnlb/pkg/program/serve"
)

// ErrDeposed says that another replica may lead by now.
var ErrDeposed = errors.New("this replica does not hold the Lease")

// Term is one uninterrupted period as leader.
type Term struct {
	// Identity is this process's name in the Lease and in the northbound token.
	Identity string
	// lease is nil without leader election.
	lease *lease
}

// Confirm asks the API server whether this replica still holds the Lease.
func (t *Term) Confirm(ctx context.Context) error {
	if t.lease == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, t.lease.settings.RenewDeadline.Duration)
	defer cancel()
	current, err := t.lease.client.Leases(t.lease.settings.ResourceNamespace).Get(ctx, t.lease.settings.ResourceName, metav1.GetOptions{})
	if err != nil {
		return fmt.Errorf("read the Lease: %w", err)
	}
	if current.Spec.HolderIdentity == nil || *current.Spec.HolderIdentity != t.Identity {
		return ErrDeposed
	}
	return nil
}

// Expired reports whether a standby may have taken the Lease by now. It covers
// the time before a successor has put its token in the database.
func (t *Term) Expired() bool {
	return t.lease != nil && time.Since(*t.lease.renewed.Load()) >= t.lease.settings.LeaseDuration.Truncate(time.Second)
}

// lease is a lock that remembers when it was last renewed, and that counts as free once the leader is dead.
type lease struct {
	resourcelock.Interface
	settings  config.LeaderElection
	client    coordinationv1.LeasesGetter
	heartbeat *heartbeat
	renewed   atomic.Pointer[time.Time]

	// The rest belongs to the running elector's goroutine.

	// lastRead is the Lease as it was last read, and unchangedSince is when that content was first seen.
	lastRead       resourcelock.LeaderElectionRecord
	unchangedSince time.Time
	// held is set once the elector has written this replica's name.
	held bool
	// stopElector ends the elector, and with it the term.
	stopElector func()
}

// Get clears holderIdentity if the leader is dead. The elector then takes the Lease with the resource version that was
// read, which fails if the leader has renewed it after all.
func (l *lease) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	// The elector's next attempt can be over a second away, so poll here while the leader's heartbeats are late.
	for attempt := 0; ; attempt++ {
		record, raw, err := l.read(ctx)
		if err != nil {
			return nil, nil, err
		}
		if l.leaderIsDead() {
			klog.InfoS("Taking the Lease from a leader that has stopped", "holder", record.HolderIdentity)
			record.HolderIdentity = ""
			return record, raw, nil
		}
		if l.heartbeat.missed() < heartbeatsLate || attempt == heartbeatsDead {
			return record, raw, nil
		}
		select {
		case <-ctx.Done():
			return nil, nil, context.Cause(ctx)
		case <-time.After(heartbeatInterval):
		}
	}
}

func (l *lease) read(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	record, raw, err := l.Interface.Get(ctx)
	if err != nil {
		return nil, nil, err
	}
	leader := record.HolderIdentity
	if leader != l.lastRead.HolderIdentity || !record.RenewTime.Equal(&l.lastRead.RenewTime) {
		l.unchangedSince = time.Now()
	}
	l.lastRead = *record
	l.heartbeat.listenTo(leader)
	if l.held && leader != "" && leader != l.Identity() {
		// Left to itself, the elector would go on leading beside its successor until the renew deadline.
		l.renewed.Store(new(time.Time))
		l.stopElector()
	}
	return record, raw, nil
}

// leaderIsDead needs both signs of life to have stopped. A slow API server delays only the renewals, and trouble with
// the database interrupts only the heartbeats.
func (l *lease) leaderIsDead() bool {
	overdue := time.Since(l.unchangedSince) >= l.settings.RetryPeriod.Duration*3/2
	return !l.held && overdue && l.heartbeat.missed() >= heartbeatsDead
}

func (l *lease) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.timed(func() error { return l.Interface.Create(ctx, record) })
}

func (l *lease) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	if record.HolderIdentity == "" {
		return l.release(ctx, record)
	}
	return l.timed(func() error { return l.Interface.Update(ctx, record) })
}

// release works around two things that the elector does after a failed renewal. It releases the Lease before it ends
// the term, and it does so without checking that holderIdentity is still ours.
func (l *lease) release(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	l.renewed.Store(new(time.Time))
	if l.lastRead.HolderIdentity != l.Identity() {
		return nil
	}
	return l.Interface.Update(ctx, record)
}

func (l *lease) timed(write func() error) error {
	began := time.Now()
	err := write()
	if err == nil {
		l.renewed.Store(&began)
		l.held = true
		l.heartbeat.listenTo(l.Identity())
	}
	return err
}

// Campaign runs lead for each term that this replica wins, until ctx ends. Losing the Lease does not end the process:
// the caches stay warm. ready waits until the replica could write, and returns false if ctx ends first.
func Campaign(
	ctx context.Context, all *config.Controller, api *rest.Config,
	ready func(context.Context) bool, lead func(context.Context, *Term),
) error {
	settings := all.LeaderElection
	host, _ := os.Hostname() // The suffix alone makes the name unique.
	t := &Term{Identity: host + "_" + rand.Text()[:10]}
	if !settings.LeaderElect {
		lead(ctx, t)
		return nil
	}
	api = rest.CopyConfig(api)
	api.Timeout = max(settings.RenewDeadline.Duration/2, time.Second)
	client, err := coordinationv1.NewForConfig(api)
	if err != nil {
		return fmt.Errorf("set up leader election: %w", err)
	}
	heartbeats := newHeartbeat(&all.OVN, t.Identity)
	var group sync.WaitGroup
	defer group.Wait()
	// The heartbeats go on after ctx has ended, until the Lease is released.
	alive, stopHeartbeats := context.WithCancel(context.WithoutCancel(ctx))
	defer stopHeartbeats()
	group.Go(func() { heartbeats.run(alive) })

	t.lease = &lease{settings: settings, client: client, heartbeat: heartbeats, Interface: &resourcelock.LeaseLock{
		LeaseMeta:  metav1.ObjectMeta{Namespace: settings.ResourceNamespace, Name: settings.ResourceName},
		Client:     client,
		Labels:     map[string]string{apis.LabelVersion: versionLabel()},
		LockConfig: resourcelock.ResourceLockConfig{Identity: t.Identity},
	}}
	for ready(ctx) {
		if err := t.serve(ctx, lead); err != nil {
			return fmt.Errorf("set up leader election: %w", err)
		}
	}
	return nil
}

// versionLabel returns the version as a valid label value, or "". An invalid one would fail every write of the Lease.
func versionLabel() string {
	version := strings.ReplaceAll(serve.Version(), "+", "_")
	if len(content.IsLabelValue(version)) > 0 {
		return ""
	}
	return version
}

// serve waits for the Lease and leads once. The Lease is released only after lead has returned.
func (t *Term) serve(ctx context.Context, lead func(context.Context, *Term)) error {
	won := make(chan context.Context, 1)
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock:            t.lease,
		LeaseDuration:   t.lease.settings.LeaseDuration.Duration,
		RenewDeadline:   t.lease.settings.RenewDeadline.Duration,
		RetryPeriod:     t.lease.settings.RetryPeriod.Duration,
		ReleaseOnCancel: true,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(ctx context.Context) { won <- ctx },
			OnStoppedLeading: func() {},
		},
	})
	if err != nil {
		return err
	}
	election, stop := context.WithCancel(logr.NewContext(context.WithoutCancel(ctx), throttled(klog.Background())))
	t.lease.held, t.lease.stopElector = false, stop
	over := make(chan struct{})
	go func() {
		defer close(over)
		elector.Run(election)
	}()
	select {
	case leading := <-won:
		leading, cancel := context.WithCancel(leading)
		detach := context.AfterFunc(ctx, cancel)
		klog.InfoS("Leading", "holder", t.Identity)
		lead(leading, t)
		klog.InfoS("No longer leading", "holder", t.Identity)
		detach()
		cancel()
	case <-ctx.Done():
	}
	stop()
	<-over
	return nil
}

// throttledSink passes on one error every half minute. The elector reports each
// failed attempt, which is twice a second while the API server is away.
type throttledSink struct {
	logr.LogSink
	last *atomic.Int64
}

func throttled(logger logr.Logger) logr.Logger {
	return logger.WithSink(throttledSink{logger.GetSink(), new(atomic.Int64)})
}

func (s throttledSink) Error(err error, message string, keysAndValues ...any) {
	if now := time.Now().Unix(); now-s.last.Load() >= 30 {
		s.last.Store(now)
		s.LogSink.Error(err, message, keysAndValues...)
	}
}
