package resolve

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// probeSite is where a rule's backend can be probed.
type probeSite struct {
	// port has the backend's address. For a floating address that is its present holder.
	port   *cluster.SwitchPort
	node   string
	source netip.Addr
	// report is nil until the controller has made the node's NodeCheck.
	report *cluster.NodeCheck
	// migrating means that the VM may be on either of two nodes, and so that neither can judge it.
	migrating bool
}

// findProbeSites finds the node of each of a rule's usable backends, and takes out those whose node is not ready.
func (r *resolution) findProbeSites() {
	r.timing = r.Index.Options().CheckTiming
	r.overProbed = len(r.backends)*len(r.request.Ports) > lb.MaxProbes
	for i := range r.backends {
		b := &r.backends[i]
		if b.state > lb.Draining {
			continue
		}
		node := b.node
		if port := cmp.Or(b.port, r.holderOf(b)); port != nil {
			b.site = r.siteOf(b, port)
			node = b.site.node
		}
		if n := cluster.Get[*cluster.Node](r.Index, cluster.Name{Name: node}); n != nil && n.NotReady {
			b.state = lb.NotReady
		}
	}
}

// holderOf returns the port that holds a floating address in the owner's VPC, or nil.
func (r *resolution) holderOf(b *backend) *cluster.SwitchPort {
	if b.port != nil || b.onHost || b.Pod != "" {
		return nil
	}
	for _, name := range r.Observations.Holders(b.IP) {
		if port := cluster.Get[*cluster.SwitchPort](r.Index, cluster.Name{Name: name}); port != nil && r.vpcOf(port) == r.out.VPC {
			return port
		}
	}
	return nil
}

func (r *resolution) siteOf(b *backend, port *cluster.SwitchPort) *probeSite {
	binding := r.Observations.Binding(port.Name)
	site := &probeSite{port: port, node: cmp.Or(b.node, port.Node), migrating: binding.Migrating || !r.launchers[b.IP].expires.IsZero()}
	if chassis, bound := r.topology.WithID(binding.ChassisID); bound && r.Index.Lookup(cluster.KindNode, cluster.Name{Name: chassis.Name}) != nil {
		site.node = chassis.Name
	}
	site.report = cluster.Get[*cluster.NodeCheck](r.Index, cluster.Name{Name: site.node})
	if subnet := r.subnetOf(port); subnet != nil {
		// OVN always answers for its own router port, where a physical gateway may be down.
		sources := slices.Concat(subnet.U2OIPs, subnet.Gateways)
		if at := slices.IndexFunc(sources, func(ip netip.Addr) bool { return ip.Is4() == b.IP.Is4() }); at >= 0 {
			site.source = sources[at]
		}
	}
	return site
}

// checkHealth takes a rule's endpoint out if it does not run or fails its check. While that is not known, the state
// stored in the rows applies.
func (d *draft) checkHealth(e *lb.Endpoint, b *backend, protocol lb.Protocol) {
	target := targetOf(e, protocol)
	wasUnhealthy := d.stored.Unhealthy[target]
	// Kubernetes says whether a selected pod runs. Of a listed one, only its port's binding does.
	followsBinding := d.request.Rule.Selector == nil && b.port != nil && d.observations.State() != lb.SouthboundOff
	if followsBinding && d.isStopped(b, target) {
		e.State = lb.Gone
		return
	}
	var health lb.Health
	if d.request.Rule.HealthChecked() {
		health = d.healthOf(b, target)
		e.Health = &health
	}
	switch {
	case health.Result == lb.Failed || health.Result == lb.Pending && wasUnhealthy:
		e.State = lb.Failing
	case followsBinding && wasUnhealthy && health.Result != lb.Passing && !d.observations.Binding(target.Port).Known:
		// It may be out because it was stopped, and nothing shows that it runs again.
		e.State = lb.Gone
	case health.Result == lb.Unchecked:
		d.out.Problems.Addf(lb.HealthCheckLacking, "backends are served without a health check where %s", health.Reason)
		return
	default:
		return
	}
	d.out.Unhealthy = append(d.out.Unhealthy, target)
}

// keepFailure remembers that a backend which is not ready had failed, so that it must pass before it comes back.
func (d *draft) keepFailure(e *lb.Endpoint, protocol lb.Protocol) {
	if target := targetOf(e, protocol); d.request.Rule.HealthChecked() && d.stored.Unhealthy[target] {
		d.out.Unhealthy = append(d.out.Unhealthy, target)
	}
}

