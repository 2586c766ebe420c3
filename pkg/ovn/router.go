package ovn

import (
	"net/netip"
	"slices"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// A router translates a backend's answers back only while one of its rows lists that backend. So one more row lists
// every backend that may have open connections, under a VIP that the router drops before it balances.

func drainingVIP(backend netip.Addr) string {
	if backend.Is6() {
		return "[ff02::]:9"
	}
	return "127.111.118.9:9"
}

// addDrainingRows lists the present endpoints, whatever their State, and the stored ones whose ports still exist.
func (p *planner) addDrainingRows() {
	if !p.OnRouter || len(p.Frontends) == 0 {
		return
	}
	ports := map[lb.Address]string{}
	for _, f := range p.Frontends {
		for _, e := range f.Endpoints {
			// A UDP client is moved to another backend instead.
			if e.State <= lb.NotReady && f.Address.Protocol != lb.UDP {
				ports[lb.Address{AddrPort: e.Backend, Protocol: f.Address.Protocol}] = e.Port
			}
		}
	}
	p.addFormerBackends(ports)
	lists := map[*Row]map[string][]netip.AddrPort{}
	for backend, port := range ports {
		if p.FloatingIP(port) != "" {
			continue // The row would keep the floating IP silent after the backend has left.
		}
		row := p.row(&frontend{Frontend: &lb.Frontend{Address: backend}}, ShapeDraining)
		if port != "" {
			row.setMapping(backend.Addr(), port+noSource)
		}
		if lists[row] == nil {
			lists[row] = map[string][]netip.AddrPort{}
		}
		vip := drainingVIP(backend.Addr())
		lists[row][vip] = append(lists[row][vip], backend.AddrPort)
	}
	for row, byVIP := range lists {
		for vip, backends := range byVIP {
			slices.SortFunc(backends, netip.AddrPort.Compare)
			row.VIPs[vip] = join(backends)
		}
	}
}

// addFormerBackends adds the backends of the stored draining rows that are no endpoints now, and still have their ports.
func (p *planner) addFormerBackends(ports map[lb.Address]string) {
	type familyOfPort struct {
		port string
		is4  bool
	}
	portAt, ipOf := map[netip.Addr]string{}, map[familyOfPort]netip.Addr{}
	for backend, port := range ports {
		portAt[backend.Addr()], ipOf[familyOfPort{port, backend.Addr().Is4()}] = port, backend.Addr()
	}
	room := len(ports) + lb.MaxEndpoints
	for _, row := range p.before.Rows {
		if !row.hasShape(ShapeDraining) || row.ExternalIDs[keyUID] != p.UID || row.ExternalIDs[KeyVPC] != p.VPC {
			continue
		}
		for _, vip := range []netip.Addr{netip.IPv4Unspecified(), netip.IPv6Unspecified()} {
			for _, backend := range ParseBackends(row.VIPs[drainingVIP(vip)]) {
				ip, port := backend.Addr(), row.MappedPort(backend.Addr())
				// A pod that is made anew can have the address or the port's name of an earlier one.
				other, ipInUse := portAt[ip]
				own, portInUse := ipOf[familyOfPort{port, ip.Is4()}]
				replaced := ipInUse && other != port || portInUse && own != ip
				exists := p.Observations.Binding(port).Known || p.Observations.State() == lb.SouthboundStale
				if port != "" && exists && !replaced && len(ports) < room {
					ports[lb.Address{AddrPort: backend, Protocol: row.Protocol}] = port
				}
			}
		}
	}
}

// checkFloatingIPs warns of the backends that have a distributed floating IP. northd sends all their answers from the
// target port to the gateway's node, where that IP is not translated.
func checkFloatingIPs(b *lb.Balancer, floatingIP func(port string) string) {
	for i := 0; b.OnRouter && i < len(b.Frontends); i++ {
		for _, e := range b.Frontends[i].Endpoints {
			if ip := floatingIP(e.Port); ip != "" && e.State <= lb.Draining {
				b.Problems.Addf(lb.FloatingIPSilenced,
					"the distributed floating IP %.64s of %s does not answer on port %d unless the backend is on the gateway's node; "+
						"give the OvnFip that backend's address in place of its ipName, which makes it centralized", ip, e.Port, e.Backend.Port())
			}
		}
	}
}

// gateways returns Attachments.Gateways: for each external Subnet, a digest of where the gateways are.
//
// When a gateway moves, ovn-controller does not always redo the flows of the Subnet's localnet port, and then the
// LAN never sees the gateway's MAC on the new node. It redoes them when that port changes.
// That would cut off a RouterLBRule from its clients, and the VPC's own pods from the steered addresses.
func (in Inputs) gateways(index cluster.Index) map[string]string {
	if in.Observations.State() != lb.SouthboundLive {
		return nil
	}
	placed := map[string][]string{}
	for eip := range cluster.All[*cluster.EIP](index) {
		port := GatewayPortPrefix + eip.Name
		if binding := in.Observations.Binding(port); eip.IsRouterPort() && binding.Known {
			placed[eip.Subnet] = append(placed[eip.Subnet], port+"="+binding.ChassisID)
		}
	}
	digests := map[string]string{}
	for subnet, ports := range placed {
		slices.Sort(ports)
		digests[subnet] = digest(ports)
	}
	return digests
}

// GatewayPortPrefix begins the name of the southbound port whose binding shows where a router's gateway port is.
const GatewayPortPrefix = "cr-"
