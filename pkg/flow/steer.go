package flow

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/object"
	"github.com/ovnlb/ovnlb/pkg/source"
)

// Kube-OVN's daemon has its own flows at 10000 and deletes any at 10001. It
// also rewrites ours every 15 s, and exits on an action that it cannot parse:
// use no match or action here that it does not know.
const (
	priorityDrop  = "priority=10002"
	priorityAdmit = "priority=10003"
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

// Build plans the flows of a node.
func Build(c *source.Cluster, host Host) Plan {
	p := Plan{Tables: map[string]Table{}}
	for _, bridge := range host.Providers {
		p.Tables[bridge.Name] = Table{}
	}
	for s := range object.All[*object.Service](c) {
		if !s.ExternalLocal || !s.Has(lb.IngressIP) {
			continue
		}
		b := c.Resolve(lb.ServiceOwner(s.Namespace, s.Name), func(lb.Owner) string { return "" })
		if b.Refused {
			p.closeRestricted(c, host, s)
		}
		for i := range b.Frontends {
			if f := &b.Frontends[i]; f.Locality == lb.Steered {
				selector := lb.NewSelector(f)
				p.steer(c, host, f, selector.HasLocal(host.Node))
			}
		}
	}
	slices.Sort(p.Notes)
	p.Notes = slices.Compact(p.Notes)
	return p
}

// closeRestricted guards the IPs of a refused Service that has source ranges.
// Its old rows stay in OVN, so frames may reach the host, where kube-proxy
// enforces the ranges, and nothing else.
func (p *Plan) closeRestricted(c *source.Cluster, host Host, s *object.Service) {
	if len(s.SourceRanges) == 0 {
		return
	}
	for _, vip := range s.VIPs {
		for _, subnet := range c.SubnetsAt(vip.IP) {
			if vip.Origin != lb.IngressIP || !subnet.Steerable() {
				continue
			}
			if w, ok := p.wireOf(c, host, subnet); ok {
				for _, port := range s.Ports {
					w.hostOnly(lb.Address{AddrPort: netip.AddrPortFrom(vip.IP, port.Number), Protocol: port.Protocol})
				}
			}
		}
	}
}

func (p *Plan) steer(c *source.Cluster, host Host, f *lb.Frontend, hasBackend bool) {
	subnet := object.Get[*object.Subnet](c, object.Name{Name: f.Steering.Subnet})
	w, ok := p.wireOf(c, host, subnet)
	if !ok {
		return
	}
	// Flooded, or sent to a pod's MAC, a frame would reach OVN's balancer unchecked.
	w.add(f.Address, "drop", priorityDrop)
	sources := []netip.Prefix{{}}
	if f.Steering.Restricted {
		sources = f.Steering.Sources
		// To the bridge, fragments have port 0, and OVN would reassemble them.
		w.hostOnly(lb.Address{AddrPort: netip.AddrPortFrom(f.Address.Addr(), 0), Protocol: f.Address.Protocol})
	}
	if !hasBackend {
		return
	}
	patch, patched := w.Patches[subnet.Name]
	mac := entryMAC(subnet)
	switch {
	case !patched:
		p.notef("Subnet %s has a backend here but no patch port on %s yet", subnet.Name, w.Name)
		return
	case mac == lb.MAC{}:
		p.notef("the MAC of the router port of Subnet %s is not known yet", subnet.Name)
		return
	}
	actions := Actions(fmt.Sprintf("mod_dl_dst:%s,output:%d", mac, patch))
	for _, own := range w.MACs {
		for _, from := range sources {
			w.add(f.Address, actions, append(sourceMatch(from), priorityAdmit, "dl_dst="+own.String())...)
		}
	}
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
	p.Notes = append(p.Notes, fmt.Sprintf(format, args...))
}

// wire is one VLAN of one bridge.
type wire struct {
	Bridge
	vlan  string
	table Table
}

func (p *Plan) wireOf(c *source.Cluster, host Host, subnet *object.Subnet) (wire, bool) {
	vlan := object.Get[*object.Vlan](c, object.Name{Name: subnet.Vlan})
	if vlan == nil {
		p.notef("Subnet %s names the Vlan %q, which does not exist", subnet.Name, subnet.Vlan)
		return wire{}, false
	}
	bridge, ok := host.Providers[vlan.Provider]
	if !ok || len(bridge.Uplinks) == 0 {
		p.notef("this node has no bridge with an uplink for the provider network %q of Subnet %s", vlan.Provider, subnet.Name)
		return wire{}, false
	}
	// A tag that only carries a priority counts as no tag.
	w := wire{Bridge: bridge, vlan: "vlan_tci=0x0000/0x0fff", table: p.Tables[bridge.Name]}
	if vlan.ID != 0 {
		w.vlan = fmt.Sprintf("dl_vlan=%d", vlan.ID)
	}
	return w, true
}

// hostOnly lets frames for an address through to the host, and drops the others.
func (w wire) hostOnly(to lb.Address) {
	w.add(to, "drop", priorityDrop)
	for _, own := range w.MACs {
		w.add(to, "NORMAL", priorityAdmit, "dl_dst="+own.String())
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
