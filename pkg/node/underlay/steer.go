// Package underlay computes the OpenFlow flows that steer ingress IPs from a
// node's provider bridges into OVN. It is pure.
package underlay

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/node/openflow"
)

// Plan holds a node's flows: all of them, or those for one destination IP.
type Plan struct {
	// Tables has an entry for each provider bridge.
	Tables map[string]openflow.Table
	// Notes say what keeps an IP from being steered here. They are sorted.
	Notes []string
}

func emptyPlan(host Host) Plan {
	out := Plan{Tables: map[string]openflow.Table{}}
	for _, bridge := range host.Providers {
		out.Tables[bridge.Name] = openflow.Table{}
	}
	return out
}

// Plan returns all the flows that the last Update calls for on a node's bridges.
func (p *Planner) Plan(host Host) Plan {
	out := emptyPlan(host)
	for ip := range p.concerned {
		p.addFlowsTo(&out, host, ip)
	}
	slices.Sort(out.Notes)
	return out
}

// PlanAt returns the part of Plan for one destination IP. Every flow has exactly one destination.
func (p *Planner) PlanAt(host Host, ip netip.Addr) Plan {
	out := emptyPlan(host)
	p.addFlowsTo(&out, host, ip)
	slices.Sort(out.Notes)
	return out
}

// Destinations returns, in no order, the IPs that may have flows.
func (p *Planner) Destinations() []netip.Addr { return slices.Collect(maps.Keys(p.concerned)) }

func (p *Planner) addFlowsTo(out *Plan, host Host, ip netip.Addr) {
	for _, owner := range p.concerned[ip] {
		s := p.services[owner]
		for _, e := range s.entries {
			if seg, found := out.segmentFor(host, s.networks[e.subnet], ip, e.address.Addr()); found {
				out.serve(seg, e)
				seg.sign(ip, s.uid)
			}
		}
		for _, e := range s.guards {
			// A guard passes frames to the host, which must not happen for an address that another owner serves.
			seg, found := out.segmentFor(host, s.networks[e.subnet], ip, e.address.Addr())
			if found && !p.servedByOther(e.address, seg.vpc) {
				out.serve(seg, e)
			}
		}
	}
}

// servedByOther reports whether a rule serves an address in a VPC, or another Service steers it.
func (p *Planner) servedByOther(address lb.Address, vpc string) bool {
	return slices.ContainsFunc(p.resolver.Addresses.Serving(address), func(owner lb.Owner) bool {
		if s := p.services[owner]; s != nil {
			return slices.ContainsFunc(s.entries, func(e entry) bool { return e.address == address })
		}
		return owner.Kind.IsRule() && p.rules[owner].VPC == vpc
	})
}

// serve adds the flows of one address.
func (p *Plan) serve(seg segment, e entry) {
	ip := e.address.Addr()
	// Drop by default: a frame that is flooded, or sent to a pod's MAC, would reach OVN's balancer unchecked.
	seg.add(openflow.Drop, priorityDrop, portMatch(e.address)...)
	seg.reassemble(ip)
	if e.restricted {
		seg.guardFragments(e.address)
	}
	enter, obstacle := seg.entry()
	if e.path == intoOVN && obstacle != "" {
		p.notef("%s", obstacle)
	}
	for _, own := range seg.MACs {
		switch {
		case e.path == intoOVN && obstacle == "":
			seg.admit(e, own, enter)
			seg.passTooBig(ip, own, enter)
		case e.path == ifOpen && obstacle == "":
			seg.admit(e, own, enter, afterHandshake)
			seg.passTooBig(ip, own, enter)
		case e.path == toHost:
			seg.admit(e, own, seg.toHost(seg.vlan.ID, own))
		case len(e.sources) > 0:
			// The frames are dropped anyway. These flows only store the ranges, for Adopt to restore after a restart.
			seg.admit(e, own, openflow.Drop)
		}
	}
}

// entry returns the actions that take a frame into a Subnet's switch, or else why there are none.
func (seg segment) entry() (actions openflow.Actions, obstacle string) {
	patch, patched := seg.Patches[seg.subnet.Name]
	mac := entryMAC(seg.subnet)
	switch {
	case !patched:
		return "", fmt.Sprintf("Subnet %s has a backend here but no patch port on %s yet", seg.subnet.Name, seg.Name)
	case mac == lb.MAC{}:
		return "", fmt.Sprintf("the MAC of the router port of Subnet %s is not known yet", seg.subnet.Name)
	}
	return openflow.Actions(fmt.Sprintf("%s%s,output:%d", openflow.SetMAC, mac, patch)), ""
}

func (p *Plan) notef(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(p.Notes, note) {
		p.Notes = append(p.Notes, note)
	}
}

// segmentFor returns the segment for an IP's flows. It fails if ip is not wanted, or this node lacks the network.
func (p *Plan) segmentFor(host Host, n network, wanted, ip netip.Addr) (segment, bool) {
	if ip != wanted || n.subnet == nil {
		return segment{}, false
	}
	if n.vlan == nil {
		p.notef("Subnet %s names the Vlan %q, which does not exist", n.subnet.Name, n.subnet.Vlan)
		return segment{}, false
	}
	bridge, ok := host.Providers[n.vlan.Provider]
	if !ok || len(bridge.Uplinks) == 0 {
		p.notef("this node has no bridge with an uplink for the provider network %q of Subnet %s", n.vlan.Provider, n.subnet.Name)
		return segment{}, false
	}
	return segment{Bridge: bridge, network: n, table: p.Tables[bridge.Name]}, true
}
