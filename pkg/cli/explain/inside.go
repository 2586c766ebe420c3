package explain

import (
	"slices"

	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/doctor"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// podAtIngressIP warns if a steered ingress IP may not work from the client's pod. The cluster IP always does.
func (d *diagnosis) podAtIngressIP(f *lb.Frontend) {
	subnet := f.Steering.Subnet
	_, routed := d.routerMAC(subnet)
	switch {
	case d.From.Subnet != subnet && f.Steering.Restricted:
		d.add(doctor.Warning, "Use the cluster IP from pods.", "%s has source ranges, so only the switch %s balances it", f.Address, subnet)
	case d.From.Subnet == subnet && routed && f.Steering.Announcer == "":
		d.add(doctor.Warning, "Use the cluster IP from pods, or annotate the Subnet with "+apis.AnnotationMarker+"=true.",
			"the Subnet %s has a router port and no announcing-node marker, so its pods' frames for %s can miss the backend", subnet, f.Address)
		d.report.skip(CheckPipeline, "a frame for %s has the announcing node's MAC, and is not followed over the wire", f.Address)
	}
}

// remainder records a fault or a Gap for connections that were not followed to a backend, so they do not pass as fine.
func (d *diagnosis) remainder() {
	if len(d.report.LeftOut) > 0 {
		d.report.skip(CheckHost, "what OVN does not balance is kube-proxy's")
	}
	if !d.From.isInside() || len(d.faults) > 0 {
		return
	}
	usable := func(f Frontend) bool {
		return d.From.Port == nil || addressOfFamily(d.From.Port.IPs, f.address.Addr()).IsValid()
	}
	if len(d.report.Frontends) > 0 && !slices.ContainsFunc(d.report.Frontends, usable) {
		d.add(doctor.Error, "Give the Service the client's family too, or run the client in a dual-stack Subnet.",
			"%s has no address of the family of %s", d.From.Name, d.report.Frontends[0].Address)
	}
	for _, f := range d.report.Frontends {
		switch outcome := f.Paths[0].Outcome; outcome {
		case Unbalanced:
			d.report.skip(CheckHost, "OVN does not balance %s for this client, and routes it like any other address", f.Address)
		case Refused, Dropped:
			d.add(doctor.Error, "-o wide shows the rows, and why each backend is left out.", "connections to %s are %s", f.Address, outcome)
		default:
		}
	}
}
