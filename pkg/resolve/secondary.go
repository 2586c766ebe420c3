package resolve

import (
	"net/netip"
	"slices"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// Where Kube-OVN is not the primary CNI, an EndpointSlice has the addresses that the primary CNI assigned.

// usedEndpoints returns the slices that an owner's backends come from, with the pods' Kube-OVN addresses in them.
func (v view) usedEndpoints(request *cluster.Request, problems *lb.Problems) cluster.SliceSet {
	set := limitEndpoints(v.slicesOf(request), v.endpointBudget(request), problems)
	if !v.Index.Options().SecondaryNetwork {
		return set
	}
	var swapped []*cluster.Slice
	for _, slice := range set.Slices {
		own := *slice
		own.Endpoints = nil
		for _, endpoint := range slice.Endpoints {
			// The other CNI may lack a family that Kube-OVN has. A pod then gets that family through this endpoint.
			sole := set.Size.IPv4 == 0 || set.Size.IPv6 == 0
			for _, ip := range v.addressesOf(request, slice.Namespace, &endpoint, problems) {
				if sole || ip.Is4() == endpoint.IP.Is4() {
					moved := endpoint
					moved.IP = ip
					own.Endpoints = append(own.Endpoints, moved)
				}
			}
		}
		swapped = append(swapped, &own)
	}
	return cluster.NewSliceSet(swapped...)
}

// addressesOf returns the addresses at which an endpoint's pod is a backend.
func (v view) addressesOf(request *cluster.Request, namespace string, endpoint *cluster.Endpoint, problems *lb.Problems) []netip.Addr {
	ports, told := v.portsOfPod(namespace, endpoint)
	if !told {
		problems.Addf(lb.BackendUnplaced, "the pod %.253q is not used, because its name is cut short and fits several VMs, which its node does not tell apart",
			endpoint.Pod)
		return nil
	}
	chosen := request.BackendSubnet
	if chosen != "" && endpoint.Pod != "" {
		ports = narrow(ports, func(p *cluster.SwitchPort) bool { return p.Subnet == chosen })
		if len(ports) == 0 {
			problems.Addf(lb.BackendUnplaced, "annotation %s: the pod %.253q is not used, because it has no address in a Subnet %.64q",
				apis.AnnotationBackendSubnet, endpoint.Pod, chosen)
			return nil
		}
	}
	if len(ports) == 0 || slices.ContainsFunc(ports, func(p *cluster.SwitchPort) bool { return slices.Contains(p.IPs, endpoint.IP) }) {
		return []netip.Addr{endpoint.IP}
	}
	ports = v.nearest(request, ports)
	if len(ports) > 1 {
		problems.Addf(lb.AmbiguousNetwork, "the pod %.253q has several Kube-OVN addresses, and that in Subnet %.64q is used; the annotation %s can choose",
			endpoint.Pod, ports[0].Subnet, apis.AnnotationBackendSubnet)
	}
	return ports[0].IPs
}

// portsOfPod returns the Kube-OVN ports of an endpoint's pod, or of the VM that it runs. It fails if that VM cannot be told.
func (v view) portsOfPod(namespace string, endpoint *cluster.Endpoint) (ports []*cluster.SwitchPort, told bool) {
	ports = narrow(v.Index.PortsOf(cluster.WorkloadOf(namespace, endpoint.Pod)), func(p *cluster.SwitchPort) bool {
		subnet := v.subnetOf(p)
		return subnet == nil || subnet.HasSwitch
	})
	if own := narrow(ports, func(p *cluster.SwitchPort) bool { return p.Pod == endpoint.Pod }); len(own) > 0 {
		return own, true
	}
	ports = narrow(ports, func(p *cluster.SwitchPort) bool { return cluster.MayLaunch(endpoint.Pod, p.Pod) })
	if len(ports) == 0 || haveOnePod(ports) {
		return ports, true
	}
	// VMs whose long names begin alike have launchers of the same base name.
	matching := narrow(ports, func(p *cluster.SwitchPort) bool { return slices.Contains(p.IPs, endpoint.IP) })
	if len(matching) == 0 {
		matching = ports
	}
	matching = preferNode(matching, endpoint.Node)
	return narrow(ports, func(p *cluster.SwitchPort) bool { return p.Pod == matching[0].Pod }), haveOnePod(matching)
}

func haveOnePod(ports []*cluster.SwitchPort) bool {
	return !slices.ContainsFunc(ports, func(p *cluster.SwitchPort) bool { return p.Pod != ports[0].Pod })
}

// nearest narrows a pod's ports to those in an ingress IP's underlay, or in the VPC that a rule names, if any are.
func (v view) nearest(request *cluster.Request, ports []*cluster.SwitchPort) []*cluster.SwitchPort {
	if len(ports) == 1 {
		return ports
	}
	near := narrow(ports, func(p *cluster.SwitchPort) bool {
		if rule := request.Rule; rule != nil {
			return v.vpcOf(p) == rule.Annotations[apis.AnnotationRouter] || p.Subnet == rule.Annotations[apis.AnnotationSwitch]
		}
		return slices.ContainsFunc(request.VIPs[:min(len(request.VIPs), maxNearVIPs)], func(vip cluster.VIP) bool {
			return vip.Origin == lb.IngressIP && slices.Contains(cluster.UnderlaysFor(v.Index, vip.IP), v.subnetOf(p))
		})
	})
	if len(near) == 0 {
		return ports
	}
	return near
}

// maxNearVIPs covers a Service's cluster IPs and its ingress IPs, which come first. External IPs may be thousands.
const maxNearVIPs = 8
