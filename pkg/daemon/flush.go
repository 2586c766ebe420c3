package daemon

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"strconv"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/ovnlb/ovnlb/pkg/node/conntrack"
	"github.com/ovnlb/ovnlb/pkg/node/ovs"
	"github.com/ovnlb/ovnlb/pkg/node/underlay"
)

const (
	// fewQueries is how many IPs or groups are asked for one by one, before one dump of all is cheaper.
	fewQueries = 8
	// maxChangedIPs is how many changes are told apart.
	maxChangedIPs = 10_000
	// quietRounds is how many rounds look at an IP after it has changed, or has had stale entries. The
	// first can begin while the datapath's cache still has the old backend, and so makes the entry again.
	quietRounds = 2
	// maxRounds ends the pursuit of entries that keep coming back.
	maxRounds = 6
	// restFactor keeps the dumps of a large table to a fifth of ovs-vswitchd's time.
	restFactor  = 4
	longestRest = 30 * time.Second
)

// flusher deletes the conntrack entries that hold UDP clients on a backend which OVN no longer chooses.
type flusher struct {
	flows   ovs.Flows
	control ovs.Control
	bridge  string
	metrics *metrics
	wake    chan struct{}

	mu sync.Mutex
	// due holds the IPs to look at. The zero address stands for all.
	due map[netip.Addr]retries
}

// retries counts the rounds that an IP has had since it changed, and those that it still needs.
type retries struct{ had, needs int }

// flushConntrack runs a sweeper on the integration bridge until ctx ends.
func (d *Daemon) flushConntrack(ctx context.Context, integration ovs.Integration) {
	s := &flusher{
		flows: ovs.Flows{RunDir: d.runDir}, control: ovs.Control{RunDir: d.runDir, Datapath: integration.Datapath},
		bridge: integration.Name, metrics: d.metrics, wake: make(chan struct{}, 1), due: map[netip.Addr]retries{},
	}
	var group sync.WaitGroup
	defer group.Wait()
	group.Go(func() {
		s.flows.Follow(ctx, s.bridge, ovs.Monitor{
			Match: conntrack.NewConnections,
			Changed: func(line string) {
				if ip, ok := conntrack.Changed(line); ok {
					s.schedule(ip, retries{needs: quietRounds})
				}
			},
			Missed: func() { s.schedule(netip.Addr{}, retries{needs: quietRounds}) },
		})
	})
	s.run(ctx)
}

// schedule has later rounds look at an IP.
func (s *flusher) schedule(ip netip.Addr, p retries) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.due) >= maxChangedIPs {
		ip = netip.Addr{}
	}
	if known, found := s.due[ip]; found {
		p = retries{had: min(p.had, known.had), needs: max(p.needs, known.needs)}
	}
	s.due[ip] = p
	signal(s.wake)
}

func (s *flusher) takeDue() map[netip.Addr]retries {
	s.mu.Lock()
	defer s.mu.Unlock()
	due := s.due
	s.due = map[netip.Addr]retries{}
	return due
}

func (s *flusher) run(ctx context.Context) {
	failure := ""
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.wake:
		}
		rest, err := s.round(ctx)
		if err != nil && ctx.Err() == nil {
			s.metrics.sweepFailures.Inc()
			if err.Error() != failure {
				klog.ErrorS(err, "Cannot look for stale UDP flows; retrying")
			}
			failure, rest = err.Error(), time.Second
			s.schedule(netip.Addr{}, retries{needs: quietRounds})
		} else {
			failure = ""
		}
		select {
		case <-ctx.Done():
		case <-time.After(rest):
		}
	}
}

// round looks at the IPs that are due, and returns how long the switch should be left alone.
func (s *flusher) round(ctx context.Context) (time.Duration, error) {
	err := s.control.AwaitRevalidation(ctx)
	if err != nil {
		return 0, err
	}
	due := s.takeDue()
	if len(due) == 0 {
		return 0, nil
	}
	table := &conntrack.Table{}
	if _, all := due[netip.Addr{}]; !all {
		table.Wanted = map[netip.Addr]bool{}
		for ip := range due {
			table.Wanted[ip] = true
		}
	}
	began := time.Now()
	err = s.control.EachConntrackEntry(ctx, table.Add)
	if err != nil {
		return 0, err
	}
	rest := min(restFactor*time.Since(began), longestRest)
	if table.Overflowed {
		klog.InfoS("Too many UDP destinations to look at them all; some stale flows may stay")
	}
	stale, err := s.findStale(ctx, table)
	if err == nil {
		err = s.flush(ctx, table, stale)
	}
	s.metrics.sweeps.Inc()
	for ip, p := range nextRound(due, stale) {
		s.schedule(ip, p)
	}
	return rest, err
}

// nextRound returns the IPs that need another look, after a round that found some Routes stale.
func nextRound(due map[netip.Addr]retries, stale []conntrack.Route) map[netip.Addr]retries {
	next := map[netip.Addr]retries{}
	for ip, p := range due {
		next[ip] = retries{had: p.had + 1, needs: p.needs - 1}
	}
	for _, route := range stale {
		ip := route.To.Addr()
		next[ip] = retries{had: due[ip].had + 1, needs: 1}
	}
	maps.DeleteFunc(next, func(_ netip.Addr, p retries) bool { return p.needs <= 0 || p.had >= maxRounds })
	return next
}

func (s *flusher) findStale(ctx context.Context, table *conntrack.Table) ([]conntrack.Route, error) {
	var matches []string
	for _, ip := range table.Destinations() {
		matches = append(matches, conntrack.NewConnections+","+underlay.Filter(ip))
	}
	if len(matches) == 0 {
		return nil, nil
	}
	pipeline := conntrack.NewPipeline(table)
	if err := s.flows.EachFlow(ctx, s.bridge, conntrack.Ingress, pipeline.AddIngress); err != nil {
		return nil, err
	}
	for _, match := range fewOr(conntrack.NewConnections, matches) {
		if err := s.flows.EachFlow(ctx, s.bridge, match, pipeline.AddFlow); err != nil {
			return nil, err
		}
	}
	var groups []string
	for _, group := range pipeline.Groups() {
		groups = append(groups, strconv.FormatUint(group, 10))
	}
	for _, group := range fewOr("all", groups) {
		if err := s.flows.EachGroup(ctx, s.bridge, group, pipeline.AddGroup); err != nil {
			return nil, err
		}
	}
	return pipeline.Stale(), nil
}

// fewOr returns the queries if they are few, and otherwise the one that covers them all.
func fewOr(all string, queries []string) []string {
	if len(queries) > fewQueries {
		return []string{all}
	}
	return queries
}

func (s *flusher) flush(ctx context.Context, table *conntrack.Table, stale []conntrack.Route) error {
	for _, route := range stale {
		for _, args := range table.FlushArguments(route) {
			if err := s.control.FlushConntrack(ctx, args); err != nil {
				return fmt.Errorf("flush the flows to %s: %w", route.To, err)
			}
		}
		s.metrics.staleRoutes.Inc()
		klog.V(2).InfoS("Flushed stale UDP flows", "vip", route.To, "backend", route.Backend, "zone", route.Zone)
	}
	return nil
}
