package cli

import (
	"github.com/ovnlb/ovnlb/pkg/decide"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/plan"
)

// presume stands in for a southbound database that the controller reads and we cannot.
func (s *state) presume() {
	s.presumed = true
	s.inputs.Observations = decide.AssumeHealthy{Index: s.cluster}
	s.inputs.Features = inferFeatures(s.inputs.Options.Mode, s.storedRows())
}

// inferFeatures returns Abilities under which the controller would have written these rows.
func inferFeatures(mode plan.Mode, rows []*plan.Row) plan.Features {
	features := plan.Features{Watched: true, NewChassis: true, Marker: plan.Ignored}
	for _, row := range rows {
		switch {
		case row.NewerFormat() != "":
		case row.PrefersLocal():
			markSupported(&features.PreferLocal, row)
		case row.IsDistributed():
			markSupported(&features.Distributed, row)
		}
		if shape, known := row.Shape(); known && shape == plan.ShapeAnnounced {
			features.Marker = plan.Supported
		}
	}
	// Under native, only a northd that garbles IPv6 keeps that family out of the local rows.
	if mode == plan.Native && features.PreferLocal == (plan.ByFamily{IPv4: plan.Supported}) {
		features.PreferLocal.IPv6 = plan.Broken
	}
	return features
}

func markSupported(support *plan.ByFamily, row *plan.Row) {
	for _, address := range plan.Addresses([]*plan.Row{row}) {
		if address.Addr().Is6() {
			support.IPv6 = plan.Supported
		} else {
			support.IPv4 = plan.Supported
		}
	}
}

// unseenPorts is Observations that say nothing of some ports, so what the rows remember of those stands.
type unseenPorts struct {
	lb.Observations
	ports map[string]bool
}

func withoutPortsOf(observations lb.Observations, targets map[lb.Target]bool) unseenPorts {
	unseen := unseenPorts{observations, map[string]bool{}}
	for target := range targets {
		unseen.ports[target.Port] = true
	}
	return unseen
}

func (u unseenPorts) Binding(port string) lb.Binding {
	if u.ports[port] {
		return lb.Binding{}
	}
	return u.Observations.Binding(port)
}
