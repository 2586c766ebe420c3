// Package decide holds the one function that says what an owner should have. The
// controller, the daemon, kubectl ovnlb and the model all call it. It is pure.
package decide

import (
	"iter"
	"net/netip"
	"slices"
	"sync"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/object"
	"github.com/ovnlb/ovnlb/pkg/plan"
	"github.com/ovnlb/ovnlb/pkg/resolve"
	"github.com/ovnlb/ovnlb/pkg/upkeep"
)

// Database is what is stored. northbound.Mirror and Memory implement it.
type Database interface {
	resolve.Records
	Stored(lb.Owner) plan.Plan
}

// World is all that a Decision depends on.
type World struct {
	// Read lends the objects. It is called once for a Decision, for as short a time as can be.
	Read         Reader
	Database     Database
	Observations lb.Observations
	Abilities    plan.Abilities
	Options      plan.Options
}

// Reader calls a function with the cluster's objects, which do not change until it returns.
type Reader func(func(object.Index))

// Unlocked is the Reader of objects that nothing else changes.
func Unlocked(index object.Index) Reader {
	return func(read func(object.Index)) { read(index) }
}

// Decision is all that one owner should have.
type Decision struct {
	// Balancer has the owner's VPC, its Frontends with their Steering, and its problems.
	Balancer lb.Balancer
	// Stored is what the database held, and Rendered is what it should hold.
	Stored plan.Plan
	plan.Rendered
	// Frozen means that the owner is refused, and keeps its rows and flows as they are.
	Frozen bool
	// Yielded holds the addresses that a frozen owner must give up to a stronger claim, sorted.
	Yielded []lb.Address
	// Objects is what a rule needs written to Kubernetes.
	Objects upkeep.RuleWork
	// ProbeSubnets need a probe Vip, for the rows that are stored or for those that will be.
	ProbeSubnets []string
}

// Decide returns all that an owner should have. For one that does not exist, that is nothing.
func (w World) Decide(owner lb.Owner) Decision {
	d := Decision{Stored: w.Database.Stored(owner)}
	record := w.Database.Record(owner)
	if owner == plan.ClusterOwner() {
		w.decideCluster(&d, record)
		return d
	}
	backendIPs := sync.OnceValue(d.Stored.BackendIPs)
	past := resolve.Past{Record: record, Out: d.Stored.Out(), Serves: func(ip netip.Addr) bool { return backendIPs()[ip] }}

	var draft *resolve.Draft
	var ground plan.Ground
	w.Read(func(index object.Index) {
		world := resolve.World{Index: index, Records: w.Database, Observations: w.Observations}
		draft = world.Gather(owner, past)
		ground = w.ground(index)
		// A refused successor inherits nothing, so its predecessor's rows go.
		addresses := sync.OnceValue(func() []lb.Address { return plan.Addresses(d.Stored.Rows) })
		inherits := draft.Refused() && record.Of(draft.UID())
		lapsed := inherits && !world.MayKeep(owner, addresses)
		d.Frozen = record.NewerFormat != "" || inherits && !lapsed
		if d.Frozen && record.NewerFormat == "" {
			d.Yielded = world.Yields(owner, record.VPC, addresses())
		}
		if owner.Kind.IsRule() {
			d.Objects = upkeep.ForRule(index, owner, d.Frozen)
		}
	})

	d.Balancer = draft.Balancer()
	if d.Frozen {
		d.Plan = plan.Freeze(&d.Stored, d.Yielded, d.Balancer.Problems)
	} else {
		d.Rendered = ground.Render(&d.Balancer, &d.Stored)
	}
	d.ProbeSubnets = slices.Concat(d.Balancer.ProbeSubnets, plan.ProbeSubnets(d.Stored.Rows))
	slices.Sort(d.ProbeSubnets)
	d.ProbeSubnets = slices.Compact(d.ProbeSubnets)
	return d
}

func (w World) decideCluster(d *Decision, record lb.Record) {
	d.Balancer = lb.Balancer{Owner: plan.ClusterOwner()}
	if record.NewerFormat != "" {
		d.Frozen = true
		d.Plan = plan.Freeze(&d.Stored, nil, nil)
		return
	}
	var ground plan.Ground
	var vpc string
	w.Read(func(index object.Index) { ground, vpc = w.ground(index), index.Options().DefaultVPC })
	d.Rendered = ground.RenderCluster(vpc, &d.Stored)
}

func (w World) ground(index object.Index) plan.Ground {
	ground := plan.Ground{Options: w.Options, Abilities: w.Abilities, Topology: index.Topology(), Observations: w.Observations}
	if index.Options().SteeringOnly {
		// Where only flows are planned, the rows serve only to remember who holds an address.
		ground.Topology = &lb.Topology{}
	}
	return ground
}

// Choices returns how each kind of locality is rendered, and why.
func (w World) Choices() []plan.Choice { return plan.Choices(w.Options.Mode, w.Abilities) }

// Serving reports whether the owner is accepted and has an address.
func (d *Decision) Serving() bool { return !d.Balancer.Refused && len(d.Balancer.Frontends) > 0 }

// Steered yields the Frontends that the nodes must steer into OVN.
func (d *Decision) Steered() iter.Seq[*lb.Frontend] {
	return func(yield func(*lb.Frontend) bool) {
		for i := range d.Balancer.Frontends {
			if f := &d.Balancer.Frontends[i]; f.Locality == lb.Steered && !yield(f) {
				return
			}
		}
	}
}

// Attachments returns what the switches should have. spare is for plan.Attachments.
func (w World) Attachments(spare func(chassis string) bool) plan.Attachments {
	want := plan.Attachments{Probed: map[string]bool{}}
	var topology *lb.Topology
	w.Read(func(index object.Index) {
		want.VPCs, topology = index.Switches(), index.Topology()
		for vip := range object.All[*object.Vip](index) {
			if vip.Generated && object.ProbeVip(index, vip.Subnet) == vip {
				want.Probed[vip.Subnet] = true
			}
		}
	})
	want.Spare = func(chassis string) bool {
		_, inUse := topology.SiteOf(chassis)
		return inUse || spare(chassis)
	}
	return want
}
