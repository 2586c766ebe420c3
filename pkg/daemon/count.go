package daemon

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/node/conntrack"
	"github.com/ovnlb/ovnlb/pkg/node/openflow"
	"github.com/ovnlb/ovnlb/pkg/node/ovs"
	"github.com/ovnlb/ovnlb/pkg/node/traffic"
)

// A change of backends loses what came since the last reading, so readings are as frequent as a small share of a core allows.
const (
	shortestCountPause = 250 * time.Millisecond
	// The pause grows by about 100 times what it costs to read a group's counters, a bucket's, or a group's backends.
	pausePerGroup, pausePerBucket, pausePerLookup = 130 * time.Microsecond, 18 * time.Microsecond, 3 * time.Millisecond
	// The same goes for a run of ovs-ofctl, and for a flow that it prints.
	pausePerDump, pausePerFlow = time.Second, 4 * time.Millisecond
)

// These say where a connection's backend is.
const (
	localBackend  = "local"
	remoteBackend = "remote"
	// unknownBackend has the address of a port here, which several Subnets have. Their VPCs would share its group.
	unknownBackend = "unknown"
)

// repeatReading calls read, which returns the pause before its next call, from when the caches are synced until ctx ends.
func (d *Daemon) repeatReading(ctx context.Context, read func() (time.Duration, error)) {
	select {
	case <-ctx.Done():
	case <-d.store.Synced():
	}
	failing := false
	for ctx.Err() == nil {
		pause, err := read()
		if err != nil && !failing && ctx.Err() == nil {
			klog.ErrorS(err, "Cannot count connections; retrying")
		}
		failing = err != nil
		select {
		case <-ctx.Done():
		case <-time.After(shortestCountPause + pause):
		}
	}
}

// countConnections keeps the node's totals, from the buckets of the integration bridge's groups, until ctx ends.
func (d *Daemon) countConnections(ctx context.Context, layout *ovs.Layout, bridge string) {
	flows := ovs.Flows{RunDir: d.runDir}
	var meter traffic.GroupMeter
	var ended time.Time
	d.repeatReading(ctx, func() (pause time.Duration, err error) {
		grown, err := meter.Read(time.Since(ended), func(visit func(traffic.GroupStats)) error {
			return flows.EachGroupStats(ctx, bridge, nil, func(stats traffic.GroupStats) {
				pause += pausePerGroup + time.Duration(len(stats.Packets))*pausePerBucket
				visit(stats)
			})
		})
		ended = time.Now()
		if err != nil || len(grown) == 0 {
			return pause, err
		}
		lookups, err := describeGroups(ctx, flows, bridge, grown, ended)
		d.addConnections(grown, layout.PortIPs())
		return pause + time.Duration(lookups)*pausePerLookup, err
	})
}

// describeGroups reads the backends of the groups that have had their first connections, and returns how many those are.
func describeGroups(ctx context.Context, flows ovs.Flows, bridge string, groups []*traffic.Group, read time.Time) (int, error) {
	var ids []uint32
	for _, g := range groups {
		if g.Backends == nil {
			ids = append(ids, g.ID)
		}
	}
	if len(ids) == 0 {
		return 0, nil
	}
	backends, err := flows.GroupBackends(ctx, bridge, ids)
	if err != nil {
		return len(ids), err
	}
	return len(ids), traffic.Describe(groups, backends, time.Since(read), func(visit func(traffic.GroupStats)) error {
		return flows.EachGroupStats(ctx, bridge, ids, visit)
	})
}

func (d *Daemon) addConnections(groups []*traffic.Group, portIPs []netip.Addr) {
	var places map[netip.Addr]string
	d.store.View(func(index cluster.Index) { places = placesOf(index, d.node, portIPs) })
	totals := map[string]uint64{}
	for _, g := range groups {
		for backend, connections := range g.Connections() {
			place, here := places[backend.Addr()]
			if !here {
				place = remoteBackend
			}
			totals[place] += connections
		}
	}
	for place, connections := range totals {
		d.metrics.connections.WithLabelValues(place).Add(float64(connections))
	}
}

// placesOf returns the addresses that are on a node, or may be.
func placesOf(index cluster.Index, node string, portIPs []netip.Addr) map[netip.Addr]string {
	places := map[netip.Addr]string{}
	for _, ip := range portIPs {
		places[ip] = localBackend
		if len(index.SubnetsAt(ip)) > 1 {
			places[ip] = unknownBackend
		}
	}
	if n := cluster.Get[*cluster.Node](index, cluster.Name{Name: node}); n != nil {
		for _, ip := range n.IPs {
			places[ip] = localBackend
		}
	}
	return places
}

// countOwners keeps a series for each of the counted owners, from the flows of its VIPs, until ctx ends.
func (d *Daemon) countOwners(ctx context.Context, bridge string) {
	flows := ovs.Flows{RunDir: d.runDir}
	meters := map[string]*traffic.FlowMeter{}
	d.repeatReading(ctx, func() (pause time.Duration, _ error) {
		var vips traffic.VIPs
		d.store.View(func(index cluster.Index) { vips = countedVIPs(index) })
		var matches []string
		for ip := range vips {
			matches = append(matches, conntrack.NewConnections+","+openflow.Filter(ip))
		}
		earlier := meters
		// Each query has its own meter, so that an IP which was not read before does not bring its past with it.
		meters = map[string]*traffic.FlowMeter{}
		for _, match := range fewOr(conntrack.NewConnections, matches) {
			meters[match] = cmp.Or(earlier[match], &traffic.FlowMeter{})
			pause += pausePerDump
			active, err := meters[match].Read(func(visit func(string)) error {
				return flows.EachFlow(ctx, bridge, match, func(line string) {
					pause += pausePerFlow
					visit(line)
				})
			})
			if err != nil {
				return pause, err
			}
			d.addOwnerConnections(vips, active)
		}
		// A series appears once its starting point has been read.
		for _, owner := range d.counted {
			d.metrics.ownerConnections.WithLabelValues(owner.String())
		}
		return pause, nil
	})
}

// addOwnerConnections leaves out the connections that could be another owner's.
func (d *Daemon) addOwnerConnections(vips traffic.VIPs, active []traffic.Flow) {
	for _, flow := range active {
		if owners := traffic.Owners(vips.Of(flow)); len(owners) == 1 && slices.Contains(d.counted, owners[0]) {
			d.metrics.ownerConnections.WithLabelValues(owners[0].String()).Add(float64(flow.Connections))
		}
	}
}

// countedVIPs returns the addresses, of any owner, on the IPs of the counted owners.
func countedVIPs(index cluster.Index) traffic.VIPs {
	vips := traffic.VIPs{}
	for _, owner := range index.Options().Counted {
		request, _ := cluster.RequestOf(index, owner)
		for _, vip := range request.VIPs {
			vips[vip.IP] = nil
		}
	}
	for request := range cluster.Requests(index) {
		for address := range request.Addresses() {
			if _, counted := vips[address.Addr()]; counted {
				vips.Add(traffic.VIP{Owner: request.Owner, Address: address, Pins: request.Affinity > 0 && !request.HashAffinity})
			}
		}
	}
	return vips
}
