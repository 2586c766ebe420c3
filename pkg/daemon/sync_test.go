package daemon

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"strings"
	"sync"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/runtime/serializer"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/cluster/kube"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/node/conntrack"
	"github.com/ovnlb/ovnlb/pkg/node/openflow"
	"github.com/ovnlb/ovnlb/pkg/node/ovs"
	"github.com/ovnlb/ovnlb/pkg/node/underlay"
	"github.com/ovnlb/ovnlb/pkg/program/config"
)

const bridgeName = "br-physical"

// fakeBridge counts what is asked of it.
type fakeBridge struct {
	table           openflow.Table
	dumped, written int
	failure         error
}

func (b *fakeBridge) Dump(context.Context, string) (openflow.Table, error) {
	b.dumped += 1 + len(b.table)
	return maps.Clone(b.table), nil
}

func (b *fakeBridge) DumpAt(_ context.Context, _ string, ip netip.Addr) (openflow.Table, error) {
	at := maps.Clone(b.table)
	maps.DeleteFunc(at, func(match openflow.Match, _ openflow.Actions) bool { return underlay.DestinationOf(match) != ip })
	b.dumped += 1 + len(at)
	return at, nil
}

func (b *fakeBridge) Apply(_ context.Context, _ string, commands []string) error {
	if b.failure != nil {
		return b.failure
	}
	for _, command := range commands {
		_, rest, _ := strings.Cut(command, ",")
		match, actions, adds := strings.Cut(rest, " actions=")
		b.table[openflow.Match(match)] = openflow.Actions(actions)
		if !adds {
			delete(b.table, openflow.Match(match))
		}
		b.written++
	}
	return nil
}

func (*fakeBridge) Follow(context.Context, string, ovs.Monitor) {}

// node is a syncer on a fakeBridge.
type node struct {
	t *testing.T
	*syncer
	bridge *fakeBridge
	now    underlay.Host
}

// newNode starts a daemon that has ten steered Services, on a bridge that may hold an earlier one's flows.
func newNode(t *testing.T, table openflow.Table, first string) *node {
	d := New(config.DefaultDaemon(func(string) string { return "n1" }), nil, prometheus.NewRegistry())
	n := &node{t: t, bridge: &fakeBridge{table: table}, now: underlay.Host{Providers: map[string]underlay.Bridge{"physical": {
		Name: bridgeName, Uplinks: []int{1}, Patches: map[string]int{"lan": 2}, MACs: []lb.MAC{{2, 0, 0, 0, 0, 1}},
	}}}}
	n.syncer = newSyncer(d, n.bridge, &sync.WaitGroup{})
	// The test supplies the IP objects, so no watch of them is started.
	n.ports.subnets = []string{"lan"}
	d.store.Listen(d.noteChange)
	n.put(`{apiVersion: kubeovn.io/v1, kind: Vlan, metadata: {name: untagged}, spec: {provider: physical}}`)
	n.put(`{apiVersion: kubeovn.io/v1, kind: Subnet, metadata: {name: lan}, spec: {vlan: untagged, cidrBlock: 198.51.100.0/24, enableExternalLBAddress: true}}`)
	for i := range 10 {
		n.put(service(i, ""))
		n.put(slice(i, "n1"))
	}
	n.put(service(0, first))
	n.expectCost("a start", -1, -1)
	return n
}

