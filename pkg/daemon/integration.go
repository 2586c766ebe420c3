package daemon

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/ovnlb/ovnlb/pkg/node/integration"
	"github.com/ovnlb/ovnlb/pkg/node/openflow"
	"github.com/ovnlb/ovnlb/pkg/node/ovs"
)

// pinPatience is how long, at least, a wiped pin waits for its learning flow. ovn-controller may add its flows in stages.
const pinPatience = 30 * time.Second

// integrationSyncer keeps our flows on the integration bridge, and restores the pins that ovn-controller wipes.
type integrationSyncer struct {
	*Daemon
	flows  ovs.Flows
	layout *ovs.Layout
	bridge string
	// have is our flows on the bridge, and written the inputs that they were made from.
	have    openflow.Table
	written integrationInputs

	// mu guards what the monitor writes.
	mu       sync.Mutex
	pipeline *integration.Pipeline
	pins     integration.Pins
	// loaded means that the pipeline has been read in full. missed means that it must be read again.
	loaded, missed bool
	// changed means that the pipeline or our flows on the bridge have changed since the last write.
	changed bool
}

type integrationInputs struct {
	switches *map[string]integration.Switch
	patches  map[string]int
	// probeFlows is the version of the health checks' flows.
	probeFlows uint64
}

// syncIntegration runs until ctx ends.
func (d *Daemon) syncIntegration(ctx context.Context, layout *ovs.Layout, bridge string) {
	s := &integrationSyncer{Daemon: d, flows: ovs.Flows{RunDir: d.runDir}, layout: layout, bridge: bridge, pipeline: integration.NewPipeline()}
	aging, resync := time.NewTicker(pinPatience), time.NewTicker(resyncInterval)
	defer aging.Stop()
	defer d.checker.setInstalled(nil)
	defer resync.Stop()
	var watchedTable uint64
	stopMonitor := s.monitor(ctx, watchedTable)
	defer func() { stopMonitor() }()
	failure := ""
	for {
		select {
		case <-ctx.Done():
			return
		case <-aging.C:
			s.locked(s.pins.Age)
			continue
		case <-resync.C:
			s.noteMissed()
		case <-d.wakeIntegration:
		}
		err := s.sync(ctx)
		if err == nil {
			failure = ""
		} else if ctx.Err() == nil {
			failure = s.retry(ctx, err, failure)
		}
		if table := s.pinTable(); table != 0 && table != watchedTable {
			stopMonitor()
			watchedTable, stopMonitor = table, s.monitor(ctx, table)
		}
	}
}

// retry logs an error unless it repeats the last one, and asks for another sync after a pause.
func (s *integrationSyncer) retry(ctx context.Context, err error, last string) string {
	s.metrics.integrationFailures.Inc()
	if err.Error() != last {
		klog.ErrorS(err, "Cannot sync our flows on the integration bridge; retrying")
	}
	select {
	case <-ctx.Done():
	case <-time.After(retryInterval):
	}
	s.noteMissed()
	return err.Error()
}

func (s *integrationSyncer) locked(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

func (s *integrationSyncer) pinTable() (table uint64) {
	s.locked(func() { table = s.pipeline.PinTable })
	return table
}

func (s *integrationSyncer) monitor(ctx context.Context, pinTable uint64) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	for _, matches := range [][]string{integration.AffinityMatches(pinTable), integration.SwitchMatches()} {
		running.Go(func() {
			s.flows.Follow(ctx, s.bridge, ovs.Monitor{Matches: matches, Missed: s.noteMissed, Changed: func(line string) { s.noteLine(line, pinTable) }})
		})
	}
	return func() {
		cancel()
		running.Wait()
	}
}

func (s *integrationSyncer) noteMissed() {
	s.checker.setInstalled(nil)
	s.locked(func() { s.missed, s.changed = true, true })
	signal(s.wakeIntegration)
}

// noteLine takes a line of a dump or of the monitor.
func (s *integrationSyncer) noteLine(line string, pinTable uint64) {
	flow, err := openflow.Parse(line)
	if err != nil {
		return
	}
	if integration.IsWipe(flow) {
		s.checker.setInstalled(nil)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	changed := s.pipeline.Note(flow) || flow.IsOurs() && flow.Event != "" && flow.Event != openflow.Added
	s.changed = s.changed || changed
	if s.pins.Note(flow, pinTable) || changed {
		signal(s.wakeIntegration)
	}
}

// sync writes first by what is known already, since reading a large bridge takes seconds.
func (s *integrationSyncer) sync(ctx context.Context) error {
	var missed, loaded bool
	s.locked(func() { missed, loaded = s.missed, s.loaded })
	if loaded {
		if err := s.write(ctx); err != nil || !missed {
			return err
		}
	}
	s.locked(func() { s.pipeline, s.loaded, s.missed = integration.NewPipeline(), false, false })
	for _, match := range slices.Concat(integration.AffinityMatches(0), integration.SwitchMatches()) {
		if err := s.flows.EachFlow(ctx, s.bridge, match, func(line string) { s.noteLine(line, 0) }); err != nil {
			return err
		}
	}
	s.locked(func() { s.loaded, s.changed = true, true })
	return s.write(ctx)
}

// write brings our flows up to date, and restores the pins that are due.
func (s *integrationSyncer) write(ctx context.Context) (err error) {
	inputs := integrationInputs{s.steered.Load(), s.layout.IntegrationPatches(), s.checker.flowsVersion.Load()}
	var changed bool
	var pins []string
	s.locked(func() { changed, pins, s.changed = s.changed, s.pins.TakeDue(), false })
	if len(pins) > 0 {
		if err := s.flows.Apply(ctx, s.bridge, pins); err != nil {
			s.locked(func() { s.pins.Retry(pins) })
			return err
		}
		s.metrics.restoredPins.Add(float64(len(pins)))
		klog.InfoS("Restored the affinity of clients", "bridge", s.bridge, "pins", len(pins))
	}
	if changed {
		if s.have, err = s.flows.Dump(ctx, s.bridge); err != nil {
			return err
		}
		s.checker.setInstalled(s.have)
	} else if reflect.DeepEqual(inputs, s.written) {
		return nil
	}
	want := s.wanted(inputs)
	if commands := openflow.Diff(s.have, want); len(commands) > 0 {
		if err := s.flows.Apply(ctx, s.bridge, commands); err != nil {
			return err
		}
		klog.InfoS("Updated flows", "bridge", s.bridge, "changed", len(commands), "flows", len(want))
	}
	s.have, s.written = want, inputs
	s.checker.setInstalled(want)
	s.metrics.integrationFlows.Set(float64(len(want)))
	return nil
}

func (s *integrationSyncer) wanted(inputs integrationInputs) openflow.Table {
	s.mu.Lock()
	defer s.mu.Unlock()
	want := s.pipeline.AffinityFlows()
	if inputs.switches == nil {
		// Until the API server has answered, an earlier daemon's flows stay.
		maps.Copy(want, integration.SteeringFlowsIn(s.have))
	} else {
		maps.Copy(want, s.pipeline.SteeringFlows(*inputs.switches, inputs.patches))
	}
	maps.Copy(want, s.checker.flows())
	if len(want) > 0 {
		want[integration.Sentinel] = openflow.Drop
	}
	return want
}
