package ovn

import (
	"net/netip"
	"strings"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// AssumeHealthy is the Observations of a cluster in which every
// port is where its IP object says. It stands in for a southbound database that cannot be read.
type AssumeHealthy struct {
	// Index must not change while it is in use.
	Index cluster.Index
}

// State implements lb.Observations.
func (AssumeHealthy) State() lb.SouthboundState { return lb.SouthboundLive }

// Holders implements lb.Observations.
func (AssumeHealthy) Holders(netip.Addr) []string { return nil }

// Binding implements lb.Observations.
func (h AssumeHealthy) Binding(port string) lb.Binding {
	node, _ := strings.CutPrefix(port, lb.JoinPort(""))
	if p := cluster.Get[*cluster.SwitchPort](h.Index, cluster.Name{Name: port}); p != nil {
		node = p.Node
	}
	chassis, found := h.Index.Topology().OfNode(node)
	return lb.Binding{Known: found, ChassisID: chassis.ChassisID}
}
