package resolve_test

import (
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/resolve"
)

var web = lb.ServiceOwner("default", "web")

type fixture struct {
	*cluster.State
	resolver resolve.Resolver
}

func newFixture(options cluster.Options) fixture {
	options.DefaultVPC = "ovn-cluster"
	c := cluster.NewState(options)
	return fixture{c, resolve.Resolver{Read: resolve.Unlocked(c), Addresses: &resolve.AddressIndex{}, Observations: lb.Observed{}}}
}

func (f fixture) put(o runtime.Object) { f.Put(cluster.Convert(o), nil) }

func nthIP(first string, n int) string {
	ip := netip.MustParseAddr(first).As4()
	return netip.AddrFrom4([4]byte{ip[0], ip[1] + byte(n>>16), byte(n >> 8), byte(n)}).String()
}

func (f fixture) addNodes(from, to int) {
	for i := from; i < to; i++ {
		name := fmt.Sprint("n", i)
		f.put(&corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{apis.AnnotationChassis: name}},
			Status:     corev1.NodeStatus{Addresses: []corev1.NodeAddress{{Address: nthIP("172.18.0.0", i+1)}}},
		})
	}
}

func service(ports int) *corev1.Service {
	s := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: web.Namespace, Name: web.Name}, Spec: corev1.ServiceSpec{ClusterIP: "192.0.2.1"}}
	for i := range ports {
		s.Spec.Ports = append(s.Spec.Ports, corev1.ServicePort{Name: fmt.Sprint("p", i), Port: int32(1 + i)})
	}
	return s
}

// slice holds the endpoints with the numbers from first up to last, which edit completes.
func slice(name string, ports, first, last int, edit func(i int, e *discoveryv1.Endpoint)) *discoveryv1.EndpointSlice {
	s := &discoveryv1.EndpointSlice{ObjectMeta: metav1.ObjectMeta{
		Namespace: web.Namespace, Name: name, Labels: map[string]string{discoveryv1.LabelServiceName: web.Name},
	}}
	for i := range ports {
		s.Ports = append(s.Ports, discoveryv1.EndpointPort{Name: new(fmt.Sprint("p", i)), Port: new(int32(8080))})
	}
	for i := first; i < last; i++ {
		s.Endpoints = append(s.Endpoints, discoveryv1.Endpoint{Addresses: []string{nthIP("10.16.0.0", i+1)}})
		edit(i, &s.Endpoints[len(s.Endpoints)-1])
	}
	return s
}

func onNodes(count int) func(int, *discoveryv1.Endpoint) {
	return func(i int, e *discoveryv1.Endpoint) { e.NodeName = new(fmt.Sprint("n", i%count)) }
}

func (f fixture) resolve(t *testing.T, reasons ...lb.Reason) lb.Balancer {
	t.Helper()
	b := f.resolver.Resolve(web, resolve.Stored{}).Balancer
	var got []lb.Reason
	for _, p := range b.Problems {
		got = append(got, p.Reason)
	}
	if b.Refused || len(b.Frontends) == 0 || !slices.Equal(got, reasons) {
		t.Fatalf("it has %d frontends and the problems %v; want the reasons %v", len(b.Frontends), b.Problems, reasons)
	}
	return b
}

func TestANodeThatJoinsChangesNothingForALocalServiceOnNoUnderlay(t *testing.T) {
	f, s := newFixture(cluster.Options{}), service(200)
	s.Spec.Type, s.Spec.ExternalTrafficPolicy = corev1.ServiceTypeLoadBalancer, corev1.ServiceExternalTrafficPolicyLocal
	s.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: "203.0.113.1"}}
	f.put(s)
	f.put(slice("a", 200, 0, 3, onNodes(3)))
	f.addNodes(0, 250)
	before := f.resolve(t)
	f.addNodes(250, 5000)
	if !reflect.DeepEqual(before, f.resolve(t)) {
		t.Error("the Service has changed")
	}
}

func TestAServiceWithEveryNodeAsAnIngressIPKeepsAllItsBackends(t *testing.T) {
	const nodes, endpoints = 1500, 900
	f, s := newFixture(cluster.Options{}), service(4)
	s.Spec.Type = corev1.ServiceTypeLoadBalancer
	for i := range nodes {
		s.Status.LoadBalancer.Ingress = append(s.Status.LoadBalancer.Ingress, corev1.LoadBalancerIngress{IP: nthIP("172.18.0.0", i+1)})
	}
	f.addNodes(0, nodes)
	f.put(s)
	f.put(slice("a", 4, 0, endpoints, onNodes(nodes)))
	if b := f.resolve(t); len(b.Frontends) != 4 || len(b.Frontends[0].Endpoints) != endpoints {
		t.Errorf("it has %d frontends, the first with %d endpoints", len(b.Frontends), len(b.Frontends[0].Endpoints))
	}
}

