package main

import (
	"context"
	"fmt"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// mostInSlice is the most endpoints that the API server takes in one EndpointSlice.
const mostInSlice = 1000

type hinting uint8

const (
	noHints hinting = iota
	zoneHints
	nodeHints
)

// workload describes Services as large as a namespace's user cares to write them.
type workload struct {
	name             string
	ports, endpoints int
	// copies is how many such Services there are, if more than one. They share their external IPs.
	copies, externalIPs int
	// slices is how many hold the endpoints, if more than are needed.
	slices int
	// With a spread, that many simulated nodes have one endpoint each, and the node numbered crowded
	// has the rest. Without, the nodes have equal shares.
	spread, crowded int
	hints           hinting
	ipv6            bool
	affinity, local bool
	// strict makes a local one local only, where it is otherwise local first.
	strict bool
	// usual says that it is at most ten times the usual size.
	usual bool
	// generation changes the addresses of the endpoints.
	generation int
	// refused says that it is past a limit.
	refused bool
	// pods are the endpoints, where those need ports. Others are addresses outside OVN.
	pods []pod
}

func (w workload) String() string {
	return fmt.Sprintf("%s (%d ports, %d endpoints)", w.name, w.ports, w.endpoints)
}

// serviceName leaves the first copy the workload's own name.
func (w workload) serviceName(copyNumber int) string {
	if copyNumber == 0 {
		return w.name
	}
	return fmt.Sprintf("%s-%d", w.name, copyNumber)
}

func (w workload) id() string { return "Service/" + namespace + "/" + w.name }

func portName(i int) string { return fmt.Sprintf("p%d", i) }

// targetPort differs for each port, so that no two frontends share a list.
func targetPort(i int) int32 { return int32(10_000 + i) }

func (w workload) service(copyNumber int) *corev1.Service {
	s := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: w.serviceName(copyNumber)}}
	for i := range w.ports {
		port := corev1.ServicePort{Name: portName(i), Port: int32(1 + i), TargetPort: intstr.FromInt32(targetPort(i))}
		s.Spec.Ports = append(s.Spec.Ports, port)
	}
	for i := range w.externalIPs {
		s.Spec.ExternalIPs = append(s.Spec.ExternalIPs, offset("10.252.0.1", i).String())
	}
	if w.ipv6 {
		s.Spec.IPFamilies = []corev1.IPFamily{corev1.IPv6Protocol}
	}
	if w.affinity {
		s.Spec.SessionAffinity = corev1.ServiceAffinityClientIP
	}
	if w.local {
		s.Spec.InternalTrafficPolicy = new(corev1.ServiceInternalTrafficPolicyLocal)
	}
	return s
}

func (w workload) sliceCount() int { return max(w.slices, (w.endpoints+mostInSlice-1)/mostInSlice) }

// sliceOf returns one of the first copy's slices.
func (c *fleet) sliceOf(w workload, number int) *discoveryv1.EndpointSlice {
	s := &discoveryv1.EndpointSlice{AddressType: discoveryv1.AddressTypeIPv4, ObjectMeta: metav1.ObjectMeta{
		Namespace: namespace, Name: fmt.Sprintf("%s-%d", w.name, number), Labels: map[string]string{discoveryv1.LabelServiceName: w.name},
	}}
	if w.ipv6 {
		s.AddressType = discoveryv1.AddressTypeIPv6
	}
	for i := range w.ports {
		s.Ports = append(s.Ports, discoveryv1.EndpointPort{Name: new(portName(i)), Port: new(targetPort(i))})
	}
	for i := number; i < w.endpoints; i += w.sliceCount() {
		s.Endpoints = append(s.Endpoints, c.endpointOf(w, i))
	}
	return s
}

func (c *fleet) endpointOf(w workload, i int) discoveryv1.Endpoint {
	node := i % c.nodes
	switch {
	case i < min(w.spread, c.nodes-1):
		node = 1 + i
	case w.spread > 0:
		node = w.crowded
	}
	ip := offset("10.100.100.100", i+w.generation*w.endpoints)
	if w.ipv6 {
		// Every digit is in use, so that the text is as long as it can be.
		long := netip.MustParseAddr("fd00:1111:2222:3333:4444:5555::").As16()
		copy(long[12:], offset("200.100.100.100", i+w.generation*w.endpoints).AsSlice())
		ip = netip.AddrFrom16(long)
	}
	e := discoveryv1.Endpoint{Addresses: []string{ip.String()}, NodeName: new(c.nodeName(node))}
	if w.pods != nil {
		p := w.pods[i]
		e.Addresses, e.NodeName = []string{p.ip.String()}, &p.node
		e.TargetRef = &corev1.ObjectReference{Kind: "Pod", Namespace: namespace, Name: p.name}
	}
	if w.hints != noHints {
		e.Hints = &discoveryv1.EndpointHints{ForZones: []discoveryv1.ForZone{{Name: zoneOf(node)}}}
	}
	if w.hints == nodeHints {
		e.Hints.ForNodes = []discoveryv1.ForNode{{Name: *e.NodeName}}
	}
	return e
}

func (c *fleet) createSlices(w workload) {
	inParallel(w.sliceCount(), func(i int) {
		must(c.kube.DiscoveryV1().EndpointSlices(namespace).Create(context.Background(), c.sliceOf(w, i), metav1.CreateOptions{}))
	})
}

func (c *fleet) createServices(w workload) {
	inParallel(max(1, w.copies), func(i int) { c.createService(w.service(i)) })
}
