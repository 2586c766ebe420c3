package resolve

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/ovnlb/ovnlb/pkg/object"
)

// portsOf returns the ports that an endpoint can be. Ranges overlap between
// VPCs, so the address alone never decides: the port must be in the endpoint's
// namespace, and be that of the pod which the endpoint names, if it names one.
func (w World) portsOf(namespace string, m *object.Member) []*object.Port {
	ports := w.Index.PortsAt(m.IP)
	inOVN := func(p *object.Port) bool {
		if p.Namespace != namespace {
			return false
		}
		subnet := w.subnetOf(p)
		return subnet == nil || subnet.HasSwitch
	}
	if m.Pod == "" {
		return preferNode(narrow(ports, inOVN), m.Node)
	}
	// The name is compared first, because every VPC may have a port at this address.
	named := narrow(ports, func(p *object.Port) bool { return p.Pod == m.Pod && inOVN(p) })
	if len(named) > 0 {
		return named
	}
	return w.portsOfVM(narrow(ports, inOVN), m)
}

// portsOfVM finds the port of a launcher pod, which has the name of the pod's VM.
func (w World) portsOfVM(ports []*object.Port, m *object.Member) []*object.Port {
	launcher, isLauncher := strings.CutPrefix(m.Pod, "virt-launcher-")
	if !isLauncher {
		return nil
	}
	named := narrow(ports, func(p *object.Port) bool { return strings.HasPrefix(launcher, p.Pod+"-") })
	if len(named) > 0 {
		return named
	}
	// KubeVirt shortens a long name, and takes the VM's host name if it has one.
	alone := len(w.Index.SubnetsAt(m.IP)) <= 1
	return narrow(ports, func(p *object.Port) bool { return p.VM && (alone || p.Node == m.Node) })
}

func preferNode(ports []*object.Port, node string) []*object.Port {
	if len(ports) < 2 || node == "" {
		return ports
	}
	local := narrow(ports, func(p *object.Port) bool { return p.Node == node })
	if len(local) == 0 {
		return ports
	}
	return local
}

func (w World) subnetOf(p *object.Port) *object.Subnet {
	return object.Get[*object.Subnet](w.Index, object.Name{Name: p.Subnet})
}

// vpcOf returns "" if the port's Subnet is missing, is refused or has no switch.
func (w World) vpcOf(p *object.Port) string {
	subnet := w.subnetOf(p)
	if subnet == nil || !subnet.HasSwitch {
		return ""
	}
	return w.Index.VPCOf(subnet)
}

// portIn returns the one of ports that is in a VPC, or nil. The IP object of a deleted
// pod can outlast the pod, so of several it prefers one that a node runs.
func (w World) portIn(vpc string, ports []*object.Port) *object.Port {
	var best *object.Port
	for _, p := range ports {
		if w.vpcOf(p) == vpc && (best == nil || !w.runs(best) && w.runs(p)) {
			best = p
		}
	}
	return best
}

// runs reports whether a node is known to have bound a port.
func (w World) runs(p *object.Port) bool { return w.Observations.Binding(p.Name).Chassis != "" }

// portAt returns the port that has an address in the owner's VPC, or nil. It remembers the
// answer where it was costly: slices can repeat an address at which every VPC has a port.
func (r *resolver) portAt(ip netip.Addr) *object.Port {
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
func (w World) subnetsAround(vpc string, ip netip.Addr) (own *object.Subnet, elsewhere bool) {
	for _, s := range w.Index.SubnetsAt(ip) {
		switch {
		case !s.HasSwitch:
		case w.Index.VPCOf(s) != vpc:
			elsewhere = true
		case own == nil:
			own = s
		}
	}
	return own, elsewhere
}

// narrow filters ports, and allocates only if it drops some.
func narrow(ports []*object.Port, keep func(*object.Port) bool) []*object.Port {
	first := slices.IndexFunc(ports, func(p *object.Port) bool { return !keep(p) })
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
