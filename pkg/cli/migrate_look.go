package cli

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ovnlb/ovnlb/pkg/cli/migrate"
	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/doctor"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/ovn"
)

// look is the state of a move, and the connections that it was read through.
type look struct {
	*snapshot
	*migrate.State
}

// look reads all that the steps are judged by. A part that cannot be read is an error, since no step may pass unchecked.
func (m *mover) look(ctx context.Context) (*look, error) {
	s, err := m.openBoth(ctx)
	if err != nil {
		return nil, err
	}
	l := &look{snapshot: s, State: &migrate.State{Namespace: m.ovnlbNamespace}}
	err = l.read(ctx)
	if err == nil && m.back {
		err = l.readForMovingBack(ctx)
	}
	if err != nil {
		s.close()
		return nil, err
	}
	return l, nil
}

func (l *look) read(ctx context.Context) error {
	facts, unread := l.facts(ctx)
	for _, check := range []doctor.Check{doctor.KubeOVNBalancer, doctor.Controller, doctor.Unserved, doctor.KubeOVNLeftovers} {
		if why := unread[check]; why != "" {
			return fmt.Errorf("cannot check %s: %s", check, why)
		}
	}
	l.Facts, l.Findings = facts, doctor.Examine(facts)
	l.HasRows = len(l.storedRows()) > 0
	subnets, err := l.finder.Subnets(ctx)
	if err != nil {
		return err
	}
	// Neither balancer is ever on the join switch.
	join := facts.KubeOVN.Flag("node-switch", l.cluster.Options().NodeSwitch)
	l.Subnets = slices.DeleteFunc(subnets, func(s migrate.Subnet) bool { return s.Name == join })
	reader, err := l.liveReader(ctx, l.assess(ovn.ClusterOwner()))
	if err != nil {
		return err
	}
	for _, orphan := range reader.Orphans(facts.Balancers) {
		l.Orphans = append(l.Orphans, orphan.Effect)
	}
	l.Unmatched = reader.Unmatched(facts.Balancers)
	return l.readTheirRows(ctx)
}

// readTheirRows also takes the rows that a Vpc's status names, since flags can rename those.
func (l *look) readTheirRows(ctx context.Context) error {
	byVPC, err := l.finder.RowsOfVPCs(ctx)
	if err != nil {
		return err
	}
	l.NamingVPCs = slices.Sorted(maps.Keys(byVPC))
	named := slices.Concat(slices.Collect(maps.Values(byVPC))...)
	dnatRules, err := l.finder.Names(ctx, "ovn-dnat-rules")
	if err != nil {
		return err
	}
	for _, row := range l.Foreign {
		if (doctor.IsKubeOVNs(row) || slices.Contains(named, row.Name)) && !slices.Contains(dnatRules, row.Name) {
			l.TheirRows = append(l.TheirRows, row.Name)
		}
	}
	return nil
}

func (l *look) readForMovingBack(ctx context.Context) (err error) {
	l.Rules, err = l.finder.Rules(ctx)
	if err != nil {
		return err
	}
	l.Running, err = l.finder.Running(ctx, l.controller)
	if err != nil {
		return err
	}
	for i := range l.Balancers {
		b := &l.Balancers[i]
		service := cluster.Name{Namespace: b.Owner.Namespace, Name: b.Owner.Name}
		steered := migrate.Steered(b)
		if len(steered) > 0 && (!slices.Contains(l.Leftovers, service.String()) || !l.hasTheirFlow(ctx, steered[0])) {
			l.Unsteered = append(l.Unsteered, service)
		}
	}
	return nil
}

// hasTheirFlow reports whether Kube-OVN's daemon steers a Frontend, on one node that has a backend.
func (l *look) hasTheirFlow(ctx context.Context, f *lb.Frontend) bool {
	const theirCookie = "cookie=0x1000,"
	vlan := cluster.Get[*cluster.Subnet](l.cluster, cluster.Name{Name: f.Steering.Subnet}).Vlan
	dump, err := l.providerFlows(ctx, f.Steering.Electable[0], vlan, f.Address.Addr())
	if err != nil {
		l.finder.Notef("going by the Services' annotation, since the nodes' flows cannot be read: %v", err)
		return true
	}
	return strings.Contains(dump, theirCookie)
}
