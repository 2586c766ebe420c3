package host

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/resolve"
)

func newState() *cluster.State {
	state := cluster.NewState(cluster.Options{DefaultVPC: "ovn-cluster"})
	for i := 1; i <= 3; i++ {
		state.Put(cluster.Convert(&corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("node-", i)},
			Status:     corev1.NodeStatus{Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: fmt.Sprint("172.18.0.", i)}}},
		}), nil)
	}
	return state
}

func service(n int, change func(*corev1.ServiceSpec)) cluster.Object {
	s := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: fmt.Sprint("s", n), UID: types.UID(fmt.Sprint("uid-", n))},
		Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer, ClusterIP: fmt.Sprint("192.0.2.", 1+n), Ports: []corev1.ServicePort{{Port: 80}}},
	}
	s.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: fmt.Sprint("203.0.113.", 1+n%2)}}
	change(&s.Spec)
	return cluster.Convert(s)
}

func slice(service string, port int32, endpoints ...discoveryv1.Endpoint) cluster.Object {
	return cluster.Convert(&discoveryv1.EndpointSlice{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: service, Labels: map[string]string{discoveryv1.LabelServiceName: service}},
		Ports:      []discoveryv1.EndpointPort{{Port: &port}}, Endpoints: endpoints,
	})
}

func freshPlanner(state *cluster.State) *Planner {
	p := NewPlanner("node-1", NodePortAddresses{}, resolve.Unlocked(state))
	p.Update(resolve.Changes{All: true}, nil, time.Time{})
	return p
}

func elementsOf(p *Planner) []Element { return slices.Concat(slices.Collect(p.Elements())...) }

// change makes one random change to the Services, which compete for two ingress IPs, or to their endpoints.
func change(t *rapid.T, state *cluster.State, impact *cluster.Impact) {
	n := rapid.IntRange(0, 3).Draw(t, "service")
	switch name := fmt.Sprint("s", n); rapid.IntRange(0, 4).Draw(t, "change") {
	case 0:
		state.Delete(cluster.KindService, cluster.Name{Namespace: "default", Name: name}, impact)
	case 1, 2:
		state.Put(service(n, func(spec *corev1.ServiceSpec) {
			spec.Ports[0].NodePort = int32(rapid.SampledFrom([]int{0, 30000 + n}).Draw(t, "node port"))
			spec.ExternalTrafficPolicy = rapid.SampledFrom([]corev1.ServiceExternalTrafficPolicy{"Cluster", "Local"}).Draw(t, "policy")
			spec.SessionAffinity = rapid.SampledFrom([]corev1.ServiceAffinity{"None", "ClientIP"}).Draw(t, "affinity")
			spec.LoadBalancerSourceRanges = rapid.SliceOfN(rapid.SampledFrom([]string{"10.0.0.0/8", "10.0.0.0/24", "172.18.0.0/16"}), 0, 3).Draw(t, "ranges")
		}), impact)
	default:
		var endpoints []discoveryv1.Endpoint
		for _, i := range rapid.SliceOfN(rapid.IntRange(1, 9), 0, 5).Draw(t, "endpoints") {
			endpoints = append(endpoints, discoveryv1.Endpoint{Addresses: []string{fmt.Sprint("10.16.0.", i)}, NodeName: new(fmt.Sprint("node-", 1+i%3))})
		}
		state.Put(slice(name, 80, endpoints...), impact)
	}
}

func TestUpdatesLeadToTheTableOfAFreshStart(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		g, state := NewWithT(t), newState()
		planner, table := freshPlanner(state), map[Element]bool{}
		for _, e := range elementsOf(planner) {
			table[e] = true
		}
		for range rapid.IntRange(1, 12).Draw(t, "syncs") {
			var changes resolve.Changes
			for range rapid.IntRange(1, 3).Draw(t, "changes") {
				var impact cluster.Impact
				change(t, state, &impact)
				changes.Add(&impact)
			}
			update := planner.Update(changes, nil, time.Time{})
			removed, added := update.Difference()
			for _, e := range removed {
				g.Expect(table[e]).To(BeTrue(), "%v is removed, and was not there", e)
				delete(table, e)
			}
			for _, e := range added {
				g.Expect(table[e]).To(BeFalse(), "%v is added twice", e)
				table[e] = true
			}
		}
		fresh := freshPlanner(state)
		stale, missing := Difference(slices.Collect(maps.Keys(table)), elementsOf(fresh))
		g.Expect(append(stale, missing...)).To(BeEmpty())
		for address, f := range Assemble(slices.Collect(maps.Keys(table))) {
			g.Expect(f).To(Equal(fresh.frontendAt(address)))
		}
		for e := range table {
			g.Expect(ParseSet(e.Set.String())).To(Equal(e.Set))
		}
	})
}

