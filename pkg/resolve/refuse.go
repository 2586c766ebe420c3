package resolve

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// A refused owner keeps its last accepted addresses, but not its backends: a pod's IP goes to another pod within
// seconds. So it is resolved like any other, from a Request for only the addresses that it already serves.

// Refuses reports whether an owner cannot be served as written, and adds any new cause to problems. It never looks at
// other owners, so conflict resolution can call it for any of them without recursion.
func Refuses(index cluster.Index, request *cluster.Request, problems *lb.Problems) bool {
	rule := request.Rule
	return request.Refused || rule != nil && rule.Pinned() && PinnedVPC(index, rule, problems) == ""
}

// keptRequest returns what a refused owner goes on asking for: the served addresses that are still its own.
func (r *resolution) keptRequest() cluster.Request {
	ips, ports := map[netip.Addr]bool{}, map[cluster.ServicePort]bool{}
	for _, address := range r.served.Addresses {
		ips[address.Addr()] = true
		ports[cluster.ServicePort{Number: address.Port(), Protocol: address.Protocol}] = true
	}
	if r.request.Rule != nil {
		return r.keptRule(ips, ports).Request()
	}
	// A Service is refused only for its size or its source ranges. Its other fields can be taken as they are now.
	kept := r.request
	kept.VIPs = slices.DeleteFunc(slices.Clone(kept.VIPs), func(vip cluster.VIP) bool { return !ips[vip.IP] })
	kept.Ports = slices.DeleteFunc(slices.Clone(kept.Ports), func(port cluster.ServicePort) bool { return !ports[unnamed(port)] })
	return kept
}

func unnamed(port cluster.ServicePort) cluster.ServicePort {
	port.Name = ""
	return port
}

// keptRule returns the last accepted spec of a refused rule, with the IPs, the ports and the VPC that it serves.
func (r *resolution) keptRule(ips map[netip.Addr]bool, ports map[cluster.ServicePort]bool) *cluster.Rule {
	rule := cluster.LastAccepted(r.Index, r.request.Rule)
	targets := map[cluster.ServicePort]uint16{}
	for _, spec := range []*cluster.Rule{r.request.Rule, rule} {
		for i, port := range spec.Ports {
			targets[unnamed(port)] = spec.Targets[i]
		}
	}
	rule.VIPs, rule.Ports, rule.Targets = nil, nil, nil
	for _, address := range r.served.Addresses {
		if port := (cluster.ServicePort{Number: address.Port(), Protocol: address.Protocol}); ports[port] {
			delete(ports, port)
			rule.Ports, rule.Targets = append(rule.Ports, port), append(rule.Targets, targets[port])
		}
	}
	for _, ip := range slices.SortedFunc(maps.Keys(ips), netip.Addr.Compare) {
		if rule.Gateway == nil || r.keepsEIP(rule, ip) {
			rule.VIPs = append(rule.VIPs, cluster.VIP{IP: ip, Origin: lb.RuleVIP})
		}
	}
	if rule.Pinned() || rule.Gateway != nil {
		rule.Annotations = map[string]string{
			apis.AnnotationRouter: r.served.VPC, apis.AnnotationHealthCheck: rule.Annotations[apis.AnnotationHealthCheck],
		}
	}
	return rule
}

// keepsEIP reports whether the OvnEip that a refused RouterLBRule last named still has an IP, and notes it in the rule.
// Otherwise Kube-OVN can give the IP to anyone. If the rule's Service does not record the name, any OvnEip will do.
func (r *resolution) keepsEIP(rule *cluster.Rule, ip netip.Addr) bool {
	for _, eip := range r.Index.EIPsAt(ip) {
		if rule.Gateway.EIP == "" || rule.Gateway.EIP == eip.Name {
			rule.Gateway = &cluster.Gateway{EIP: eip.Name, Subnet: eip.Subnet}
			return true
		}
	}
	return false
}

// sourcesFor returns the ranges that may reach an ingress IP, and whether there is any such restriction.
func (r *resolution) sourcesFor(s *cluster.Service, ip netip.Addr) (sources []netip.Prefix, restricted bool) {
	if r.out.Refused {
		sources, restricted = r.served.Sources[ip]
		return sources, restricted
	}
	sources = s.SourcesFor(ip)
	return sources, len(sources) > 0
}