// targetOf names no logical port for a floating address. So its verdict follows it when it moves to another port.
func targetOf(e *lb.Endpoint, protocol lb.Protocol) lb.Target {
	return lb.Target{Port: e.Port, Address: lb.Address{AddrPort: e.Backend, Protocol: protocol}}
}

// isStopped reports whether no node runs a listed backend's port.
func (d *draft) isStopped(b *backend, target lb.Target) bool {
	binding := d.observations.Binding(b.port.Name)
	node := d.observations.Binding(lb.JoinPort(b.port.Node))
	// If the node's own port is bound, the database is not being rebuilt, so a port that it lacks does not exist.
	if binding.ChassisID != "" || !binding.Known && node.ChassisID == "" {
		return false
	}
	d.out.Problems.Addf(lb.BackendGone, "spec.endpoints: %s is not used, because no node runs its port %s", b.IP, b.port.Name)
	// If the node's own port is unbound too, the backend itself may be healthy. It is then not recorded as
	// unhealthy, so that it can come back without passing a probe.
	if unbound := node.Known && node.ChassisID == ""; d.stored.Unhealthy[target] || !unbound {
		d.out.Unhealthy = append(d.out.Unhealthy, target)
	}
	return true
}

// healthOf adds a backend's check to the owner's, and returns the verdict on it.
func (d *draft) healthOf(b *backend, target lb.Target) lb.Health {
	if b.site == nil && d.observations.State() == lb.SouthboundStale && d.stored.Unhealthy[target] {
		return lb.Health{Result: lb.Pending, Reason: "the southbound database, which knows the address's holder, is away"}
	}
	if why := d.whyUnchecked(b, target.Address.Protocol); why != "" {
		return lb.Health{Result: lb.Unchecked, Reason: why}
	}
	site := b.site
	if site.migrating {
		return lb.Health{Result: lb.Pending, Reason: "it is migrating"}
	}
	check := d.checkOf(site, target.Address)
	remember(&d.out.Checks, check, site.node)
	report := cmp.Or(site.report, &cluster.NodeCheck{})
	health, listed := report.Checks[check]
	switch {
	case !listed && report.Full:
		return lb.Health{Result: lb.Unchecked, Reason: "node " + site.node + " has no room for more checks"}
	case !report.Reported:
		d.out.Problems.Addf(lb.HealthCheckLacking, "backends on node %s stay in or out as they are, because no daemon there has reported", site.node)
		return lb.Health{Result: lb.Pending, Reason: "no daemon has reported"}
	case !listed:
		return lb.Health{Result: lb.Pending}
	}
	return health
}

// whyUnchecked returns "" for a backend that can be probed.
func (d *draft) whyUnchecked(b *backend, protocol lb.Protocol) string {
	switch site := b.site; {
	case d.timing == lb.Timing{}:
		return "the controller has --enable-health-checks=false"
	case d.overProbed:
		return fmt.Sprintf("backends times ports is more than %d", lb.MaxProbes)
	case protocol == lb.SCTP && d.tuning.Probe.Port == 0:
		return "the protocol is SCTP, and no annotation names a TCP port to probe"
	case site == nil:
		return "no Kube-OVN port of this namespace is known to have the address"
	case site.node == "" || site.port.MAC == lb.MAC{}:
		return "the IP object has no node or no MAC"
	case !site.source.IsValid():
		return "the Subnet " + site.port.Subnet + " has no gateway address to probe from"
	}
	return ""
}

func (d *draft) checkOf(site *probeSite, backend lb.Address) lb.Check {
	spec := d.tuning.Probe
	check := lb.Check{
		Port: site.port.Name, MAC: site.port.MAC, Source: site.source,
		Backend: netip.AddrPortFrom(backend.Addr(), cmp.Or(spec.Port, backend.Port())),
	}
	check.Timing = lb.Timing{
		Period: cmp.Or(spec.Period, d.timing.Period), Timeout: cmp.Or(spec.Timeout, d.timing.Timeout),
		SuccessThreshold: cmp.Or(spec.SuccessThreshold, d.timing.SuccessThreshold),
		FailureThreshold: cmp.Or(spec.FailureThreshold, d.timing.FailureThreshold),
	}
	switch {
	case backend.Protocol == lb.UDP && spec.Port == 0:
		check.Kind = lb.ProbeUDP
	case spec.HTTP != nil:
		check.Kind, check.HTTP = lb.ProbeHTTP, *spec.HTTP
	default:
		check.Kind = lb.ProbeTCP
	}
	return check
}
