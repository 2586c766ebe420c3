// Package proxy is the loop that takes kube-proxy's place on a node. It needs only the API server and NET_ADMIN:
// neither the controller, nor OVN, nor the node's switch. Its table stays when it exits.
package proxy

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sys/unix"
	"k8s.io/klog/v2"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/cluster/kube"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/node/host"
	"github.com/ovnlb/ovnlb/pkg/node/nft"
	"github.com/ovnlb/ovnlb/pkg/program/config"
	"github.com/ovnlb/ovnlb/pkg/program/serve"
	"github.com/ovnlb/ovnlb/pkg/resolve"
)

// rewriteInterval is the least time between two writes of the whole table, whether they failed or were undone.
const rewriteInterval = 250 * time.Millisecond

// Proxy is the loop of one node.
type Proxy struct {
	client   *kube.Client
	store    *kube.Store
	metrics  *metrics
	watchdog serve.Watchdog
	health   *healthServer
	sweeper  *sweeper
	wake     chan struct{}
	// tampered is set when another program may have changed the table.
	tampered atomic.Bool

	// Only the loop's goroutine touches these. table is nil until the first write, and after one has failed.
	planner   *host.Planner
	table     *nft.Table
	rewritten time.Time

	mu      sync.Mutex
	pending pending
	// failure is why the last sync did not finish.
	failure error
}

// pending is what has happened since the last sync began.
type pending struct {
	resolve.Changes
	// triggered is the first EndpointSlice's trigger time, or zero.
	triggered time.Time
}

// watchedKinds are those that decide which addresses and backends an owner has.
func watchedKinds() []cluster.Kind {
	unneeded := []cluster.Kind{cluster.KindAnnouncement, cluster.KindPool, cluster.KindNodeCheck}
	return slices.DeleteFunc(kube.ControllerKinds(), func(kind cluster.Kind) bool { return slices.Contains(unneeded, kind) })
}

// New returns a Proxy that has not contacted anything yet.
func New(settings *config.Proxy, client *kube.Client, registry prometheus.Registerer) *Proxy {
	options := settings.ClusterOptions()
	options.Host = settings.NodeName
	store := kube.NewStore(cluster.NewState(options), watchedKinds())
	m := newMetrics(registry, store)
	return &Proxy{
		client: client, store: store, metrics: m, watchdog: serve.Watchdog{Limit: 2 * time.Minute},
		health: newHealthServer(settings.HealthzBindAddress), sweeper: newSweeper(m), wake: make(chan struct{}, 1),
		planner: host.NewPlanner(settings.NodeName, settings.NodePorts(), store.View),
		pending: pending{Changes: resolve.Changes{All: true}}, failure: errors.New("the table has not been written yet"),
	}
}

// Alive fails if the loop is stuck.
func (p *Proxy) Alive() error { return p.watchdog.Check() }

// Ready fails while a cache is not current or the table could not be written.
func (p *Proxy) Ready() error {
	stale := p.store.Current()
	p.mu.Lock()
	defer p.mu.Unlock()
	return errors.Join(stale, p.failure)
}

// Run works until ctx ends. It writes nothing until every kind has been listed.
func (p *Proxy) Run(ctx context.Context) {
	var group sync.WaitGroup
	defer group.Wait()
	for _, kind := range watchedKinds() {
		group.Go(func() { p.client.Watch(ctx, kube.ResourceOf(kind), p.store) })
	}
	select {
	case <-p.store.Synced():
	case <-ctx.Done():
		return
	}
	p.store.Listen(p.noteChange)
	group.Go(func() { p.health.run(ctx) })
	group.Go(func() { p.sweeper.run(ctx) })
	p.adopt()
	defer p.closeTable()
	for ctx.Err() == nil {
		p.watchdog.Busy()
		err := p.sync()
		p.watchdog.Idle()
		p.setFailure(err)
		if err == nil {
			p.awaitWork(ctx)
		}
	}
}

