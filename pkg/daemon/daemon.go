// Package daemon runs a node's loops. One keeps the provider bridges steering ingress IPs into OVN,
// one keeps our flows on the integration bridge, one flushes stale UDP conntrack entries, and one
// health-checks rules' backends. It never connects to the controller or the OVN databases, and its flows stay when it exits.
package daemon

import (
	"context"
	"errors"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/klog/v2"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/cluster/kube"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/node/integration"
	"github.com/ovnlb/ovnlb/pkg/node/ovs"
	"github.com/ovnlb/ovnlb/pkg/ovsdb"
	"github.com/ovnlb/ovnlb/pkg/program/config"
	"github.com/ovnlb/ovnlb/pkg/program/serve"
	"github.com/ovnlb/ovnlb/pkg/resolve"
)

const (
	// resyncInterval is the time between full syncs. They are only a safety net, since every input is watched.
	resyncInterval = 10 * time.Minute
	// rescanInterval is the longest wait before a failed bridge that is not a provider bridge is tried again.
	rescanInterval = 30 * time.Second
	retryInterval  = 250 * time.Millisecond
)

// Daemon is the loop of one node.
type Daemon struct {
	node     string
	runDir   string
	client   *kube.Client
	store    *kube.Store
	metrics  *metrics
	ovsdb    serve.Peer
	watchdog serve.Watchdog
	// layout is nil while there is no connection to the local OVSDB.
	layout atomic.Pointer[ovs.Layout]
	wake   chan struct{}
	// steered is nil until the Subnets with steered addresses are known. The two channels follow it and the layout.
	steered         atomic.Pointer[map[string]integration.Switch]
	wakeIntegration chan struct{}
	wakeMonitorAll  chan struct{}
	checker         *checker
	// flushesUDP is set if stale UDP conntrack entries are flushed.
	flushesUDP bool
	// counts is set if metrics are served, and counted holds the owners that have a series of their own.
	counts  bool
	counted []lb.Owner

	mu      sync.Mutex
	pending *pending
	// failure is why the last sync did not finish.
	failure error
}

// pending is what has happened since the last sync began.
type pending struct {
	// cause is the first change to the flows' inputs, or nil if there was none.
	cause     *kube.Cause
	triggered time.Time
	changes   int
	resolve.Changes
}

func watchedKinds() []cluster.Kind {
	return []cluster.Kind{cluster.KindService, cluster.KindSlice, cluster.KindRule, cluster.KindNode, cluster.KindSubnet, cluster.KindVlan, cluster.KindPool}
}

// New returns a Daemon that has not contacted anything yet.
func New(settings *config.Daemon, client *kube.Client, registry prometheus.Registerer) *Daemon {
	state := cluster.NewState(cluster.Options{
		DefaultVPC: settings.ClusterRouter, NodeSwitch: settings.NodeSwitch, SecondaryNetwork: settings.NonPrimaryCNIMode, SteeringOnly: true,
		Counted: settings.CountedOwners(),
	})
	d := &Daemon{
		node: settings.NodeName, runDir: settings.OVSRunDir, client: client, flushesUDP: settings.FlushStaleUDP,
		pending:         &pending{},
		store:           kube.NewStore(state, watchedKinds()),
		ovsdb:           serve.Peer{Name: "ovsdb"},
		watchdog:        serve.Watchdog{Limit: 2 * time.Minute},
		wake:            make(chan struct{}, 1),
		wakeIntegration: make(chan struct{}, 1),
		wakeMonitorAll:  make(chan struct{}, 1),
		failure:         errors.New("the flows have not been synced yet"),
	}
	d.counts, d.counted = settings.EnableMetrics && settings.ListenAddress != "", state.Options().Counted
	d.metrics = newMetrics(registry, d)
	d.checker = newChecker(d.metrics, d.wakeIntegration)
	return d
}

// Alive fails if the sync loop is stuck.
func (d *Daemon) Alive() error { return d.watchdog.Check() }

// Ready fails while a cache is not current or the flows could not be synced.
func (d *Daemon) Ready() error {
	d.mu.Lock()
	failure := d.failure
	d.mu.Unlock()
	return errors.Join(d.store.Current(), d.ovsdb.Check(), failure)
}

// LocalClient returns a client of the Open vSwitch database in runDir.
func LocalClient(runDir string) *ovsdb.Client {
	return &ovsdb.Client{
		Database: ovs.Database, Timeouts: ovsdb.DefaultTimeouts(),
		Endpoints: []ovsdb.Endpoint{{Scheme: ovsdb.Unix, Address: filepath.Join(runDir, "db.sock")}},
	}
}

