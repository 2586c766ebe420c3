package daemon

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/ovnlb/ovnlb/pkg/node/conntrack"
	"github.com/ovnlb/ovnlb/pkg/node/openflow"
	"github.com/ovnlb/ovnlb/pkg/node/ovs"
)

const (
	// fewQueries is how many IPs or routers are dumped one by one. For more, one dump of all is cheaper.
	fewQueries = 8
	// maxChangedIPs bounds flusher.due. Past it, a round checks all IPs.
	maxChangedIPs = 10_000
	// roundsPerChange is how many rounds check an IP after its flows change. The first may run
	// while the datapath's cache still has the old backend, which then recreates the flushed entry.
	roundsPerChange = 2
	// maxRounds limits the retries for stale entries that keep coming back.
	maxRounds = 6
	// pauseFactor times a dump's duration is the pause after it, so dumps take a fifth of ovs-vswitchd's time.
	pauseFactor = 4
	maxPause    = 30 * time.Second
)

// flusher deletes the conntrack entries that hold UDP clients on a backend which OVN no longer chooses.
type flusher struct {
	flows   ovs.Flows
	control ovs.Control
	bridge  string
	metrics *metrics
	wake    chan struct{}

	mu sync.Mutex
	// due holds the IPs that the next round checks. The zero address stands for all.
	due map[netip.Addr]retries
}

// retries counts the rounds that an IP has had since it changed, and those that it still needs.
type retries struct{ had, needs int }

// flushConntrack flushes stale UDP entries whenever the integration bridge's flows change, until ctx ends.
func (d *Daemon) flushConntrack(ctx context.Context, integration ovs.Integration) {
	f := &flusher{
		flows: ovs.Flows{RunDir: d.runDir}, control: ovs.Control{RunDir: d.runDir, Datapath: integration.Datapath},
		bridge: integration.Name, metrics: d.metrics, wake: make(chan struct{}, 1), due: map[netip.Addr]retries{},
	}
	var group sync.WaitGroup
	defer group.Wait()
	group.Go(func() {
		f.flows.Follow(ctx, f.bridge, ovs.Monitor{
			Matches: []string{conntrack.NewConnections},
			Changed: func(line string) {
				if ip, ok := conntrack.Changed(line); ok {
					f.schedule(ip, retries{needs: roundsPerChange})
				}
			},
			Missed: func() { f.schedule(netip.Addr{}, retries{needs: roundsPerChange}) },
		})
	})
	f.run(ctx)
}

// schedule queues an IP for the next rounds.
func (f *flusher) schedule(ip netip.Addr, r retries) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.due) >= maxChangedIPs {
		ip = netip.Addr{}
	}
	if known, found := f.due[ip]; found {
		r = retries{had: min(r.had, known.had), needs: max(r.needs, known.needs)}
	}
	f.due[ip] = r
	signal(f.wake)
}

func (f *flusher) takeDue() map[netip.Addr]retries {
	f.mu.Lock()
	defer f.mu.Unlock()
	due := f.due
	f.due = map[netip.Addr]retries{}
	return due
}

func (f *flusher) run(ctx context.Context) {
	failure := ""
	for {
		select {
		case <-ctx.Done():
			return
		case <-f.wake:
		}
		pause, err := f.round(ctx)
		if err != nil && ctx.Err() == nil {
			f.metrics.flushFailures.Inc()
			if err.Error() != failure {
				klog.ErrorS(err, "Cannot look for stale UDP flows; retrying")
			}
			failure, pause = err.Error(), time.Second
			f.schedule(netip.Addr{}, retries{needs: roundsPerChange})
		} else {
			failure = ""
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
	}
}

// round flushes the stale entries of the IPs that are due, and returns how long to pause before the next round.
func (f *flusher) round(ctx context.Context) (time.Duration, error) {
	err := f.control.AwaitRevalidation(ctx)
	if err != nil {
		return 0, err
	}
	due := f.takeDue()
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
	err = f.control.EachConntrackEntry(ctx, table.Add)
	if err != nil {
		return 0, err
	}
	pause := min(pauseFactor*time.Since(began), maxPause)
	if table.Overflowed {
		klog.InfoS("Too many UDP destinations to look at them all; some stale flows may stay")
	}
	stale, err := f.findStale(ctx, table)
	if err == nil {
		err = f.flush(ctx, table, stale)
	}
	f.metrics.flushRounds.Inc()
	for ip, r := range nextRound(due, stale) {
		f.schedule(ip, r)
	}
	return pause, err
}

// nextRound returns the IPs to check again: those that still need a round, and those that had a stale Route.
func nextRound(due map[netip.Addr]retries, stale []conntrack.Route) map[netip.Addr]retries {
	next := map[netip.Addr]retries{}
	for ip, r := range due {
		next[ip] = retries{had: r.had + 1, needs: r.needs - 1}
	}
	for _, route := range stale {
		ip := route.To.Addr()
		next[ip] = retries{had: due[ip].had + 1, needs: 1}
	}
	maps.DeleteFunc(next, func(_ netip.Addr, r retries) bool { return r.needs <= 0 || r.had >= maxRounds })
	return next
}

func (f *flusher) findStale(ctx context.Context, table *conntrack.Table) ([]conntrack.Route, error) {
	var matches []string
	for _, ip := range table.Destinations() {
		matches = append(matches, conntrack.NewConnections+","+openflow.Filter(ip))
	}
	if len(matches) == 0 {
		return nil, nil
	}
	pipeline := conntrack.NewPipeline(table)
	if err := f.flows.EachFlow(ctx, f.bridge, conntrack.Ingress, pipeline.AddIngress); err != nil {
		return nil, err
	}
	for _, match := range fewOr(conntrack.NewConnections, matches) {
		if err := f.flows.EachFlow(ctx, f.bridge, match, pipeline.AddFlow); err != nil {
			return nil, err
		}
	}
	for _, match := range fewOr(conntrack.Outputs, pipeline.Routers()) {
		if err := f.flows.EachFlow(ctx, f.bridge, match, pipeline.AddOutput); err != nil {
			return nil, err
		}
	}
	backends, err := f.flows.GroupBackends(ctx, f.bridge, pipeline.Groups())
	if err != nil {
		return nil, err
	}
	for group, list := range backends {
		pipeline.AddGroup(group, list)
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

func (f *flusher) flush(ctx context.Context, table *conntrack.Table, stale []conntrack.Route) error {
	for _, route := range stale {
		for _, args := range table.FlushArguments(route) {
			if err := f.control.FlushConntrack(ctx, args); err != nil {
				return fmt.Errorf("flush the flows to %s: %w", route.To, err)
			}
		}
		f.metrics.staleRoutes.Inc()
		klog.V(2).InfoS("Flushed stale UDP flows", "vip", route.To, "backend", route.Backend, "zone", route.Zone)
	}
	return nil
}
