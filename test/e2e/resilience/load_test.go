package resilience_test

import (
	"fmt"
	"slices"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ovnlb/ovnlb/pkg/lb"
	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

const firstOfMany = "10.16.128.1"

// manySlices gives a Service n endpoints, in slices of the largest size.
func manySlices(name string, n int) (manifests []string) {
	for part := range slices.Chunk(addresses(firstOfMany, n), 1000) {
		manifests = append(manifests, slice(fmt.Sprintf("%s-%d", name, len(manifests)), name, "", part...))
	}
	return manifests
}

func list(n int, item func(int) string) string {
	items := make([]string, n)
	for i := range items {
		items[i] = item(i)
	}
	return "[" + strings.Join(items, ", ") + "]"
}

func manyPorts(n int) string {
	return "ports: " + list(n, func(i int) string { return fmt.Sprintf("{name: p%d, port: %[1]d}", i+1) })
}

// manyRanges leaves gaps, so that no two can be merged.
func manyRanges(n int) string {
	return "type: LoadBalancer, allocateLoadBalancerNodePorts: false, loadBalancerSourceRanges: " +
		list(n, func(i int) string { return fmt.Sprintf("10.%d.%d.0/25", i/256, i%256) })
}

var _ = Describe("Under load", func() {
	It("events that change nothing cost no transaction, and a real change costs one small one", func() {
		const services = 200
		backends := addresses("10.16.102.1", 5)
		name := func(i int) string { return fmt.Sprintf("idle-%d", i) }
		for i := range services {
			l.Given(service(name(i), "ports: [{port: 80}]"), slice(name(i), name(i), "", backends...))
		}
		l.Given(service("local", "selector: {app: web}, internalTrafficPolicy: Local, ports: [{port: 80}]"), webService("last", 80))
		nb := newRelay()
		controller := start(nb.flags, alone)
		Eventually(func() int { return strings.Count(fmt.Sprint(Must(l.Rows(""))), backends[4].String()) }).Should(Equal(services))
		Eventually(balancing).Should(ContainElement(HavePrefix("chassis " + l.Nodes[1].Chassis + " has")))
		expectWeb("last", 80)
		awaitIdle(controller)
		before := len(nb.written())

		slices.Reverse(backends)
		for i := range services {
			touch := fmt.Appendf(nil, `{"metadata": {"annotations": {"example.com/touched": "%d"}}}`, i)
			Must(l.Kube.CoreV1().Services("default").Patch(ctx, name(i), types.MergePatchType, touch, metav1.PatchOptions{}))
			Expect(l.Apply(slice(name(i), name(i), "", backends...))).To(Succeed())
			heartbeat := fmt.Appendf(nil, `{"status": {"conditions": [{"type": "Ready", "status": "True", "lastHeartbeatTime": %q}]}}`,
				time.Unix(int64(i), 0).UTC().Format(time.RFC3339))
			Must(l.Kube.CoreV1().Nodes().PatchStatus(ctx, l.Nodes[i%len(l.Nodes)].Name, heartbeat))
		}
		l.Given(webService("last", 81))
		expectWeb("last", 81)
		// Some seconds after a write, the leader raises nb_cfg to learn which nodes lag.
		isMark := func(t string) bool {
			return strings.Count(t, `"op":`) == 1 && strings.Contains(t, `"mutations":[["nb_cfg"`)
		}
		Consistently(func() []string { return slices.DeleteFunc(nb.written()[before:], isMark) }).
			Should(ConsistOf(And(ContainSubstring(":81"), WithTransform(func(t string) int { return len(t) }, BeNumerically("<", 1000)))))
	})

	It("the most endpoints that are allowed reach the switch, and one more is left out", func() {
		start(alone)
		l.Given(append(manySlices("huge", lb.MaxEndpoints), service("huge", "ports: [{port: 80}]"))...)
		vip := Must(l.ClusterIPs("default", "huge")).V4()
		Eventually(func() int { return strings.Count(fmt.Sprint(Must(entries("huge"))), "10.16.") }).Should(Equal(lb.MaxEndpoints))
		Expect(l.Sync()).To(Succeed())
		// The group goes to the switch in many messages. Connections must reach the backends of the first and of the last.
		backends := addresses(firstOfMany, lb.MaxEndpoints)
		Eventually(func(g Gomega) {
			for range 20 {
				client.Connect(lab.To(lab.TCP, vip, 80).Within(5 * time.Millisecond))
			}
			reached := Must(client.Node.BalancedTo(vip))
			g.Expect(reached).NotTo(BeEmpty())
			g.Expect(slices.Index(backends, reached[0].Addr())).To(BeNumerically("<", len(backends)/50))
			g.Expect(slices.Index(backends, reached[len(reached)-1].Addr())).To(BeNumerically(">", len(backends)*49/50))
		}).Should(Succeed())

		l.Given(slice("huge-extra", "huge", "", addresses("10.16.103.1", 1)...))
		l.AwaitEvent(ServiceOwner("huge"), "BackendsLimited", "only 10000 usable endpoints")
		Expect(strings.Count(fmt.Sprint(Must(entries("huge"))), "10.16.")).To(Equal(lb.MaxEndpoints))
	})

	It("a Service whose lists for all zones would be too large is told so, and served without its hints", func() {
		// No hint names these zones, so each would get 100 lists of 1,001 backends.
		for i := range 10 {
			l.Given(fmt.Sprintf(`{apiVersion: v1, kind: Node, metadata: {name: spare-%d,
				labels: {topology.kubernetes.io/zone: spare-%[1]d}, annotations: {ovn.kubernetes.io/chassis: spare-%[1]d}}}`, i))
		}
		l.Given(slice("zoned-a", "zoned", "hints: {forZones: [{name: zone-a}]}", addresses(firstOfMany, 1000)...),
			slice("zoned-b", "zoned", "hints: {forZones: [{name: zone-b}]}", addresses("10.16.103.1", 1)...),
			service("zoned", "ports: [{port: 80}], externalIPs: "+list(99, func(i int) string { return fmt.Sprint("203.0.113.", 100+i) })))
		start(alone)
		l.AwaitEvent(ServiceOwner("zoned"), "LocalityLimited", "topology hints are ignored")
		Expect(l.Rows(ServiceOwner("zoned"))).To(And(Not(BeEmpty()), HaveEach(HaveField("Options", Not(HaveKey("template"))))))
	})

	It("a Node whose chassis name the database cannot store holds up no Service", func() {
		l.Given(`{apiVersion: v1, kind: Node, metadata: {name: odd, annotations: {ovn.kubernetes.io/chassis: "a\0b"}}}`,
			service("local", "selector: {app: web}, internalTrafficPolicy: Local, ports: [{port: 80}]"))
		start(alone)
		Eventually(entries).WithArguments("local").WithTimeout(10 * time.Second).ShouldNot(BeEmpty())
	})

	It("a Service past another limit is told so, and holds up no other", func() {
		start(alone)
		const endpoints = 1000
		l.Given(slices.Concat(manySlices("entries", endpoints), []string{
			service("entries", manyPorts(lb.MaxEntries/(endpoints+lb.FrontendEntries)+1)),
			service("ports", manyPorts(lb.MaxFrontends+1)),
			service("ranges", manyRanges(lb.MaxSourceRanges+1)+", "+manyPorts(1)),
			service("rules", manyRanges(lb.MaxSourceRanges)+", "+manyPorts(lb.MaxSourceRules/lb.MaxSourceRanges+1)),
			webService("modest", 80),
		})...)
		l.AwaitEvent(ServiceOwner("entries"), "BackendsLimited", "usable endpoints of a family are used")
		l.AwaitEvent(ServiceOwner("ports"), "LimitExceeded", "spec.ports")
		l.AwaitEvent(ServiceOwner("ranges"), "LimitExceeded", "loadBalancerSourceRanges")
		l.AwaitEvent(ServiceOwner("rules"), "LimitExceeded", "loadBalancerSourceRanges")
		expectWeb("modest", 80)
		Expect(l.Sync()).To(Succeed())
		Expect(client.Connect(lab.To(lab.TCP, Must(l.ClusterIPs("default", "modest")).V4(), 80)).Outcome).To(Equal(lab.Answered))
	})
})
