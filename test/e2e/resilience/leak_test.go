package resilience_test

import (
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

func expectNoTrace(name string) {
	GinkgoHelper()
	Eventually(balancing).ShouldNot(ContainElement(ContainSubstring(name)))
	Eventually(l.Checks).Should(BeEmpty())
	Eventually(l.Kubectl).WithArguments("get", "services,endpoints", "-o", "name").ShouldNot(ContainSubstring(name))
}

// expectMapped waits until the rule's backends and the keys of its mappings are both exactly these.
func expectMapped(name string, addrs ...netip.Addr) {
	GinkgoHelper()
	var want []string
	for _, addr := range addrs {
		want = append(want, addr.String())
	}
	Eventually(func(g Gomega) {
		mapped := map[string]string{}
		for _, row := range Must(l.Rows(RuleOwner(name))) {
			maps.Copy(mapped, row.IPPortMappings)
			for key := range row.IPPortMappings {
				Expect(slices.Collect(maps.Values(row.VIPs))).To(ContainElement(ContainSubstring(key+":")), "a mapping outlived its backend")
			}
		}
		g.Expect(slices.Collect(maps.Keys(mapped))).To(ConsistOf(want))
	}).Should(Succeed())
}

// orders returns every permutation.
func orders(items []string) [][]string {
	if len(items) <= 1 {
		return [][]string{items}
	}
	var all [][]string
	for i, first := range items {
		for _, rest := range orders(slices.Concat(items[:i], items[i+1:])) {
			all = append(all, append([]string{first}, rest...))
		}
	}
	return all
}

var _ = Describe("Nothing leaks", func() {
	var controller *lab.Program
	BeforeEach(func() { controller = start(alone, []string{"--enable-ovn-lb-prefer-local", "--locality=native"}) })

	DescribeTable("from a rule with several ports and protocols", func(stopped bool) {
		manifest := Rule("resolver", `vip: 203.0.113.53, selector: ["app:web"], ports: [{name: udp, port: 53, targetPort: 80, protocol: UDP},
			{name: tcp, port: 53, targetPort: 80, protocol: TCP}, {name: metrics, port: 9153, targetPort: 8080, protocol: TCP}]`)
		l.Given(manifest)
		Eventually(l.Checks).Should(HaveLen(3 * len(web)))
		if stopped {
			Expect(controller.Stop()).To(Succeed())
		}
		Expect(l.Delete(manifest)).To(Succeed())
		Expect(controller.Start()).To(Succeed())
		expectNoTrace("resolver")
	}, Entry("deleted while we run", false), Entry("deleted while we are stopped", true))

	It("from a rule whose backends are replaced 100 times and then all go", func() {
		// A slice and IP objects are all that ovnlb sees of pods, and cost far less to replace.
		addrs := addresses("10.16.100.1", 103)
		port := func(addr netip.Addr) string {
			return fmt.Sprintf(`{apiVersion: kubeovn.io/v1, kind: IP, metadata: {name: pod-%s.default},
				spec: {podName: pod-%[1]s, namespace: default, nodeName: node-1, subnet: ovn-default, ipAddress: %[1]s, v4IpAddress: %[1]s}}`, addr)
		}
		backends := func(addrs ...netip.Addr) string {
			return strings.Replace(slice("replaced", "slr-replaced", "nodeName: node-1", addrs...), `name: ""`, "name: http", 1)
		}
		manifest := strings.Replace(webRule("replaced", "203.0.113.21"), "app:web", "app:none", 1)
		l.Given(manifest, port(addrs[0]), port(addrs[1]), port(addrs[2]), backends(addrs[:3]...))
		expectMapped("replaced", addrs[:3]...)
		for i := range 100 {
			Expect(l.Apply(port(addrs[i+3]) + "\n---\n" + backends(addrs[i+1:i+4]...))).To(Succeed())
			Expect(l.Delete(port(addrs[i]))).To(Succeed())
			expectMapped("replaced", addrs[i+1:i+4]...)
		}
		l.Given(port(addrs[100]), port(addrs[101]), port(addrs[102]), backends())
		expectMapped("replaced")
		Expect(l.Delete(manifest)).To(Succeed())
		expectNoTrace("replaced")
	})

	It("from two rules that share their health checks, deleted with their Services in every order", func() {
		a, b := webRule("sharing-a", "203.0.113.22"), webRule("sharing-b", "203.0.113.23")
		for _, order := range orders([]string{a, b, service("slr-sharing-a", ""), service("slr-sharing-b", "")}) {
			l.Given(a, b)
			expectChecks("sharing-a")
			expectChecks("sharing-b")
			Expect(l.Checks()).To(HaveLen(len(web)))
			for _, manifest := range order {
				Expect(l.Delete(manifest)).To(Succeed())
			}
			Eventually(l.Rows).WithArguments("").ShouldNot(ContainElement(HaveField("Name", ContainSubstring("sharing"))))
			Eventually(l.Checks).Should(BeEmpty())
		}
		expectNoTrace("sharing")
	})
})

var _ = Describe("No update is lost", func() {
	It("and every committed state has the VIP once, when affinity and then a port change", func() {
		start(alone)
		edit := func(affinity string, port int) {
			l.Given(service("edited", fmt.Sprintf("sessionAffinity: %s, ports: [{port: %d}]", affinity, port)))
		}
		edit("None", 80)
		l.Given(slice("edited", "edited", "", web[0].IPs.V4(), web[1].IPs.V4()))
		expectWeb("edited", 80)
		states := watchCommits(Must(l.ClusterIPs("default", "edited")).V4())
		for _, affinity := range []string{"ClientIP", "None", "ClientIP"} {
			seen := len(states())
			edit(affinity, 80)
			Eventually(func() int { return len(states()) }).Should(BeNumerically(">", seen))
		}
		edit("ClientIP", 81)
		expectWeb("edited", 81)
		Eventually(states).Should(Equal([]int{1, 1, 1, 1, 1}))
	})

	It("when dual-stack slices come before their pod, and a family then goes", func() {
		// Only a native row shows the pod's port.
		start(alone, []string{"--enable-ovn-lb-prefer-local", "--locality=native"})
		ips := lab.Addrs{netip.MustParseAddr("10.16.101.1"), netip.MustParseAddr("fd00:10:16::101:1")}
		const spec, pod = "internalTrafficPolicy: Local, ports: [{port: 80}], ", "nodeName: node-1, targetRef: {kind: Pod, namespace: default, name: lagging}"
		l.Given(service("dual", spec+"ipFamilyPolicy: RequireDualStack, ipFamilies: [IPv6, IPv4]"),
			slice("dual-6", "dual", pod, ips.V6()), slice("dual-4", "dual", pod, ips.V4()))
		vips := Must(l.ClusterIPs("default", "dual"))
		v4, v6 := fmt.Sprintf("%s:80=%s:80", vips.V4(), ips.V4()), fmt.Sprintf("[%s]:80=[%s]:80", vips.V6(), ips.V6())
		Eventually(entries).WithArguments("dual").Should(ConsistOf(v4, v6))

		DeferCleanup(Must(l.AddPod(lab.PodSpec{Name: "lagging", Node: l.Nodes[0], IPs: ips})).Delete)
		mapsToPod := func(key string) OmegaMatcher {
			return ContainElement(HaveField("IPPortMappings", HaveKeyWithValue(key, HavePrefix("lagging.default:"))))
		}
		Eventually(l.Rows).WithArguments(ServiceOwner("dual")).Should(And(mapsToPod(ips.V4().String()), mapsToPod("["+ips.V6().String()+"]")))
		Expect(entries("dual")).To(ConsistOf(v4, v6))

		l.Given(service("dual", spec+"ipFamilyPolicy: SingleStack, ipFamilies: [IPv6]"))
		Eventually(entries).WithArguments("dual").Should(ConsistOf(v6))
	})

	It("when a NodeCheck is deleted or edited", func() {
		start(alone)
		l.Given(webRule("checked", "203.0.113.26"))
		expectChecks("checked")
		Must(l.Kubectl("delete", "nodecheck", l.Nodes[0].Name))
		Must(l.Kubectl("patch", "nodecheck", l.Nodes[1].Name, "--type=merge", "-p", `{"spec": {"probes": []}}`))
		expectChecks("checked")
	})

	It("when the group is deleted while a write to it is on its way", func() {
		nb, late := newRelay(), newGate()
		want := populate(start(nb.flags, alone))
		nb.onRequest(func(m message) bool {
			if m.has(`"transact"`, `"mutate"`, "Load_Balancer_Group") {
				late.wait()
			}
			return true
		})
		nbctl("remove Load_Balancer_Group %s load_balancer %s", group, Must(l.Rows(ServiceOwner("plain")))[0].UUID)
		late.expectArrival()
		nbctl("clear Logical_Switch %s load_balancer_group -- destroy Load_Balancer_Group %s", lab.DefaultSubnet, group)
		late.open()
		Eventually(balancing).Should(Equal(want))
	})

	It("when every write to the API server meets a conflict", func() {
		var failing atomic.Bool
		var conflicts atomic.Int32
		start(alone, relayAPI(func(w http.ResponseWriter, r *http.Request) bool {
			if r.Method == http.MethodGet || !failing.Load() {
				return false
			}
			conflicts.Add(1)
			w.WriteHeader(http.StatusConflict)
			return true
		}))
		l.Given(webService("contended", 80), webRule("contended", "203.0.113.24"))
		expectChecks("contended")
		failing.Store(true)
		l.Given(webRule("blocked", "203.0.113.25"))
		Eventually(conflicts.Load).Should(BeNumerically(">", 1))

		DeferCleanup(web[1].SetReady, true)
		Expect(web[1].SetReady(false)).To(Succeed())
		only := web[0].IPs.V4().String() + ":80"
		Eventually(entries).WithArguments("contended").Should(ConsistOf(HaveSuffix("=" + only)))
		Eventually(l.Rows).WithArguments(RuleOwner("contended")).Should(HaveEach(HaveField("VIPs", HaveEach(only))))

		failing.Store(false)
		Eventually(l.Rows).WithArguments(RuleOwner("blocked")).Should(ConsistOf(HaveField("VIPs", HaveEach(only))))
		Must(l.Kube.CoreV1().Services("default").Get(ctx, "slr-blocked", metav1.GetOptions{}))
	})
})
