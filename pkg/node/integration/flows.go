// Package integration computes our few flows on the integration bridge, which correct what OVN's own flows get wrong.
// That bridge is ovn-controller's, so the tables and datapaths are read from it. It is pure.
//
// Each flow sends its packet into the same table again, so none can make a packet skip a stage,
// even if an upgrade of OVN renumbers the tables while no daemon runs.
package integration

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/node/openflow"
)

// PlaceholderMAC belongs to no port. On a switch with no router of its own, it marks a frame whose MAC must become
// the backend's after the DNAT. Kube-OVN's northd does that too, but only while no router at all has a port there.
var PlaceholderMAC = lb.MAC{0, 0, 0, 1, 0, 1}

// Switch is the logical switch of an underlay Subnet that has steered addresses.
type Switch struct {
	// EntryMAC is that of the Subnet's router port, or PlaceholderMAC.
	EntryMAC lb.MAC
	VIPs     map[netip.Addr]bool
	// Ports holds the MAC of each pod, if the EntryMAC is the placeholder. It has all the Subnet's
	// pods, so that a backend has its flow before it joins and after it has left.
	Ports map[netip.Addr]lb.MAC
	// Local holds the IPs of the Subnet's pods on this node.
	Local map[netip.Addr]bool
}

// Register 15 holds the output port, which OVN sets later and which never has these bits.
const (
	isCopy         = "0x80000000/0x80000000"
	isNoCopy       = "0/0x80000000"
	markCopy       = "load:0x1->NXM_NX_REG15[31]"
	isNotAddressed = "0/0x40000000"
	markAddressed  = "load:0x1->NXM_NX_REG15[30]"
)

// These are OVN's own marks, from 24.03 on.
const (
	unknownClient = "reg9=0/0x40"
	markKnown     = "load:0x1->NXM_NX_REG9[6]"
	hairpin       = "reg0=0x40/0x40"
	noHairpin     = "reg0=0/0x40"
)

const (
	priorityPinLocal = "priority=65005"
	priorityNoPin    = "priority=65004"
	priorityDropCopy = "priority=65003"
	priorityLearn    = "priority=65002"
	priorityEntry    = "priority=65001"
	priorityBackend  = "priority=65000"
)

// AffinityFlows keep the packet by which OVN learns a client's backend. OVN's learning flow ends with no "next", so it
// drops that packet. Here a copy does the learning, and the packet goes on as one from a known client.
func (p *Pipeline) AffinityFlows() openflow.Table {
	flows := openflow.Table{}
	for datapath, table := range p.learnTables {
		flows[firstPacket(table, datapath, priorityLearn)] = learnAndGoOn(table)
		// The copy of a packet that has nothing to learn goes on to the next table.
		flows[match(table+1, priorityDropCopy, "reg15="+isCopy)] = openflow.Drop
	}
	return flows
}

// firstPacket matches a packet that OVN would learn from.
func firstPacket(table, datapath uint64, more ...string) openflow.Match {
	return match(table, append(more, onDatapath(datapath), "ct_state=+new+trk+dnat", unknownClient, "reg15="+isNoCopy)...)
}

func goOn(table uint64) openflow.Actions {
	return openflow.Actions(fmt.Sprintf("%s,resubmit(,%d)", markKnown, table))
}

func learnAndGoOn(table uint64) openflow.Actions {
	return openflow.Actions(fmt.Sprintf("clone(%s,resubmit(,%d)),", markCopy, table)) + goOn(table)
}

// pinOutsidersLocally keeps OVN from pinning an outside client of a steered address to another node's backend. It gets
// one for a moment if the rows lag behind the daemon. That backend's answers never arrive, and each retry would renew the pin.
func (p *Pipeline) pinOutsidersLocally(flows openflow.Table, s Switch, patch int) {
	datapath := p.datapaths[uint64(patch)]
	table, learns := p.learnTables[datapath]
	if !learns {
		return
	}
	fromOutside := fmt.Sprint("in_port=", patch)
	for vip := range s.VIPs {
		flows[firstPacket(table, datapath, append(sentTo(vip), priorityNoPin, fromOutside)...)] = goOn(table)
	}
	for ip := range s.Local {
		flows[firstPacket(table, datapath, append(openflow.ToIP(ip), priorityPinLocal, fromOutside)...)] = learnAndGoOn(table)
	}
}

// SteeringFlows give a frame for a steered address a MAC that leads to its backend. A pod of the address's Subnet sends
// to the announcing node's MAC, and OVN leaves that in place when it translates the IP. patches holds the bridge's
// port for each Subnet.
func (p *Pipeline) SteeringFlows(switches map[string]Switch, patches map[string]int) openflow.Table {
	flows := openflow.Table{}
	for name, s := range switches {
		p.pinOutsidersLocally(flows, s, patches[name])
		datapath := p.datapaths[uint64(patches[name])]
		// In this stage the DNAT is done, and conntrack's fields are still valid.
		table, found := p.hairpinTables[datapath]
		if !found {
			continue
		}
		translated := []string{onDatapath(datapath), "ct_state=-rpl+trk+dnat", noHairpin}
		for vip := range s.VIPs {
			entering := match(table, slices.Concat(translated, sentTo(vip), []string{priorityEntry, "reg15=" + isNotAddressed})...)
			flows[entering] = openflow.Actions(fmt.Sprintf("%s%s,%s,resubmit(,%d)", openflow.SetMAC, s.EntryMAC, markAddressed, table))
		}
		for ip, mac := range s.Ports {
			if mac == PlaceholderMAC {
				continue
			}
			toPod := match(table, slices.Concat(translated, []string{priorityBackend, "dl_dst=" + PlaceholderMAC.String()}, openflow.ToIP(ip))...)
			flows[toPod] = openflow.Actions(fmt.Sprintf("%s%s,resubmit(,%d)", openflow.SetMAC, mac, table))
		}
	}
	return flows
}

// SteeringFlowsIn returns those of a bridge's flows that SteeringFlows made.
func SteeringFlowsIn(have openflow.Table) openflow.Table {
	priorities := []string{priorityPinLocal, priorityNoPin, priorityEntry, priorityBackend}
	flows := maps.Clone(have)
	maps.DeleteFunc(flows, func(m openflow.Match, _ openflow.Actions) bool {
		return !slices.ContainsFunc(priorities, func(priority string) bool { return strings.Contains(string(m), priority) })
	})
	return flows
}

// KeepsFirstPackets reports whether a bridge's flows include any AffinityFlows.
func KeepsFirstPackets(have openflow.Table) bool { return anyHas(have, priorityLearn) }

// Steers reports whether a bridge's flows include the SteeringFlows for an IP.
func Steers(have openflow.Table, vip netip.Addr) bool {
	return anyHas(have, "ct_"+openflow.Destination(vip))
}

func anyHas(have openflow.Table, field string) bool {
	for m := range have {
		if slices.Contains(strings.Split(string(m), ","), field) {
			return true
		}
	}
	return false
}

func match(table uint64, fields ...string) openflow.Match {
	return openflow.NewMatch(append(fields, fmt.Sprint("table=", table))...)
}

// sentTo matches the packets of a connection whose destination was an IP before the DNAT.
func sentTo(ip netip.Addr) []string {
	to := openflow.ToIP(ip)
	return []string{to[0], "ct_" + to[1]}
}

func onDatapath(key uint64) string { return fmt.Sprintf("metadata=%#x", key) }
