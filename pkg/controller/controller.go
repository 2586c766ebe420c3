// Package controller is the loop that keeps the northbound database, and the
// objects that rules need, in line with the cluster.
package controller

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/cluster/kube"
	"github.com/ovnlb/ovnlb/pkg/controller/events"
	"github.com/ovnlb/ovnlb/pkg/controller/leader"
	"github.com/ovnlb/ovnlb/pkg/controller/nodecheck"
	"github.com/ovnlb/ovnlb/pkg/controller/rules"
	"github.com/ovnlb/ovnlb/pkg/controller/vpcdns"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/ovn/northbound"
	"github.com/ovnlb/ovnlb/pkg/ovsdb"
	"github.com/ovnlb/ovnlb/pkg/program/config"
	"github.com/ovnlb/ovnlb/pkg/program/serve"
	"github.com/ovnlb/ovnlb/pkg/resolve"
)

// Controller is one replica. Leader or not, it keeps its caches of the cluster
// and of the databases current, so that taking over costs only a comparison.
type Controller struct {
	settings   *config.Controller
	api        *rest.Config
	client     *kube.Client
	store      *kube.Store
	south      Southbound
	metrics    *metrics
	renderings *renderings

	northbound, southbound serve.Peer
	watchdog               serve.Watchdog
	session                latest[northbound.Session]
	southConn              latest[ovsdb.Conn]
	// southTried is closed once the southbound database has answered or failed to.
	southTried chan struct{}
	// loop is set while this replica leads and has a session.
	loop atomic.Pointer[Loop]
}

// New returns a Controller that has not contacted anything yet.
func New(settings *config.Controller, api *rest.Config, registry prometheus.Registerer) (*Controller, error) {
	client, err := kube.NewClient(api)
	if err != nil {
		return nil, err
	}
	options := settings.ClusterOptions()
	options.APIServer = addressOf(api)
	stuck := 2 * time.Duration(settings.OVN.Timeout+30) * time.Second
	c := &Controller{
		settings: settings, api: api, client: client,
		store:      kube.NewStore(cluster.NewState(options), kube.ControllerKinds()),
		northbound: serve.Peer{Name: "northbound"},
		southbound: serve.Peer{Name: "southbound"},
		watchdog:   serve.Watchdog{Limit: stuck},
		southTried: make(chan struct{}),
	}
	c.south = c.newSouthbound()
	c.metrics = newMetrics(registry)
	c.registerGauges(registry)
	c.renderings = newRenderings(registry, settings.Locality)
	return c, nil
}

// addressOf returns the API server's address, or zero if it is given by name.
func addressOf(api *rest.Config) netip.Addr {
	server, _, err := rest.DefaultServerUrlFor(api)
	if err != nil {
		return netip.Addr{}
	}
	ip, _ := lb.ParseIP(server.Hostname())
	return ip
}

// Alive fails if the sync loop is stuck.
func (c *Controller) Alive() error { return c.watchdog.Check() }

// Ready fails while a cache is not current. The southbound database does not
// count: without it only the ports' bindings and the cheaper renderings are lost.
func (c *Controller) Ready() error { return errors.Join(c.store.Current(), c.northbound.Check()) }

// Run works until ctx ends, and then gives up the Lease.
func (c *Controller) Run(ctx context.Context) error {
	var group sync.WaitGroup
	defer group.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for _, kind := range kube.ControllerKinds() {
		group.Go(func() { c.client.Watch(ctx, kube.ResourceOf(kind), c.store) })
	}
	group.Go(func() { c.followNorthbound(ctx) })
	group.Go(func() { c.followSouthbound(ctx) })
	core, err := typedcorev1.NewForConfig(c.api)
	if err != nil {
		return fmt.Errorf("set up Events: %w", err)
	}
	eventQueue, stopEvents := events.StartQueue(func(namespace string) events.Client { return core.Events(namespace) })
	defer stopEvents()

	// A replica that cannot write yet must not keep the Lease from one that can.
	for _, ready := range []<-chan struct{}{c.store.Synced(), c.southTried} {
		select {
		case <-ready:
		case <-ctx.Done():
			return nil
		}
	}
	klog.InfoS("Caches synced")
	// Until now the heap was well below its final size, so collecting less often cost no memory.
	serve.DefaultGCPercent(15)
	connected := func(ctx context.Context) bool { return c.session.await(ctx, isOpen) != nil }
	return leader.Campaign(ctx, c.settings, c.api, connected, func(ctx context.Context, term *leader.Term) {
		c.lead(ctx, term, eventQueue)
	})
}

