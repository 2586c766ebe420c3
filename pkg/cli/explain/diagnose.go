package explain

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/doctor"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/ovn"
)

const fixController = "kubectl ovnlb plan shows the difference. If it lasts, the controller's log says why it cannot write."

type diagnosis struct {
	*Reader
	Question
	// request is zero if the owner does not exist.
	request          cluster.Request
	nodes            []lb.Node
	report           *Report
	faults, warnings []Fault
}

// diagnose checks from the object down to the packet, so the first fault is the one to fix first.
func (reader *Reader) diagnose(q Question, nodes []lb.Node, r *Report) (faults, warnings []Fault) {
	d := diagnosis{Reader: reader, Question: q, nodes: nodes, report: r}
	d.request, _ = cluster.RequestOf(reader.Cluster, q.Balancer.Owner)
	d.object()
	d.address()
	if len(q.Balancer.Frontends) > 0 {
		d.client()
	}
	for i := range q.Balancer.Frontends {
		if f := &q.Balancer.Frontends[i]; q.coversAddress(f.Address) {
			d.backends(f)
		}
	}
	d.rows()
	d.installation()
	d.exposure()
	for _, f := range r.Frontends {
		d.conflicts(f)
		d.bindings(f)
	}
	d.remainder()
	return d.faults, d.warnings
}

func (d *diagnosis) add(severity doctor.Severity, fix, format string, args ...any) {
	to := &d.faults
	if severity == doctor.Warning {
		to = &d.warnings
	}
	// Keep one fault for each fix, since an owner's ports and families mostly fail for the same reason.
	if !slices.ContainsFunc(*to, func(f Fault) bool { return f.Fix == fix }) {
		*to = append(*to, Fault{fmt.Sprintf(format, args...), fix})
	}
}

func (d *diagnosis) object() {
	if s := d.request.Service; s != nil && s.Ignored != "" {
		fix := "There is no VIP for ovnlb here. Give the Service a cluster IP, or leave it to DNS or to its own proxy."
		if rule, named := lb.RuleBehind(s.Name); named && s.ForRule != nil && s.ForRule.Generated() {
			fix = "It only finds a rule's backends: explain " + rule.Kind.Info().Aliases[0] + "/" + rule.Name + " instead."
		}
		d.add(doctor.Error, fix, "ovnlb does not balance this Service: %s", s.Ignored)
	}
	if rule := d.request.Rule; rule != nil {
		if len(rule.Problems) == 0 && rule.Selector != nil && cluster.ServiceOf(d.Cluster, rule) == nil {
			d.add(doctor.Error, "See that the namespace exists and that a controller leads; the rule's Events say why it cannot create the Service.",
				"the Service %s, through which the rule finds its backends, does not exist", rule.ServiceName())
		}
	}
	for _, p := range d.Balancer.Problems {
		severity, fix := doctor.Advise(p.Reason)
		switch p.Reason {
		case lb.NoBackends:
			// d.backends finds the cause, and reports it.
		case lb.NodeCannotServe, lb.NotSteered:
			d.add(d.severityOfSteering(), fix, "%s", d.whyNotSteered(p))
		case lb.AddressUnanswered:
			if d.needsNeighbour() {
				severity = doctor.Error
			}
			d.add(severity, fix, "%s", p.Message)
		default:
			d.add(severity, fix, "%s", p.Message)
		}
	}
}

// needsNeighbour reports whether the client asks by ARP or ND for a rule's address that nothing answers for.
func (d *diagnosis) needsNeighbour() bool {
	if d.Balancer.OnRouter || !d.From.isInside() {
		return d.Balancer.OnRouter && d.From.isOutside()
	}
	return slices.ContainsFunc(d.request.VIPs, func(vip cluster.VIP) bool {
		onLink := slices.ContainsFunc(d.Cluster.SubnetsAt(vip.IP), func(s *cluster.Subnet) bool { return s.Name == d.From.Subnet })
		answered := slices.ContainsFunc(d.Cluster.VipsAt(vip.IP), func(v *cluster.Vip) bool { return v.AnswersForRule && v.Subnet == d.From.Subnet })
		return d.covers(vip.IP) && onLink && !answered
	})
}

// address reports a Question about a port or a protocol that the owner does not have.
func (d *diagnosis) address() {
	if d.Only.Port() == 0 && d.Protocol == nil {
		return
	}
	var ports []string
	for _, port := range d.request.Ports {
		if d.coversPort(port.Number, port.Protocol) {
			return
		}
		ports = append(ports, fmt.Sprint(port.Number, "/", port.Protocol.Upper()))
	}
	asked := "port"
	if d.Protocol != nil {
		asked = d.Protocol.Upper() + " port"
	}
	if d.Only.Port() != 0 {
		asked += fmt.Sprint(" ", d.Only.Port())
	}
	d.add(doctor.Error, "Connect to one of those, or add the port.", "%s has no %s, only %s", d.Balancer.Owner, asked, doctor.Some(ports))
}

