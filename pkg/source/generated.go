package source

import (
	"maps"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/ovnlb/ovnlb/pkg/apis"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

const ruleServicePrefix = "slr-"

func ruleNameOf(service string) string { return strings.TrimPrefix(service, ruleServicePrefix) }

// ServiceName names the Service through which Kubernetes finds the rule's endpoints.
func (r *Rule) ServiceName() Name {
	return Name{Namespace: r.BackendNamespace, Name: ruleServicePrefix + r.Name}
}

// RuleService is a Service named slr-<rule>, whoever made it.
type RuleService struct {
	// Object is whole, so that an update loses nothing that others put there.
	Object *corev1.Service
}

func newRuleService(in *corev1.Service) *RuleService {
	if !strings.HasPrefix(in.Name, ruleServicePrefix) {
		return nil
	}
	object := *in
	object.ManagedFields = nil
	return &RuleService{&object}
}

func (s *RuleService) headless() bool { return s.Object.Spec.ClusterIP == corev1.ClusterIPNone }

// Generated reports whether ovnlb made or adopted the Service.
func (s *RuleService) Generated() bool {
	return s.headless() && s.Object.Labels[apis.LabelGenerated] == "true" && slices.ContainsFunc(s.Object.OwnerReferences, isRuleReference(ruleNameOf(s.Object.Name)))
}

func isRuleReference(rule string) func(metav1.OwnerReference) bool {
	return func(ref metav1.OwnerReference) bool { return ref.Kind == lb.Rule.String() && ref.Name == rule }
}

// Serves reports whether the Service is the rule's, or may be adopted by it.
func (s *RuleService) Serves(r *Rule) bool {
	if !s.headless() {
		return false
	}
	if slices.ContainsFunc(s.Object.OwnerReferences, isRuleReference(r.Name)) {
		return true
	}
	ips, err := ParseVIPs(s.Object.Annotations[apis.AnnotationRuleVIP])
	return err == nil && slices.EqualFunc(ips, r.VIPs, func(ip netip.Addr, vip VIP) bool { return ip == vip.IP })
}

// ServiceOf returns the Service that has the name of the rule's, or nil.
func (c *Cluster) ServiceOf(r *Rule) *RuleService {
	if s := Get[*Service](c, r.ServiceName()); s != nil {
		return s.ForRule
	}
	return nil
}

// StaleServices returns the generated Services of a rule that is gone or has moved to another namespace.
func (c *Cluster) StaleServices(rule string) []*corev1.Service {
	r := Get[*Rule](c, Name{Name: rule})
	if r != nil && len(r.Problems) > 0 {
		return nil
	}
	var stale []*corev1.Service
	for _, s := range c.ruleServices[rule] {
		if s.ForRule.Generated() && (r == nil || r.BackendNamespace != s.Namespace) {
			stale = append(stale, s.ForRule.Object)
		}
	}
	return stale
}

// WantService returns the rule's Service as it should be, given how it is, which may be nil.
func (r *Rule) WantService(have *corev1.Service) *corev1.Service {
	want := &corev1.Service{Spec: corev1.ServiceSpec{Type: corev1.ServiceTypeClusterIP, ClusterIP: corev1.ClusterIPNone}}
	if have != nil {
		want = have.DeepCopy()
	}
	r.stamp(&want.ObjectMeta)
	var vips []string
	var families []corev1.IPFamily
	for _, vip := range r.VIPs {
		vips = append(vips, vip.IP.String())
		family := corev1.IPv6Protocol
		if vip.IP.Is4() {
			family = corev1.IPv4Protocol
		}
		families = append(families, family)
	}
	for _, key := range ruleAnnotationKeys() {
		delete(want.Annotations, key)
	}
	metav1.SetMetaDataAnnotation(&want.ObjectMeta, apis.AnnotationRuleVIP, strings.Join(vips, ","))
	maps.Copy(want.Annotations, r.Annotations)

	want.Spec.Selector = maps.Clone(r.Selector)
	want.Spec.IPFamilies = families
	want.Spec.IPFamilyPolicy = new(corev1.IPFamilyPolicySingleStack)
	if len(families) > 1 {
		want.Spec.IPFamilyPolicy = new(corev1.IPFamilyPolicyPreferDualStack)
	}
	want.Spec.SessionAffinity = corev1.ServiceAffinityClientIP
	if r.Affinity == 0 {
		want.Spec.SessionAffinity, want.Spec.SessionAffinityConfig = corev1.ServiceAffinityNone, nil
	}
	want.Spec.Ports = nil
	for i, port := range r.Ports {
		want.Spec.Ports = append(want.Spec.Ports, corev1.ServicePort{
			Name: port.Name, Port: int32(port.Number), Protocol: corev1.Protocol(port.Protocol.Upper()),
			TargetPort: intstr.FromInt32(int32(r.Targets[i])),
		})
	}
	return want
}

// stamp names an object after the rule and marks it as the rule's.
func (r *Rule) stamp(meta *metav1.ObjectMeta) {
	meta.Namespace, meta.Name = r.BackendNamespace, r.ServiceName().Name
	metav1.SetMetaDataLabel(meta, apis.LabelGenerated, "true")
	ref := metav1.OwnerReference{APIVersion: apis.KubeOVN.String(), Kind: lb.Rule.String(), Name: r.Name, UID: r.UID}
	if at := slices.IndexFunc(meta.OwnerReferences, isRuleReference(r.Name)); at >= 0 {
		meta.OwnerReferences[at].UID = r.UID
		return
	}
	if metav1.GetControllerOfNoCopy(meta) == nil {
		ref.Controller = new(true)
	}
	meta.OwnerReferences = append(meta.OwnerReferences, ref)
}

// Endpoints is the old form of an EndpointSlice. Kube-OVN's users expect one
// for a rule that lists its backends, and ovnlb writes it only for them.
type Endpoints = corev1.Endpoints //nolint:staticcheck // See above.

// RuleEndpoints is what decides whether a rule's Endpoints are up to date.
type RuleEndpoints struct {
	unindexed
	Namespace, Name string
	Rule            types.UID
	IPs             []netip.Addr
	Ports           []corev1.EndpointPort
}

func newRuleEndpoints(in *Endpoints) *RuleEndpoints {
	e := &RuleEndpoints{Namespace: in.Namespace, Name: in.Name}
	at := slices.IndexFunc(in.OwnerReferences, isRuleReference(ruleNameOf(in.Name)))
	if at < 0 {
		return e
	}
	e.Rule = in.OwnerReferences[at].UID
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

// WantEndpoints returns the Endpoints of a rule that lists its backends, and
// whether the cluster's differ.
func (c *Cluster) WantEndpoints(r *Rule) (want *Endpoints, differs bool) {
	if len(r.Endpoints) == 0 {
		return nil, false
	}
	subset := corev1.EndpointSubset{} //nolint:staticcheck // Part of Endpoints.
	for _, ip := range r.Endpoints {
		subset.Addresses = append(subset.Addresses, corev1.EndpointAddress{IP: ip.String(), TargetRef: &corev1.ObjectReference{Namespace: r.BackendNamespace}})
	}
	for i, port := range r.Ports {
		subset.Ports = append(subset.Ports, corev1.EndpointPort{Name: port.Name, Port: int32(r.Targets[i]), Protocol: corev1.Protocol(port.Protocol.Upper())})
	}
	want = &Endpoints{}
	want.Subsets = append(want.Subsets, subset)
	r.stamp(&want.ObjectMeta)
	have, wanted := Get[*RuleEndpoints](c, r.ServiceName()), newRuleEndpoints(want)
	return want, have == nil || have.Rule != wanted.Rule || !slices.Equal(have.IPs, wanted.IPs) || !slices.Equal(have.Ports, wanted.Ports)
}

// Kind implements Object.
func (*RuleEndpoints) Kind() Kind { return KindRuleEndpoints }

// Key implements Object.
func (e *RuleEndpoints) Key() Name { return Name{Namespace: e.Namespace, Name: e.Name} }

func (e *RuleEndpoints) affect(_ *Cluster, impact *Impact) {
	impact.Owners = append(impact.Owners, lb.RuleOwner(ruleNameOf(e.Name)))
}
