package cli

import (
	"github.com/ovnlb/ovnlb/pkg/decide"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/plan"
)

// presume stands in for a southbound database that the controller reads and we cannot.
func (s *state) presume() {
	s.presumed = true
	s.world.Observations = decide.Untroubled{Index: s.cluster}
	s.world.Abilities = inferAbilities(s.world.Options.Mode, s.storedRows())
}

// inferAbilities returns Abilities under which the controller would have written these rows.
func inferAbilities(mode plan.Mode, rows []*plan.Row) plan.Abilities {
	abilities := plan.Abilities{Watched: true, NewChassis: true, Marker: plan.Ignored}
	for _, row := range rows {
		switch {
		case row.NewerFormat() != "":
		case row.PrefersLocal():
			honour(&abilities.PreferLocal, row)
		case row.IsDistributed():
			honour(&abilities.Distributed, row)
		}
		if shape, known := row.Shape(); known && shape == plan.ShapeAnnounced {
			abilities.Marker = plan.Honoured
		}
	}
	// Under native, only a northd that garbles IPv6 keeps that family out of the local rows.
	if mode == plan.Native && abilities.PreferLocal == (plan.ByFamily{IPv4: plan.Honoured}) {
		abilities.PreferLocal.IPv6 = plan.Garbled
	}
	return abilities
}

func honour(support *plan.ByFamily, row *plan.Row) {
	for _, address := range plan.Addresses([]*plan.Row{row}) {
		if address.Addr().Is6() {
			support.IPv6 = plan.Honoured
		} else {
			support.IPv4 = plan.Honoured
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
