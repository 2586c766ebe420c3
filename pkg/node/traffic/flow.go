package traffic

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

// Flow is a flow that sends the new connections of a VIP to a group. Each logical switch and router has its own.
type Flow struct {
	// VIP has no port if the flow is for clients that affinity has pinned. OVN matches those by IP and backend.
	VIP      lb.Address
	Datapath uint64
	Group    uint32
	// Connections are those between the last two readings.
	Connections uint64
	// Replaced marks a flow that has gone since the last reading, and may have taken connections with it.
	Replaced bool

	cookie, packets, idleSeconds uint64
}

// recentSeconds outlasts the datapath's cache. While a flow is cached, its counter and its group's grow at different moments.
const recentSeconds = 12

// parseFlow reads a line of "ovs-ofctl dump-flows", if that is a VIP's flow. match identifies the flow.
func parseFlow(line string) (flow Flow, match string, ok bool) {
	head, actions, _ := strings.Cut(strings.TrimSpace(line), " actions=")
	_, group, chooses := strings.Cut(actions, "group:")
	if !chooses {
		return Flow{}, "", false
	}
	var ip netip.Addr
	var port uint64
	for item := range strings.FieldsFuncSeq(head, isSeparator) {
		switch key, value, _ := strings.Cut(item, "="); key {
		case "cookie":
			flow.cookie = number(value)
		case "table":
			match = value
		case "n_packets":
			flow.packets = number(value)
		case "idle_age":
			flow.idleSeconds = number(value)
		case "metadata":
			flow.Datapath = number(value)
		case "nw_dst", "ipv6_dst":
			ip, _ = netip.ParseAddr(value) // A prefix does not parse, and is not a VIP.
		case "udp", "udp6":
			flow.VIP.Protocol = lb.UDP
		case "sctp", "sctp6":
			flow.VIP.Protocol = lb.SCTP
		case "tp_dst":
			port = number(value)
		case "reg1":
			// From OVN 26.03 on, this register holds the protocol and then the port.
			if both, found := strings.CutSuffix(value, "/0xffffff"); found {
				flow.VIP.Protocol, port = protocolOf(number(both)>>16), number(both)&0xffff
			}
		}
	}
	flow.VIP.AddrPort, flow.Group = netip.AddrPortFrom(ip, uint16(port)), uint32(number(group))
	return flow, match + head[strings.LastIndex(head, " ")+1:], ip.IsValid()
}

// GroupsFor returns, sorted, the groups that the flows in a dump use for an address's clients that are not pinned.
func GroupsFor(dump string, address lb.Address) []uint32 {
	var groups []uint32
	for line := range strings.Lines(dump) {
		if flow, _, ok := parseFlow(line); ok && flow.VIP == address {
			groups = append(groups, flow.Group)
		}
	}
	slices.Sort(groups)
	return slices.Compact(groups)
}

func protocolOf(ipProtocol uint64) lb.Protocol {
	switch ipProtocol {
	case 17:
		return lb.UDP
	case 132:
		return lb.SCTP
	}
	return lb.TCP
}

// FlowMeter follows the VIPs' flows on one bridge. It forgets those that are not used. The zero value is ready to use.
type FlowMeter struct {
	flows map[string]Flow
}

// Read takes the lines of a dump from each. It returns the flows that were replaced, and all that can have added
// to a group's counters since the last reading. The first reading only sets the starting point.
func (m *FlowMeter) Read(each func(visit func(line string)) error) ([]Flow, error) {
	flows := map[string]Flow{}
	err := each(func(line string) {
		// A new flow may have had packets that only its group has counted so far.
		if flow, match, ok := parseFlow(line); ok && (flow.packets > 0 || flow.idleSeconds <= recentSeconds) {
			flows[match] = flow
		}
	})
	if err != nil {
		return nil, err
	}
	earlier := m.flows
	m.flows = flows
	if earlier == nil {
		return nil, nil
	}
	var active []Flow
	for match, before := range earlier {
		now := flows[match]
		if before.packets > 0 && (now.packets < before.packets || now.cookie != before.cookie || now.Group != before.Group) {
			before.Connections, before.Replaced = 0, true
			active = append(active, before)
		}
	}
	for match, now := range flows {
		// ovn-controller either deletes a flow and adds its successor, or overwrites it, which keeps the count. Both leave
		// a young flow, so only a count that fell is known to have restarted. This can count too few, but never too many.
		now.Connections = now.packets
		if before := earlier[match]; now.packets >= before.packets {
			now.Connections -= before.packets
		}
		flows[match] = now
		if now.Connections+earlier[match].Connections > 0 || now.idleSeconds <= recentSeconds {
			active = append(active, now)
		}
	}
	return active, nil
}

// VIP is one of an owner's addresses.
type VIP struct {
	Owner   lb.Owner
	Address lb.Address
	// Pins means that the owner's affinity pins clients.
	Pins bool
}

// VIPs finds the addresses that a flow may count.
type VIPs map[netip.Addr][]VIP

// Add adds an address.
func (v VIPs) Add(vip VIP) { v[vip.Address.Addr()] = append(v[vip.Address.Addr()], vip) }

// Of returns several if VPCs have the same address, or if the flow is for pinned clients and its IP has several ports.
func (v VIPs) Of(flow Flow) []VIP {
	return slices.DeleteFunc(slices.Clone(v[flow.VIP.Addr()]), func(vip VIP) bool {
		if flow.VIP.Port() == 0 {
			return !vip.Pins
		}
		return vip.Address != flow.VIP
	})
}

// Owners returns the distinct owners of some addresses, sorted.
func Owners(vips []VIP) []lb.Owner {
	var owners []lb.Owner
	for _, vip := range vips {
		owners = append(owners, vip.Owner)
	}
	slices.SortFunc(owners, lb.Owner.Compare)
	return slices.Compact(owners)
}