func (d *diagnosis) client() {
	c, vpc := d.From, d.Balancer.VPC
	if c != nil && c.HostNetwork {
		d.add(doctor.Error, "Look at kube-proxy on that node, or ask from a pod on the pod network.",
			"%s is on the host's network, whose traffic ovnlb does not balance", c.Name)
	}
	if c == nil || c.Subnet == "" {
		return
	}
	if c.Port != nil && d.isUnbound(c.Port.Name) {
		d.add(doctor.Error, fixBinding, "no node has bound the port %s of %s", c.Port.Name, c.Name)
	}
	switch subnet := cluster.Get[*cluster.Subnet](d.Cluster, cluster.Name{Name: c.Subnet}); {
	case subnet == nil:
		d.add(doctor.Error, "Create the Subnet, or recreate the pod.", "the Subnet %s of %s does not exist", c.Subnet, c.Name)
	case subnet.Refusal != "":
		d.add(doctor.Error, "Correct that field of the Subnet.", "the Subnet %s of %s is refused: %s", subnet.Name, c.Name, subnet.Refusal)
	case d.Cluster.VPCOf(subnet) != vpc:
		d.add(doctor.Error, "A VIP exists only in its backends' VPC. Move the client, or run backends in its VPC.",
			"%s is in VPC %s, and the VIP in VPC %s", c.Name, d.Cluster.VPCOf(subnet), vpc)
	case subnet.OptedOut:
		d.add(doctor.Error, fmt.Sprintf("kubectl annotate subnet %s %s-", subnet.Name, apis.AnnotationEnabled),
			"the Subnet %s of %s has opted out of load balancing", subnet.Name, c.Name)
	}
}

func (d *diagnosis) backends(f *lb.Frontend) {
	selector := lb.NewSelector(f)
	var dropping []string
	for _, node := range d.nodes {
		if _, verdict := selector.For(node); verdict == lb.Drop && !d.From.isOutside() {
			dropping = append(dropping, node.Name)
		}
	}
	switch _, verdict := selector.For(lb.Node{}); {
	case len(f.Endpoints) == 0:
		cause := d.whyNoEndpoints(f.Address)
		d.add(doctor.Error, cause.Fix, "%s has no endpoints, so connections are refused: %s", f.Address, cause.What)
	case verdict == lb.Reject:
		var states []string
		for _, e := range f.Endpoints {
			states = append(states, stateOf(&e))
		}
		_, fix := doctor.Advise(lb.NoBackends)
		d.add(doctor.Error, fix, "every backend of %s is %s, so connections are refused", f.Address, doctor.Some(states))
	case len(dropping) > 0:
		// A Local Service is often meant for some nodes only, so this is a fault just for a named client.
		severity := doctor.Warning
		if d.From != nil {
			severity = doctor.Error
		}
		const fix = "Run a backend there, set internalTrafficPolicy: Cluster, " +
			"or run the controller with --enable-ovn-lb-prefer-local and without --strict-internal-traffic-policy."
		d.add(severity, fix,
			"%s has no backend on %s, and internalTrafficPolicy is Local, so connections from there are dropped", f.Address, doctor.Some(dropping))
	}
	if f.Steering != nil && d.From.isInside() && d.From.Subnet != "" {
		d.podAtIngressIP(f)
	}
}

func (d *diagnosis) rows() {
	fix := fixController
	if at := slices.IndexFunc(d.Findings, func(f doctor.Finding) bool { return f.Check == doctor.Controller }); at >= 0 {
		fix = "No controller leads. " + d.Findings[at].Fix
	}
	if d.Pending != "" {
		d.add(doctor.Error, fix, "OVN is not up to date; the controller has yet to %s", d.Pending)
	}
	var missing, detached []string
	for name, vpc := range d.Cluster.Switches() {
		if vpc != d.Balancer.VPC || len(d.Want.Rows) == 0 || !d.From.sees([]string{name}) {
			continue
		}
		if groups, exists := d.Switches[name]; !exists {
			missing = append(missing, name)
		} else if !slices.Contains(groups, ovn.GroupName(vpc)) {
			detached = append(detached, name)
		}
	}
	if len(missing) > 0 {
		d.add(doctor.Error, "See the Subnet's status and kube-ovn-controller's log.", "Subnet %s has no logical switch", doctor.Some(missing))
	}
	if d.Balancer.OnRouter && d.HasRouter != nil && !d.HasRouter(d.Balancer.VPC) {
		d.add(doctor.Error, "See the Vpc's status and kube-ovn-controller's log.", "VPC %s has no logical router", d.Balancer.VPC)
	}
	if len(detached) > 0 {
		d.add(doctor.Error, fix, "the group %s is not on the switch %s", ovn.GroupName(d.Balancer.VPC), doctor.Some(detached))
	}
	for _, f := range d.Balancer.Frontends {
		for _, row := range d.foreignServing(d.Balancer.VPC, f.Address) {
			d.add(doctor.Error, "Remove the VIP from that row. If it is Kube-OVN's, run kubectl ovnlb migrate.",
				"the row %s, which is not ovnlb's, has %s too, and either may take a connection", row.Name, f.Address)
		}
	}
}

