package underlay

import (
	"net/netip"
	"strings"
)

// Event is a change to one flow, as "ovs-ofctl monitor" prints it. That output lacks the priority.
type Event struct {
	// Destination is zero for a flow that is not for a single IP.
	Destination netip.Addr
	deleted     bool
	flow        printed
}

// ParseEvent reads one line of a monitor's output. It returns false for a line that is not about a flow.
func ParseEvent(line string) (Event, bool) {
	kind, rest, _ := strings.Cut(strings.TrimSpace(line), " ")
	if kind != "event=ADDED" && kind != "event=MODIFIED" && kind != "event=DELETED" {
		return Event{}, false
	}
	flow, err := parseFlow(rest)
	return Event{Destination: DestinationOf(newMatch(flow.fields...)), deleted: kind == "event=DELETED", flow: flow}, err == nil
}

// Departs reports whether the change may have made the bridge differ from want, the flows for its Destination.
func (e Event) Departs(want Table) bool {
	for _, priority := range []string{priorityAddress, priorityDrop, priorityAdmit} {
		actions, wanted := want[newMatch(append(e.flow.fields, priority)...)]
		if wanted {
			return e.deleted || e.flow.effect() != actions
		}
	}
	return e.flow.isOurs() && !e.deleted
}

// DestinationOf returns the IP that a flow is for, or zero.
func DestinationOf(match Match) netip.Addr { return readMatch(match).to.Addr() }

// Filter returns the ovs-ofctl match that selects the flows for an IP.
func Filter(ip netip.Addr) string { return strings.Join(ipMatch(ip), ",") }
