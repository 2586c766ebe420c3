package source

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"github.com/ovnlb/ovnlb/pkg/apis"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// Port is a logical switch port, as Kube-OVN's IP object of the same name describes it.
type Port struct {
	Name string
	// Pod is the name of the pod or VM.
	Namespace, Pod string
	Subnet, Node   string
	IPs            []netip.Addr
}

func newPort(in *apis.IP) *Port {
	p := &Port{Name: in.Name, Namespace: shared(in.Spec.Namespace), Pod: in.Spec.PodName, Subnet: shared(in.Spec.Subnet), Node: shared(in.Spec.NodeName)}
	if strings.HasPrefix(p.Name, p.Pod) {
		p.Pod = p.Name[:len(p.Pod)] // Shares the bytes.
	}
	first, second, _ := strings.Cut(in.Spec.IPAddress, ",")
	p.IPs = parseIPs(in.Spec.V4IPAddress, in.Spec.V6IPAddress, first, second)
	return p
}

// parseIPs returns the distinct addresses among texts.
func parseIPs(texts ...string) []netip.Addr {
	var ips []netip.Addr
	for _, text := range texts {
		if text == "" {
			continue
		}
		if ip, err := lb.ParseIP(text); err == nil && !slices.Contains(ips, ip) {
			ips = append(ips, ip)
		}
	}
	return ips
}

// Kind implements Object.
func (*Port) Kind() Kind { return KindPort }

// Key implements Object.
func (p *Port) Key() Name { return Name{Name: p.Name} }

func (p *Port) index(c *Cluster, present bool) {
	for _, ip := range p.IPs {
		c.portsAt.set(ip, p, present)
		slices.SortFunc(c.portsAt[ip], func(a, b *Port) int { return cmp.Compare(a.Name, b.Name) })
	}
}

func (p *Port) affect(c *Cluster, impact *Impact) {
	for _, ip := range p.IPs {
		c.affectAddress(ip, impact)
	}
}

// affectAddress notes the owners that have ip as a backend or as a VIP.
func (c *Cluster) affectAddress(ip netip.Addr, impact *Impact) {
	impact.Everything = impact.Everything || c.options.SteeringOnly
	for _, s := range c.slicesAt[ip] {
		s.affect(c, impact)
	}
	for _, r := range c.rulesAt[ip] {
		r.affect(c, impact)
	}
	c.affectClaimsAt(ip, impact)
}

// vpcOfPort returns "" if the port's Subnet is not known or has no switch.
func (c *Cluster) vpcOfPort(p *Port) string {
	if s := Get[*Subnet](c, Name{Name: p.Subnet}); s != nil && s.HasSwitch {
		return c.VPCOf(s)
	}
	return ""
}

// candidatePorts returns the ports that a member can be. Ranges overlap between
// VPCs, so the address alone never decides: the port must be in the member's
// namespace, and the targetRef or the node chooses among several.
func (c *Cluster) candidatePorts(namespace string, m *Member) []*Port {
	usable := func(p *Port) bool { return p.Namespace == namespace && c.vpcOfPort(p) != "" }
	// The name is compared first: every VPC may have a port at this address.
	if m.Pod != "" {
		if named := narrow(c.portsAt[m.IP], func(p *Port) bool { return p.Pod == m.Pod && usable(p) }); len(named) > 0 {
			return named
		}
	}
	ports := narrow(c.portsAt[m.IP], usable)
	// A VM's port has the VM's name, not that of its launcher pod.
	if launcher, ok := strings.CutPrefix(m.Pod, "virt-launcher-"); ok {
		if vm := narrow(ports, func(p *Port) bool { return strings.HasPrefix(launcher, p.Pod+"-") }); len(vm) > 0 {
			return vm
		}
	}
	if len(ports) > 1 && m.Node != "" {
		if local := narrow(ports, func(p *Port) bool { return p.Node == m.Node }); len(local) > 0 {
			return local
		}
	}
	return ports
}

// portIn returns the first of ports that is in a VPC, or nil.
func (c *Cluster) portIn(vpc string, ports []*Port) *Port {
	for _, p := range ports {
		if c.vpcOfPort(p) == vpc {
			return p
		}
	}
	return nil
}

// narrow filters ports, and allocates only if it drops some.
func narrow(ports []*Port, keep func(*Port) bool) []*Port {
	first := slices.IndexFunc(ports, func(p *Port) bool { return !keep(p) })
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
