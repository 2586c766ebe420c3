package cli

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ovnlb/ovnlb/pkg/cli/explain"
	"github.com/ovnlb/ovnlb/pkg/cli/migrate"
	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/doctor"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/ovn"
)

// observation is the state of a migration at one time, and the connections that it was read through.
type observation struct {
	*snapshot
	*migrate.State
	rows *explain.Reader
	// absent is how many nodes a cleanup does without: under --force, those that are not ready.
	absent int
	proxyObjects
}

// observe reads all that the steps depend on. A failure to read is an error, since no step may pass unchecked.
func (m *migrator) observe(ctx context.Context) (*observation, error) {
	s, err := m.openBoth(ctx)
	if err != nil {
		return nil, err
	}
	o := &observation{snapshot: s, State: &migrate.State{Namespace: m.ovnlbNamespace}}
	o.ChassisOf = func(port string) string {
		if s.southMirror == nil {
			return ""
		}
		return s.southMirror.Binding(port).ChassisID
	}
	for node := range cluster.All[*cluster.Node](s.cluster) {
		if m.force && node.NotReady {
			o.absent++
		}
	}
	err = o.read(ctx)
	switch {
	case err != nil:
	case m.kubeProxy:
		err = o.readProxies(ctx, m.force)
		if err == nil && !m.back {
			err = o.readUnreached(ctx)
		}
	case m.back:
		err = o.readForRollback(ctx)
	}
	if err != nil {
		s.close()
		return nil, err
	}
	return o, nil
}

func (o *observation) read(ctx context.Context) error {
	facts, unread := o.facts(ctx)
	required := []doctor.Check{doctor.KubeOVNBalancer, doctor.Controller, doctor.Unserved, doctor.KubeOVNLeftovers}
	for _, check := range required {
		if why := unread[check]; why != "" {
			return fmt.Errorf("cannot check %s: %s", check, why)
		}
	}
	o.Facts, o.Findings = facts, doctor.Examine(facts)
	o.HasRows = len(o.storedRows()) > 0
	subnets, err := o.finder.Subnets(ctx)
	if err != nil {
		return err
	}
	// Neither balancer is ever on the join switch.
	join := facts.KubeOVN.Flag("node-switch", o.cluster.Options().NodeSwitch)
	o.Subnets = slices.DeleteFunc(subnets, func(s migrate.Subnet) bool { return s.Name == join })
	o.rows, err = o.liveReader(ctx, o.assess(ovn.ClusterOwner()))
	if err != nil {
		return err
	}
	for service := range cluster.All[*cluster.Service](o.cluster) {
		if service.ForRule != nil && service.ForRule.Object.Annotations[lb.RouterRule.Info().TheirAnnotation] != "" {
			o.RouterVIPs = append(o.RouterVIPs, service.Key().String())
		}
	}
	return o.readKubeOVNRows(ctx)
}

// readEffects compares ovnlb's rows with Kube-OVN's, as plan does.
func (o *observation) readEffects() {
	if !slices.ContainsFunc(o.Foreign, doctor.ShowsKubeOVNBalancing) {
		return
	}
	for _, orphan := range o.rows.Orphans(o.Balancers) {
		fix := "If it has clients, give it a Service or a SwitchLBRule."
		if orphan.Owner != (lb.Owner{}) {
			orphan.Effect, fix = orphan.Owner.String()+": "+orphan.Effect, "kubectl ovnlb explain says who serves it then."
		}
		o.Effects = append(o.Effects, orphan.Effect+". "+fix)
	}
	for _, owner := range o.owners() {
		a := o.assess(owner)
		for _, effect := range o.rows.Effects(&a.Balancer, &ovn.Plan{}, &a.Plan) {
			o.Effects = append(o.Effects, strings.TrimSpace(fmt.Sprintf("%s: %s. %s", owner, effect.Text, effect.Fix)))
		}
	}
}

// readLosses reads what only the preflight of a migration back needs.
func (o *observation) readLosses(ctx context.Context) (err error) {
	o.Policies, err = o.finder.NamespacesWithPolicies(ctx)
	if err != nil {
		o.finder.Notef("pods that call themselves under a NetworkPolicy may be cut off, and cannot be named: %v", err)
	}
	o.Annotated, err = o.finder.Annotated(ctx)
	if err != nil {
		return err
	}
	o.Restart, err = o.finder.HowToRestart(ctx, o.controller)
	return err
}

// readKubeOVNRows finds the rows of Kube-OVN's balancer. Flags can rename those, so it also reads the Vpcs' status.
func (o *observation) readKubeOVNRows(ctx context.Context) error {
	byVPC, err := o.finder.RowsOfVPCs(ctx)
	if err != nil {
		return err
	}
	o.VPCsWithRows = slices.Sorted(maps.Keys(byVPC))
	named := slices.Concat(slices.Collect(maps.Values(byVPC))...)
	dnatRules, err := o.finder.Names(ctx, "ovn-dnat-rules")
	if err != nil {
		return err
	}
	for _, row := range o.Foreign {
		if (doctor.IsKubeOVNs(row) || slices.Contains(named, row.Name)) && !slices.Contains(dnatRules, row.Name) {
			o.KubeOVNRows = append(o.KubeOVNRows, row.Name)
		}
	}
	return nil
}

func (o *observation) readForRollback(ctx context.Context) (err error) {
	o.Rules, err = o.finder.Rules(ctx)
	if err != nil {
		return err
	}
	o.Running, err = o.finder.Running(ctx, o.controller, o.absent)
	if err != nil {
		return err
	}
	expected := migrate.ServableByKubeOVN(o.State)
	o.Unmatched = o.rows.Unmatched(expected)
	for i := range expected {
		b := &expected[i]
		service := b.Owner.Namespace + "/" + b.Owner.Name
		steered := migrate.Steered(b)
		if len(steered) == 0 {
			continue
		}
		ready := slices.Contains(o.Leftovers, service)
		if ready {
			ready, err = o.hasKubeOVNFlow(ctx, steered[0])
		}
		if err != nil {
			return fmt.Errorf("cannot tell whether Kube-OVN's daemon steers Service %s: %w", service, err)
		}
		if !ready {
			o.Unsteered = append(o.Unsteered, service)
		}
	}
	return nil
}

// hasKubeOVNFlow reports whether Kube-OVN's daemon steers a Frontend, on one node that has a backend.
func (o *observation) hasKubeOVNFlow(ctx context.Context, f *lb.Frontend) (bool, error) {
	kubeOVNCookie := "cookie=0x1000,"
	if f.Address.Addr().Is6() {
		kubeOVNCookie = "cookie=0x1001,"
	}
	// Only a node with a pod in the Subnet is sure to have the port that such a flow needs.
	at := slices.IndexFunc(f.Endpoints, func(e lb.Endpoint) bool { return e.State == lb.Ready && e.Node != "" })
	if at < 0 {
		return true, nil
	}
	vlan := cluster.Get[*cluster.Subnet](o.cluster, cluster.Name{Name: f.Steering.Subnet}).Vlan
	dump, err := o.providerFlows(ctx, f.Endpoints[at].Node, vlan, f.Address.Addr())
	return strings.Contains(dump, kubeOVNCookie), err
}
