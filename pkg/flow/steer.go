package flow

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/object"
)

// Kube-OVN's daemon has its own flows at 10000 and deletes any at 10001. It
// also rewrites ours every 15 s, and exits on an action that it cannot parse:
// use no match or action here that it does not know.
const (
	priorityDrop  = "priority=10002"
	priorityAdmit = "priority=10003"

	actionDrop   = "drop"
	actionToHost = "NORMAL"
	actionReturn = "IN_PORT"
)

// placeholderMAC belongs to no port. Kube-OVN's northd sets the backend's after the DNAT.
var placeholderMAC = lb.MAC{0, 0, 0, 1, 0, 1}

// Host is what the flows depend on in one node's Open vSwitch.
type Host struct {
	Node string
	// Providers holds the bridge of each provider network.
	Providers map[string]Bridge
}

// Bridge is a provider bridge. Ports are OpenFlow port numbers.
type Bridge struct {
	Name    string
	Uplinks []int
	// Patches holds the patch port of each Subnet that has one here.
	Patches map[string]int
	// MACs are the host's own on this bridge.
	MACs []lb.MAC
}

// Plan is the flows of a node.
type Plan struct {
	// Tables has an entry for each provider bridge.
	Tables map[string]Table
	// Notes say what keeps an IP from being steered here. They are sorted.
	Notes []string
}

// Plan returns the flows that the last Update calls for on a node's bridges.
func (p *Planner) Plan(host Host) Plan {
	out := Plan{Tables: map[string]Table{}}
	for _, bridge := range host.Providers {
		out.Tables[bridge.Name] = Table{}
	}
	for _, s := range p.services {
		for _, e := range s.entries {
			if w, wired := out.wireOf(host, s.networks[e.subnet]); wired {
				out.steer(w, e)
				w.sign(e.address.Addr(), s.uid)
			}
		}
		for _, backend := range s.locals {
			if w, wired := out.wireOf(host, s.networks[backend.subnet]); wired {
				w.turnBack(backend)
			}
		}
		for _, e := range s.guards {
			// A guard would open an address that is another Service's to the host.
			if w, wired := out.wireOf(host, s.networks[e.subnet]); wired && !p.isSteered(e.address) {
				w.hostOnly(e.address)
			}
		}
	}
	slices.Sort(out.Notes)
	return out
}

func (p *Planner) isSteered(address lb.Address) bool {
	return slices.ContainsFunc(p.memory.Holders(address), func(holder lb.Owner) bool {
		s := p.services[holder]
		return s != nil && slices.ContainsFunc(s.entries, func(e entry) bool { return e.address == address })
	})
}

func (p *Plan) steer(w wire, e entry) {
	// Flooded, or sent to a pod's MAC, a frame would reach OVN's balancer unchecked.
	w.add(e.address, actionDrop, priorityDrop)
	sources := []netip.Prefix{{}}
	if e.restricted {
		sources = e.sources
		w.hostOnly(fragmentsOf(e.address))
	}
	if !e.hasBackend {
		return
	}
	patch, patched := w.Patches[w.subnet.Name]
	mac := entryMAC(w.subnet)
	switch {
	case !patched:
		p.notef("Subnet %s has a backend here but no patch port on %s yet", w.subnet.Name, w.Name)
		return
	case mac == lb.MAC{}:
		p.notef("the MAC of the router port of Subnet %s is not known yet", w.subnet.Name)
		return
	}
	actions := Actions(fmt.Sprintf("mod_dl_dst:%s,output:%d", mac, patch))
	for _, own := range w.MACs {
		for _, from := range sources {
			w.add(e.address, actions, append(sourceMatch(from), priorityAdmit, "dl_dst="+own.String())...)
		}
	}
}

// fragmentsOf returns what the bridge takes an address's fragments for. OVN would reassemble them.
func fragmentsOf(address lb.Address) lb.Address {
	return lb.Address{AddrPort: netip.AddrPortFrom(address.Addr(), 0), Protocol: address.Protocol}
}

