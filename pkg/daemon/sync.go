package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/ovnlb/ovnlb/pkg/bridge"
	"github.com/ovnlb/ovnlb/pkg/flow"
	"github.com/ovnlb/ovnlb/pkg/kube"
	"github.com/ovnlb/ovnlb/pkg/object"
)

// errWaiting marks a cause that is logged where it arises.
var errWaiting = errors.New("waiting")

// flowTables are the OpenFlow tables of a node's bridges. bridge.Flows implements it.
type flowTables interface {
	Dump(ctx context.Context, bridge string) (flow.Table, error)
	Apply(ctx context.Context, bridge string, commands []string) error
	Watch(ctx context.Context, bridge string, changed func())
}

// syncer is the state that only the loop's goroutine touches.
type syncer struct {
	*Daemon
	flows      flowTables
	background *sync.WaitGroup
	monitors   map[string]context.CancelFunc
	ports      portWatch
	// portsListed means that the last decisions had all the IP objects that they needed.
	portsListed bool

	planner *flow.Planner
	host    flow.Host
	plan    flow.Plan
	// adopted holds the bridges whose flows from before this daemon's start have been taken in.
	adopted map[string]bool
	// applied holds what each bridge was last seen to have.
	applied map[string]flow.Table
	// work has not reached the bridges yet.
	work pending
}

func newSyncer(d *Daemon, flows flowTables, background *sync.WaitGroup) *syncer {
	return &syncer{
		Daemon: d, flows: flows, background: background, planner: flow.NewPlanner(d.node, d.store.Lend),
		monitors: map[string]context.CancelFunc{}, adopted: map[string]bool{}, applied: map[string]flow.Table{},
	}
}

// sync plans the flows if their inputs have changed, and makes every bridge hold them.
// Without inspect, it leaves the bridges alone unless the plan has changed.
func (s *syncer) sync(ctx context.Context, inspect bool) error {
	layout := s.layout.Load()
	if layout == nil {
		return fmt.Errorf("%w for the local OVSDB", errWaiting)
	}
	links, err := bridge.ReadLinks()
	if err != nil {
		return err
	}
	return s.syncHost(ctx, flow.Host{Node: s.node, Providers: layout.Providers(links)}, layout.Bridges(), inspect)
}

func (s *syncer) syncHost(ctx context.Context, host flow.Host, bridges []string, inspect bool) error {
	began := time.Now()
	changed, err := s.decide(ctx)
	if err != nil {
		return err
	}
	if !reflect.DeepEqual(host, s.host) {
		s.host, changed = host, true
		s.work.cause = cmp.Or(s.work.cause, &kube.Cause{Other: "the bridges, their ports or the host's MACs changed"})
	}
	if changed {
		s.replan()
	}
	if changed || inspect {
		err = s.syncBridges(ctx, bridges)
		s.metrics.sync.Observe(time.Since(began).Seconds())
	}
	if err != nil {
		return err
	}
	if s.work.triggered.After(s.metrics.started) {
		s.metrics.programming.Observe(max(0, time.Since(s.work.triggered).Seconds()))
	}
	s.work = pending{}
	return nil
}

// decide hands the news to the planner, and reports whether the flows may differ.
func (s *syncer) decide(ctx context.Context) (bool, error) {
	s.mu.Lock()
	news := s.pending
	s.pending = pending{}
	s.mu.Unlock()
	if s.work.cause == nil {
		s.work = news
	}
	if news.cause == nil && s.portsListed {
		return false, nil
	}
	scope := s.planner.PortScope()
	s.contests.Store(scope.Contests)
	listed := s.ports.follow(ctx, s.Daemon, s.background, scope)
	if !listed && s.plan.Tables == nil {
		return false, fmt.Errorf("%w for the IP objects", errWaiting)
	}
	changes := flow.Changes{All: news.all || listed && !s.portsListed, Owners: slices.Collect(maps.Keys(news.owners)), PortsPending: !listed}
	s.portsListed = listed
	changed := s.planner.Update(changes)
	if changed && s.work.cause == nil {
		s.work.cause = &kube.Cause{Kind: object.KindPort}
	}
	return changed, nil
}

func (s *syncer) replan() {
	before := s.plan.Notes
	s.plan = s.planner.Plan(s.host)
	for _, note := range s.plan.Notes {
		if !slices.Contains(before, note) {
			klog.InfoS("Cannot steer on this node", "reason", note)
		}
	}
	s.metrics.problems.Set(float64(len(s.plan.Notes)))
}

func (s *syncer) syncBridges(ctx context.Context, bridges []string) error {
	s.monitor(ctx, bridges)
	var errs []error
	total := 0
	for _, name := range bridges {
		s.watchdog.Busy()
		err := s.syncBridge(ctx, name)
		// A bridge that is not a provider's only has to lose flows, which can wait if it cannot be reached.
		if err != nil && s.plan.Tables[name] != nil {
			errs = append(errs, fmt.Errorf("bridge %s: %w", name, err))
		}
		total += len(s.applied[name])
	}
	s.metrics.flows.Set(float64(total))
	return errors.Join(errs...)
}

// adopt lets refused Services keep the flows that they had on a bridge when this daemon started.
func (s *syncer) adopt(name string, have flow.Table) {
	if s.adopted[name] || s.plan.Tables[name] == nil {
		return
	}
	s.adopted[name] = true
	if !s.planner.Adopt(s.host, name, have) {
		return
	}
	klog.InfoS("Keeping the flows of refused Services", "bridge", name)
	s.planner.Update(flow.Changes{All: true})
	s.replan()
	// A rule may contest what was adopted, and placing it may take more IP objects.
	s.portsListed = false
	signal(s.news)
}

func (s *syncer) syncBridge(ctx context.Context, name string) error {
	have, err := s.flows.Dump(ctx, name)
	if err != nil {
		return err
	}
	s.adopt(name, have)
	want := s.plan.Tables[name]
	if commands := flow.Diff(have, want); len(commands) > 0 {
		if err := s.flows.Apply(ctx, name, commands); err != nil {
			s.metrics.bundles.WithLabelValues("failed").Inc()
			return err
		}
		s.metrics.bundles.WithLabelValues("committed").Inc()
		cause := s.work.cause
		if last, known := s.applied[name]; known && !maps.Equal(last, have) || cause == nil {
			s.metrics.repairs.Inc()
			cause = &kube.Cause{Other: "someone else changed the flows, or the switch restarted"}
		}
		klog.InfoS("Updated flows", "bridge", name, "changed", len(commands), "flows", len(want), "cause", cause)
		if log := klog.V(2); log.Enabled() {
			log.InfoS("Bundle", "bridge", name, "commands", strings.Join(commands, "\n"))
		}
	}
	s.applied[name] = want
	return nil
}

// monitor keeps a watch on the flows of each provider bridge.
func (s *syncer) monitor(ctx context.Context, bridges []string) {
	maps.DeleteFunc(s.applied, func(name string, _ flow.Table) bool { return !slices.Contains(bridges, name) })
	for name, stop := range s.monitors {
		if s.plan.Tables[name] == nil {
			stop()
			delete(s.monitors, name)
		}
	}
	for name := range s.plan.Tables {
		if s.monitors[name] == nil {
			watch, stop := context.WithCancel(ctx)
			s.monitors[name] = stop
			s.background.Go(func() { s.flows.Watch(watch, name, s.poke) })
		}
	}
}
