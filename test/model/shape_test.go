package model_test

import (
	"fmt"
	"maps"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"pgregory.net/rapid"

	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
)

// dimension is something of which a namespace's user can write many.
type dimension string

const (
	manyServices  dimension = "Services"
	manyPorts     dimension = "ports"
	manyIPs       dimension = "external IPs"
	manySlices    dimension = "slices"
	manyEndpoints dimension = "endpoints"
	manyHints     dimension = "hints"
	manyRanges    dimension = "source ranges"
)

// shape is a namespace's objects, at any size.
type shape struct {
	// Counts are of Services in the namespace, and of the rest in each object that has them.
	Counts map[dimension]int
	// Growing are the dimensions that are multiplied. Where there are two, each is in objects of its own.
	Growing []dimension

	SharedIPs, SharedEndpoints, Duplicates bool
	// Refused is "" for none, "others", "all" or "later", which refuses the others once they have rows.
	Refused string
	// Backends is "pods", "lost pods" that have no IP object, or "addresses".
	Backends                 string
	Local, Affinity, Steered bool
	// Edit is "Service" or "slice".
	Edit string
}

func drawShape(t *rapid.T) shape {
	s := shape{
		Counts: map[dimension]int{manyServices: 2, manyHints: rapid.IntRange(0, 1).Draw(t, "hints")},
		Growing: pick(t, "growing", [][]dimension{
			{manyServices}, {manyPorts}, {manyIPs}, {manySlices}, {manyEndpoints}, {manyHints}, {manyRanges},
			{manyIPs, manyEndpoints}, {manyPorts, manyEndpoints}, {manyIPs, manySlices},
		}...),
		SharedIPs: !oneIn(t, 3, "own IPs"), SharedEndpoints: oneIn(t, 2, "shared endpoints"), Duplicates: oneIn(t, 3, "duplicates"),
		Refused: pick(t, "refused", "", "later", "others", "", "all"), Backends: pick(t, "backends", "pods", "lost pods", "addresses"),
		Local: oneIn(t, 2, "local"), Affinity: oneIn(t, 3, "affinity"), Steered: oneIn(t, 3, "steered"), Edit: pick(t, "edit", "Service", "slice"),
	}
	for _, d := range []dimension{manyPorts, manyIPs, manySlices, manyEndpoints} {
		s.Counts[d] = rapid.IntRange(1, 3-len(s.Growing)).Draw(t, string(d))
	}
	for _, d := range s.Growing {
		s.Counts[d] = rapid.IntRange(20, 30).Draw(t, string(d)) / (len(s.Growing) * len(s.Growing))
	}
	return s
}

func (s shape) times(factor int) shape {
	s.Counts = maps.Clone(s.Counts)
	for _, d := range s.Growing {
		s.Counts[d] *= factor
	}
	return s
}

// nth returns an address of a range that begins at first.
func nth(first string, n int) string {
	ip := netip.MustParseAddr(first).As16()
	ip[14], ip[15] = byte((n+1)>>8), byte(n+1)
	return netip.AddrFrom16(ip).String()
}

// network is what the administrator has made. IPv6 has room for any number of VIPs.
func (s shape) network() []runtime.Object {
	objects := []runtime.Object{
		&apis.Subnet{ObjectMeta: meta("", "pods"), Spec: apis.SubnetSpec{CIDRBlock: "2001:db8:100::/64", Vlan: "vlan", EnableExternalLBAddress: true}},
	}
	for i := range nodeCount {
		node := &corev1.Node{ObjectMeta: meta("", nodeName(i))}
		node.Labels = map[string]string{corev1.LabelTopologyZone: zones[i%2]}
		node.Annotations = map[string]string{apis.AnnotationChassis: node.Name}
		objects = append(objects, node)
	}
	return objects
}

