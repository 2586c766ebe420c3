package cli

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/ovnlb/ovnlb/pkg/cli/live"
	"github.com/ovnlb/ovnlb/pkg/cli/top"
	"github.com/ovnlb/ovnlb/pkg/node/conntrack"
	"github.com/ovnlb/ovnlb/pkg/node/traffic"
)

const (
	// lookupsPerReading bounds the commands that read groups' backends. The busiest groups come first, and each is read once.
	lookupsPerReading = 16
	// mostPrintedBuckets fit in one OpenFlow message. ovs-ofctl cannot print a larger group.
	mostPrintedBuckets = 500
)

// nodeMeter reads one node's counters, with Open vSwitch's programs in its kube-ovn-cni.
type nodeMeter struct {
	finder *live.Finder
	node   string
	flows  traffic.FlowMeter
	groups traffic.GroupMeter
	// flowsRead and groupsRead are when the last readings ended.
	flowsRead, groupsRead time.Time
}

func (m *nodeMeter) ofctl(ctx context.Context, command string, args ...string) (string, error) {
	return m.finder.RunOnNode(ctx, m.node, append([]string{"ovs-ofctl", "--timeout=20", "--no-names", "--protocols=OpenFlow15", command, integrationBridge}, args...)...)
}

// read returns nil for a node's first reading, which only sets the starting point.
func (m *nodeMeter) read(ctx context.Context, view *top.View, needsOpen bool) (*top.Reading, error) {
	groups, groupsErr := m.readGroups(ctx)
	flows, err := m.flows.Read(func(visit func(string)) error {
		dump, err := m.ofctl(ctx, "dump-flows", conntrack.NewConnections)
		for line := range strings.Lines(dump) {
			visit(line)
		}
		return err
	})
	if err != nil {
		// The groups have moved on, so the flows start again too.
		m.flows, m.flowsRead = traffic.FlowMeter{}, time.Time{}
		return nil, err
	}
	last := m.flowsRead
	m.flowsRead = time.Now()
	if last.IsZero() {
		return nil, nil
	}
	r := &top.Reading{Node: m.node, Elapsed: m.flowsRead.Sub(last), Flows: flows, Groups: groups, NoGroups: groupsErr != nil}
	if err := cmp.Or(groupsErr, m.describe(ctx, view, r)); err != nil {
		m.finder.Notef("the backends' counts lack some connections from %s: %v", m.node, err)
	}
	if needsOpen {
		r.Open = m.readOpen(ctx)
	}
	return r, nil
}

func (m *nodeMeter) readGroups(ctx context.Context) ([]*traffic.Group, error) {
	defer func() { m.groupsRead = time.Now() }()
	return m.groups.Read(time.Since(m.groupsRead), m.groupStats(ctx))
}

func (m *nodeMeter) groupStats(ctx context.Context) func(visit func(traffic.GroupStats)) error {
	return func(visit func(traffic.GroupStats)) error {
		dump, err := m.ofctl(ctx, "dump-group-stats")
		for line := range strings.Lines(dump) {
			if stats, ok := traffic.ParseGroupStats(line); ok {
				visit(stats)
			}
		}
		return err
	}
}

// describe reads the backends of the groups that are shown.
func (m *nodeMeter) describe(ctx context.Context, view *top.View, r *top.Reading) error {
	shown := map[uint32]bool{}
	for _, flow := range r.Flows {
		shown[flow.Group] = shown[flow.Group] || view.ShowsFlow(flow)
	}
	groups := slices.DeleteFunc(slices.Clone(r.Groups), func(g *traffic.Group) bool { return !shown[g.ID] || g.Backends != nil })
	slices.SortFunc(groups, func(a, b *traffic.Group) int { return cmp.Compare(b.Total(), a.Total()) })
	backends := map[uint32][]netip.AddrPort{}
	for _, g := range groups {
		switch {
		case len(g.Packets) > mostPrintedBuckets:
			m.finder.Notef("a list of more than %d backends is not broken down, since ovs-ofctl cannot print it", mostPrintedBuckets)
		case len(backends) == lookupsPerReading:
			m.finder.Notef("some backends are missing at first: in each interval, %d more of a node's lists are read", lookupsPerReading)
		default:
			dump, err := m.finder.Group(ctx, m.node, integrationBridge, g.ID)
			if err != nil {
				return err
			}
			backends[g.ID] = traffic.ParseBackends(dump)
		}
	}
	if len(backends) == 0 {
		return nil
	}
	return traffic.Describe(groups, backends, time.Since(m.groupsRead), m.groupStats(ctx))
}

func (m *nodeMeter) readOpen(ctx context.Context) map[conntrack.Translation]int {
	dump, err := m.finder.RunOnNode(ctx, m.node, "ovs-appctl", "dpctl/dump-conntrack")
	if err != nil {
		m.finder.Notef("the open connections of %s were not read: %v", m.node, err)
		return nil
	}
	return conntrack.CountOpen(dump)
}