// turnBack serves the Subnet's own pods on the announcing node. They send to the host's MAC, which
// OVN leaves in place on a switch with a router port, so the translated frame comes out of the patch port.
func (w wire) turnBack(backend local) {
	patch, patched := w.Patches[w.subnet.Name]
	hasRouterPort := w.subnet.U2O || w.subnet.LogicalGateway
	if !w.subnet.Marker || !hasRouterPort || !patched || backend.mac == (lb.MAC{}) {
		return
	}
	for _, own := range w.MACs {
		match := newMatch(append(ipMatch(backend.ip), priorityAdmit, fmt.Sprintf("in_port=%d", patch), w.vlan, "dl_dst="+own.String())...)
		w.table[match] = returnTo(backend.mac)
	}
}

func returnTo(mac lb.MAC) Actions { return Actions("mod_dl_dst:" + mac.String() + "," + actionReturn) }

// sign adds the flow that signatureOf describes.
func (w wire) sign(ip netip.Addr, uid string) {
	if uid != "" {
		w.table[newMatch(append(ipMatch(ip), priorityDrop, "metadata="+signatureOf(uid))...)] = actionDrop
	}
}

func ipMatch(ip netip.Addr) []string {
	if ip.Is4() {
		return []string{"ip", "nw_dst=" + ip.String()}
	}
	return []string{"ipv6", "ipv6_dst=" + ip.String()}
}

// entryMAC is the destination MAC with which a frame gets to its backend. On a
// switch with a router port it is the router that delivers after the DNAT.
func entryMAC(s *object.Subnet) lb.MAC {
	switch {
	case s.LogicalGateway:
		return s.GatewayMAC
	case s.U2OMAC != lb.MAC{}:
		return s.U2OMAC
	}
	return placeholderMAC
}

func (p *Plan) notef(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(p.Notes, note) {
		p.Notes = append(p.Notes, note)
	}
}

// wire is one VLAN of one bridge.
type wire struct {
	Bridge
	subnet *object.Subnet
	vlan   string
	table  Table
}

func (p *Plan) wireOf(host Host, n network) (wire, bool) {
	if n.subnet == nil {
		return wire{}, false
	}
	if n.vlan == nil {
		p.notef("Subnet %s names the Vlan %q, which does not exist", n.subnet.Name, n.subnet.Vlan)
		return wire{}, false
	}
	bridge, ok := host.Providers[n.vlan.Provider]
	if !ok || len(bridge.Uplinks) == 0 {
		p.notef("this node has no bridge with an uplink for the provider network %q of Subnet %s", n.vlan.Provider, n.subnet.Name)
		return wire{}, false
	}
	return wire{Bridge: bridge, subnet: n.subnet, vlan: vlanMatch(n.vlan), table: p.Tables[bridge.Name]}, true
}

func vlanMatch(vlan *object.Vlan) string {
	if vlan.ID == 0 {
		return "vlan_tci=0x0000/0x0fff" // A tag that only carries a priority counts as no tag.
	}
	return fmt.Sprintf("dl_vlan=%d", vlan.ID)
}

// hostOnly lets frames for an address through to the host, and drops the others.
func (w wire) hostOnly(to lb.Address) {
	w.add(to, actionDrop, priorityDrop)
	for _, own := range w.MACs {
		w.add(to, actionToHost, priorityAdmit, "dl_dst="+own.String())
	}
}

// add makes a flow on each uplink.
func (w wire) add(to lb.Address, actions Actions, fields ...string) {
	if ip := to.Addr(); ip.Is4() {
		fields = append(fields, to.Protocol.String(), "nw_dst="+ip.String())
	} else {
		fields = append(fields, to.Protocol.String()+"6", "ipv6_dst="+ip.String())
	}
	fields = append(fields, w.vlan, fmt.Sprintf("tp_dst=%d", to.Port()))
	for _, uplink := range w.Uplinks {
		w.table[newMatch(append(fields, fmt.Sprintf("in_port=%d", uplink))...)] = actions
	}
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
