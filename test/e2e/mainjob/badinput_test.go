package mainjob_test

import (
	"fmt"
	"net/netip"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

func expectWarning(ruleName, field string) {
	GinkgoHelper()
	Eventually(l.Events).WithArguments("SwitchLBRule", "default", ruleName).Should(ContainElement(And(
		HaveField("Type", corev1.EventTypeWarning), HaveField("Reason", "InvalidSpec"), HaveField("Message", ContainSubstring(field)))))
}

var _ = Describe("Bad flags", func() {
	DescribeTable("stop start-up, and are all listed at once", func(program string, args, named []string) {
		process := Must(l.Spawn(program+"-bad-flags", nil, append([]string{Must(lab.Binary(program)), "--kubeconfig=" + l.Kubeconfig}, args...)...))
		Expect(process.Wait(30 * time.Second)).To(BeNumerically(">", 0))
		// The usage text names every flag, and so would prove nothing.
		Expect(process.Log()).NotTo(ContainSubstring("Usage:"))
		for _, flag := range named {
			Expect(process.Log()).To(ContainSubstring(flag))
		}
	},
		Entry("in the controller", "ovnlb-controller",
			[]string{"--ovn-nb-addr=http://127.0.0.1:6641", "--ovn-sb-addr=tcp:127.0.0.1:port", "--locality=nearby", "--service-cluster-ip-range=192.0.2.0/33"},
			[]string{"ovn-nb-addr", "ovn-sb-addr", "locality", "service-cluster-ip-range"}),
		Entry("in the daemon", "ovnlb-daemon",
			[]string{"--node-name=", "--listen-address=nowhere"},
			[]string{"node-name", "listen-address"}),
	)
})

var _ = Describe("A bad SwitchLBRule", func() {
	const good = `vip: 203.0.113.30, selector: ["app:web"], ` + rulePorts
	vip := netip.MustParseAddr("203.0.113.30")

	BeforeEach(func() { useController() })

	It("gets a Warning that names the field, and no rows, while other objects go on", func() {
		cases := map[string]struct{ spec, field string }{
			"no-vip":       {`selector: ["app:web"], ` + rulePorts, "spec.vip"},
			"bad-vip":      {`vip: 203.0.113.300, selector: ["app:web"], ` + rulePorts, "spec.vip"},
			"bad-endpoint": {`vip: 203.0.113.21, endpoints: [10.16.0.5, web], ` + rulePorts, "spec.endpoints[1]"},
			"bad-selector": {`vip: 203.0.113.22, selector: ["app:web", "tier"], ` + rulePorts, "spec.selector[1]"},
			"no-selector":  {`vip: 203.0.113.23, ` + rulePorts, "spec.selector"},
			"port-zero":    {`vip: 203.0.113.24, selector: ["app:web"], ports: [{port: 0}]`, "spec.ports[0].port"},
		}
		for name, c := range cases {
			l.Given(Rule(name, c.spec))
		}
		l.Given(Rule("good", good))
		expectServers(clients[0], http(vip), web...)
		expectServers(clients[0], http(l.GivenService("bystander", webHTTP).V4()), web...)

		for name, c := range cases {
			expectWarning(name, c.field)
			Expect(l.Rows(RuleOwner(name))).To(BeEmpty(), name)
		}
		services := Must(l.Kubectl("get", "services", "-o=name"))
		for name := range cases {
			Expect(services).NotTo(ContainSubstring("slr-" + name))
		}
	})

	It("never has its selector widened by an edit, and works once it is mended", func() {
		canary := l.GivenPods(lab.PodSpec{Name: "canary", Node: l.Nodes[2], Labels: map[string]string{"app": "web", "track": "canary"}})[0]
		selecting := func(items string) {
			l.Given(Rule("edited", fmt.Sprintf("vip: %s, selector: [%s], %s", vip, items, rulePorts)))
		}
		selecting(`"app:web", "track:canary"`)
		expectServers(clients[0], http(vip), canary)

		selecting(`"app:web", "track canary"`)
		expectWarning("edited", "spec.selector[1]")
		Consistently(func() []string { return clients[0].Sample(http(vip), 10).Servers() }).Should(ConsistOf("canary"))
		Expect(l.Kubectl("get", "service", "slr-edited", "-o=jsonpath={.spec.selector.track}")).To(Equal("canary"))

		selecting(`"app:web"`)
		expectServers(clients[0], http(vip), web[0], web[1], web[2], canary)
	})
})