func TestPastTheBudgetOfNodesLocalOnlyStaysAndTheRestUsesAnyBackend(t *testing.T) {
	hint := func(_ int, e *discoveryv1.Endpoint) {
		e.Hints = &discoveryv1.EndpointHints{ForNodes: []discoveryv1.ForNode{{Name: "n0"}}}
	}
	for name, c := range map[string]struct {
		options       cluster.Options
		policy        corev1.ServiceInternalTrafficPolicy
		before, after lb.Locality
		reasons       []lb.Reason
	}{
		"local only":  {cluster.Options{}, corev1.ServiceInternalTrafficPolicyLocal, lb.LocalOnly, lb.LocalOnly, nil},
		"local first": {cluster.Options{PreferLocal: true}, corev1.ServiceInternalTrafficPolicyLocal, lb.LocalFirst, lb.Anywhere, []lb.Reason{lb.LocalityLimited}},
		"hints":       {cluster.Options{}, corev1.ServiceInternalTrafficPolicyCluster, lb.Anywhere, lb.Anywhere, []lb.Reason{lb.LocalityLimited}},
	} {
		f, s := newFixture(c.options), service(200)
		s.Spec.InternalTrafficPolicy = &c.policy
		f.put(s)
		f.put(slice("a", 200, 0, 3, hint))
		f.addNodes(0, 500)
		before := f.resolve(t).Frontends[0]
		f.addNodes(500, 501)
		after := f.resolve(t, c.reasons...).Frontends[0]
		if before.Locality != c.before || before.MayBeHinted != (name == "hints") || after.Locality != c.after || after.Endpoints[0].Hints != nil {
			t.Errorf("%s: %+v became %+v", name, before, after)
		}
	}
}

func backendsOf(b lb.Balancer) map[netip.AddrPort]string {
	nodes := map[netip.AddrPort]string{}
	for _, e := range b.Frontends[0].Endpoints {
		nodes[e.Backend] = e.Node
	}
	return nodes
}

func TestUnreadyEndpointsNeverDisplaceAReadyOne(t *testing.T) {
	f := newFixture(cluster.Options{})
	f.put(service(1))
	for i := range 100 {
		f.put(slice(fmt.Sprint("a-", i), 1, 1000*i, 1000*(i+1), func(_ int, e *discoveryv1.Endpoint) { e.Conditions.Ready = new(false) }))
	}
	f.put(slice("z", 1, 100_000, 100_002, onNodes(2)))
	if e := f.resolve(t).Frontends[0].Endpoints; len(e) != 2 || e[0].State != lb.Ready || e[1].State != lb.Ready {
		t.Errorf("there are %d endpoints, and the first is %+v", len(e), e[0])
	}
}

func TestPastTheBudgetOfEndpointsEveryNodeKeepsOneAndTheSubsetIsStable(t *testing.T) {
	const ports, nodes = 100, 50
	const budget = lb.MaxEntries/ports - lb.FrontendEntries
	f := newFixture(cluster.Options{})
	f.put(service(ports))
	f.put(slice("a", ports, 0, 1000, onNodes(1)))
	f.put(slice("b", ports, 1000, 2000, onNodes(2)))
	f.put(slice("c", ports, 2000, 2000+nodes, onNodes(nodes)))
	before := backendsOf(f.resolve(t, lb.BackendsLimited))
	if used := slices.Compact(slices.Sorted(maps.Values(before))); len(before) != budget || len(used) != nodes {
		t.Fatalf("%d backends on %d nodes are used", len(before), len(used))
	}

	f.put(slice("a", ports, 1, 1000, onNodes(1)))
	after := backendsOf(f.resolve(t, lb.BackendsLimited))
	maps.DeleteFunc(before, func(backend netip.AddrPort, _ string) bool { return after[backend] != "" })
	if len(after) != budget || len(before) != 1 {
		t.Errorf("%d backends are used, and one that left has displaced %v", len(after), before)
	}
}
