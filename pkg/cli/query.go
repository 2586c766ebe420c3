package cli

import (
	"context"
	"net/netip"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/ovnlb/ovnlb/pkg/cli/explain"
	"github.com/ovnlb/ovnlb/pkg/node/openflow"
	"github.com/ovnlb/ovnlb/pkg/node/traffic"
	"github.com/ovnlb/ovnlb/pkg/node/underlay"
	"github.com/ovnlb/ovnlb/pkg/ovn/northbound"
	"github.com/ovnlb/ovnlb/pkg/ovn/southbound"
)

const integrationBridge = "br-int"

// runQueries runs the commands of the queries, a few at a time. They are all read-only.
func (s *snapshot) runQueries(ctx context.Context, queries *explain.Queries) {
	var group errgroup.Group
	group.SetLimit(4)
	start := func(query func()) {
		group.Go(func() error {
			query()
			return nil
		})
	}
	for _, b := range queries.Bridges {
		start(func() { b.LetsIn, b.Err = s.letsIn(ctx, b) })
	}
	for _, t := range queries.Tables {
		start(func() {
			t.Flows, t.Err = s.finder.FlowsTo(ctx, t.Node, integrationBridge, t.Address.Addr())
			if t.Err == nil {
				t.Groups, t.Err = s.groupsOf(ctx, t)
			}
			if t.Err == nil && t.NeedsDaemon() {
				t.Ours, t.Err = s.finder.OurFlows(ctx, t.Node, integrationBridge)
			}
		})
	}
	for _, t := range queries.Traces {
		start(func() { s.trace(ctx, t) })
	}
	for _, l := range queries.Listeners {
		start(func() { l.Sockets, l.Err = s.finder.Sockets(ctx, l.Node, l.Port, l.Files()...) })
	}
	_ = group.Wait() // Each query stores its own error.
}

// groupsOf reads the groups from which a Table's flows choose a backend for its address.
func (s *snapshot) groupsOf(ctx context.Context, t *explain.Table) (all string, _ error) {
	for _, id := range traffic.GroupsFor(t.Flows, t.Address) {
		group, err := s.finder.Group(ctx, t.Node, integrationBridge, id)
		if err != nil {
			return "", err
		}
		all += group
	}
	return all, nil
}

func (s *snapshot) letsIn(ctx context.Context, b *explain.Bridge) (bool, error) {
	dump, err := s.providerFlows(ctx, b.Node, b.Vlan, b.Address.Addr())
	if err != nil {
		return false, err
	}
	table, err := openflow.ParseDump(dump)
	return underlay.LetsIn(table, b.Address), err
}

// providerFlows returns the flows for an IP on a node's bridge for a Vlan. A node without that bridge has none.
func (s *snapshot) providerFlows(ctx context.Context, node, vlan string, ip netip.Addr) (string, error) {
	provider, err := s.finder.ProviderOf(ctx, vlan)
	if err != nil {
		return "", err
	}
	bridge, err := s.finder.ProviderBridge(ctx, node, provider)
	if err != nil || bridge == "" {
		return "", err
	}
	return s.finder.FlowsTo(ctx, node, bridge, ip)
}

func (s *snapshot) trace(ctx context.Context, t *explain.Trace) {
	// ovn-trace uses up one --ct for each pass through conntrack, and treats any later pass as established.
	const visits = 16
	command := slices.Concat([]string{"ovn-trace", "--no-friendly-names"}, slices.Repeat([]string{"--ct=" + t.Conntrack()}, visits), []string{"--", t.Switch, t.Microflow})
	t.Output, t.Err = s.finder.RunInCentral(ctx, command...)
	acl := t.DroppingACL()
	if acl == nil || s.south == nil {
		return
	}
	var err error
	t.Policy, err = s.policyOf(ctx, acl)
	if err != nil {
		s.finder.Notef("an ACL is shown by its match, since its policy was not found: %v", err)
	}
}

func (s *snapshot) policyOf(ctx context.Context, acl *explain.Hit) (string, error) {
	hint, err := southbound.HintOfFlow(ctx, s.south, acl.Stage, acl.Priority, acl.UUID)
	if err != nil {
		return "", err
	}
	parent, err := northbound.ParentOfACL(ctx, s.north, hint, acl.ACLPriority())
	if err != nil {
		return "", err
	}
	return explain.NamePolicy(parent.Name, parent.IsSwitch, parent.ExternalIDs), nil
}
