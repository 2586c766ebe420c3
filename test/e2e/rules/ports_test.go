package rules_test

import (
	"fmt"
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

var _ = Describe("Backends whose port is not named after their pod", func() {
	InBothModes(func(mode, flag string) {
		BeforeEach(func() {
			l.NeedLocalFirst(mode)
			l.Use(checking(flag, PreferLocal)...)
		})

		It("are local to the node that a VM has migrated to", func() {
			vms := l.GivenPods(Replicas("vm", lab.PodSpec{VM: true}, n1, n2)...)
			l.Given(Rule("vm", selecting(vips, "vm")))
			both := Port80(slices.Concat(vips, l.GivenService("vm", "internalTrafficPolicy: Local, selector: {app: vm}, "+HTTPPort)))
			awaitProbed(vips, vms...)
			l.Await(From(c1, both).Reaches(vms[0]), From(c3, both).Reaches(vms...), From(vms[0].Host, both).Reaches(vms[0]))
			held := Must(c1.Open(both[0]))
			DeferCleanup(held.Close)

			Do(vms[0].Migrate(n3))
			l.Await(From(c1, both).Reaches(vms...), From(c3, both).Reaches(vms[0]), From(vms[0].Host, both).Reaches(vms[0]))
			Expect(held.Ask()).To(HaveField("Server", vms[0].Name))
			awaitProbed(vips, vms...)
		})

		It("are local and checked on a Multus network, attached first or second", func() {
			side := Must(l.AddSubnet(lab.SubnetSpec{Name: "side", VPC: "side-vpc", CIDR: "10.52.0.0/24", CNIProvider: "side.default.ovn"}))
			DeferCleanup(side.Delete)
			pods := l.GivenPods(slices.Concat(Replicas("attached", lab.PodSpec{Attachments: []string{side.Name}}, n1),
				Replicas("sided", lab.PodSpec{Subnet: side.Name}, n2), Replicas("caller", lab.PodSpec{Subnet: side.Name}, n1, n3))...)
			l.Given(Rule("side", fmt.Sprintf("vip: %s, endpoints: [%s, %s], %s", vip, pods[0].Interfaces[1].IPs, pods[1].IPs, HTTPPort)))
			l.Await(From(pods[2].Host, Port80(vip)).Reaches(pods[0]), From(pods[3].Host, Port80(vip)).Reaches(pods[:2]...))
			Eventually(l.Checks).Should(And(HaveEach(HaveField("Verdict", "passing")), ConsistOf(
				HaveField("Port", "attached-0.default.side.default.ovn"), HaveField("Port", "sided-0.default.side.default.ovn"))))
		})
	})
})

var _ = Describe("A backend with no ready pod of its name", func() {
	BeforeEach(func() { l.Use(checking()...) })

	It("is served if it is a VM that migrates, with a name too long for its launchers, and an address that another VPC's VM has too", func() {
		ips, app := IPs("10.50.0.220", "fd00:10:50::220"), map[string]string{"app": "long"}
		pods := l.GivenPods(
			lab.PodSpec{Name: "database-of-the-accounting-department-in-the-north", Node: n1, Subnet: red.subnet, IPs: ips, VM: true, Labels: app},
			lab.PodSpec{Name: "twin", Node: n2, Subnet: blue.subnet, IPs: ips, VM: true},
			lab.PodSpec{Name: "witness", Node: n1, Subnet: red.subnet, Labels: app, Unready: true})
		vm, witness := pods[0], pods[2]
		l.Given(Rule("long", selecting(vips, "long"), unchecked))
		both := Port80(slices.Concat(vips, l.GivenService("long", "selector: {app: long}, "+HTTPPort)))
		l.Await(From(red.client, both).Reaches(vm))

		finish := Must(vm.BeginMigration(n2))
		DeferCleanup(finish)
		// The witness shows that the rows were written after both launchers turned unready.
		Eventually(readyEndpoints).WithArguments("long").Should(BeZero())
		Do(witness.SetReady(true))
		l.Await(From(red.client, both).Reaches(vm, witness))
	})

	It("is served if it is one of a Subnet's vips, as under keepalived", func() {
		pair := givenSubnet(lab.SubnetSpec{Name: "pair", VPC: red.vpc, CIDR: "10.55.0.0/24"})
		pod, floating := l.GivenPods(lab.PodSpec{Name: "keepalived", Node: n1, Subnet: pair.Name})[0], IPs("10.55.0.100")
		l.Given(Rule("pair", fmt.Sprintf("vip: %s, endpoints: [%s], %s", vip, floating, HTTPPort), "ovn.kubernetes.io/logical_router: "+red.vpc))
		l.AwaitEvent(RuleOwner("pair"), "BackendGone", floating.String())

		Do(pod.HoldVirtualIP(floating[0]))
		l.Await(From(red.client, Port80(vip)).Reaches(pod))
		awaitReady("pair", "True", "Programmed", "")

		By("checking it on the port that holds it")
		Eventually(l.Checks).Should(ConsistOf(And(
			HaveField("Port", pod.Interfaces[0].Port), HaveField("Backend.Addr()", floating[0]), HaveField("Verdict", "passing"))))
		Do(pod.SetSilent(true))
		awaitReady("pair", "False", "NoBackends", "")
	})
})

// readyEndpoints counts those of a Service and of the rule of the same name.
func readyEndpoints(name string) int {
	GinkgoHelper()
	selector := fmt.Sprintf("--selector=kubernetes.io/service-name in (%s, slr-%[1]s)", name)
	return strings.Count(Must(l.Kubectl("get", "endpointslices", selector, "-o=jsonpath={..conditions.ready}")), "true")
}
