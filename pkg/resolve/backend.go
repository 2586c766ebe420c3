package resolve

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/object"
)

// backend is an endpoint of a slice, and where it was found to be.
type backend struct {
	*object.Member
	slice *object.Slice
	// port is nil outside OVN.
	port  *object.Port
	state lb.State
	// node is the endpoint's, or failing that the port's or the host's.
	node   string
	onHost bool
	// probe is set for a rule's backend that can be health-checked.
	probe *lb.Probe
}

// findBackends joins the owner's endpoints to their ports.
func (r *resolver) findBackends() {
	set := r.slicesOf(&r.request)
	r.backends = make([]backend, 0, set.Size.IPv4+set.Size.IPv6)
	for _, slice := range set.Slices {
		for _, p := range slice.Problems {
			r.out.Problems.Addf(p.Reason, "%s", p.Message)
		}
		for i := range slice.Members {
			r.backends = append(r.backends, r.place(slice, &slice.Members[i]))
		}
	}
}

// place finds an endpoint's port in the owner's VPC. If there is none, it
// decides whether traffic to the address can still reach the right pod.
func (r *resolver) place(slice *object.Slice, m *object.Member) backend {
	b := backend{Member: m, slice: slice, state: m.State, node: m.Node}
	pinned := r.request.Rule != nil && r.request.Rule.Pinned()
	candidates := r.portsOf(slice.Namespace, m)
	b.port = r.portIn(r.out.VPC, candidates)
	if b.port == nil && pinned && m.Pod == "" {
		// An administrator chose the VPC, in which an address is unique whatever the namespace.
		b.port = r.portIn(r.out.VPC, r.Index.PortsAt(m.IP))
	}
	if b.port != nil {
		b.node = cmp.Or(b.node, b.port.Node)
		return b
	}
	if node := r.Index.NodeAt(m.IP); node != "" && len(candidates) == 0 {
		b.node, b.onHost = cmp.Or(b.node, node), true
		return b
	}

	lost := slices.IndexFunc(candidates, func(p *object.Port) bool { return r.vpcOf(p) == "" })
	switch {
	case lost >= 0:
		r.placeBlindly(&b, true, fmt.Sprintf("its Subnet %.64q is missing or refused", candidates[lost].Subnet))
	case len(candidates) > 0:
		r.placeElsewhere(&b, pinned)
	case m.Pod != "":
		_, elsewhere := r.subnetsAround(r.out.VPC, m.IP)
		r.placeBlindly(&b, elsewhere, fmt.Sprintf("no IP object has that address for the pod %.253q", m.Pod))
	case r.request.Rule != nil && r.request.Rule.Selector == nil:
		r.checkExists(&b)
	}
	return b
}

// placeElsewhere judges a backend whose port is in another VPC. Only a rule that
// an administrator has pinned may reach across, to an address that is free in its own.
func (r *resolver) placeElsewhere(b *backend, pinned bool) {
	own, _ := r.subnetsAround(r.out.VPC, b.IP)
	if pinned && own == nil {
		return
	}
	b.state = lb.OtherVPC
	if pinned {
		r.out.Problems.Addf(lb.MixedVPCs, "backends outside VPC %s have addresses that mean something else inside it, and are not used", r.out.VPC)
	}
}

// placeBlindly judges a pod whose port cannot be found. It gets no traffic if its
// address is another port's in this VPC. If it may be in another VPC, it keeps
// the traffic that it has, and gets none anew.
func (r *resolver) placeBlindly(b *backend, mayBeElsewhere bool, why string) {
	usable := b.state <= lb.Draining
	holder := r.portIn(r.out.VPC, r.Index.PortsAt(b.IP))
	switch {
	case holder != nil:
		b.state = lb.Unplaced
		why += ", and in VPC " + r.out.VPC + " it is the address of port " + holder.Name
	case !mayBeElsewhere:
		return
	case r.past.serves(b.IP):
		r.out.Problems.Addf(lb.BackendUnplaced, "backend %s is kept in VPC %s, though %s", b.IP, r.out.VPC, why)
		return
	default:
		b.state = lb.Unplaced
		why += ", so its VPC is not known"
	}
	if usable {
		r.out.Problems.Addf(lb.BackendUnplaced, "backend %s is not used: %s", b.IP, why)
	}
}

// checkExists takes out a listed backend whose address could only be a pod's or a VM's, if none has it.
func (r *resolver) checkExists(b *backend) {
	subnet, _ := r.subnetsAround(r.out.VPC, b.IP)
	// Every node has an IP object. If there is none at all, they cannot be read.
	if subnet == nil || r.Index.Count(object.KindPort) == 0 || r.portIn(r.out.VPC, r.Index.PortsAt(b.IP)) != nil {
		return
	}
	hint := ""
	if subnet.Vlan != "" {
		// Machines outside the cluster share an underlay's range.
		if subnet.Excludes(b.IP) || !r.request.Rule.HealthChecked() {
			return
		}
		hint = "; if it is a machine outside the cluster, add it to the Subnet's excludeIps"
	}
	for v := range object.All[*object.Vip](r.Index) {
		if v.Subnet == subnet.Name && slices.Contains(v.IPs, b.IP) {
			return
		}
	}
	b.state = lb.Gone
	r.out.Problems.Addf(lb.BackendGone, "spec.endpoints: %s is not used, because no pod, VM or Vip in Subnet %s has that address%s", b.IP, subnet.Name, hint)
}

// inSubnet goes by the address where the port is not known. A host-network
// backend is outside, even if the nodes share the Subnet's range.
func (b *backend) inSubnet(subnet *object.Subnet) bool {
	if b.port != nil {
		return b.port.Subnet == subnet.Name
	}
	return b.state != lb.OtherVPC && !b.onHost && lb.Contains(subnet.Ranges, b.IP)
}
