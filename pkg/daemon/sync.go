package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/cluster/kube"
	"github.com/ovnlb/ovnlb/pkg/node/openflow"
	"github.com/ovnlb/ovnlb/pkg/node/ovs"
	"github.com/ovnlb/ovnlb/pkg/node/underlay"
	"github.com/ovnlb/ovnlb/pkg/resolve"
)

// errWaiting marks a sync that waits for an input. It is not logged, since the input's own watch logs failures.
var errWaiting = errors.New("waiting")

// flowTables are the OpenFlow tables of a node's bridges. ovs.Flows implements it.
type flowTables interface {
	Dump(ctx context.Context, bridge string) (openflow.Table, error)
	DumpAt(ctx context.Context, bridge string, ip netip.Addr) (openflow.Table, error)
	Apply(ctx context.Context, bridge string, commands []string) error
	Follow(ctx context.Context, bridge string, monitor ovs.Monitor)
}

// syncer is the state that only the loop's goroutine touches.
type syncer struct {
	*Daemon
	flows      flowTables
	background *sync.WaitGroup
	ports      portWatch
	// portsListed means that the IP objects had been listed at the planner's last Update.
	portsListed bool
	// planned is set after the planner's first Update.
	planned bool

	planner *underlay.Planner
	host    underlay.Host
	tables  *tables
	bridges map[string]*bridgeState
	// work describes the changes that have not reached the bridges yet, for the log and the latency metric.
	work pending
}

// bridgeState is what the loop knows of one bridge.
type bridgeState struct {
	// stopMonitor is nil unless this is a provider bridge.
	stopMonitor context.CancelFunc
	// adopted is set once Planner.Adopt has read the flows that an earlier daemon left.
	adopted bool
	// synced is set after the first successful full sync. Only later differences count as repairs.
	synced bool
}

func newSyncer(d *Daemon, flows flowTables, background *sync.WaitGroup) *syncer {
	return &syncer{
		Daemon: d, flows: flows, background: background, planner: underlay.NewPlanner(d.node, d.store.View),
		tables: newTables(), bridges: map[string]*bridgeState{},
	}
}

// sync recomputes the flows whose inputs have changed, and reconciles every bridge with them.
func (s *syncer) sync(ctx context.Context) error {
	layout := s.layout.Load()
	if layout == nil {
		return fmt.Errorf("%w for the local OVSDB", errWaiting)
	}
	links, err := ovs.ReadLinks()
	if err != nil {
		return err
	}
	return s.syncHost(ctx, underlay.Host{Providers: layout.Providers(links)}, layout.Bridges())
}

func (s *syncer) syncHost(ctx context.Context, host underlay.Host, bridges []string) error {
	began := time.Now()
	changed, err := s.updatePlanner(ctx)
	if err != nil {
		return err
	}
	if !reflect.DeepEqual(host, s.host) {
		s.host, changed = host, s.everyDestination()
		s.work.cause = cmp.Or(s.work.cause, &kube.Cause{Other: "the bridges, their ports or the host's MACs changed"})
	}
	s.track(ctx, bridges)
	commands := s.replan(changed)
	var errs []error
	for _, name := range bridges {
		s.watchdog.Busy()
		own := commands[name]
		delete(commands, name) // A full sync computes its own commands, so let these be freed.
		err := s.syncBridge(ctx, name, own)
		if err != nil {
			s.tables.markDirty(name, netip.Addr{})
		}
		// Any other bridge only needs stale flows deleted, so its error does not fail the sync.
		if err != nil && s.isProviderBridge(name) {
			errs = append(errs, fmt.Errorf("bridge %s: %w", name, err))
		}
	}
	flows, notes := s.tables.counts()
	s.metrics.flows.Set(float64(flows))
	s.metrics.problems.Set(float64(notes))
	s.metrics.sync.Observe(time.Since(began).Seconds())
	if len(errs) > 0 {
		return errors.Join(errs...)
	}
	if s.work.triggered.After(s.metrics.started) {
		s.metrics.programming.Observe(max(0, time.Since(s.work.triggered).Seconds()))
	}
	s.work = pending{}
	return nil
}

// updatePlanner passes the pending changes to the planner, and returns the IPs whose flows may differ.
func (s *syncer) updatePlanner(ctx context.Context) ([]netip.Addr, error) {
	s.mu.Lock()
	changes := s.pending
	s.pending = &pending{}
	s.mu.Unlock()
	if due := s.planner.SetTime(time.Now()); due && changes.cause == nil {
		changes.cause = &kube.Cause{Other: "a migrating VM did not become ready in time"}
	}
	if s.work.cause == nil {
		s.work = *changes
	}
	if changes.cause == nil && s.portsListed {
		return nil, nil
	}
	listed := s.ports.follow(ctx, s.Daemon, s.background)
	if !listed && !s.planned {
		return nil, fmt.Errorf("%w for the IP objects", errWaiting)
	}
	changes.All = changes.All || listed && !s.portsListed
	changed := s.planner.Update(changes.Changes)
	s.portsListed, s.planned = listed, true
	if listed {
		s.steered.Store(new(s.planner.Switches()))
		signal(s.wakeIntegration)
		signal(s.wakeMonitorAll)
	}
	if len(changed) > 0 && s.work.cause == nil {
		s.work.cause = &kube.Cause{Kind: cluster.KindSwitchPort}
	}
	return changed, nil
}

