package resolve

import (
	"net/netip"
	"slices"

	"github.com/ovnlb/ovnlb/pkg/cluster"
)

// portsOf returns the ports that an endpoint can be. Ranges overlap between
// VPCs, so the address alone never decides: the port must be in the endpoint's
// namespace, and be that of the pod which the endpoint names, if it names one.
func (v view) portsOf(namespace string, endpoint *cluster.Endpoint) []*cluster.SwitchPort {
	ports := v.Index.PortsAt(endpoint.IP)
	inOVN := func(p *cluster.SwitchPort) bool {
		if p.Namespace != namespace {
			return false
		}
		subnet := v.subnetOf(p)
		return subnet == nil || subnet.HasSwitch
	}
	if endpoint.Pod == "" {
		return preferNode(narrow(ports, inOVN), endpoint.Node)
	}
	// The name is compared first, because every VPC may have a port at this address.
	named := narrow(ports, func(p *cluster.SwitchPort) bool { return p.Pod == endpoint.Pod && inOVN(p) })
	if len(named) > 0 {
		return named
	}
	return v.portsOfVM(narrow(ports, inOVN), endpoint)
}

// portsOfVM finds the port of a launcher pod, which has the name of the pod's VM.
func (v view) portsOfVM(ports []*cluster.SwitchPort, endpoint *cluster.Endpoint) []*cluster.SwitchPort {
	if !cluster.IsLauncher(endpoint.Pod) {
		return nil
	}
	named := narrow(ports, func(p *cluster.SwitchPort) bool { return cluster.MayLaunch(endpoint.Pod, p.Pod) })
	// A long name is cut short, and may then be that of several VMs.
	if len(named) > 0 {
		return preferNode(named, endpoint.Node)
	}
	// KubeVirt also takes the VM's host name, if it has one.
	alone := len(v.Index.SubnetsAt(endpoint.IP)) <= 1
	return narrow(ports, func(p *cluster.SwitchPort) bool { return p.VM && (alone || p.Node == endpoint.Node) })
}

func preferNode(ports []*cluster.SwitchPort, node string) []*cluster.SwitchPort {
	if len(ports) < 2 || node == "" {
		return ports
	}
	local := narrow(ports, func(p *cluster.SwitchPort) bool { return p.Node == node })
	if len(local) == 0 {
		return ports
	}
	return local
}

func (v view) subnetOf(p *cluster.SwitchPort) *cluster.Subnet {
	return cluster.Get[*cluster.Subnet](v.Index, cluster.Name{Name: p.Subnet})
}

// vpcOf returns "" if the port's Subnet is missing, is refused or has no switch.
func (v view) vpcOf(p *cluster.SwitchPort) string { return v.vpcOfSubnet(p.Subnet) }

func (v view) vpcOfSubnet(name string) string {
	subnet := cluster.Get[*cluster.Subnet](v.Index, cluster.Name{Name: name})
	if subnet == nil || !subnet.HasSwitch {
		return ""
	}
	return v.Index.VPCOf(subnet)
}

// portIn returns the one of ports that is in a VPC, or nil. The IP object of a deleted
// pod can outlast the pod, so of several it prefers one that a node runs.
func (v view) portIn(vpc string, ports []*cluster.SwitchPort) *cluster.SwitchPort {
	var best *cluster.SwitchPort
	for _, p := range ports {
		if v.vpcOf(p) == vpc && (best == nil || !v.runs(best) && v.runs(p)) {
			best = p
		}
	}
	return best
}

// runs reports whether a node is known to have bound a port.
func (v view) runs(p *cluster.SwitchPort) bool { return v.Observations.Binding(p.Name).ChassisID != "" }

// portAt returns the port that has an address in the owner's VPC, or nil. It caches the answer where it was costly:
// slices can repeat an address at which every VPC has a port.
func (r *resolution) portAt(ip netip.Addr) *cluster.SwitchPort {
	ports := r.Index.PortsAt(ip)
	if len(ports) < 2 {
		return r.portIn(r.out.VPC, ports)
	}
	port, known := r.portsAt[ip]
	if !known {
		port = r.portIn(r.out.VPC, ports)
		remember(&r.portsAt, ip, port)
	}
	return port
}

// subnetsAround returns the Subnet of a VPC that holds ip, or nil, and whether a Subnet of another VPC does.
func (v view) subnetsAround(vpc string, ip netip.Addr) (own *cluster.Subnet, elsewhere bool) {
	for _, s := range v.Index.SubnetsAt(ip) {
		switch {
		case !s.HasSwitch:
		case v.Index.VPCOf(s) != vpc:
			elsewhere = true
		case own == nil:
			own = s
		}
	}
	return own, elsewhere
}

// narrow filters ports, and allocates only if it drops some.
func narrow(ports []*cluster.SwitchPort, keep func(*cluster.SwitchPort) bool) []*cluster.SwitchPort {
	first := slices.IndexFunc(ports, func(p *cluster.SwitchPort) bool { return !keep(p) })
	if first < 0 {
		return ports
	}
	kept := slices.Clip(ports[:first])
	for _, p := range ports[first+1:] {
		if keep(p) {
			kept = append(kept, p)
		}
	}
	return kept
}