// Run works until ctx ends.
func (d *Daemon) Run(ctx context.Context) {
	var group sync.WaitGroup
	defer group.Wait()
	for _, kind := range watchedKinds() {
		group.Go(func() { d.client.Watch(ctx, kube.ResourceOf(kind), d.store) })
	}
	group.Go(func() { d.followLayout(ctx) })
	group.Go(func() { d.runChecks(ctx) })
	go ovs.WatchLinks(ctx, d.wakeUp, func(err error) { klog.ErrorS(err, "Cannot watch the host's MACs; retrying") })
	select {
	case <-d.store.Synced():
	case <-ctx.Done():
		return
	}
	d.store.Listen(d.noteChange)
	s := newSyncer(d, ovs.Flows{RunDir: d.runDir}, &group)
	resync := time.NewTicker(resyncInterval)
	defer resync.Stop()
	for ctx.Err() == nil {
		d.watchdog.Busy()
		err := s.sync(ctx)
		d.watchdog.Idle()
		d.setFailure(ctx, err)
		wake, pause := d.wake, rescanInterval
		if expiry, expires := s.planner.NextExpiry(); expires {
			pause = min(pause, time.Until(expiry))
		}
		if err != nil {
			wake, pause = nil, retryInterval
		}
		select {
		case <-ctx.Done():
		case <-wake:
		case <-time.After(pause):
		case <-resync.C:
			s.markAllDirty()
		}
	}
}

func (d *Daemon) setFailure(ctx context.Context, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err != nil && ctx.Err() == nil && !errors.Is(err, errWaiting) && (d.failure == nil || d.failure.Error() != err.Error()) {
		klog.ErrorS(err, "Cannot sync the flows; retrying")
	}
	d.failure = err
}

func (d *Daemon) followLayout(ctx context.Context) {
	LocalClient(d.runDir).Follow(ctx, func(conn *ovsdb.Conn) error {
		changed := make(chan struct{}, 1)
		layout, err := ovs.WatchLayout(ctx, conn, func() {
			signal(changed)
			signal(d.wakeIntegration)
			signal(d.wakeMonitorAll)
			d.wakeUp()
		})
		if err != nil {
			return err
		}
		d.layout.Store(layout)
		defer d.layout.Store(nil)
		d.ovsdb.Up(conn.Endpoint)
		d.wakeUp()
		var group sync.WaitGroup
		defer group.Wait()
		group.Go(func() { d.keepMonitorAll(conn, layout) })
		d.followIntegration(conn.Context(), layout, changed)
		return context.Cause(conn.Context())
	}, d.ovsdb.Down)
}

// followIntegration runs the loops of the current integration bridge until ctx ends. They need no API server.
func (d *Daemon) followIntegration(ctx context.Context, layout *ovs.Layout, changed <-chan struct{}) {
	for ctx.Err() == nil {
		bridge := layout.Integration()
		current, stop := context.WithCancel(ctx)
		var group sync.WaitGroup
		if bridge.Name != "" {
			group.Go(func() { d.syncIntegration(current, layout, bridge.Name) })
			group.Go(func() { d.checker.listen(current, ovs.Flows{RunDir: d.runDir}, bridge.Name) })
		}
		if bridge.Name != "" && d.flushesUDP {
			group.Go(func() { d.flushConntrack(current, bridge) })
		}
		if bridge.Name != "" && d.counts {
			group.Go(func() { d.countConnections(current, layout, bridge.Name) })
		}
		if bridge.Name != "" && len(d.counted) > 0 {
			group.Go(func() { d.countOwners(current, bridge.Name) })
		}
		for ctx.Err() == nil && layout.Integration() == bridge {
			d.checker.setLayout(layout)
			select {
			case <-ctx.Done():
			case <-changed:
			}
		}
		stop()
		group.Wait()
	}
}

func (d *Daemon) wakeUp() { signal(d.wake) }

func signal(to chan<- struct{}) {
	select {
	case to <- struct{}{}:
	default:
	}
}

// noteChange wakes the loop, unless the change is to the endpoints of an owner that has no ingress IP.
func (d *Daemon) noteChange(c *cluster.State, impact *cluster.Impact, cause kube.Cause) {
	var hasIngress, maySteer bool
	for _, owner := range impact.Owners {
		if s := cluster.Get[*cluster.Service](c, cluster.Name{Namespace: owner.Namespace, Name: owner.Name}); s != nil && s.Has(lb.IngressIP) {
			hasIngress, maySteer = true, maySteer || s.ExternalLocal
		}
	}
	if cause.Kind == cluster.KindSlice && !hasIngress {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.pending.Add(impact)
	d.pending.changes++
	if d.pending.cause == nil {
		d.pending.cause = &cause
	}
	if maySteer && d.pending.triggered.IsZero() {
		d.pending.triggered = cause.Triggered
	}
	d.wakeUp()
}
