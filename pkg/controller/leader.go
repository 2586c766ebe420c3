package controller

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/klog/v2"

	"github.com/ovnlb/ovnlb/pkg/config"
)

var errDeposed = errors.New("this replica does not hold the Lease")

// term is one spell as leader.
type term struct {
	// holder is this process's name in the Lease and in the northbound token.
	holder string
	// lease is nil without leader election.
	lease *lease
}

// confirm asks the API server whether the term goes on.
func (t *term) confirm(ctx context.Context) error {
	if t.lease == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, t.lease.settings.RenewDeadline.Duration)
	defer cancel()
	current, err := t.lease.client.Leases(t.lease.settings.ResourceNamespace).Get(ctx, t.lease.settings.ResourceName, metav1.GetOptions{})
	if err != nil {
		return fmt.Errorf("read the Lease: %w", err)
	}
	if current.Spec.HolderIdentity == nil || *current.Spec.HolderIdentity != t.holder {
		return errDeposed
	}
	return nil
}

// lapsed reports whether a standby may have taken the Lease by now. It covers
// the time before a successor has put its token in the database.
func (t *term) lapsed() bool {
	return t.lease != nil && time.Since(*t.lease.renewed.Load()) >= t.lease.settings.LeaseDuration.Truncate(time.Second)
}

// lease is a lock that remembers when it was last renewed.
type lease struct {
	resourcelock.Interface
	settings config.LeaderElection
	client   coordinationv1.LeasesGetter
	renewed  atomic.Pointer[time.Time]
	// readHolder is whom the Lease named when it was last read. Only the elector's goroutine uses it.
	readHolder string
}

func (l *lease) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	record, raw, err := l.Interface.Get(ctx)
	if err == nil {
		l.readHolder = record.HolderIdentity
	}
	return record, raw, err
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

// release makes up for two things that the elector does after a failed renewal. It releases
// before it ends the term; and it reads the Lease first, but does not look at who holds it by now.
func (l *lease) release(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	l.renewed.Store(new(time.Time))
	if l.readHolder != l.Identity() {
		return nil
	}
	return l.Interface.Update(ctx, record)
}

func (l *lease) timed(write func() error) error {
	began := time.Now()
	err := write()
	if err == nil {
		l.renewed.Store(&began)
	}
	return err
}

// campaign runs lead for each term that this replica wins, until ctx ends.
// Losing the Lease does not end the process: the caches stay warm. fit waits
// until the replica could write, and returns false if ctx ends first.
func campaign(ctx context.Context, settings config.LeaderElection, api *rest.Config, fit func(context.Context) bool, lead func(context.Context, *term)) error {
	host, _ := os.Hostname() // The suffix alone makes the name unique.
	t := &term{holder: host + "_" + rand.Text()[:10]}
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
	t.lease = &lease{settings: settings, client: client, Interface: &resourcelock.LeaseLock{
		LeaseMeta:  metav1.ObjectMeta{Namespace: settings.ResourceNamespace, Name: settings.ResourceName},
		Client:     client,
		LockConfig: resourcelock.ResourceLockConfig{Identity: t.holder},
	}}
	for fit(ctx) {
		if err := t.serve(ctx, lead); err != nil {
			return fmt.Errorf("set up leader election: %w", err)
		}
	}
	return nil
}

// serve waits for the Lease and leads once. The Lease is released only after lead has returned.
func (t *term) serve(ctx context.Context, lead func(context.Context, *term)) error {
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
	over := make(chan struct{})
	go func() {
		defer close(over)
		elector.Run(election)
	}()
	select {
	case leading := <-won:
		leading, cancel := context.WithCancel(leading)
		detach := context.AfterFunc(ctx, cancel)
		klog.InfoS("Leading", "holder", t.holder)
		lead(leading, t)
		klog.InfoS("No longer leading", "holder", t.holder)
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