func TestAServiceCannotTakeTheAPIServersPortOnANode(t *testing.T) {
	state := newState()
	state.Put(slice("kubernetes", 6443, discoveryv1.Endpoint{Addresses: []string{"172.18.0.1"}}), nil)
	state.Put(service(0, func(spec *corev1.ServiceSpec) {
		spec.ExternalIPs, spec.Ports = []string{"172.18.0.1", "172.18.0.2"}, []corev1.ServicePort{{Name: "web", Port: 80}, {Name: "api", Port: 6443}}
	}), nil)
	planner := freshPlanner(state)
	for address, served := range map[string]bool{"172.18.0.1:80": true, "172.18.0.1:6443": false, "172.18.0.2:80": false} {
		if got := planner.frontendAt(lb.Address{AddrPort: netip.MustParseAddrPort(address)}) != nil; got != served {
			t.Errorf("%s: served is %t, want %t", address, got, served)
		}
	}
}

func TestARefusedServiceKeepsItsRangesAcrossARestartAndFollowsItsBackends(t *testing.T) {
	g, state := NewWithT(t), newState()
	withRange := func(text string) cluster.Object {
		return service(0, func(spec *corev1.ServiceSpec) { spec.LoadBalancerSourceRanges = []string{text} })
	}
	state.Put(withRange("10.0.0.0/8"), nil)
	stored := Assemble(elementsOf(freshPlanner(state)))

	state.Put(withRange("nonsense"), nil)
	state.Put(slice("s0", 80, discoveryv1.Endpoint{Addresses: []string{"10.16.0.7"}}), nil)
	next := NewPlanner("node-1", NodePortAddresses{}, resolve.Unlocked(state))
	next.Adopt(next.OwnersToAdopt(), stored)
	next.Update(resolve.Changes{All: true}, nil, time.Time{})
	f := next.frontendAt(lb.Address{AddrPort: netip.MustParseAddrPort("203.0.113.1:80")})
	g.Expect(f.Restricted).To(BeTrue())
	g.Expect(fmt.Sprint(f.Sources, f.Backends)).To(Equal("[10.0.0.0/8] [10.16.0.7:80]"))
}

func TestARuleWithNoPodsStaysServedAcrossARestart(t *testing.T) {
	state := newState()
	state.Put(cluster.Convert(&apis.SwitchLBRule{
		ObjectMeta: metav1.ObjectMeta{Name: "web", UID: "web"},
		Spec:       apis.RuleSpec{VIP: "203.0.113.9", Selector: []string{"app:web"}, Ports: []apis.RulePort{{Port: 80}}},
	}), nil)
	address := lb.Address{AddrPort: netip.MustParseAddrPort("203.0.113.9:80")}
	next := NewPlanner("node-1", NodePortAddresses{}, resolve.Unlocked(state))
	next.Adopt(next.OwnersToAdopt(), map[lb.Address]*Frontend{address: {Address: address, UID: "web"}})
	next.Update(resolve.Changes{All: true}, nil, time.Time{})
	NewWithT(t).Expect(next.frontendAt(address)).To(HaveField("Rejected", true))
}

func TestANodesOwnUDPFlowMayReachAnyBackendUnderLocal(t *testing.T) {
	node, outsider := netip.MustParseAddr("172.18.0.1"), netip.MustParseAddr("198.51.100.1")
	to, remote := netip.MustParseAddrPort("203.0.113.1:53"), netip.MustParseAddrPort("10.16.0.2:53")
	u := UDPFrontends{frontends: map[lb.Address]*Frontend{{AddrPort: to, Protocol: lb.UDP}: {OutsideLocal: true, Backends: []netip.AddrPort{remote}}}}
	for client, want := range map[netip.Addr]bool{node: false, outsider: true} {
		flow := UDPFlow{Client: client, To: to, Backend: remote, Mark: MarkBalanced | MarkLocal}
		if got := u.IsStale(flow, map[netip.Addr]bool{node: true}); got != want {
			t.Errorf("from %s: stale is %t, want %t", client, got, want)
		}
	}
}

func TestOnlyANodesInternalIPIsRouted(t *testing.T) {
	state := cluster.NewState(cluster.Options{})
	addresses := []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "172.18.0.1"}, {Type: corev1.NodeExternalIP, Address: "198.51.100.1"}}
	state.Put(cluster.Convert(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node-1"}, Status: corev1.NodeStatus{Addresses: addresses}}), nil)
	NewWithT(t).Expect(fmt.Sprint(NetworkOf(state)[Routed])).To(Equal("[172.18.0.1/32]"))
}
