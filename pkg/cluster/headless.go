package cluster

import (
	"maps"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// GeneratedSpec is what a rule asks of its Service.
type GeneratedSpec struct {
	Rule lb.Owner
	UID  types.UID
	Name types.NamespacedName
	// VIPs has IPv4 first.
	VIPs  []netip.Addr
	Ports []GeneratedPort
	// One of Selector and Endpoints is set.
	Selector    map[string]string
	Endpoints   []netip.Addr
	Annotations map[string]string
	Affinity    bool
}

// GeneratedPort is a port of the VIP, and the backends' port behind it.
type GeneratedPort struct {
	Name           string
	Protocol       lb.Protocol
	Number, Target uint16
}

// EndpointsObject is the old form of an EndpointSlice. Kube-OVN's users expect one
// for a rule that lists its backends, and ovnlb writes it only for them.
type EndpointsObject = corev1.Endpoints //nolint:staticcheck // See above.

// CopiedAnnotations are the annotations that Kube-OVN copies from a rule to its Service.
func CopiedAnnotations() []string {
	return []string{apis.AnnotationRouter, apis.AnnotationSwitch, apis.AnnotationHealthCheck}
}

// Family returns Kubernetes' name for the family of an address.
func Family(ip netip.Addr) corev1.IPFamily {
	if ip.Is4() {
		return corev1.IPv4Protocol
	}
	return corev1.IPv6Protocol
}

// Service returns the desired Service. have is the existing one, or nil.
func (s *GeneratedSpec) Service(have *corev1.Service) *corev1.Service {
	want := &corev1.Service{Spec: corev1.ServiceSpec{Type: corev1.ServiceTypeClusterIP, ClusterIP: corev1.ClusterIPNone}}
	if have != nil {
		want = have.DeepCopy()
	}
	s.stamp(&want.ObjectMeta)
	s.annotate(&want.ObjectMeta)
	s.setFamilies(&want.Spec)
	want.Spec.Selector = maps.Clone(s.Selector)

	want.Spec.SessionAffinity = corev1.ServiceAffinityClientIP
	if !s.Affinity {
		want.Spec.SessionAffinity = corev1.ServiceAffinityNone
		want.Spec.SessionAffinityConfig = nil
	}
	want.Spec.Ports = nil
	for _, port := range s.Ports {
		want.Spec.Ports = append(want.Spec.Ports, corev1.ServicePort{
			Name: port.Name, Port: int32(port.Number), Protocol: corev1.Protocol(port.Protocol.Upper()),
			TargetPort: intstr.FromInt32(int32(port.Target)),
		})
	}
	return want
}

func (s *GeneratedSpec) annotate(meta *metav1.ObjectMeta) {
	for _, key := range append(CopiedAnnotations(), apis.AnnotationEIP, apis.AnnotationVPC, apis.AnnotationFailing) {
		delete(meta.Annotations, key)
	}
	RemoveTuning(meta.Annotations)
	var vips []string
	for _, vip := range s.VIPs {
		vips = append(vips, vip.String())
	}
	// Kube-OVN's own annotation stays, since its balancer serves a RouterLBRule only while the Service has that.
	metav1.SetMetaDataAnnotation(meta, s.Rule.Kind.Info().VIPAnnotation, strings.Join(vips, ","))
	maps.Copy(meta.Annotations, s.Annotations)
}

func (s *GeneratedSpec) setFamilies(spec *corev1.ServiceSpec) {
	spec.IPFamilyPolicy = new(corev1.IPFamilyPolicySingleStack)
	if len(s.VIPs) > 1 {
		spec.IPFamilyPolicy = new(corev1.IPFamilyPolicyPreferDualStack)
	}
	// The API server refuses a selector Service that names a family for which the
	// cluster has no Service range. Left to itself, it fills in those that it has.
	if len(s.VIPs) > 1 && s.Selector != nil {
		if spec.Selector == nil {
			// The families of a Service that had no selector were never checked.
			spec.IPFamilies = nil
		}
		return
	}
	spec.IPFamilies = nil
	for _, vip := range s.VIPs {
		spec.IPFamilies = append(spec.IPFamilies, Family(vip))
	}
}

// ListedEndpoints returns the Endpoints of a rule that lists its backends, and nil for one with a selector.
func (s *GeneratedSpec) ListedEndpoints() *EndpointsObject {
	if len(s.Endpoints) == 0 {
		return nil
	}
	subset := corev1.EndpointSubset{} //nolint:staticcheck // It is a part of Endpoints.
	for _, ip := range s.Endpoints {
		target := &corev1.ObjectReference{Namespace: s.Name.Namespace}
		subset.Addresses = append(subset.Addresses, corev1.EndpointAddress{IP: ip.String(), TargetRef: target})
	}
	for _, port := range s.Ports {
		protocol := corev1.Protocol(port.Protocol.Upper())
		subset.Ports = append(subset.Ports, corev1.EndpointPort{Name: port.Name, Port: int32(port.Target), Protocol: protocol})
	}
	want := &EndpointsObject{}
	want.Subsets = append(want.Subsets, subset)
	s.stamp(&want.ObjectMeta)
	return want
}

// stamp names an object after the rule and marks it as the rule's.
func (s *GeneratedSpec) stamp(meta *metav1.ObjectMeta) {
	meta.Namespace, meta.Name = s.Name.Namespace, s.Name.Name
	metav1.SetMetaDataLabel(meta, apis.LabelGenerated, "true")
	if at := referenceToRule(meta); at >= 0 {
		meta.OwnerReferences[at].UID = s.UID
		return
	}
	kind := s.Rule.Kind.Info()
	ref := metav1.OwnerReference{APIVersion: kind.APIVersion, Kind: kind.Name, Name: s.Rule.Name, UID: s.UID}
	if metav1.GetControllerOfNoCopy(meta) == nil {
		ref.Controller = new(true)
	}
	meta.OwnerReferences = append(meta.OwnerReferences, ref)
}

// RuleOf returns the UID of the rule that an object is named after, if it has an owner reference to that rule.
func RuleOf(meta *metav1.ObjectMeta) (types.UID, bool) {
	at := referenceToRule(meta)
	if at < 0 {
		return "", false
	}
	return meta.OwnerReferences[at].UID, true
}

func referenceToRule(meta *metav1.ObjectMeta) int {
	rule, named := lb.RuleBehind(meta.Name)
	return slices.IndexFunc(meta.OwnerReferences, func(ref metav1.OwnerReference) bool {
		return named && ref.Kind == rule.Kind.String() && ref.Name == rule.Name
	})
}
