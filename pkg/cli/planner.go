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

// planner repeats the controller's decisions, for a live cluster or for files and an empty database.
type planner struct {
	cluster *cluster.State
	mirror  *northbound.Mirror
	inputs  ovn.Inputs
	// inferred means that the controller reads the southbound database and we could not. See inferSouthbound.
	inferred bool
	// keepsTemplateRow reports whether a chassis must keep its empty template row.
	keepsTemplateRow func(chassis string) bool
}

// newPlanner returns a planner that decides as a controller without the southbound database would.
func newPlanner(objects *cluster.State, mirror *northbound.Mirror, options lb.RenderOptions) planner {
	resolver := resolve.Resolver{Read: resolve.Unlocked(objects), Addresses: &resolve.AddressIndex{}, Observations: lb.Observed{}, RouterMAC: mirror.RouterMAC}
	for _, owner := range mirror.Owners() {
		if served := mirror.Served(owner); served.VPC != "" {
			resolver.Addresses.Restore(owner, served)
		}
	}
	inputs := ovn.Inputs{Resolver: resolver, Database: mirror, Options: options}
	return planner{cluster: objects, mirror: mirror, inputs: inputs, keepsTemplateRow: everyChassis}
}

func everyChassis(string) bool { return true }

// owners returns, sorted, the Services and rules that the cluster or the database has.
func (s *planner) owners() []lb.Owner {
	owners := slices.AppendSeq(s.mirror.Owners(), s.cluster.Owners())
	owners = slices.DeleteFunc(owners, func(owner lb.Owner) bool { return owner == ovn.ClusterOwner() })
	slices.SortFunc(owners, lb.Owner.Compare)
	return slices.Compact(owners)
}

// storedRows returns the rows of all Services and rules, which leaves out the canary rows.
func (s *planner) storedRows() []*ovn.Row {
	var rows []*ovn.Row
	for _, owner := range s.owners() {
		rows = append(rows, s.mirror.Stored(owner).Rows...)
	}
	return rows
}

// newerRows returns the rows that must be left alone: all of an owner that has one of
// a newer format, and those that a later release wrote for a kind of owner unknown here.
func (s *planner) newerRows() []*ovn.Row {
	rows := slices.DeleteFunc(s.mirror.Foreign(), func(row *ovn.Row) bool { return row.NewerFormat() == "" })
	for _, owner := range append(s.owners(), ovn.ClusterOwner()) {
		if s.mirror.Served(owner).NewerFormat != "" {
			rows = append(rows, s.mirror.Stored(owner).Rows...)
		}
	}
	return rows
}

// namespaceOf returns an owner's namespace. For a rule, that is the namespace of its backends.
func (s *planner) namespaceOf(owner lb.Owner) string {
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
	// deferred is the write that waits for the controller's rate limit. Clients are served correctly without it.
	deferred northbound.Change
}

func (s *planner) assess(owner lb.Owner) *assessment {
	inputs := s.inputs
	if s.inferred && owner == ovn.ClusterOwner() {
		// The canary rows depend on which nodes are up, which is unknown. With zero Features they stay as stored.
		inputs.Features = ovn.Features{}
	}
	a := s.compare(inputs.Decide(owner))
	if !s.inferred || a.change.Empty() || len(a.Stored.Unhealthy()) == 0 {
		return a
	}
	// The rows may record a backend as unhealthy because its port is unbound, so try again without that binding.
	inputs.Observations = hideBindings(inputs.Observations, a.Stored.Unhealthy())
	if second := s.compare(inputs.Decide(owner)); second.change.Empty() {
		return second
	}
	return a
}

func (s *planner) compare(d ovn.Decision) *assessment {
	a := &assessment{Decision: d, change: s.mirror.Diff(d.Owner, &d.Plan)}
	if d.Owner.Kind.IsRule() {
		a.Objects = rules.ForRule(s.cluster, &d.Result)
	}
	if a.change.Empty() || d.Interim == nil {
		return a
	}
	if interim := s.mirror.Diff(d.Owner, d.Interim); interim.Empty() {
		a.change, a.deferred = interim, a.change
	}
	return a
}

// switchChanges returns the writes that belong to no owner: groups, ACLs and empty template rows.
func (s *planner) switchChanges() []northbound.Change {
	return s.mirror.DiffSwitches(s.inputs.Attachments(s.keepsTemplateRow))
}

func (s *planner) renderings() []doctor.Rendering {
	var renderings []doctor.Rendering
	for _, choice := range s.inputs.Choices() {
		renderings = append(renderings, doctor.Describe(choice, s.inferred))
	}
	return renderings
}

// reader returns an explain.Reader with all that is known without a connection to the databases.
func (s *planner) reader(common *assessment) *explain.Reader {
	return &explain.Reader{
		Cluster: s.cluster, Foreign: s.mirror.Foreign(), Switches: s.mirror.Switches(), HasRouter: s.mirror.HasRouter, RouterMAC: s.mirror.RouterMAC,
		Shared: common.Stored.Variables, WantShared: common.Plan.Variables,
	}
}
