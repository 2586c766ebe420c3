package ovn

import (
	"strings"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// AssumeHealthy is the Observations of a cluster in which no health check has failed and every
// port is where its IP object says. It stands in for a southbound database that cannot be read.
type AssumeHealthy struct {
	// Index must not change while it is in use.
	Index cluster.Index
}

// Health implements lb.Observations.
func (AssumeHealthy) Health() lb.Health { return lb.HealthLive }

// Result implements lb.Observations.
func (AssumeHealthy) Result(lb.Target) lb.CheckResult { return lb.Unprobed }

// Binding implements lb.Observations.
func (h AssumeHealthy) Binding(port string) lb.Binding {
	node, _ := strings.CutPrefix(port, lb.JoinPort(""))
	if p := cluster.Get[*cluster.SwitchPort](h.Index, cluster.Name{Name: port}); p != nil {
		node = p.Node
	}
	chassis, found := h.Index.Topology().OfNode(node)
	return lb.Binding{Known: found, ChassisID: chassis.ChassisID}
}
