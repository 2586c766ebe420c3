package ovn

import (
	"cmp"
	"strings"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

// While the southbound database is unreachable, OVN's features and port bindings are unknown, which is no reason to
// rewrite a row. So each address keeps the rendering that it has, and each mapped port counts as bound.

// asStored returns the Environment under which an owner's stored rows were written, as far as they show it.
func (env Environment) asStored(b *lb.Balancer, rows []*Row) Environment {
	env.renderings, env.Features.Marker = map[lb.Address]Rendering{}, Ignored
	mapped := map[string]bool{}
	for _, row := range servingRows(rows) {
		shape, _ := row.Shape()
		if shape == ShapeAnnounced {
			env.Features.Marker = Supported
		}
		for key := range row.VIPs {
			if address := row.addressOf(key); env.renderings[address] != RenderNative {
				env.renderings[address] = cmp.Or(shape.Info().Rendering, RenderKeyed)
			}
		}
		for _, mapping := range row.Mappings {
			port, _, _ := strings.Cut(mapping, ":")
			mapped[port] = true
		}
	}

	observed := lb.Observed{Southbound: lb.SouthboundStale, Bindings: map[string]string{}}
	for i := 0; i < len(b.Frontends) && len(mapped) > 0; i++ {
		for _, e := range b.Frontends[i].Endpoints {
			chassis, _ := env.Topology.OfNode(e.Node)
			for _, port := range []string{e.Port, lb.JoinPort(e.Node)} {
				if mapped[port] {
					observed.Bindings[port] = chassis.ChassisID
				}
			}
		}
	}
	env.Observations = observed
	return env
}

// keepRendering overrides the Choice for a stored address while the southbound database is unreachable.
func (p *planner) keepRendering(f *frontend) {
	stored, isStored := p.renderings[f.Address]
	if !isStored || p.Mode == lb.ModeTemplate {
		return
	}
	fits := stored == RenderNative && f.choice.Behaviour == LocalFirst || stored == RenderDistributed && f.choice.Behaviour == LocalOnly
	if !fits {
		stored = RenderKeyed
	}
	if stored != f.choice.Rendering {
		f.choice.Rendering, f.choice.Why = stored, WhyNoSouthbound
	}
}