func (p *Proxy) awaitWork(ctx context.Context) {
	var expired <-chan time.Time
	if expiry, expires := p.planner.NextExpiry(); expires {
		expired = time.After(time.Until(expiry))
	}
	select {
	case <-ctx.Done():
	case <-p.wake:
	case <-expired:
	}
}

func (p *Proxy) noteChange(_ *cluster.State, impact *cluster.Impact, cause kube.Cause) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.pending.Add(impact)
	if p.pending.triggered.IsZero() {
		p.pending.triggered = cause.Triggered
	}
	signal(p.wake)
}

func (p *Proxy) noteTampering() {
	p.tampered.Store(true)
	signal(p.wake)
}

func signal(to chan<- struct{}) {
	select {
	case to <- struct{}{}:
	default:
	}
}

// adopt lets some owners keep what an earlier proxy wrote for them. The table is read only if there are any.
func (p *Proxy) adopt() {
	owners := p.planner.OwnersToAdopt()
	if len(owners) == 0 {
		return
	}
	stored, err := nft.Read(host.AdoptedRoles()...)
	if err != nil {
		klog.ErrorS(err, "Cannot read the table, so this node does not serve refused owners, or rules whose VPC is not known")
	}
	p.planner.Adopt(owners, stored)
}

// sync plans what has changed, and writes it.
func (p *Proxy) sync() error {
	if p.tampered.Load() || p.table == nil {
		time.Sleep(time.Until(p.rewritten.Add(rewriteInterval)))
	}
	began := time.Now()
	p.mu.Lock()
	changes := p.pending
	p.pending = pending{}
	p.mu.Unlock()
	var nodeDependent []lb.Owner
	if changes.NodesChanged {
		p.store.Read(func(state *cluster.State) { nodeDependent = state.NodeDependent() })
	}
	update := p.planner.Update(changes.Changes, nodeDependent, began)

	rewritten, err := p.write(&update)
	if err != nil {
		p.metrics.writes.WithLabelValues("failed").Inc()
		p.closeTable()
		return err
	}
	if rewritten || update.MayStrandUDP() {
		p.sweeper.follow(p.planner.UDPFrontends())
	}
	if rewritten || update.HealthChanged {
		p.health.set(p.planner.Health())
	}
	p.metrics.synced(p.planner.Count(), began, changes.triggered)
	return nil
}

// write applies an Update. If the table's contents are not known, it writes all of it instead, and returns true.
func (p *Proxy) write(update *host.Update) (rewritten bool, err error) {
	tampered := p.tampered.Swap(false)
	if p.table != nil && !tampered {
		removed, added := update.Difference()
		if len(removed)+len(added) == 0 {
			return false, nil
		}
		klog.V(2).InfoS("Changing the table", "removed", len(removed), "added", len(added))
		return false, p.metrics.counted(p.table.Apply(removed, added))
	}
	if tampered {
		p.metrics.repairs.Inc()
	}
	defer func() { p.rewritten = time.Now() }()
	if p.table == nil {
		if p.table, err = nft.Open(p.noteTampering); err != nil {
			return false, err
		}
	}
	err = p.metrics.counted(p.table.Replace(p.planner.Elements()))
	if errors.Is(err, unix.EOPNOTSUPP) {
		return false, fmt.Errorf("%w; the proxy needs Linux 5.9 or later", err)
	}
	if err != nil {
		return false, err
	}
	klog.InfoS("Wrote the whole table", "frontends", p.planner.Count(), "changedByOthers", tampered)
	return true, nil
}

func (p *Proxy) closeTable() {
	if p.table != nil {
		_ = p.table.Close() // Each write has had its answer.
		p.table = nil
	}
}

func (p *Proxy) setFailure(err error) {
	p.health.synced(err)
	p.mu.Lock()
	defer p.mu.Unlock()
	if err != nil && (p.failure == nil || p.failure.Error() != err.Error()) {
		klog.ErrorS(err, "Cannot write the table; retrying")
	}
	p.failure = err
}
