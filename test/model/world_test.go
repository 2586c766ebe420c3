package model_test

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"

	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// world is a cluster's API objects, by kind and name. The pools that they are drawn from are
// small, so that claims collide and slices overlap in most cases.
type world map[string]runtime.Object

func (w world) keys() []string { return slices.Sorted(maps.Keys(w)) }

// all returns the objects of a type, by name.
func all[T runtime.Object](w world) []T {
	var keys []string
	for key, object := range w {
		if _, ok := object.(T); ok {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	found := make([]T, len(keys))
	for i, key := range keys {
		found[i] = w[key].(T)
	}
	return found
}

const (
	defaultVPC = "ovn-cluster"
	nodeCount  = 4
	podCount   = 5
	// Either of these has its owner refused.
	badRange    = "198.51.100.0/33"
	badSelector = "app"
)

var (
	serviceRanges = []string{"192.0.2.0/24", "2001:db8:96::/112"}
	// contested are asked for as rule VIPs, ingress IPs and external IPs alike.
	contested    = []string{"203.0.113.1", "203.0.113.10", "2001:db8:113::1"}
	underlayVIPs = []string{"198.51.100.16", "2001:db8:100::16"}
	// forbidden are a node's, a pod's, a cluster IP and a free one in the Service range.
	forbidden    = []string{"172.18.0.1", "10.16.0.10", "192.0.2.1", "192.0.2.200"}
	addressTypes = []discoveryv1.AddressType{discoveryv1.AddressTypeIPv4, discoveryv1.AddressTypeIPv6}
	zones        = []string{"zone-a", "zone-b"}
	ports        = []corev1.ServicePort{
		{Name: "http", Port: 80, Protocol: corev1.ProtocolTCP},
		{Name: "dns", Port: 80, Protocol: corev1.ProtocolUDP},
		{Name: "alt", Port: 8080, Protocol: corev1.ProtocolTCP},
	}
)

func meta(namespace, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: namespace, Name: name}
}

func nodeName(i int) string { return fmt.Sprint("node-", i) }

func clusterIPs(i int) []string {
	return []string{fmt.Sprint("192.0.2.", i+1), fmt.Sprint("2001:db8:96::", i+1)}
}

// destinations lists all that any object can claim.
func destinations() []destination {
	var list []destination
	for _, ip := range slices.Concat(contested, underlayVIPs, forbidden, clusterIPs(0), clusterIPs(1), clusterIPs(2)) {
		for _, port := range ports {
			list = append(list, destination{netip.AddrPortFrom(netip.MustParseAddr(ip), uint16(port.Port)), port.Protocol})
		}
	}
	return list
}

// pod is a backend. One without a subnet is on the host network, or outside the cluster if it has no node either.
type pod struct {
	name, subnet, node string
	ips                [2]string
}

func (p pod) port() string { return p.name + ".default" }

// podAt returns the pod of the default VPC that has an address, or the zero pod.
func podAt(ip string) pod {
	for _, pods := range [][]pod{overlayPods, underlayPods} {
		if at := slices.IndexFunc(pods, func(p pod) bool { return p.ips[0] == ip || p.ips[1] == ip }); at >= 0 {
			return pods[at]
		}
	}
	return pod{}
}

func podsIn(subnet, v4, v6 string) []pod {
	var pods []pod
	for i := range podCount {
		// The last node never has a pod.
		pods = append(pods, pod{fmt.Sprint(subnet, "-", i), subnet, nodeName(i % (nodeCount - 1)), [2]string{fmt.Sprint(v4, 10+i), fmt.Sprint(v6, 10+i)}})
	}
	return pods
}

var (
	overlayPods  = podsIn("overlay", "10.16.0.", "fd00:10:16::")
	underlayPods = podsIn("underlay", "198.51.100.1", "2001:db8:100::1")
	// tenantPods have the addresses of overlayPods, in another VPC.
	tenantPods = podsIn("tenant", "10.16.0.", "fd00:10:16::")
	strangers  = []pod{
		{node: nodeName(1), ips: [2]string{"172.18.0.2", "fd00:172:18::2"}},
		{ips: [2]string{"172.18.9.9", "fd00:172:18::99"}},
	}
)

func pick[T any](t *rapid.T, label string, from ...T) T {
	return rapid.SampledFrom(from).Draw(t, label)
}

func some[T any](t *rapid.T, label string, least int, from []T) []T {
	return rapid.Permutation(from).Draw(t, label)[:rapid.IntRange(least, len(from)).Draw(t, label+" count")]
}

func oneIn(t *rapid.T, n int, label string) bool {
	return rapid.IntRange(1, n).Draw(t, label) == n
}

func drawFlags(t *rapid.T) flags {
	return flags{
		PreferLocal: oneIn(t, 2, "prefer local"), Strict: oneIn(t, 3, "strict"),
		ExternalIPs: !oneIn(t, 5, "no external IPs"), Mode: pick(t, "mode", lb.ModeAuto, lb.ModeAuto, lb.ModeTemplate, lb.ModeNative),
	}
}

// maker draws one object, always of the same kind and name.
type maker struct {
	key  string
	draw func(*rapid.T) runtime.Object
}

func (m maker) kind() string {
	kind, _, _ := strings.Cut(m.key, "/")
	return kind
}

func drawWorld(t *rapid.T, makers []maker) world {
	w := world{}
	for _, m := range makers {
		w[m.key] = m.draw(t)
	}
	return w
}

// oneVPC makes the worlds that the oracle understands: one VPC, whose IP objects agree with its slices.
func oneVPC() []maker {
	return slices.Concat(network(), owners(slices.Concat(overlayPods, strangers), underlayPods))
}

func network() []maker {
	makers := []maker{
		subnetMaker("overlay", apis.SubnetSpec{CIDRBlock: "10.16.0.0/16,fd00:10:16::/64"}),
		subnetMaker("underlay", apis.SubnetSpec{CIDRBlock: "198.51.100.0/24,2001:db8:100::/64", Vlan: "vlan"}),
	}
	for i := range nodeCount {
		makers = append(makers, maker{"Node/" + nodeName(i), func(t *rapid.T) runtime.Object { return drawNode(t, i) }})
	}
	for i := range 2 {
		makers = append(makers, maker{fmt.Sprint("ServiceL2Status/", i), func(t *rapid.T) runtime.Object {
			return &apis.ServiceL2Status{ObjectMeta: meta("metallb-system", fmt.Sprint("l2-", i)), Status: apis.L2Status{
				Node: pick(t, "announcer", nodeName(0), nodeName(1), nodeName(3), ""), ServiceNamespace: "default",
				ServiceName: pick(t, "announced", fmt.Sprint("service-", 2-i), fmt.Sprint("service-", 2-i), "service-2", "service-1"),
			}}
		}})
	}
	for _, p := range slices.Concat(overlayPods, underlayPods) {
		makers = append(makers, maker{"IP/" + p.name, func(*rapid.T) runtime.Object { return p.ipObject(p.node) }})
	}
	return makers
}

func subnetMaker(name string, spec apis.SubnetSpec) maker {
	return maker{"Subnet/" + name, func(t *rapid.T) runtime.Object {
		s := &apis.Subnet{ObjectMeta: meta("", name), Spec: spec}
		for text := range strings.SplitSeq(spec.CIDRBlock, ",") {
			s.Spec.Gateway += netip.MustParsePrefix(text).Addr().String() + ","
		}
		s.Spec.EnableExternalLBAddress = spec.Vlan != "" && !oneIn(t, 5, "no external addresses")
		s.Annotations = pick(t, "marker", map[string]string{apis.AnnotationMarker: "true"}, nil)
		return s
	}}
}

func drawNode(t *rapid.T, i int) *corev1.Node {
	n := &corev1.Node{ObjectMeta: meta("", nodeName(i))}
	n.Labels = map[string]string{corev1.LabelTopologyZone: pick(t, "zone", zones[0], zones[1], "")}
	n.Annotations = map[string]string{apis.AnnotationChassis: pick(t, "chassis", "old-", "new-") + n.Name}
	n.Status.Addresses = []corev1.NodeAddress{{Address: fmt.Sprint("172.18.0.", i+1)}, {Address: fmt.Sprint("fd00:172:18::", i+1)}}
	return n
}

func (p pod) ipObject(node string) *apis.IP {
	return &apis.IP{ObjectMeta: meta("", p.port()), Spec: apis.IPSpec{
		PodName: p.name, Namespace: "default", Subnet: p.subnet, NodeName: node, V4IPAddress: p.ips[0], V6IPAddress: p.ips[1],
		MACAddress: "02:00:00:00:00:01",
	}}
}

// owners makes three Services and two rules, with their slices. The last Service has the underlay's addresses.
func owners(backends, underlayBackends []pod) []maker {
	var makers []maker
	for i := range 3 {
		name, ingress, pods := fmt.Sprint("service-", i), slices.Concat(contested, forbidden[:1]), backends
		if i == 2 {
			ingress, pods = underlayVIPs, underlayBackends
		}
		makers = append(makers, maker{"Service/" + name, func(t *rapid.T) runtime.Object { return drawService(t, name, i, ingress) }})
		makers = append(makers, sliceMakers(name, pods, false)...)
	}
	for i := range 2 {
		name := fmt.Sprint("rule-", i)
		makers = append(makers, maker{"SwitchLBRule/" + name, func(t *rapid.T) runtime.Object { return drawRule(t, name, i) }})
		makers = append(makers, sliceMakers("slr-"+name, backends, true)...)
	}
	return makers
}

// drawAge never gives two owners of a kind the same.
func drawAge(t *rapid.T, i int) metav1.Time {
	return metav1.Unix(int64(10*rapid.IntRange(1, 3).Draw(t, "age")+i), 0)
}

// drawUID now and then makes an object the successor of the one that had its name.
func drawUID(t *rapid.T) types.UID { return pick[types.UID](t, "uid", "a", "a", "a", "a", "b") }

func drawService(t *rapid.T, name string, i int, ingress []string) *corev1.Service {
	s := &corev1.Service{ObjectMeta: meta("default", name)}
	s.CreationTimestamp, s.UID = drawAge(t, i), drawUID(t)
	both := clusterIPs(i)
	s.Spec = corev1.ServiceSpec{
		Type:                  pick(t, "type", corev1.ServiceTypeLoadBalancer, corev1.ServiceTypeLoadBalancer, corev1.ServiceTypeClusterIP, corev1.ServiceTypeNodePort),
		ClusterIPs:            pick(t, "families", both, both[:1], both[1:], []string{both[1], both[0]}),
		Ports:                 some(t, "ports", 1, ports),
		ExternalIPs:           some(t, "external IPs", 0, slices.Concat(contested, forbidden)),
		InternalTrafficPolicy: new(pick(t, "internal", corev1.ServiceInternalTrafficPolicyLocal, corev1.ServiceInternalTrafficPolicyCluster)),
		ExternalTrafficPolicy: pick(t, "external", corev1.ServiceExternalTrafficPolicyLocal, corev1.ServiceExternalTrafficPolicyCluster),
		SessionAffinity:       pick(t, "affinity", corev1.ServiceAffinityNone, corev1.ServiceAffinityClientIP),
	}
	s.Spec.ClusterIP = s.Spec.ClusterIPs[0]
	if oneIn(t, 4, "hashed") {
		s.Annotations = map[string]string{apis.AnnotationHashAffinity: "true"}
	}
	if oneIn(t, 4, "restricted") {
		s.Spec.LoadBalancerSourceRanges = some(t, "ranges", 1, []string{" 198.51.100.0/28", "2001:db8:100::/120 "})
	}
	if oneIn(t, 5, "mistyped") {
		s.Spec.LoadBalancerSourceRanges = append(s.Spec.LoadBalancerSourceRanges, badRange)
	}
	for _, ip := range some(t, "ingress", 0, ingress) {
		mode := pick(t, "ipMode", nil, new(corev1.LoadBalancerIPModeVIP), new(corev1.LoadBalancerIPModeProxy))
		s.Status.LoadBalancer.Ingress = append(s.Status.LoadBalancer.Ingress,
			corev1.LoadBalancerIngress{IP: ip, IPMode: mode}, corev1.LoadBalancerIngress{Hostname: "lb.example"})
	}
	switch rapid.IntRange(0, 15).Draw(t, "ignored") {
	case 13:
		s.Labels = map[string]string{"service.kubernetes.io/service-proxy-name": ""}
	case 14:
		s.Spec.ClusterIP, s.Spec.ClusterIPs = corev1.ClusterIPNone, []string{corev1.ClusterIPNone}
	case 15:
		s.Spec.Type, s.Spec.ClusterIP, s.Spec.ClusterIPs = corev1.ServiceTypeExternalName, "", nil
	}
	return s
}

const ruleTarget = 9000

func drawRule(t *rapid.T, name string, i int) *apis.SwitchLBRule {
	r := &apis.SwitchLBRule{ObjectMeta: meta("", name)}
	r.CreationTimestamp, r.Annotations = drawAge(t, i), map[string]string{apis.AnnotationRouter: defaultVPC}
	r.Spec = apis.RuleSpec{
		VIP:             pick(t, "vip", contested[0], contested[1], contested[2], contested[0]+","+contested[2], clusterIPs(0)[0]),
		Selector:        []string{"app:" + name},
		SessionAffinity: pick(t, "affinity", "", "ClientIP"),
	}
	for _, port := range some(t, "ports", 1, ports) {
		r.Spec.Ports = append(r.Spec.Ports, apis.RulePort{Name: port.Name, Port: int64(port.Port), TargetPort: ruleTarget, Protocol: string(port.Protocol)})
	}
	r.UID = drawUID(t)
	switch pick(t, "mistyped", "", "", "", "", "", "", "vip", "selector", "router") {
	case "vip":
		r.Spec.VIP += "/32"
	case "selector":
		r.Spec.Selector = []string{badSelector}
	case "router":
		r.Annotations[apis.AnnotationRouter] += "x"
	}
	return r
}

func sliceMakers(service string, pods []pod, forRule bool) []maker {
	var makers []maker
	for i := range 3 {
		name := fmt.Sprint(service, "-", i)
		makers = append(makers, maker{"EndpointSlice/" + name, func(t *rapid.T) runtime.Object {
			s := &discoveryv1.EndpointSlice{ObjectMeta: meta("default", name)}
			s.Labels = map[string]string{discoveryv1.LabelServiceName: service}
			drawMembers(t, s, pods)
			drawSlicePorts(t, s, forRule)
			return s
		}})
	}
	return makers
}

func drawSlicePorts(t *rapid.T, s *discoveryv1.EndpointSlice, forRule bool) {
	for _, port := range ports {
		// Kubernetes writes a rule's slices from the rule, so they have no oddities.
		number, protocol := new(int32(ruleTarget)), port.Protocol
		if !forRule {
			number = pick(t, "target", number, number, new(int32(9001)), new(int32(0)), nil)
			protocol = pick(t, "protocol", protocol, protocol, protocol, corev1.ProtocolSCTP)
		}
		s.Ports = append(s.Ports, discoveryv1.EndpointPort{Name: &port.Name, Port: number, Protocol: &protocol})
	}
}

func drawMembers(t *rapid.T, s *discoveryv1.EndpointSlice, pods []pod) {
	family := pick(t, "family", 0, 0, 1)
	s.AddressType = addressTypes[family]
	hints := pick(t, "hints", "", "zone", "zone node", "zone node patchy")
	condition := func(label string) *bool { return pick(t, label, nil, new(true), new(false)) }
	for _, p := range some(t, "pods", 0, pods) {
		e := discoveryv1.Endpoint{
			Addresses: []string{p.ips[family], strangers[1].ips[family]},
			Conditions: discoveryv1.EndpointConditions{
				Ready: pick(t, "ready", new(false), nil, new(false), new(true)), Serving: condition("serving"),
				Terminating: pick(t, "terminating", new(true), nil, new(false)),
			},
		}
		if p.node != "" {
			e.NodeName = &p.node
		}
		if p.name != "" && !oneIn(t, 4, "no targetRef") {
			e.TargetRef = &corev1.ObjectReference{Kind: "Pod", Name: p.name}
		}
		if hints != "" && (!strings.Contains(hints, "patchy") || oneIn(t, 2, "hinted")) {
			e.Hints = &discoveryv1.EndpointHints{ForZones: []discoveryv1.ForZone{{Name: pick(t, "for zone", zones...)}}}
			if strings.Contains(hints, "node") {
				e.Hints.ForNodes = []discoveryv1.ForNode{{Name: nodeName(rapid.IntRange(0, nodeCount-1).Draw(t, "for node"))}}
			}
		}
		s.Endpoints = append(s.Endpoints, e)
	}
}