// installation adds the doctor's findings that affect this owner and client.
func (d *diagnosis) installation() {
	templated := slices.ContainsFunc(d.Want.Rows, func(r *ovn.Row) bool { return r.IsTemplate() || r.IsDistributed() })
	here := func(name string) bool {
		return slices.ContainsFunc(d.nodes, func(n lb.Node) bool { return n.Name == name })
	}
	for _, finding := range d.Findings {
		relevant, severity := false, finding.Severity
		switch finding.Check {
		case doctor.NorthdLocality:
			relevant = slices.ContainsFunc(d.Want.Rows, d.lacksFeature)
		case doctor.ConntrackSkip:
			relevant = slices.Contains(finding.Owners, d.Balancer.Owner)
		case doctor.NodeChassis:
			relevant = templated && slices.ContainsFunc(finding.Nodes, here)
		case doctor.UnderlayDNAT:
			relevant = d.From != nil && slices.Contains(finding.Subnets, d.From.Subnet) &&
				!d.steered(func(f *lb.Frontend) bool { return f.Steering.Subnet == d.From.Subnet })
		case doctor.NodeDaemon:
			// A daemon's flows stay when it stops, so only the check of the node's bridge can make this an error.
			severity = doctor.Warning
			relevant = (d.From == nil || d.From.Subnet == "") && d.steered(func(f *lb.Frontend) bool {
				return slices.ContainsFunc(f.Endpoints, func(e lb.Endpoint) bool { return here(e.Node) && slices.Contains(finding.Nodes, e.Node) })
			})
		case doctor.Subnets:
			relevant = d.concernsOutside() && slices.Contains(finding.Owners, d.Balancer.Owner)
		case doctor.Announcer:
			relevant = slices.Contains(finding.Owners, d.Balancer.Owner)
			severity = d.severityOutside()
		case doctor.VipMAC:
			relevant = d.From != nil && slices.Contains(finding.Subnets, d.From.Subnet)
		default:
		}
		if relevant {
			d.add(severity, finding.Fix, "%s", finding.Message)
		}
	}
}

// lacksFeature reports whether a row sets prefer_local_backend for a family in which northd does not support it.
func (d *diagnosis) lacksFeature(row *ovn.Row) bool {
	return row.PrefersLocal() && slices.ContainsFunc(ovn.Addresses([]*ovn.Row{row}), func(address lb.Address) bool {
		support := supportFor(d.Features.PreferLocal, address.Addr())
		return support == ovn.Ignored || support == ovn.Broken
	})
}

const fixBinding = "See that the pod runs, and that ovs-ovn is ready on its node; recreating the pod plugs its port again."

func (d *diagnosis) isUnbound(port string) bool {
	if d.Observations == nil || port == "" {
		return false
	}
	binding := d.Observations.Binding(port)
	return binding.Known && binding.ChassisID == ""
}

// bindings finds a backend that is sent connections although no chassis has bound its port.
func (d *diagnosis) bindings(f Frontend) {
	for _, e := range f.reached() {
		if d.isUnbound(e.Port) {
			d.add(doctor.Error, fixBinding, "%s is a ready backend of %s, but no node has bound its port %s", e.Backend, f.Address, e.Port)
		}
	}
}

// reached returns the endpoints that some Path leads to.
func (f *Frontend) reached() []lb.Endpoint {
	if f.planned == nil {
		return nil
	}
	wanted := map[netip.AddrPort]bool{}
	for _, path := range f.Paths {
		for _, backend := range path.Backends {
			wanted[backend] = true
		}
	}
	var endpoints []lb.Endpoint
	for _, e := range f.planned.Endpoints {
		if wanted[e.Backend] {
			delete(wanted, e.Backend)
			endpoints = append(endpoints, e)
		}
	}
	return endpoints
}

func (d *diagnosis) conflicts(f Frontend) {
	for _, path := range f.Paths {
		if path.Outcome == Conflicting {
			d.add(doctor.Error, "If kubectl ovnlb plan shows no difference, this is a fault of ovnlb's: report it, with this output.",
				"the rows give %s more than one answer on %s, and OVN may take either", f.Address, doctor.Some(path.Nodes))
		}
	}
}

func (d *diagnosis) steered(meets func(*lb.Frontend) bool) bool {
	return slices.ContainsFunc(d.Balancer.Frontends, func(f lb.Frontend) bool { return f.Steering != nil && meets(&f) })
}
