package explain

import (
	"net/netip"
	"slices"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/doctor"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// concernsOutside reports whether the Question includes the way in from outside the cluster.
func (d *diagnosis) concernsOutside() bool {
	if d.From.isInside() {
		return false
	}
	asksClusterIP := slices.Contains(d.request.VIPs, cluster.VIP{IP: d.Only.Addr(), Origin: lb.ClusterIP})
	return !asksClusterIP || d.From.isOutside()
}

// severityOutside returns the severity of a fault that affects only outside clients.
func (d *diagnosis) severityOutside() doctor.Severity {
	if d.concernsOutside() {
		return doctor.Error
	}
	return doctor.Warning
}

// severityOfSteering rates backends that cannot serve outside clients. They do no harm while another node announces.
func (d *diagnosis) severityOfSteering() doctor.Severity {
	entersOVN := func(f Frontend) bool {
		announcers := d.Announcing[f.address.Addr()].Nodes
		return len(announcers) > 0 && !slices.ContainsFunc(announcers, func(node string) bool { return !slices.Contains(f.Entries, node) })
	}
	if d.From.isOutside() && len(d.report.LeftOut) == 0 && slices.ContainsFunc(d.report.Frontends, entersOVN) {
		return doctor.Warning
	}
	return d.severityOutside()
}

// whyNotSteered returns a Problem's message, after the reason that the ingress IP was left to the host.
func (d *diagnosis) whyNotSteered(p lb.Problem) string {
	if p.Reason == lb.NodeCannotServe && len(d.report.LeftOut) > 0 {
		return d.report.LeftOut[0] + "; " + p.Message
	}
	return p.Message
}

// exposure follows each address from outside the cluster to where OVN or the host takes it.
func (d *diagnosis) exposure() {
	if !d.concernsOutside() {
		return
	}
	exposed := d.Balancer.OnRouter
	if exposed {
		d.gateway()
	}
	for _, vip := range d.request.VIPs {
		if (vip.Origin == lb.IngressIP || vip.Origin == lb.ExternalIP) && d.covers(vip.IP) {
			exposed = true
			d.entry(vip)
			d.sourceRanges(vip)
		}
	}
	if !exposed && d.From.isOutside() {
		d.add(doctor.Error, "From outside, use an ingress IP of a LoadBalancer Service, a node port or a RouterLBRule.",
			"this address of %s exists only for the pods of its VPC", d.Balancer.Owner)
	}
}

// entry checks that the node which announces an IP lets its traffic in.
func (d *diagnosis) entry(vip cluster.VIP) {
	announcing, known := d.Announcing[vip.IP]
	if !known {
		announcing.Unknown = "nothing says how " + vip.IP.String() + " is routed to a node"
	}
	if announcing.Unknown != "" {
		d.report.skip(CheckAnnouncer, "%s", announcing.Unknown)
	}
	steered := false
	for _, f := range d.report.Frontends {
		if f.address.Addr() != vip.IP || f.Locality != lb.Steered.String() {
			continue
		}
		steered = true
		for _, node := range announcing.Nodes {
			if len(f.Entries) > 0 && !slices.Contains(f.Entries, node) {
				d.add(doctor.Error, "Check the MetalLB speaker's log. If that node no longer announces, delete its ServiceL2Status.",
					"MetalLB says that %s announces %s, but it has no backend, so it drops outside traffic", node, f.Address)
			}
		}
	}
	if !steered {
		d.report.skip(CheckHost, "outside traffic for %s is kube-proxy's", vip.IP)
	}
}

func (d *diagnosis) sourceRanges(vip cluster.VIP) {
	if d.request.Service == nil || vip.Origin != lb.IngressIP {
		return
	}
	ranges := d.request.Service.SourcesFor(vip.IP)
	source := netip.Addr{}
	if d.From.isOutside() {
		source = d.From.Source
	}
	switch {
	case len(ranges) == 0:
	case !source.IsValid():
		d.report.skip(CheckRanges, "only some sources are let in; name one with --from outside/ADDRESS")
	case source.Is4() == vip.IP.Is4():
		d.checkSource(source, vip.IP, ranges)
	}
}

func (d *diagnosis) checkSource(source, vip netip.Addr, ranges []netip.Prefix) {
	if lb.Contains(ranges, source) {
		return
	}
	var texts []string
	for _, r := range ranges {
		texts = append(texts, r.String())
	}
	d.add(doctor.Error, "Add the client's range to spec.loadBalancerSourceRanges.",
		"%s is outside the loadBalancerSourceRanges of %s, which are %s", source, vip, doctor.Some(texts))
}
