package underlay

import (
	"net/netip"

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
				switches[e.subnet] = integration.Switch{EntryMAC: entryMAC(subnet), VIPs: map[netip.Addr]bool{}, Ports: map[netip.Addr]lb.MAC{}}
			}
			switches[e.subnet].VIPs[e.address.Addr()] = true
		}
	}
	p.resolver.Read(func(index cluster.Index) {
		for port := range cluster.All[*cluster.SwitchPort](index) {
			s := switches[port.Subnet]
			if s.EntryMAC != integration.PlaceholderMAC || port.MAC == (lb.MAC{}) {
				continue
			}
			for _, ip := range port.IPs {
				// The IP object of a deleted pod can outlast it. Of two with one address, neither is trusted.
				if _, taken := s.Ports[ip]; taken {
					s.Ports[ip] = lb.MAC{}
				} else {
					s.Ports[ip] = port.MAC
				}
			}
		}
	})
	return switches
}
