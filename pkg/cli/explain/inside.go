package explain

import (
	"slices"

	"github.com/ovnlb/ovnlb/pkg/doctor"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// podAtIngressIP checks the client's pod against the source ranges of a steered ingress IP.
func (d *diagnosis) podAtIngressIP(f *lb.Frontend) {
	if d.From.Port == nil || !f.Steering.Restricted {
		return
	}
	if source := addressOfFamily(d.From.Port.IPs, f.Address.Addr()); source.IsValid() {
		d.checkSource(source, f.Address.Addr(), f.Steering.PodSources)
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
