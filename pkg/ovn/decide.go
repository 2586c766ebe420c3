package ovn

import (
	"maps"
	"net/netip"
	"slices"
	"sync"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/resolve"
)

// Database reads what the northbound database holds for an owner. northbound.Mirror implements it.
type Database interface {
	Stored(lb.Owner) Plan
	// FloatingIP returns a distributed floating IP of a logical port, or "".
	FloatingIP(port string) string
}

// Inputs is all that a Decision depends on.
type Inputs struct {
	resolve.Resolver
	Database Database
	Features Features
	Options  lb.RenderOptions
}

// Decision is all that one owner should have in the northbound database, and why.
type Decision struct {
	resolve.Result
	// Stored is what the database held, and Rendered is what it should hold.
	Stored Plan
	Rendered
}

// Decide resolves an owner and renders the Result. An owner that does not exist gets an empty Plan.
func (in Inputs) Decide(owner lb.Owner) Decision {
	d := Decision{Stored: in.Database.Stored(owner)}
	backendIPs := sync.OnceValue(d.Stored.BackendIPs)
	stored := resolve.Stored{Unhealthy: d.Stored.Unhealthy(), Serves: func(ip netip.Addr) bool { return backendIPs()[ip] }}
	if NewerFormatOf(d.Stored.Rows) != "" {
		stored.Newer = new(ServedBy(d.Stored.Rows))
	}
	d.Result = in.Resolve(owner, stored)

	checkFloatingIPs(&d.Balancer, in.Database.FloatingIP)
	env := Environment{
		RenderOptions: in.Options, Features: in.Features, Topology: d.Topology, Observations: in.Observations, FloatingIP: in.Database.FloatingIP,
	}
	switch {
	case stored.Newer != nil:
		d.Plan = d.Stored
	case owner == ClusterOwner():
		var vpc string
		in.Read(func(index cluster.Index) { vpc = index.Options().DefaultVPC })
		d.Rendered = env.RenderCluster(vpc, &d.Stored)
	default:
		d.Rendered = env.Render(&d.Balancer, &d.Stored)
	}
	return d
}

// Choices returns how each kind of locality is rendered, and why.
func (in Inputs) Choices() []Choice { return Choices(in.Options.Mode, in.Features) }

// Serving reports whether the owner is accepted and has an address.
func (d *Decision) Serving() bool { return !d.Refused && len(d.Frontends) > 0 }

// Attachments returns what the switches should have. A chassis keeps its empty template row if a node names it,
// or if spare returns true.
func (in Inputs) Attachments(spare func(chassis string) bool) Attachments {
	var want Attachments
	var topology *lb.Topology
	in.Read(func(index cluster.Index) {
		want.VPCs, topology = index.Switches(), index.Topology()
		want.Gateways = in.gateways(index)
	})
	want.ACLs = ACLs{hairpinACL(in.Options.Schema): slices.Sorted(maps.Keys(want.VPCs))}
	want.Spare = func(chassis string) bool {
		_, inUse := topology.WithID(chassis)
		return inUse || spare(chassis)
	}
	return want
}
