package cli

import (
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/ovn"
)

// inferSouthbound infers from the stored rows what the controller reads from the southbound database, when we cannot reach it.
func (s *planner) inferSouthbound() {
	s.inferred = true
	s.cluster.SetChassis(ovn.NodelessChassis(s.mirror.Stored(ovn.ClusterOwner())), nil)
	s.inputs.Observations = ovn.AssumeHealthy{Index: s.cluster}
	s.inputs.Features = inferFeatures(s.inputs.Options.Mode, s.storedRows())
}

// inferFeatures returns the Features under which the controller would have written these rows.
func inferFeatures(mode lb.Mode, rows []*ovn.Row) ovn.Features {
	features := ovn.Features{Watched: true, NewChassis: true, Marker: ovn.Ignored}
	for _, row := range rows {
		switch {
		case row.NewerFormat() != "":
		case row.PrefersLocal():
			markSupported(&features.PreferLocal, row)
		case row.IsDistributed():
			markSupported(&features.Distributed, row)
		}
		if shape, known := row.Shape(); known && shape == ovn.ShapeAnnounced {
			features.Marker = ovn.Supported
		}
	}
	// Under native, IPv6 is missing from the prefer_local_backend rows only if northd's support for it is broken.
	if mode == lb.ModeNative && features.PreferLocal == (ovn.ByFamily{IPv4: ovn.Supported}) {
		features.PreferLocal.IPv6 = ovn.Broken
	}
	return features
}

func markSupported(support *ovn.ByFamily, row *ovn.Row) {
	for _, address := range ovn.Addresses([]*ovn.Row{row}) {
		if address.Addr().Is6() {
			support.IPv6 = ovn.Supported
		} else {
			support.IPv4 = ovn.Supported
		}
	}
}

// hiddenBindings hides the bindings of some ports, so that the health recorded in the rows applies to their backends.
type hiddenBindings struct {
	lb.Observations
	ports map[string]bool
}

func hideBindings(observations lb.Observations, targets map[lb.Target]bool) hiddenBindings {
	hidden := hiddenBindings{observations, map[string]bool{}}
	for target := range targets {
		hidden.ports[target.Port] = true
	}
	return hidden
}

func (u hiddenBindings) Binding(port string) lb.Binding {
	if u.ports[port] {
		return lb.Binding{}
	}
	return u.Observations.Binding(port)
}