// service returns the ith Service. Each is younger than those before it, and so is the last to get a shared address.
func (s shape) service(i int, refused bool) *corev1.Service {
	service := &corev1.Service{ObjectMeta: meta("tenant", fmt.Sprint("service-", i))}
	service.CreationTimestamp = metav1.Unix(int64(i), 0)
	spec := &service.Spec
	spec.ClusterIP = nth("2001:db8:96::", i)
	for n := range s.Counts[manyPorts] {
		spec.Ports = append(spec.Ports, corev1.ServicePort{Name: fmt.Sprint("p", n), Port: int32(n + 1)})
	}
	for n := range s.Counts[manyIPs] {
		if !s.SharedIPs {
			n += i * s.Counts[manyIPs]
		}
		spec.ExternalIPs = append(spec.ExternalIPs, nth("2001:db8:113::", n))
	}
	for n := range s.Counts[manyRanges] {
		spec.LoadBalancerSourceRanges = append(spec.LoadBalancerSourceRanges, nth("2001:db8:200::", n)+"/128")
	}
	if refused {
		spec.LoadBalancerSourceRanges = append(spec.LoadBalancerSourceRanges, badRange)
	}
	if s.Local {
		spec.InternalTrafficPolicy = new(corev1.ServiceInternalTrafficPolicyLocal)
	}
	if s.Affinity {
		spec.SessionAffinity = corev1.ServiceAffinityClientIP
	}
	if s.Steered {
		spec.Type, spec.ExternalTrafficPolicy = corev1.ServiceTypeLoadBalancer, corev1.ServiceExternalTrafficPolicyLocal
		service.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: nth("2001:db8:100::1:0", i)}}
	}
	return service
}

// slice returns one slice of the ith Service, and the IP objects of its pods.
func (s shape) slice(i, part int) (*discoveryv1.EndpointSlice, []runtime.Object) {
	slice := &discoveryv1.EndpointSlice{ObjectMeta: meta("tenant", fmt.Sprint("service-", i, "-", part)), AddressType: discoveryv1.AddressTypeIPv6}
	slice.Labels = map[string]string{discoveryv1.LabelServiceName: fmt.Sprint("service-", i)}
	for n := range s.Counts[manyPorts] {
		slice.Ports = append(slice.Ports, discoveryv1.EndpointPort{Name: new(fmt.Sprint("p", n)), Port: new(int32(n + 1))})
	}
	hints := &discoveryv1.EndpointHints{}
	for n := range s.Counts[manyHints] {
		hints.ForNodes = append(hints.ForNodes, discoveryv1.ForNode{Name: nodeName(n)})
		hints.ForZones = append(hints.ForZones, discoveryv1.ForZone{Name: fmt.Sprintf("zone-%c", 'a'+n)})
	}
	var pods []runtime.Object
	for e := range s.Counts[manyEndpoints] {
		n := part*s.Counts[manyEndpoints] + e
		if s.Duplicates {
			n = 0
		}
		if !s.SharedEndpoints {
			n += i * s.Counts[manySlices] * s.Counts[manyEndpoints]
		}
		p := pod{name: fmt.Sprint("pod-", n), subnet: "pods", node: nodeName(e % nodeCount), ips: [2]string{"", nth("2001:db8:100::", n)}}
		endpoint := discoveryv1.Endpoint{Addresses: p.ips[1:], NodeName: &p.node, Hints: hints}
		if s.Backends != "addresses" {
			endpoint.TargetRef = &corev1.ObjectReference{Name: p.name}
		}
		if s.Backends == "pods" {
			ip := p.ipObject(p.node)
			ip.Spec.Namespace = slice.Namespace
			pods = append(pods, ip)
		}
		slice.Endpoints = append(slice.Endpoints, endpoint)
	}
	return slice, pods
}

// edit returns a small change to the last Service, or to one of its slices.
func (s shape) edit() runtime.Object {
	last := s.Counts[manyServices] - 1
	if s.Edit == "slice" {
		slice, _ := s.slice(last, 0)
		slice.Endpoints[0].Conditions.Ready = new(false)
		return slice
	}
	service := s.service(last, s.Refused == "all")
	service.Annotations = map[string]string{apis.AnnotationHashAffinity: "true"}
	return service
}
