package underlay

import (
	"net/netip"

	"github.com/ovnlb/ovnlb/pkg/node/openflow"
)

// Event is a change to one flow, as "ovs-ofctl monitor" prints it.
type Event struct {
	// Destination is zero for a flow that is not for a single IP.
	Destination netip.Addr
	flow        openflow.Flow
}

// ParseEvent reads one line of a monitor's output. It returns false for a line that is not about a flow.
func ParseEvent(line string) (Event, bool) {
	flow, err := openflow.Parse(line)
	isChange := flow.Event == openflow.Added || flow.Event == openflow.Modified || flow.Event == openflow.Deleted
	return Event{DestinationOf(openflow.NewMatch(flow.Fields...)), flow}, err == nil && isChange
}

// Departs reports whether the change may have made the bridge differ from want, the flows for its Destination.
func (e Event) Departs(want openflow.Table) bool {
	deleted := e.flow.Event == openflow.Deleted
	for _, priority := range []string{priorityAddress, priorityDrop, priorityAdmit} {
		actions, wanted := want[openflow.NewMatch(append(e.flow.Fields, priority)...)]
		if wanted {
			return deleted || e.flow.Effect() != actions
		}
	}
	return e.flow.IsOurs() && !deleted
}

// DestinationOf returns the IP that a flow is for, or zero.
func DestinationOf(match openflow.Match) netip.Addr { return readMatch(match).to.Addr() }
