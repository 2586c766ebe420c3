package cluster

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// Slice is an EndpointSlice.
type Slice struct {
	Namespace, Name string
	Service         string
	// ServiceUID is set if Kubernetes made the slice for a selector.
	ServiceUID types.UID
	// Headless is set by a label that tells Service proxies to ignore the slice. A rule's slices all have it.
	Headless bool
	Ports    []ServicePort
	// Endpoints are sorted, so that reordering a slice changes nothing.
	Endpoints []Endpoint
	Problems  lb.Problems
}

// Endpoint is one endpoint of a Slice, or one of a rule's own.
type Endpoint struct {
	IP     netip.Addr
	State  lb.State
	Weight Weight
	Node   string
	// Pod is the targetRef, if it names a pod of the slice's own namespace.
	Pod   string
	Hints *lb.Hints
}

func newSlice(in *discoveryv1.EndpointSlice) *Slice {
	s := &Slice{Namespace: shared(in.Namespace), Name: in.Name, Service: in.Labels[discoveryv1.LabelServiceName]}
	if s.Service == "" || in.AddressType == discoveryv1.AddressTypeFQDN {
		return s
	}
	_, s.Headless = in.Labels[corev1.IsHeadlessService]
	if strings.HasPrefix(s.Name, s.Service) {
		s.Service = s.Name[:len(s.Service)] // The two strings now share their bytes.
	}
	if ref := metav1.GetControllerOfNoCopy(in); ref != nil && ref.Kind == "Service" && ref.Name == s.Service {
		s.ServiceUID = ref.UID
	}
	for _, port := range in.Ports {
		protocol, err := lb.ParseProtocol(string(ptr.Deref(port.Protocol, "")))
		if number, ok := portNumber(int64(ptr.Deref(port.Port, 0))); ok && err == nil {
			// The API server defaults a missing name to the empty one.
			s.Ports = append(s.Ports, ServicePort{shared(ptr.Deref(port.Name, "")), number, protocol})
		}
	}
	slices.SortFunc(s.Ports, func(a, b ServicePort) int { return cmp.Compare(a.Name, b.Name) })
	weights, err := ParseWeights(in.Annotations)
	if err == nil && len(weights.byVM) > 0 {
		weights, err = Weights{}, fmt.Errorf("annotation %s: only a rule can name a VM", apis.AnnotationWeights)
	}
	if err != nil {
		s.Problems.Addf(lb.InvalidAnnotation, "EndpointSlice %s: %v; its endpoints have no weights", s.Name, err)
	}
	s.Endpoints = make([]Endpoint, 0, len(in.Endpoints))
	for i := range in.Endpoints {
		e := &in.Endpoints[i]
		if len(e.Addresses) == 0 {
			continue
		}
		ip, err := lb.ParseIP(e.Addresses[0])
		if err != nil {
			s.Problems.Addf(lb.InvalidSpec, "EndpointSlice %s: endpoints.addresses: %v", s.Name, err)
			continue
		}
		endpoint := Endpoint{
			IP: ip, State: stateOf(e.Conditions), Weight: weights.Of(ip, nil), Node: shared(ptr.Deref(e.NodeName, "")), Hints: hintsOf(e.Hints),
		}
		if ref := e.TargetRef; ref != nil && cmp.Or(ref.Kind, "Pod") == "Pod" && cmp.Or(ref.Namespace, s.Namespace) == s.Namespace {
			endpoint.Pod = ref.Name
		}
		s.Endpoints = append(s.Endpoints, endpoint)
	}
	slices.SortFunc(s.Endpoints, func(a, b Endpoint) int {
		return cmp.Or(a.IP.Compare(b.IP), cmp.Compare(a.State, b.State), cmp.Compare(a.Node, b.Node), cmp.Compare(a.Pod, b.Pod), compareHints(a.Hints, b.Hints))
	})
	packPods(s.Endpoints)
	return s
}

// packPods moves the pods' names into one allocation. Each of them would
// otherwise keep alive the garbage that was decoded beside it.
func packPods(endpoints []Endpoint) {
	names := make([]string, len(endpoints))
	for i := range endpoints {
		names[i] = endpoints[i].Pod
	}
	packed := strings.Join(names, "")
	for i, name := range names {
		endpoints[i].Pod, packed = packed[:len(name)], packed[len(name):]
	}
}

func stateOf(c discoveryv1.EndpointConditions) lb.State {
	switch {
	case ptr.Deref(c.Ready, true):
		return lb.Ready
	case ptr.Deref(c.Serving, true) && ptr.Deref(c.Terminating, false):
		return lb.Draining
	}
	return lb.NotReady
}

func hintsOf(in *discoveryv1.EndpointHints) *lb.Hints {
	if in == nil || len(in.ForNodes)+len(in.ForZones) == 0 {
		return nil
	}
	hints := &lb.Hints{}
	for _, node := range in.ForNodes {
		hints.Nodes = append(hints.Nodes, shared(node.Name))
	}
	for _, zone := range in.ForZones {
		hints.Zones = append(hints.Zones, shared(zone.Name))
	}
	return hints
}

func compareHints(a, b *lb.Hints) int {
	x, y := ptr.Deref(a, lb.Hints{}), ptr.Deref(b, lb.Hints{})
	return cmp.Or(slices.Compare(x.Nodes, y.Nodes), slices.Compare(x.Zones, y.Zones))
}

// Target returns the slice's number for a Service port.
func (s *Slice) Target(port ServicePort) (uint16, bool) {
	at, found := slices.BinarySearchFunc(s.Ports, port.Name, func(p ServicePort, name string) int { return cmp.Compare(p.Name, name) })
	if !found || s.Ports[at].Protocol != port.Protocol {
		return 0, false
	}
	return s.Ports[at].Number, true
}

// Kind implements Object.
func (*Slice) Kind() Kind { return KindSlice }

// Key implements Object.
func (s *Slice) Key() Name { return Name{Namespace: s.Namespace, Name: s.Name} }

// ServiceName names the Service that the slice belongs to.
func (s *Slice) ServiceName() Name { return Name{Namespace: s.Namespace, Name: s.Service} }
