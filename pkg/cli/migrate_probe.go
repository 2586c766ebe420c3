package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ovnlb/ovnlb/pkg/cli/live"
	"github.com/ovnlb/ovnlb/pkg/cli/migrate"
	"github.com/ovnlb/ovnlb/pkg/ovn/northbound"
)

const (
	// firstTries allows for a router that must look up a neighbour, and for OVN's loss of a first packet under affinity.
	firstTries = 2
	// laterTries span about five seconds, in which a VIP that is only changing hands answers again.
	laterTries = 5
)

const cannotProbe = "cannot probe the VIPs, and --probe=false goes on without: %w"

// firstProbes returns the probes that are answered before the first step, and names those that cannot be watched.
// It fails if none can be sent.
func (m *migrator) firstProbes(ctx context.Context, o *observation) ([]migrate.Probe, error) {
	if !m.probe {
		m.linef("No VIP is probed, so this will not notice if one stops.")
		return nil, nil
	}
	probes, total := o.Probes()
	var answered []migrate.Probe
	var r probeResults
	rest := probes
	for range firstTries {
		r = o.probe(ctx, rest)
		answered, rest = append(answered, r.answered...), slices.Concat(r.silent, r.unsent)
	}
	if r.err != nil && len(answered)+len(r.silent) == 0 {
		return nil, fmt.Errorf(cannotProbe, r.err)
	}
	if r.err != nil {
		m.notef("cannot probe every VIP: %v", r.err)
	}
	m.linef("Probing after each step: %d of %d ways to a TCP VIP, which answer now.", len(answered), total)
	unwatched := slices.DeleteFunc(probes, func(p migrate.Probe) bool { return slices.Contains(answered, p) })
	if len(unwatched) > 0 {
		m.showList("silent now, or out of reach", texts(unwatched))
	}
	return answered, nil
}

// probeAgain returns the probes that have stopped being answered. It fails if they cannot be sent.
func (m *migrator) probeAgain(ctx context.Context, probes []migrate.Probe) ([]migrate.Probe, error) {
	var err error
	for try := 0; try < laterTries && len(probes) > 0; try++ {
		var r probeResults
		r, err = m.probeAfresh(ctx, probes, try == 0)
		if err == nil {
			probes, err = slices.Concat(r.silent, r.unsent), r.err
		}
		if err != nil {
			_ = sleep(ctx, time.Second) // If ctx has ended, the next try fails at once.
		}
	}
	if err != nil {
		return nil, fmt.Errorf(cannotProbe, err)
	}
	return probes, nil
}

// probeAfresh reads the cluster again, since pods and announcers move.
func (m *migrator) probeAfresh(ctx context.Context, probes []migrate.Probe, settle bool) (probeResults, error) {
	o, err := m.observe(ctx)
	if err != nil {
		return probeResults{}, err
	}
	defer o.close()
	if settle {
		// A node could still answer by the rows that the step has deleted. One that is late is left to the step that awaits the nodes.
		_, err = northbound.Settle(ctx, o.north, settleTimeout)
		if err != nil {
			return probeResults{}, err
		}
	}
	return o.probe(ctx, probes), nil
}

// probeResults leave out the probes that no longer apply. err is why one is unsent.
type probeResults struct {
	answered, silent, unsent []migrate.Probe
	err                      error
}

// probe sends each Probe once. It needs none of the observation's database connections.
func (o *observation) probe(ctx context.Context, probes []migrate.Probe) probeResults {
	byNode := map[string][]*live.Attempt{}
	var attempts []*live.Attempt
	for _, probe := range probes {
		if entry, applies := o.EntryOf(probe); applies {
			attempt := &live.Attempt{Probe: probe, Entry: entry}
			attempts, byNode[entry.Node] = append(attempts, attempt), append(byNode[entry.Node], attempt)
		}
	}
	var group errgroup.Group
	group.SetLimit(16)
	for node, here := range byNode {
		group.Go(func() error {
			o.finder.Probe(ctx, node, here)
			return nil
		})
	}
	_ = group.Wait() // Each attempt stores its own error.
	var r probeResults
	for _, attempt := range attempts {
		switch {
		case attempt.Answered:
			r.answered = append(r.answered, attempt.Probe)
		case attempt.Err != nil:
			r.unsent, r.err = append(r.unsent, attempt.Probe), cmp.Or(r.err, attempt.Err)
		case attempt.Sent:
			r.silent = append(r.silent, attempt.Probe)
		}
	}
	return r
}
