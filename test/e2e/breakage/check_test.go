package breakage_test

import (
	"context"
	"encoding/xml"
	"fmt"
	"os"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	"github.com/onsi/gomega/gexec"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

// strict is a namespace at the restricted Pod Security level.
const strict = "strict"

// announce plays MetalLB for the Service that a check makes.
func announce(from *lab.Node) {
	GinkgoHelper()
	var services []corev1.Service
	Eventually(func() []corev1.Service {
		services = Must(l.Kube.CoreV1().Services(strict).List(context.Background(), metav1.ListOptions{FieldSelector: "spec.type=LoadBalancer"})).Items
		return services
	}).Should(ConsistOf(HaveField("Annotations", HaveKeyWithValue("metallb.io/address-pool", "wire"))))
	trials++
	DeferCleanup(Must(wire.Announce(strict, services[0].Name, wire.Pool(trials%16), from)).Withdraw)
}

func startCheck(from *lab.Host, args ...string) *gexec.Session {
	GinkgoHelper()
	session := start(from, append([]string{"check", "--namespace=" + strict}, args...)...)
	DeferCleanup(func() { session.Interrupt().Wait(Patience) })
	return session
}

func givenRejection(subnet, match string) {
	GinkgoHelper()
	Must(l.NBCtl("acl-add", subnet, "to-lport", "1500", match, "reject"))
	DeferCleanup(func() { Must(l.NBCtl("--wait=hv", "acl-del", subnet, "to-lport", "1500", match)) })
}

// expectNothingLeft looks at once for what the tool made, and waits for what others made for that.
func expectNothingLeft() {
	GinkgoHelper()
	Expect(l.Kubectl("get", "pods,services,switch-lb-rules", "--all-namespaces", "--selector=ovnlb.io/check", "-o=name")).To(BeEmpty())
	Eventually(l.Kubectl).WithArguments("get", "services,endpointslices,ips", "--namespace="+strict, "-o=name").ShouldNot(ContainSubstring("ovnlb-check"))
	Eventually(l.Rows).WithArguments("").ShouldNot(ContainElement(HaveField("Name", ContainSubstring("ovnlb-check"))))
}

var _ = Describe("check", func() {
	It("proves each use in each family, at the restricted level", func() {
		// These pools are reserved for others, and come first by name.
		for i, allocation := range []string{"namespaces: [other]", "namespaceSelectors: [{matchLabels: {a: b}}]", "serviceSelectors: [{matchLabels: {a: b}}]"} {
			l.Given(fmt.Sprintf(`{apiVersion: metallb.io/v1beta1, kind: IPAddressPool, metadata: {name: reserved-%d, namespace: %s},
				spec: {addresses: [%s/32], serviceAllocation: {%s}}}`, i, lab.MetalLBNamespace, wire.Pool(16+i).V4(), allocation))
		}
		session := startCheck(l.Outside)
		announce(l.Nodes[1])
		Eventually(session, 3*Patience).Should(gexec.Exit(0))
		for _, family := range []string{"IPv4", "IPv6"} {
			for name, saw := range map[string]string{
				"service": "every backend", "affinity": "keeps to one", "udp-change": "follow a new backend",
				"internal-traffic-policy": "its node's backend", "switch-lb-rule": "its node's backend",
				"metallb": "the bridge of node-2", "metallb-outside": "is seen as (198.51.100.3|2001:db8:100::3)",
			} {
				Expect(string(session.Out.Contents())).To(MatchRegexp(`(?m)^%s +%s +passed .*%s`, name, family, saw))
			}
		}
		Expect(session.Out).To(gbytes.Say("14 passed, 0 failed and 0 skipped, on 3 nodes"))
		Expect(session.Err).To(gbytes.Say(`(?s)Checking 3 of 3 nodes.*affinity \(IPv6\): passed`))
		expectNothingLeft()
	})

	It("fails where packets do, and says so in JUnit", func() {
		givenRejection("clients", "ip6 && udp.dst == 8080")
		pause(l.Nodes[0].Daemon.Process)
		session := startCheck(nil, "--subnet=clients", "--nodes=node-1", "--timeout=1s", "-o=junit")
		announce(l.Nodes[0])
		Eventually(session, 3*Patience).Should(gexec.Exit(1))

		type message struct {
			Text string `xml:"message,attr"`
		}
		var suite struct {
			Tests int `xml:"tests,attr"`
			Cases []struct {
				Name    string  `xml:"name,attr"`
				Failure message `xml:"failure"`
				Skipped message `xml:"skipped"`
			} `xml:"testcase"`
		}
		Do(xml.Unmarshal(session.Out.Contents(), &suite))
		Expect(suite.Cases).To(And(HaveLen(suite.Tests), ContainElements(
			And(HaveField("Name", "udp-change (IPv6)"), HaveField("Failure.Text", ContainSubstring("from node-1, a connection is not answered"))),
			And(HaveField("Name", "metallb (IPv6)"), HaveField("Failure.Text", ContainSubstring("no flow on the bridge br-provider of node-1"))),
			And(HaveField("Name", "metallb-outside (IPv6)"), HaveField("Skipped.Text", ContainSubstring("not on the Subnet wire"))))))
		expectNothingLeft()
	})

	It("samples the nodes of a VPC, and leaves nothing when it is interrupted", func() {
		// This keeps the last case from ending.
		givenRejection("tenant-net", "udp.dst == 8080")
		session := startCheck(nil, "--vpc=tenant", "--sample=2", "--timeout=5m")
		Eventually(session.Err, 3*Patience).Should(gbytes.Say(`(?s)Checking 2 of 3 nodes.*switch-lb-rule \(IPv6\): passed\nmetallb: skipped`))
		ports := Must(l.Kubectl("get", "ips", "-o=jsonpath={.items[?(@.spec.namespace=='"+strict+"')].spec.subnet}"))
		Expect(strings.Fields(ports)).To(And(HaveLen(4), HaveEach("tenant-net")))

		session.Signal(os.Interrupt)
		Eventually(session).Should(gexec.Exit(2))
		Expect(session.Err).To(gbytes.Say("Removing the objects\nerror: interrupt"))
		Expect(session.Out.Contents()).To(BeEmpty())
		expectNothingLeft()
	})

	It("makes nothing for a place that does not exist", func() {
		for flag, want := range map[string]string{"--vpc=absent": "VPC absent has no Subnet", "--subnet=join": "no Subnet join that", "--nodes=absent": "node absent not found"} {
			Expect(tool("check", flag)).To(MatchRegexp(`^error: .*%s.*\nexit 2$`, want))
		}
	})
})
