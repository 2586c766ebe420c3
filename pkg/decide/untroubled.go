package decide

import (
	"strings"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/object"
)

// Untroubled is the Observations of a cluster in which no health check has failed and every
// port is where its IP object says. It stands in for a southbound database that cannot be read.
type Untroubled struct {
	// Index must not change while it is in use.
	Index object.Index
}

// Health implements lb.Observations.
func (Untroubled) Health() lb.Health { return lb.HealthLive }

// Result implements lb.Observations.
func (Untroubled) Result(lb.Target) lb.CheckResult { return lb.Unprobed }

// Binding implements lb.Observations.
func (u Untroubled) Binding(port string) lb.Binding {
	node, _ := strings.CutPrefix(port, lb.NodePort(""))
	if p := object.Get[*object.Port](u.Index, object.Name{Name: port}); p != nil {
		node = p.Node
	}
	site, found := u.Index.Topology().Site(node)
	return lb.Binding{Known: found, Chassis: site.Chassis}
}
