package resolve

import (
	"net/netip"
	"slices"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// findProbes gives each backend that has a port the source of its health checks.
// A backend that is not ready counts too, so that its Subnet keeps its probe Vip.
func (r *resolution) findProbes() {
	checkable := func(p cluster.ServicePort) bool { return p.Protocol != lb.SCTP }
	if len(r.won) == 0 || !slices.ContainsFunc(r.request.Ports, checkable) {
		return
	}
	r.overProbed = len(r.backends)*len(r.request.Ports) > lb.MaxProbes
	if r.overProbed {
		return
	}
	for i := range r.backends {
		b := &r.backends[i]
		if b.port == nil {
			continue
		}
		r.out.ProbeSubnets = insert(r.out.ProbeSubnets, b.port.Subnet)
		vip := cluster.ProbeVip(r.Index, b.port.Subnet)
		if vip == nil {
			continue
		}
		at := slices.IndexFunc(vip.IPs, func(ip netip.Addr) bool { return ip.Is4() == b.IP.Is4() })
		if at >= 0 {
			b.probe = &lb.Probe{Subnet: b.port.Subnet, Source: vip.IPs[at]}
		}
	}
}

// checkHealth takes a rule's endpoint out if it fails its check or does not run. Where the southbound database has no
// result for it, the state stored in the rows applies.
func (d *draft) checkHealth(e *lb.Endpoint, b *backend, protocol lb.Protocol) {
	if d.request.Rule.HealthChecked() {
		e.Probe = d.probeOf(b, protocol)
	}
	if b.port == nil || d.observations.Health() == lb.HealthOff {
		return
	}
	target := lb.Target{Port: e.Port, Address: lb.Address{AddrPort: e.Backend, Protocol: protocol}}
	wasUnhealthy := d.stored.Unhealthy[target]

	// Kubernetes says whether a selected pod runs. Of a listed one, only its port's binding does.
	if d.request.Rule.Selector == nil {
		binding := d.observations.Binding(e.Port)
		node := d.observations.Binding(lb.JoinPort(b.port.Node))
		// If the node's own port is bound, the database is not being rebuilt, so a port that it lacks does not exist.
		stopped := binding.ChassisID == "" && (binding.Known || node.ChassisID != "")
		if stopped {
			d.out.Problems.Addf(lb.BackendGone, "spec.endpoints: %s is not used, because no node runs its port %s", b.IP, e.Port)
		}
		if stopped || !binding.Known && wasUnhealthy {
			e.State = lb.Gone
			// If the node's own port is unbound too, the backend itself may be healthy. It is then not recorded as
			// unhealthy, so that it can come back without passing a probe.
			if unbound := node.Known && node.ChassisID == ""; wasUnhealthy || !unbound {
				d.out.Unhealthy = append(d.out.Unhealthy, target)
			}
			return
		}
	}
	if e.Probe == nil {
		return
	}
	if result := d.observations.Result(target); result == lb.Fails || result == lb.Unprobed && wasUnhealthy {
		e.State = lb.Failing
		d.out.Unhealthy = append(d.out.Unhealthy, target)
	}
}

// probeOf returns nil, and says why, for a backend that cannot be checked. Such a backend keeps getting traffic.
func (d *draft) probeOf(b *backend, protocol lb.Protocol) *lb.Probe {
	lacks := func(format string, args ...any) { d.out.Problems.Addf(lb.HealthCheckLacking, format, args...) }
	switch health := d.observations.Health(); {
	case health == lb.HealthOff:
		lacks("backends are not health-checked, because the controller has no --ovn-sb-addr")
	case d.overProbed:
		lacks("backends are not health-checked, because backends times ports is more than %d", lb.MaxProbes)
	case protocol == lb.SCTP:
		lacks("SCTP ports are not health-checked, because OVN cannot probe them")
	case b.port == nil:
		lacks("backends without a Kube-OVN port in this namespace are not health-checked")
	case b.probe == nil:
		lacks("backends in Subnet %s are not health-checked until Kube-OVN gives its Vip a probe address", b.port.Subnet)
	case health == lb.HealthStale:
		lacks("the results of health checks are not being read, because the southbound database is unreachable")
		return b.probe
	default:
		return b.probe
	}
	return nil
}
