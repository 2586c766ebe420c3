package cluster

import (
	"maps"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// RuleService is a Service that has the name of a rule's generated Service, whoever made it.
type RuleService struct {
	// Object is complete if the Service is headless, so that an update keeps the fields that others have set.
	Object *corev1.Service
}

func newRuleService(in *corev1.Service) *RuleService {
	if _, named := lb.RuleBehind(in.Name); !named {
		return nil
	}
	if in.Spec.ClusterIP != corev1.ClusterIPNone {
		// It can never be a rule's, so only its name matters.
		return &RuleService{&corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: in.Namespace, Name: in.Name, UID: in.UID}}}
	}
	whole := *in
	whole.ManagedFields = nil
	return &RuleService{&whole}
}

// Generated reports whether ovnlb made or adopted the Service.
func (s *RuleService) Generated() bool {
	_, owned := RuleOf(&s.Object.ObjectMeta)
	return owned && s.Object.Labels[apis.LabelGenerated] == "true"
}

// Serves reports whether the Service is the rule's, or may be adopted by it.
func (s *RuleService) Serves(r *Rule) bool {
	if _, owned := RuleOf(&s.Object.ObjectMeta); owned {
		return true
	}
	ips, err := ParseVIPs(s.Object.Annotations[r.Owner().Kind.Info().TheirAnnotation])
	return err == nil && slices.EqualFunc(ips, r.VIPs, func(ip netip.Addr, vip VIP) bool { return ip == vip.IP })
}

// LeftBehind reports whether ovnlb made the Service for an earlier rule of the same name, which had other backends.
func (s *RuleService) LeftBehind(r *Rule) bool {
	uid, _ := RuleOf(&s.Object.ObjectMeta)
	return s.Generated() && r.UID != "" && uid != r.UID && !maps.Equal(s.Object.Spec.Selector, r.Selector)
}

// Headless describes the Service and the Endpoints that the rule needs.
func (r *Rule) Headless() *GeneratedSpec {
	spec := &GeneratedSpec{
		Rule: r.Owner(), UID: r.UID, Name: r.ServiceName(),
		Selector: r.Selector, Endpoints: r.Endpoints, Annotations: maps.Clone(r.Annotations), Affinity: r.Affinity > 0,
	}
	if r.Gateway != nil {
		spec.Annotations[apis.AnnotationEIP] = r.Gateway.EIP
	}
	for _, vip := range r.VIPs {
		spec.VIPs = append(spec.VIPs, vip.IP)
	}
	for i, port := range r.Ports {
		spec.Ports = append(spec.Ports, GeneratedPort{Name: port.Name, Protocol: port.Protocol, Number: port.Number, Target: r.Targets[i]})
	}
	return spec
}

// RuleEndpoints holds the fields of a rule's Endpoints that show whether they are up to date.
type RuleEndpoints struct {
	Namespace, Name string
	Rule            types.UID
	IPs             []netip.Addr
	Ports           []corev1.EndpointPort
}

func newRuleEndpoints(in *EndpointsObject) *RuleEndpoints {
	e := &RuleEndpoints{Namespace: in.Namespace, Name: in.Name}
	uid, owned := RuleOf(&in.ObjectMeta)
	if !owned {
		return e
	}
	e.Rule = uid
	for _, subset := range in.Subsets {
		for _, address := range subset.Addresses {
			ip, _ := lb.ParseIP(address.IP)
			e.IPs = append(e.IPs, ip)
		}
		e.Ports = append(e.Ports, subset.Ports...)
	}
	slices.SortFunc(e.IPs, netip.Addr.Compare)
	slices.SortFunc(e.Ports, func(a, b corev1.EndpointPort) int { return strings.Compare(a.Name, b.Name) })
	return e
}

// Matches reports whether Endpoints have the same rule, addresses and ports. It works on a nil pointer.
func (e *RuleEndpoints) Matches(in *EndpointsObject) bool {
	other := newRuleEndpoints(in)
	return e != nil && e.Rule == other.Rule && slices.Equal(e.IPs, other.IPs) && slices.Equal(e.Ports, other.Ports)
}

// Kind implements Object.
func (*RuleEndpoints) Kind() Kind { return KindRuleEndpoints }

// Key implements Object.
func (e *RuleEndpoints) Key() Name { return Name{Namespace: e.Namespace, Name: e.Name} }
