package cluster

import (
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// GeneratedFor returns the Service that ovnlb has made for a rule, in whichever namespace, or nil.
func GeneratedFor(index Index, r *Rule) *corev1.Service {
	var found *corev1.Service
	for _, s := range index.ServicesOf(r.Owner()) {
		uid, _ := RuleOf(&s.ForRule.Object.ObjectMeta)
		if s.ForRule.Generated() && uid == r.UID && (found == nil || s.Namespace == r.BackendNamespace) {
			found = s.ForRule.Object
		}
	}
	return found
}

// LastAccepted reads a refused rule's earlier spec back from its generated Service, which is not updated while the rule
// is refused. Without that Service, it returns as much of the present spec as could be parsed.
//
// The users of the backends' namespace can edit that Service. So the caller must not let the VIPs or the VPC of the
// result claim anything new.
func LastAccepted(index Index, refused *Rule) *Rule {
	r := *refused
	r.Problems = nil
	service := GeneratedFor(index, refused)
	if service == nil {
		return &r
	}
	r.BackendNamespace, r.Selector, r.Annotations = service.Namespace, service.Spec.Selector, service.Annotations
	r.Tuning = parseTuning(service.Annotations)
	r.VIPs, r.Ports, r.Targets, r.Endpoints, r.Affinity = nil, nil, nil, nil, 0
	ips, _ := ParseVIPs(service.Annotations[r.kind.Info().VIPAnnotation]) // An annotation that does not parse names no VIP.
	for _, ip := range ips {
		r.VIPs = append(r.VIPs, VIP{ip, lb.RuleVIP})
	}
	for _, port := range service.Spec.Ports {
		protocol, _ := lb.ParseProtocol(string(port.Protocol)) // The API server has checked it.
		r.Ports = append(r.Ports, ServicePort{port.Name, uint16(port.Port), protocol})
		r.Targets = append(r.Targets, uint16(port.TargetPort.IntVal))
	}
	if service.Spec.SessionAffinity == corev1.ServiceAffinityClientIP {
		r.Affinity = defaultAffinity
	}
	if r.Gateway != nil {
		r.Gateway = &Gateway{EIP: service.Annotations[apis.AnnotationEIP]}
	}
	if len(r.Selector) == 0 {
		r.Selector, r.Endpoints = nil, stillListed(index, refused, r.ServiceName())
	}
	return &r
}

// stillListed returns the backends of a refused rule's last accepted spec. If its present spec.endpoints is valid, the
// backends that have been removed from that are left out.
func stillListed(index Index, refused *Rule, service Name) []netip.Addr {
	endpoints := Get[*RuleEndpoints](index, service)
	if endpoints == nil || endpoints.Rule != refused.UID {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(endpoints.IPs), func(ip netip.Addr) bool {
		_, listed := slices.BinarySearchFunc(refused.Endpoints, ip, netip.Addr.Compare)
		return !ip.IsValid() || refused.listIsValid && !listed
	})
}