func (s *syncer) everyDestination() []netip.Addr {
	ips := append(s.planner.Destinations(), s.tables.destinations()...)
	slices.SortFunc(ips, netip.Addr.Compare)
	return slices.Compact(ips)
}

// replan recomputes the flows for some IPs, and returns the commands that apply the difference on each bridge.
func (s *syncer) replan(ips []netip.Addr) map[string][]string {
	commands := map[string][]string{}
	for _, ip := range ips {
		next := s.planner.PlanAt(s.host, ip)
		before, notes := s.tables.replace(ip, next)
		for _, note := range notes {
			klog.InfoS("Cannot steer on this node", "reason", note)
		}
		for name := range s.bridges {
			commands[name] = append(commands[name], openflow.Diff(before.Tables[name], next.Tables[name])...)
		}
	}
	return commands
}

func (s *syncer) isProviderBridge(name string) bool {
	for _, provider := range s.host.Providers {
		if provider.Name == name {
			return true
		}
	}
	return false
}

// track marks each new bridge dirty, and keeps a flow monitor running on each provider bridge.
func (s *syncer) track(ctx context.Context, bridges []string) {
	for _, name := range bridges {
		if s.bridges[name] == nil {
			s.bridges[name] = &bridgeState{}
			s.tables.markDirty(name, netip.Addr{})
		}
	}
	for name, state := range s.bridges {
		switch monitored := s.isProviderBridge(name); {
		case monitored && state.stopMonitor == nil:
			state.stopMonitor = s.monitor(ctx, name)
		case !monitored && state.stopMonitor != nil:
			state.stopMonitor()
			state.stopMonitor = nil
		}
		if !slices.Contains(bridges, name) {
			delete(s.bridges, name)
		}
	}
}

func (s *syncer) monitor(ctx context.Context, name string) context.CancelFunc {
	ctx, stop := context.WithCancel(ctx)
	s.tables.markDirty(name, netip.Addr{})
	s.background.Go(func() {
		s.flows.Follow(ctx, name, ovs.Monitor{
			Changed: func(line string) {
				if s.tables.noteEvent(name, line) {
					s.wakeUp()
				}
			},
			Missed: func() {
				s.tables.markDirty(name, netip.Addr{})
				s.wakeUp()
			},
		})
	})
	return stop
}

// markAllDirty makes the next sync read back every bridge in full.
func (s *syncer) markAllDirty() {
	for name := range s.bridges {
		s.tables.markDirty(name, netip.Addr{})
	}
}

// syncBridge applies the commands of a change, and then repairs the flows that others may have changed.
func (s *syncer) syncBridge(ctx context.Context, name string, commands []string) error {
	dirty := s.tables.takeDirty(name)
	if dirty.all {
		return s.syncWhole(ctx, name, len(commands))
	}
	err := s.apply(ctx, name, commands, false)
	if err != nil {
		return err
	}
	var repairs []string
	for _, ip := range dirty.ips {
		s.metrics.dumps.Inc()
		have, err := s.flows.DumpAt(ctx, name, ip)
		if err != nil {
			return err
		}
		repairs = append(repairs, openflow.Diff(have, s.tables.at(name, ip))...)
	}
	return s.apply(ctx, name, repairs, true)
}

// syncWhole compares all of a bridge's flows. If that takes other than the expected number of commands, it is a repair.
func (s *syncer) syncWhole(ctx context.Context, name string, expected int) error {
	s.metrics.dumps.Inc()
	have, err := s.flows.Dump(ctx, name)
	if err != nil {
		return err
	}
	s.adopt(name, have)
	state, commands := s.bridges[name], openflow.Diff(have, s.tables.of(name))
	err = s.apply(ctx, name, commands, state.synced && len(commands) != expected)
	state.synced = state.synced || err == nil
	return err
}

// adopt lets refused Services keep the flows that they had on a bridge when this daemon started.
func (s *syncer) adopt(name string, have openflow.Table) {
	state := s.bridges[name]
	if state.adopted || !s.isProviderBridge(name) {
		return
	}
	state.adopted = true
	if !s.planner.Adopt(s.host, name, have) {
		return
	}
	klog.InfoS("Keeping the flows of refused Services", "bridge", name)
	for other, commands := range s.replan(s.planner.Update(resolve.Changes{All: true})) {
		if other != name && len(commands) > 0 {
			s.tables.markDirty(other, netip.Addr{})
		}
	}
}

func (s *syncer) apply(ctx context.Context, name string, commands []string, repair bool) error {
	if len(commands) == 0 {
		return nil
	}
	if err := s.flows.Apply(ctx, name, commands); err != nil {
		s.metrics.bundles.WithLabelValues("failed").Inc()
		return err
	}
	s.metrics.bundles.WithLabelValues("committed").Inc()
	cause := s.work.cause
	if repair || cause == nil {
		s.metrics.repairs.Inc()
		cause = &kube.Cause{Other: "someone else changed the flows, or the switch restarted"}
	}
	flows, _ := s.tables.counts()
	klog.InfoS("Updated flows", "bridge", name, "changed", len(commands), "flows", flows, "cause", cause)
	if log := klog.V(2); log.Enabled() {
		log.InfoS("Bundle", "bridge", name, "commands", strings.Join(commands, "\n"))
	}
	return nil
}
