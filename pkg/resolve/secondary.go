package resolve

import (
	"net/netip"
	"slices"

	"github.com/ovnlb/ovnlb/pkg/apis"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/object"
)

// Where Kube-OVN is not the primary CNI, an EndpointSlice has the addresses that the other one gave.

// membersOf returns the slices that an owner's backends come from, with the pods' Kube-OVN addresses in them.
func (w World) membersOf(request *object.Request, problems *lb.Problems) object.SliceSet {
	set := limitEndpoints(w.slicesOf(request), w.endpointBudget(request), problems)
	if !w.Index.Options().SecondaryNetwork {
		return set
	}
	var swapped []*object.Slice
	for _, slice := range set.Slices {
		own := *slice
		own.Members = nil
		for _, m := range slice.Members {
			// The other CNI may lack a family that Kube-OVN has. A pod then gets that family through this endpoint.
			sole := set.Size.IPv4 == 0 || set.Size.IPv6 == 0
			for _, ip := range w.addressesOf(request, slice.Namespace, &m, problems) {
				if sole || ip.Is4() == m.IP.Is4() {
					member := m
					member.IP = ip
					own.Members = append(own.Members, member)
				}
			}
		}
		swapped = append(swapped, &own)
	}
	return object.NewSliceSet(swapped...)
}

// addressesOf returns the addresses at which an endpoint's pod is a backend.
func (w World) addressesOf(request *object.Request, namespace string, m *object.Member, problems *lb.Problems) []netip.Addr {
	ports := narrow(w.Index.PortsOf(object.WorkloadOf(namespace, m.Pod)), func(p *object.Port) bool {
		subnet := w.subnetOf(p)
		return subnet == nil || subnet.HasSwitch
	})
	chosen := request.BackendSubnet
	if chosen != "" && m.Pod != "" {
		ports = narrow(ports, func(p *object.Port) bool { return p.Subnet == chosen })
		if len(ports) == 0 {
			problems.Addf(lb.BackendUnplaced, "annotation %s: the pod %.253q is not used, because it has no address in a Subnet %.64q",
				apis.AnnotationBackendSubnet, m.Pod, chosen)
			return nil
		}
	}
	if len(ports) == 0 || slices.ContainsFunc(ports, func(p *object.Port) bool { return slices.Contains(p.IPs, m.IP) }) {
		return []netip.Addr{m.IP}
	}
	ports = w.nearest(request, ports)
	if len(ports) > 1 {
		problems.Addf(lb.AmbiguousNetwork, "the pod %.253q has several Kube-OVN addresses, and that in Subnet %.64q is used; the annotation %s can choose",
			m.Pod, ports[0].Subnet, apis.AnnotationBackendSubnet)
	}
	return ports[0].IPs
}

// nearest narrows a pod's ports to those on the wire of an ingress IP, or in the VPC that a rule names, if there are any.
func (w World) nearest(request *object.Request, ports []*object.Port) []*object.Port {
	if len(ports) == 1 {
		return ports
	}
	near := narrow(ports, func(p *object.Port) bool {
		if rule := request.Rule; rule != nil {
			return w.vpcOf(p) == rule.Annotations[apis.AnnotationRouter] || p.Subnet == rule.Annotations[apis.AnnotationSwitch]
		}
		return slices.ContainsFunc(request.VIPs[:min(len(request.VIPs), maxNearVIPs)], func(vip object.VIP) bool {
			return vip.Origin == lb.IngressIP && slices.Contains(object.WiresOf(w.Index, vip.IP), w.subnetOf(p))
		})
	})
	if len(near) == 0 {
		return ports
	}
	return near
}

// maxNearVIPs covers a Service's cluster IPs and its ingress IPs, which come first. External IPs may be thousands.
const maxNearVIPs = 8
