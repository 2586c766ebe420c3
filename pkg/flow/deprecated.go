package flow

import (
	"github.com/ovnlb/ovnlb/pkg/decide"
	"github.com/ovnlb/ovnlb/pkg/source"
)

// Build plans the flows of a node, without knowing what it had before.
//
// Deprecated: Use a Planner, which keeps the flows of a refused Service.
func Build(c *source.Cluster, host Host) Plan {
	p := NewPlanner(host.Node, decide.Unlocked(c))
	p.Update(Changes{All: true})
	for _, service := range p.services {
		service.uid = "" // Only a Planner reads signatures back.
	}
	return p.Plan(host)
}
