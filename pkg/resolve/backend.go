package resolve

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// backend is an endpoint of a slice, and where it was found to be.
type backend struct {
	*cluster.Endpoint
	slice *cluster.Slice
	// port is nil outside OVN.
	port  *cluster.SwitchPort
	state lb.State
	// node is the endpoint's, or failing that the port's or the host's.
	node   string
	onHost bool
	// uncertain says why the backend may be in another VPC, if it may.
	uncertain string
	// site is set for a rule's usable backend whose address some port has.
	site   *probeSite
	weight cluster.Weight
}

// findBackends joins the owner's endpoints to their ports.
func (r *resolution) findBackends(set cluster.SliceSet) {
	r.backends = make([]backend, 0, set.Size.IPv4+set.Size.IPv6)
	for _, slice := range set.Slices {
		for _, p := range slice.Problems {
			r.out.Problems.Addf(p.Reason, "%s", p.Message)
		}
		for i := range slice.Endpoints {
			r.backends = append(r.backends, r.place(slice, &slice.Endpoints[i]))
		}
	}
}

// place finds an endpoint's port in the owner's VPC. If there is none, it
// decides whether traffic to the address can still reach the right pod.
func (r *resolution) place(slice *cluster.Slice, endpoint *cluster.Endpoint) backend {
	b := backend{Endpoint: endpoint, slice: slice, state: endpoint.State, node: endpoint.Node}
	pinned := r.request.Rule != nil && r.request.Rule.Pinned()
	candidates := r.portsOf(slice.Namespace, endpoint)
	if isAPIServer(&r.request) {
		candidates = narrow(candidates, func(p *cluster.SwitchPort) bool { return r.vpcOf(p) == r.out.VPC })
	}
	b.port = r.portIn(r.out.VPC, candidates)
	if b.port == nil && pinned && endpoint.Pod == "" {
		// An administrator chose the VPC, in which an address is unique whatever the namespace.
		b.port = r.portAt(endpoint.IP)
	}
	if b.port != nil {
		b.node = cmp.Or(b.node, b.port.Node)
		if endpoint.Pod != "" {
			r.checkDuplicates(&b, candidates)
		}
		return b
	}
	if node := r.hostOf(endpoint); node != "" && len(candidates) == 0 {
		b.node, b.onHost = cmp.Or(b.node, node), true
		return b
	}

	lost := slices.IndexFunc(candidates, func(p *cluster.SwitchPort) bool { return r.vpcOf(p) == "" })
	switch {
	case lost >= 0:
		r.placeWithoutPort(&b, true, fmt.Sprintf("its Subnet %.64q is missing or refused", candidates[lost].Subnet))
	case len(candidates) > 0:
		r.placeElsewhere(&b, pinned)
	case endpoint.Pod != "":
		_, elsewhere := r.subnetsAround(r.out.VPC, endpoint.IP)
		r.placeWithoutPort(&b, elsewhere, fmt.Sprintf("no IP object has that address for the pod %.253q", endpoint.Pod))
	case r.request.Rule != nil && r.request.Rule.Selector == nil:
		r.checkExists(&b)
	}
	return b
}

// hostOf returns the node whose own address an endpoint has, or "". A pod on
// another node has that address only by chance, in a range of its own VPC.
func (v view) hostOf(endpoint *cluster.Endpoint) string {
	node := v.Index.NodeAt(endpoint.IP)
	if endpoint.Pod != "" && endpoint.Node != "" && endpoint.Node != node {
		return ""
	}
	return node
}

// checkDuplicates takes out a pod if other IP objects show that the one which placed it may be stale.
func (r *resolution) checkDuplicates(b *backend, candidates []*cluster.SwitchPort) {
	elsewhere := func(p *cluster.SwitchPort) bool { return r.vpcOf(p) != r.out.VPC }
	switch other := r.portAt(b.IP); {
	case other != b.port && r.runs(other) && !r.runs(b.port):
		r.markUnplaced(b, fmt.Sprintf("no node runs its port %s, and the address is now that of port %s", b.port.Name, other.Name))
	case r.out.VPCAssumed && slices.ContainsFunc(candidates, elsewhere):
		r.markUnplaced(b, fmt.Sprintf("the pod %.253q has IP objects with that address in several VPCs", b.Pod))
	}
}

