package cli

import (
	"slices"

	"github.com/ovnlb/ovnlb/pkg/cli/explain"
	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/controller/rules"
	"github.com/ovnlb/ovnlb/pkg/doctor"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/ovn"
	"github.com/ovnlb/ovnlb/pkg/ovn/northbound"
	"github.com/ovnlb/ovnlb/pkg/resolve"
)

// state is what the controller would go by: from a cluster, or from files and an empty database.
type state struct {
	cluster *cluster.State
	mirror  *northbound.Mirror
	inputs  ovn.Inputs
	// presumed means that the controller reads the southbound database and we could not, so the stored rows stand in for it.
	presumed bool
	// paced is false where the writes that a controller would pace are the difference that was asked about.
	paced bool
	// holds reports whether a chassis must keep its empty template row.
	holds func(chassis string) bool
}

// newState is that of a controller without the southbound database.
func newState(objects *cluster.State, mirror *northbound.Mirror, options lb.RenderOptions) state {
	resolver := resolve.Resolver{Read: resolve.Unlocked(objects), Addresses: &resolve.AddressIndex{}, Observations: lb.Observed{}}
	for _, owner := range mirror.Owners() {
		if served := mirror.Served(owner); served.VPC != "" {
			resolver.Addresses.Restore(owner, served)
		}
	}
	inputs := ovn.Inputs{Resolver: resolver, Database: mirror, Options: options}
	return state{cluster: objects, mirror: mirror, inputs: inputs, holds: everyChassis}
}

func everyChassis(string) bool { return true }

// owners returns, sorted, the Services and rules that the cluster or the database has.
func (s *state) owners() []lb.Owner {
	owners := slices.AppendSeq(s.mirror.Owners(), s.cluster.Owners())
	owners = slices.DeleteFunc(owners, func(owner lb.Owner) bool { return owner == ovn.ClusterOwner() })
	slices.SortFunc(owners, lb.Owner.Compare)
	return slices.Compact(owners)
}

// storedRows leaves out the canaries.
func (s *state) storedRows() []*ovn.Row {
	var rows []*ovn.Row
	for _, owner := range s.owners() {
		rows = append(rows, s.mirror.Stored(owner).Rows...)
	}
	return rows
}

// newerRows returns the rows that must be left alone: all of an owner that has one of
// a newer format, and those that a later release wrote for a kind of owner unknown here.
func (s *state) newerRows() []*ovn.Row {
	rows := slices.DeleteFunc(s.mirror.Foreign(), func(row *ovn.Row) bool { return row.NewerFormat() == "" })
	for _, owner := range append(s.owners(), ovn.ClusterOwner()) {
		if s.mirror.Served(owner).NewerFormat != "" {
			rows = append(rows, s.mirror.Stored(owner).Rows...)
		}
	}
	return rows
}

// namespaceOf puts a rule in the namespace of its backends.
func (s *state) namespaceOf(owner lb.Owner) string {
	if request, _ := cluster.RequestOf(s.cluster, owner); request.Rule != nil {
		return request.Rule.BackendNamespace
	}
	return owner.Namespace
}

// assessment is what a sync of one owner would find.
type assessment struct {
	ovn.Decision
	// Objects is what a rule needs written to Kubernetes.
	Objects rules.RuleWork
	// change is empty if the owner is in sync.
	change northbound.Change
	// waiting is the write that the controller's pacer holds back. No client misses it.
	waiting northbound.Change
}

func (s *state) assess(owner lb.Owner) *assessment {
	inputs := s.inputs
	if s.presumed && owner == ovn.ClusterOwner() {
		// The canaries depend on which nodes are up. Without Abilities they stay as they are.
		inputs.Features = ovn.Features{}
	}
	a := s.compare(inputs.Decide(owner))
	if !s.presumed || a.change.Empty() || len(a.Stored.Unhealthy()) == 0 {
		return a
	}
	// The backends that the rows have taken out may be ones whose ports are bound nowhere.
	inputs.Observations = withoutPortsOf(inputs.Observations, a.Stored.Unhealthy())
	if second := s.compare(inputs.Decide(owner)); second.change.Empty() {
		return second
	}
	return a
}

func (s *state) compare(d ovn.Decision) *assessment {
	a := &assessment{Decision: d, change: s.mirror.Diff(d.Balancer.Owner, &d.Plan)}
	if d.Owner.Kind.IsRule() {
		a.Objects = rules.ForRule(s.cluster, &d.Result)
	}
	if a.change.Empty() || d.Interim == nil || !s.paced {
		return a
	}
	if meanwhile := s.mirror.Diff(d.Balancer.Owner, d.Interim); meanwhile.Empty() {
		a.change, a.waiting = meanwhile, a.change
	}
	return a
}

// switchChanges returns the writes to what belongs to no owner.
func (s *state) switchChanges() []northbound.Change {
	return s.mirror.DiffSwitches(s.inputs.Attachments(s.holds))
}

func (s *state) renderings() []doctor.Rendering {
	var renderings []doctor.Rendering
	for _, choice := range s.inputs.Choices() {
		renderings = append(renderings, doctor.Describe(choice, s.presumed))
	}
	return renderings
}

// reader returns what reads the rows as OVN does, with all that is known without a connection.
func (s *state) reader(common *assessment) *explain.Reader {
	w := &explain.Reader{
		Cluster: s.cluster, Foreign: s.mirror.Foreign(), Switches: s.mirror.Switches(), HasRouter: s.mirror.HasRouter, RouterMAC: s.mirror.RouterMAC,
		Shared: common.Stored.Variables, WantShared: common.Plan.Variables,
	}
	return w
}