func service(i int, more string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: Service, metadata: {name: s%d, namespace: default, uid: u%[1]d}, status: {loadBalancer: {ingress: [{ip: 198.51.100.1%[1]d}]}},
		spec: {clusterIP: 192.0.2.1%[1]d, type: LoadBalancer, externalTrafficPolicy: Local, ports: [{port: 80}], %s}}`, i, more)
}

func slice(i int, node string) string {
	return fmt.Sprintf(`{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, addressType: IPv4, ports: [{port: 80}],
		metadata: {name: s%d, namespace: default, labels: {kubernetes.io/service-name: s%[1]d}}, endpoints: [{addresses: [198.51.100.10%[1]d], nodeName: %s}]}`, i, node)
}

func (n *node) put(manifest string) {
	scheme, _ := kube.NewScheme()
	decoded, _, err := serializer.NewCodecFactory(scheme).UniversalDeserializer().Decode([]byte("#\n"+manifest), nil, nil)
	if err != nil {
		n.t.Fatal(err)
	}
	o := cluster.Convert(decoded)
	n.store.Update(kube.Cause{Kind: o.Kind(), Name: o.Key()}, func(c *cluster.State, impact *cluster.Impact) { c.Put(o, impact) })
}

// expectCost syncs, and checks the flows and how many were read and written. A negative count allows any.
func (n *node) expectCost(what string, dumped, written int) {
	n.t.Helper()
	n.bridge.dumped, n.bridge.written = 0, 0
	if err := n.syncHost(n.t.Context(), n.now, []string{bridgeName}); err != nil {
		n.t.Fatalf("%s: %v", what, err)
	}
	if diff := openflow.Diff(n.bridge.table, n.planner.Plan(n.now).Tables[bridgeName]); len(diff) > 0 || len(n.bridge.table) == 0 {
		n.t.Errorf("after %s the bridge has %d flows, and lacks %q", what, len(n.bridge.table), diff)
	}
	if dumped >= 0 && n.bridge.dumped != dumped || written >= 0 && n.bridge.written != written {
		n.t.Errorf("%s read %d flows and wrote %d; want %d and %d", what, n.bridge.dumped, n.bridge.written, dumped, written)
	}
}

func TestTheCostFollowsTheChange(t *testing.T) {
	n := newNode(t, openflow.Table{}, "")
	n.expectCost("no change", 0, 0)
	n.put(slice(3, "n2"))
	n.expectCost("a backend that leaves, with its flow and that for ICMP errors", 0, 2)
	n.put(`{apiVersion: kubeovn.io/v1, kind: IP, metadata: {name: other.default}, spec: {subnet: lan, ipAddress: 198.51.100.200}}`)
	n.expectCost("an unrelated IP object", 0, 0)
	n.put(`{apiVersion: kubeovn.io/v1, kind: IP, metadata: {name: taker.default}, spec: {subnet: lan, ipAddress: 198.51.100.14}}`)
	n.expectCost("a pod that takes an ingress IP", 0, 5)

	moved := n.now.Providers["physical"]
	moved.Patches = map[string]int{"lan": 7}
	n.now.Providers = map[string]underlay.Bridge{"physical": moved}
	n.expectCost("a new patch port", 0, 2*9)
}

func TestOnlyWhatOthersChangeIsReadBack(t *testing.T) {
	n := newNode(t, openflow.Table{}, "")
	const match = "tcp,in_port=1,vlan_tci=0x0000/0x0fff,nw_dst=198.51.100.12,tp_dst=80"
	event := func(kind, cookie, rest string) bool {
		return n.tables.noteEvent(bridgeName, fmt.Sprintf(" event=%s table=0 cookie=%s %s", kind, cookie, rest))
	}
	ours := fmt.Sprintf("%#x", openflow.Cookie)
	admit := match + ",dl_dst=02:00:00:00:00:01 actions=set_field:00:00:00:01:00:01->eth_dst,output:2"
	if event("ADDED", ours, match) || event("MODIFIED", ours, admit) || event("ADDED", "0x1000", "tcp,nw_dst=198.51.100.12 actions=output:9") {
		t.Error("a flow that is as it should be, or is another's, was taken for damage")
	}
	n.expectCost("Kube-OVN's rewriting", 0, 0)

	for _, damage := range [][3]string{{"DELETED reason=delete", ours, match}, {"MODIFIED", ours, match + " actions=NORMAL"}, {"ADDED", "0x1", match}} {
		delete(n.bridge.table, "in_port=1,nw_dst=198.51.100.12,priority=10003,tcp,tp_dst=80,vlan_tci=0x0000/0x0fff")
		if !event(damage[0], damage[1], damage[2]) {
			t.Errorf("%v was not noticed", damage)
		}
		n.expectCost("damage to one address", 1+4, 1)
	}
}

func TestAFailedBundleIsRetried(t *testing.T) {
	n := newNode(t, openflow.Table{}, "")
	n.put(slice(3, "n2"))
	n.bridge.failure = errors.New("the switch is away")
	if err := n.syncHost(t.Context(), n.now, []string{bridgeName}); !errors.Is(err, n.bridge.failure) {
		t.Fatalf("got %v", err)
	}
	n.bridge.failure = nil
	n.expectCost("a retry", -1, 2)
}

func TestARestartWritesNothingEvenForARefusedService(t *testing.T) {
	const ranges = "loadBalancerSourceRanges: [203.0.113.0/24"
	before := newNode(t, openflow.Table{}, ranges+"]").bridge.table
	for _, spec := range []string{ranges + "]", ranges + ", nonsense]"} {
		if n := newNode(t, maps.Clone(before), spec); n.bridge.written != 0 {
			t.Errorf("with %s, a restart changed %q", spec, openflow.Diff(before, n.bridge.table))
		}
	}
}

func TestRetriesOfStaleEntriesAreBounded(t *testing.T) {
	vip := netip.MustParseAddrPort("192.0.2.1:53")
	rounds := func(stale ...conntrack.Route) (n int) {
		due := map[netip.Addr]retries{vip.Addr(): {needs: roundsPerChange}}
		for ; len(due) > 0 && n < 100; n++ {
			due = nextRound(due, stale)
		}
		return n
	}
	quiet, stubborn := rounds(), rounds(conntrack.Route{To: vip})
	if quiet != roundsPerChange || stubborn != maxRounds {
		t.Errorf("a quiet address had %d rounds, and a stubborn one %d", quiet, stubborn)
	}
}
