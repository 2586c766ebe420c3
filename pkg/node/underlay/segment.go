package underlay

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/node/integration"
	"github.com/ovnlb/ovnlb/pkg/node/openflow"
)

// Kube-OVN's daemon has its own flows at 10000 and deletes any at 10001. It also parses and rewrites
// ours every 15 s. It exits on an action that it cannot parse, and drops a match field that it does
// not know, such as nw_frag. So these flows must use only fields and actions that it knows.
const (
	priorityAddress = "priority=10002"
	priorityDrop    = "priority=10003"
	priorityAdmit   = "priority=10004"

	actionLocal = "LOCAL"
	// actionReassemble commits nothing, so the zone only keeps these fragments apart from others.
	actionReassemble = "ct(table=0,zone=65011)"
)

// afterHandshake matches every TCP segment but a connection's first.
const afterHandshake = "tcp_flags=+ack"

// segment is one VLAN of one bridge.
type segment struct {
	Bridge
	network
	table openflow.Table
}

// add adds one flow for each uplink.
func (seg segment) add(actions openflow.Actions, priority string, fields ...string) {
	for _, uplink := range seg.Uplinks {
		seg.table[openflow.NewMatch(slices.Concat(fields, []string{priority, vlanMatch(seg.vlan), fmt.Sprintf("in_port=%d", uplink)})...)] = actions
	}
}

// admit applies actions to the frames for an address that have a host MAC as destination and an allowed source.
func (seg segment) admit(e entry, own lb.MAC, actions openflow.Actions, more ...string) {
	sources := e.sources
	if len(sources) == 0 {
		sources = []netip.Prefix{{}}
	}
	for _, from := range sources {
		seg.add(actions, priorityAdmit, slices.Concat(portMatch(e.address), sourceMatch(from), macMatch(own), more)...)
	}
}

// reassemble has conntrack reassemble an IP's fragments. The bridge sees no L4 port
// in a fragment, so only the whole datagram can match the flows of its Service.
func (seg segment) reassemble(ip netip.Addr) {
	seg.add(actionReassemble, priorityAddress, append(openflow.ToIP(ip), "ct_state=-trk")...)
}

// guardFragments keeps out of OVN the fragments that conntrack returns without reassembling them, as it
// does in the userspace datapath. OVN would reassemble those itself, which would bypass the source ranges.
func (seg segment) guardFragments(address lb.Address) {
	ip := address.Addr()
	kinds := [][]string{portMatch(fragmentsOf(address))}
	if ip.Is6() {
		// Only an IPv6 datagram's first fragment shows its protocol.
		kinds = append(kinds, append(openflow.ToIP(ip), "nw_proto=44"))
	}
	for _, kind := range kinds {
		fields := slices.Concat(kind, []string{"ct_state=+trk"})
		seg.add(openflow.Drop, priorityDrop, fields...)
		for _, own := range seg.MACs {
			seg.add(seg.toHost(seg.vlan.ID, own), priorityAdmit, slices.Concat(fields, macMatch(own))...)
		}
	}
}

// fragmentsOf returns the Address that an address's fragments match on the bridge, where their port reads as zero.
func fragmentsOf(address lb.Address) lb.Address {
	return lb.Address{AddrPort: netip.AddrPortFrom(address.Addr(), 0), Protocol: address.Protocol}
}

// passTooBig lets path MTU discovery work. The ICMP error may be about the host's own connection
// from the same IP, so both OVN and the host get a copy, and conntrack finds the connection.
func (seg segment) passTooBig(ip netip.Addr, own lb.MAC, enter openflow.Actions) {
	fields := []string{"icmp", "icmp_type=3", "icmp_code=4", openflow.Destination(ip)}
	if ip.Is6() {
		fields = []string{"icmp6", "icmp_type=2", openflow.Destination(ip)}
	}
	actions := enter + openflow.Actions(","+openflow.SetMAC+own.String()+",") + seg.toHost(seg.vlan.ID, own)
	seg.add(actions, priorityAdmit, slices.Concat(fields, macMatch(own))...)
}

// sign adds the signature flow of an IP. See signatureOf.
func (seg segment) sign(ip netip.Addr, uid string) {
	if uid != "" {
		seg.table[openflow.NewMatch(append(openflow.ToIP(ip), priorityAddress, "metadata="+signatureOf(uid))...)] = openflow.Drop
	}
}

// entryMAC returns the destination MAC that a frame needs to reach its backend through OVN. On a
// switch with a router port it is the router's MAC, because the router delivers after the DNAT.
func entryMAC(s *cluster.Subnet) lb.MAC {
	switch {
	case s.LogicalGateway:
		return s.GatewayMAC
	case s.U2OMAC != lb.MAC{}:
		return s.U2OMAC
	}
	return integration.PlaceholderMAC
}

func vlanMatch(vlan *cluster.Vlan) string {
	if vlan.ID == 0 {
		return "vlan_tci=0x0000/0x0fff" // A tag that only carries a priority counts as no tag.
	}
	return fmt.Sprintf("dl_vlan=%d", vlan.ID)
}

func macMatch(mac lb.MAC) []string { return []string{"dl_dst=" + mac.String()} }

func portMatch(to lb.Address) []string {
	protocol := to.Protocol.String()
	if to.Addr().Is6() {
		protocol += "6"
	}
	return []string{protocol, openflow.Destination(to.Addr()), fmt.Sprintf("tp_dst=%d", to.Port())}
}

// sourceMatch matches a range, or anything for the zero Prefix.
func sourceMatch(from netip.Prefix) []string {
	if !from.IsValid() {
		return nil
	}
	key, value := "ipv6_src=", from.String()
	if from.Addr().Is4() {
		key = "nw_src="
	}
	if from.IsSingleIP() {
		value = from.Addr().String()
	}
	return []string{key + value}
}

// LetsIn reports whether a bridge's flows take some new outside connections to an address into OVN.
func LetsIn(t openflow.Table, address lb.Address) bool {
	wanted := append(portMatch(address), priorityAdmit)
	for match, actions := range t {
		fields := strings.Split(string(match), ",")
		lacks := slices.ContainsFunc(wanted, func(field string) bool { return !slices.Contains(fields, field) })
		if !lacks && !slices.Contains(fields, afterHandshake) && strings.HasPrefix(string(actions), openflow.SetMAC) {
			return true
		}
	}
	return false
}
