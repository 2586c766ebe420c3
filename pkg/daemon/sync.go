package daemon

import (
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
	"github.com/ovnlb/ovnlb/pkg/source"
)

// errWaiting marks a cause that is logged where it arises.
var errWaiting = errors.New("waiting")

// syncer is the state that only the loop's goroutine touches.
type syncer struct {
	*Daemon
	background *sync.WaitGroup
	monitors   map[string]context.CancelFunc
	ports      portWatch

	host flow.Host
	plan flow.Plan
	// applied holds what each bridge was last seen to have.
	applied map[string]flow.Table
	// work has not reached the bridges yet.
	work pending
}

// sync plans the flows if their inputs have changed, and makes every bridge hold them.
func (s *syncer) sync(ctx context.Context) error {
	began := time.Now()
	layout := s.layout.Load()
	if layout == nil {
		return fmt.Errorf("%w for the local OVSDB", errWaiting)
	}
	if err := s.replan(ctx, layout); err != nil {
		return err
	}
	bridges := layout.Bridges()
	s.monitor(ctx, bridges)
	var errs []error
	total := 0
	for _, name := range bridges {
		s.watchdog.Busy()
		// A bridge that is not a provider's only has to lose flows, which can wait if it cannot be reached.
		if err := s.syncBridge(ctx, name); err != nil && s.plan.Tables[name] != nil {
			errs = append(errs, fmt.Errorf("bridge %s: %w", name, err))
		}
		total += len(s.applied[name])
	}
	s.metrics.flows.Set(float64(total))
	s.metrics.sync.Observe(time.Since(began).Seconds())
	if len(errs) == 0 {
		if s.work.triggered.After(s.metrics.started) {
			s.metrics.programming.Observe(max(0, time.Since(s.work.triggered).Seconds()))
		}
		s.work = pending{}
	}
	return errors.Join(errs...)
}

func (s *syncer) replan(ctx context.Context, layout *bridge.Layout) error {
	links, err := bridge.ReadLinks()
	if err != nil {
		return err
	}
	host := flow.Host{Node: s.node, Providers: layout.Providers(links)}
	hostChanged := !reflect.DeepEqual(host, s.host)
	s.mu.Lock()
	news := s.pending
	s.pending = pending{}
	s.mu.Unlock()
	if s.work.cause == nil {
		if s.work = news; news.cause == nil && hostChanged {
			s.work.cause = &kube.Cause{Other: "the bridges, their ports or the host's MACs changed"}
		}
	}
	if news.cause == nil && !hostChanged && s.ports.current {
		return nil
	}
	if !s.ports.follow(ctx, s.Daemon, s.background) && s.plan.Tables == nil {
		return fmt.Errorf("%w for the IP objects", errWaiting)
	}
	before := s.plan.Notes
	s.store.Read(func(c *source.Cluster) { s.host, s.plan = host, flow.Build(c, host) })
	for _, note := range s.plan.Notes {
		if !slices.Contains(before, note) {
			klog.InfoS("Cannot steer on this node", "reason", note)
		}
	}
	s.metrics.problems.Set(float64(len(s.plan.Notes)))
	return nil
}

func (s *syncer) syncBridge(ctx context.Context, name string) error {
	have, err := s.flows.Dump(ctx, name)
	if err != nil {
		return err
	}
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
	if s.applied == nil {
		s.applied = map[string]flow.Table{}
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
