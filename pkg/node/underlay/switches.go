package underlay

import (
	"net/netip"
	"slices"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/node/integration"
)

// Switches returns, by name, what the integration bridge needs for each Subnet that has a steered address.
func (p *Planner) Switches() map[string]integration.Switch {
	switches := map[string]integration.Switch{}
	for _, s := range p.services {
		for _, e := range s.entries {
			subnet := s.networks[e.subnet].subnet
			if subnet == nil || entryMAC(subnet) == (lb.MAC{}) {
				continue
			}
			if _, known := switches[e.subnet]; !known {
				switches[e.subnet] = integration.Switch{
					EntryMAC: entryMAC(subnet), VIPs: map[netip.Addr]bool{}, Ports: map[netip.Addr]lb.MAC{}, Local: map[netip.Addr]bool{},
				}
			}
			switches[e.subnet].VIPs[e.address.Addr()] = true
			for _, ip := range s.locals {
				switches[e.subnet].Local[ip] = true
			}
		}
	}
	p.resolver.Read(func(index cluster.Index) {
		for port := range cluster.All[*cluster.SwitchPort](index) {
			if s, isSteered := switches[port.Subnet]; isSteered {
				p.addPort(s, port)
			}
		}
	})
	return switches
}

func (p *Planner) addPort(s integration.Switch, port *cluster.SwitchPort) {
	for _, ip := range port.IPs {
		if port.Node == p.node {
			s.Local[ip] = true
		}
		// The IP object of a deleted pod can outlast it. Of two with one address, that of a backend is right.
		_, taken := s.Ports[ip]
		if s.EntryMAC == integration.PlaceholderMAC && port.MAC != (lb.MAC{}) && (!taken || p.isBackend(port.Name, ip)) {
			s.Ports[ip] = port.MAC
		}
	}
}

func (p *Planner) isBackend(port string, ip netip.Addr) bool {
	return slices.ContainsFunc(p.concerned[ip], func(owner lb.Owner) bool { return slices.Contains(p.services[owner].ports, port) })
}
