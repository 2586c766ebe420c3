package driver

import (
	"maps"
	"slices"
	"time"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/node/underlay"
	"github.com/ovnlb/ovnlb/pkg/resolve"
)

// Bridge is the name of every node's one provider bridge, which is for the provider network "physical".
const Bridge = "br-physical"

// Daemon is one node's planner and the flows on its bridge.
type Daemon struct {
	// Plan is what the bridge holds.
	Plan underlay.Plan
	// Now is the time of the next Sync.
	Now time.Time

	node    string
	options cluster.Options
	cluster *cluster.State
	planner *underlay.Planner
	changes resolve.Changes
	adopted bool
}

// NewDaemon returns a Daemon that has no objects, on an empty bridge. options are the controller's.
func NewDaemon(node string, options cluster.Options) *Daemon {
	d := &Daemon{node: node, options: cluster.Options{
		DefaultVPC: options.DefaultVPC, NodeSwitch: options.NodeSwitch, SecondaryNetwork: options.SecondaryNetwork, SteeringOnly: true,
	}}
	d.Restart(nil)
	return d
}

// Restart replaces the planner by a new one, which has listed some objects. The flows stay.
func (d *Daemon) Restart(objects []cluster.Object) {
	d.cluster = cluster.NewState(d.options)
	for _, o := range objects {
		d.cluster.Put(o, nil)
	}
	d.planner, d.changes, d.adopted = underlay.NewPlanner(d.node, resolve.Unlocked(d.cluster)), resolve.Changes{All: true}, false
}

// Put adds or replaces an object, as a watch does.
func (d *Daemon) Put(o cluster.Object) {
	var impact cluster.Impact
	d.cluster.Put(o, &impact)
	d.changes.Add(&impact)
}

// Delete removes an object.
func (d *Daemon) Delete(o cluster.Object) {
	var impact cluster.Impact
	d.cluster.Delete(o.Kind(), o.Key(), &impact)
	d.changes.Add(&impact)
}

// Sync brings the flows up to date. The bridge has a MAC that ends in number, its uplink
// on port 1, and a patch port for each Subnet from port 10 on.
func (d *Daemon) Sync(number byte) {
	bridge := underlay.Bridge{Name: Bridge, Uplinks: []int{1}, Patches: map[string]int{}, MACs: []lb.MAC{{2, 0, 0, 0, 0, number}}}
	for i, subnet := range slices.Sorted(maps.Keys(d.cluster.Switches())) {
		bridge.Patches[subnet] = 10 + i
	}
	host := underlay.Host{Providers: map[string]underlay.Bridge{"physical": bridge}}
	d.planner.SetTime(d.Now)
	d.planner.Update(d.changes)
	if !d.adopted && d.planner.Adopt(host, Bridge, d.Plan.Tables[Bridge]) {
		d.planner.Update(resolve.Changes{All: true})
	}
	d.Plan, d.changes, d.adopted = d.planner.Plan(host), resolve.Changes{}, true
}