func (c *Controller) followNorthbound(ctx context.Context) {
	client := c.databaseClient(northbound.Database, c.settings.OVN.NorthboundAddress, "ovn-nb")
	client.LeaderOnly = true
	client.Follow(ctx, func(conn *ovsdb.Conn) error {
		session, err := northbound.Open(ctx, conn, func(touched northbound.Touched) {
			if loop := c.loop.Load(); loop != nil {
				loop.NoteNorthbound(touched)
			}
		})
		if err != nil {
			return fmt.Errorf("load the database: %w", err)
		}
		c.session.set(session)
		defer c.session.set(nil)
		c.northbound.Up(conn.Endpoint)
		<-conn.Context().Done()
		return context.Cause(conn.Context())
	}, c.northbound.Down)
}

// lead writes through one session after another until the term ends.
func (c *Controller) lead(ctx context.Context, term *leader.Term, eventQueue *events.Queue) {
	c.metrics.leader.Set(1)
	defer c.metrics.leader.Set(0)
	reporter := events.NewReporter(eventQueue, c.metrics.problems)
	defer reporter.Reset()
	addresses := &resolve.AddressIndex{}
	objects := rules.NewWriter(c.client, c.store, reporter)
	checker := nodecheck.NewWriter(c.client, c.store, c.metrics.checkedBackends)
	var group sync.WaitGroup
	defer group.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	group.Go(func() { objects.Run(ctx) })
	group.Go(func() { checker.Run(ctx) })
	group.Go(func() { c.examine(ctx, addresses) })
	group.Go(func() { c.watchLag(ctx, term) })
	subnetsChanged := make(chan struct{}, 1)
	group.Go(func() { c.enableSubnets(ctx, subnetsChanged, eventQueue) })
	if namespace := c.settings.VpcDNSNamespace; namespace != "" {
		group.Go(func() { vpcdns.Run(ctx, c.api, namespace, c.store, eventQueue) })
	}

	for {
		session := c.nextSession(ctx)
		if session == nil {
			return
		}
		loop := NewLoop(LoopConfig{
			Store: c.store, Database: session, Southbound: c.south, Options: c.settings.RenderOptions(session.Schema),
			Reporter: writers{objects, checker}, Addresses: addresses, SubnetsChanged: subnetsChanged,
		})
		loop.term, loop.metrics, loop.watchdog = term, c.metrics, &c.watchdog
		c.runLoop(ctx, loop, session)
	}
}

// writers is the Reporter of a running controller.
type writers struct {
	*rules.Writer
	CheckReporter
}

// runLoop returns when ctx or the session ends.
func (c *Controller) runLoop(ctx context.Context, loop *Loop, session *northbound.Session) {
	defer loop.Close()
	c.loop.Store(loop)
	defer c.loop.Store(nil)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(session.Context(), cancel)()
	loop.Run(ctx)
}

// nextSession waits for a northbound session, and returns nil to end the term. It gives up after one Lease duration,
// because a standby may reach the database that this replica cannot.
func (c *Controller) nextSession(ctx context.Context) *northbound.Session {
	if election := c.settings.LeaderElection; election.LeaderElect {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, election.LeaseDuration.Duration)
		defer cancel()
	}
	session := c.session.await(ctx, isOpen)
	if session == nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		klog.InfoS("Giving up the Lease until the northbound database can be reached")
	}
	return session
}

func isOpen(s *northbound.Session) bool { return s.Context().Err() == nil }

// latest holds the newest of a series of values.
type latest[T any] struct {
	mu      sync.Mutex
	value   *T
	changed chan struct{}
}

func (l *latest[T]) set(value *T) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.value = value; l.changed != nil {
		close(l.changed)
		l.changed = nil
	}
}

func (l *latest[T]) get() (*T, <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.changed == nil {
		l.changed = make(chan struct{})
	}
	return l.value, l.changed
}

// await returns a value that is usable, or nil when ctx ends.
func (l *latest[T]) await(ctx context.Context, usable func(*T) bool) *T {
	for ctx.Err() == nil {
		value, changed := l.get()
		if value != nil && usable(value) {
			return value
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
	return nil
}