// markUnplaced keeps traffic from a backend whose address may be another pod's.
func (d *draft) markUnplaced(b *backend, why string) {
	if b.state <= lb.Draining {
		d.out.Problems.Addf(lb.BackendUnplaced, "backend %s is not used: %s", b.IP, why)
	}
	b.state, b.port = lb.Unplaced, nil
}

// placeElsewhere handles a backend whose port is in another VPC. Only a rule that an administrator has pinned may reach
// across, to an address that is free in its own.
func (r *resolution) placeElsewhere(b *backend, pinned bool) {
	own, _ := r.subnetsAround(r.out.VPC, b.IP)
	if pinned && own == nil {
		return
	}
	if !pinned && own != nil && b.Pod == "" && r.portAt(b.IP) == nil {
		// The endpoint names no pod, so it may be one of this VPC's whose IP object is missing.
		b.uncertain = "the only IP object with that address is another VPC's"
		return
	}
	b.state = lb.OtherVPC
	if pinned {
		r.out.Problems.Addf(lb.MixedVPCs, "backends outside VPC %s have addresses that mean something else inside it, and are not used", r.out.VPC)
	}
}

// placeWithoutPort handles a pod whose port is not found. It gets no traffic if another port of this VPC has its IP.
func (r *resolution) placeWithoutPort(b *backend, mayBeElsewhere bool, why string) {
	if other := r.portAt(b.IP); other != nil {
		r.markUnplaced(b, why+", and in VPC "+r.out.VPC+" it is the address of port "+other.Name)
	} else if mayBeElsewhere {
		b.uncertain = why
	}
}

// settleUncertain keeps a backend that may be in another VPC only if the stored rows already use it. It reads all of
// those rows, so it runs after the objects' lock is released.
func (d *draft) settleUncertain() {
	for i := range d.backends {
		switch b := &d.backends[i]; {
		case b.uncertain == "":
		case d.stored.serves(b.IP):
			d.out.Problems.Addf(lb.BackendUnplaced, "backend %s is kept in VPC %s, though %s", b.IP, d.out.VPC, b.uncertain)
		default:
			d.markUnplaced(b, b.uncertain+", so its VPC is not known")
		}
	}
}

// checkExists takes out a listed backend whose address could only be a pod's or a VM's, if none has it.
func (r *resolution) checkExists(b *backend) {
	subnet, _ := r.subnetsAround(r.out.VPC, b.IP)
	// Every node has an IP object. If there is none at all, IP objects are unavailable and prove nothing.
	if subnet == nil || r.Index.Count(cluster.KindSwitchPort) == 0 || r.portAt(b.IP) != nil {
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
	if slices.Contains(subnet.VirtualIPs, b.IP) || r.isReserved(reservation{subnet.Name, b.IP}) {
		return
	}
	b.state = lb.Gone
	r.out.Problems.Addf(lb.BackendGone, "spec.endpoints: %s is not used, because no pod, VM or Vip in Subnet %s has that address%s", b.IP, subnet.Name, hint)
}

// reservation is an address that a Vip has in a Subnet.
type reservation struct {
	subnet string
	ip     netip.Addr
}

func (r *resolution) isReserved(wanted reservation) bool {
	if r.reserved == nil {
		r.reserved = map[reservation]bool{}
		for v := range cluster.All[*cluster.Vip](r.Index) {
			for _, ip := range v.IPs {
				r.reserved[reservation{v.Subnet, ip}] = true
			}
		}
	}
	return r.reserved[wanted]
}

// inSubnet goes by the address where the port is not known. A host-network
// backend is outside, even if the nodes share the Subnet's range.
func (b *backend) inSubnet(subnet *cluster.Subnet) bool {
	if b.port != nil {
		return b.port.Subnet == subnet.Name
	}
	return b.state != lb.OtherVPC && !b.onHost && lb.Contains(subnet.Ranges, b.IP)
}
