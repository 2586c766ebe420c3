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

func reservedSubnets() []string {
	GinkgoHelper()
	return strings.Fields(Must(l.Kubectl("get", "vips", "-o=jsonpath={.items[*].spec.subnet}")))
}

var _ = Describe("Health checks", func() {
	InBothModes(func(mode, flag string) {
		It("take out a node's only backend, and one that a client is pinned to, in both families", func() {
			l.NeedLocalFirst(mode)
			l.Use(checking(flag, PreferLocal)...)
			pods := l.GivenPods(Replicas("frail", lab.PodSpec{}, n1, n1, n2)...)
			pinned := IPs("203.0.113.11", "2001:db8:113::11")
			l.Given(Rule("frail", selecting(vips, "frail")), Rule("pinned", "sessionAffinity: ClientIP, "+selecting(pinned, "frail")))
			awaitProbed(vips, pods...)
			l.Await(From(c2, Port80(slices.Concat(vips, pinned))).Reaches(pods[2]))

			Do(pods[2].StopServing())
			l.AwaitAddresses(RuleOwner("frail"), vips, pods[:2]...)
			l.AwaitAddresses(RuleOwner("pinned"), pinned, pods[:2]...)
			Verify(From(c2, Port80(vips)).Reaches(pods[:2]...), From(c2, Port80(pinned)).SticksToOneOf(pods[:2]...))

			Do(pods[2].ResumeServing())
			l.Await(From(c2, Port80(vips)).Reaches(pods[2]))
			l.AwaitAddresses(RuleOwner("pinned"), pinned, pods...)
			Verify(From(c2, Port80(pinned)).SticksToOneOf(pods[:2]...))
		})

		It("leave a backend outside OVN in service, and never share a row with local preference", func() {
			l.Use(checking(flag, PreferLocal)...)
			DeferCleanup(Must(l.Remote.Serve(l.Remote.IPs, lab.DefaultPorts[0])).Close)
			l.Given(Rule("mixed", fmt.Sprintf("vip: %s, endpoints: [%s, %s], %s", vip, web[0].IPs.V4(), l.Remote.IPs.V4(), HTTPPort)))
			awaitProbed(vip, web[0])
			awaitReady("mixed", "True", "Programmed", "not health-checked")
			l.Await(From(c3, Port80(vip)).AnsweredBy(l.Remote.Name, web[0].Name))
			// A check, prefer_local_backend and a backend with no mapping can crash northd.
			Expect(l.Rows(RuleOwner("mixed"))).To(HaveEach(Or(
				HaveField("HealthChecks", BeEmpty()), HaveField("Options", Not(HaveKey("prefer_local_backend"))))))
			Expect(l.Northd.Running()).To(BeTrue())
		})
	})

	It("undo a pin of affinity_timeout, and refuse connections once every backend fails", func() {
		l.Use(checking()...)
		pods := l.GivenPods(Replicas("frail", lab.PodSpec{}, n1, n2)...)
		l.Given(Rule("pinned", "sessionAffinity: ClientIP, "+selecting(vip, "frail")))
		awaitProbed(vip, pods...)
		l.AwaitAddresses(RuleOwner("pinned"), vip, pods...)
		l.Await(From(c3, Port80(vip)).SticksToOneOf(pods...))
		if c3.Connect(Port80(vip)[0]).Server != pods[0].Name {
			slices.Reverse(pods)
		}
		Verify(From(c3, Port80(vip)).Reaches(pods[0]))

		Do(pods[0].StopServing())
		l.AwaitAddresses(RuleOwner("pinned"), vip, pods[1])
		Verify(From(c3, Port80(vip)).Reaches(pods[1]))
		Do(pods[1].StopServing())
		l.AwaitAddresses(RuleOwner("pinned"), vip)
		awaitReady("pinned", "False", "NoBackends", "health check")
	})

	It("move the very next connection of a client that a hash pins", func() {
		l.Use(checking()...)
		pods := l.GivenPods(Replicas("frail", lab.PodSpec{}, n1, n2)...)
		l.Given(Rule("hashed", "sessionAffinity: ClientIP, "+selecting(vip, "frail"), `ovnlb.io/affinity-by-hash: "true"`))
		awaitProbed(vip, pods...)
		l.AwaitAddresses(RuleOwner("hashed"), vip, pods...)
		Verify(From(c3, Port80(vip)).SticksToOneOf(pods...))
		if c3.Connect(Port80(vip)[0]).Server != pods[0].Name {
			slices.Reverse(pods)
		}
		Do(pods[0].StopServing())
		l.AwaitAddresses(RuleOwner("hashed"), vip, pods[1])
		Verify(From(c3, Port80(vip)).Reaches(pods[1]))
	})

	It("come from an address reserved in each backend's subnet, from when it is granted until its last use", func() {
		l.Use(checking()...)
		Eventually(reservedSubnets).Should(BeEmpty())
		second := Must(l.AddSubnet(lab.SubnetSpec{Name: "second", CIDR: "10.51.0.0/24,fd00:10:51::/64"}))
		DeferCleanup(second.Delete)
		far := l.GivenPods(lab.PodSpec{Name: "web-far", Node: n3, Subnet: second.Name, Labels: map[string]string{"app": "web"}})[0]
		all := append(slices.Clone(web), far)
		l.PauseVips(true)
		DeferCleanup(l.PauseVips, false)
		one, two := Rule("one", selecting(vips, "web")), Rule("two", selecting(IPs("203.0.113.11"), "web"))
		l.Given(one, two)
		l.Await(From(c3, Port80(vips)).Reaches(all...))
		awaitReady("one", "True", "Programmed", "Subnet second are not health-checked until")

		l.PauseVips(false)
		awaitProbed(vips, all...)
		Expect(reservedSubnets()).To(ConsistOf(lab.DefaultSubnet, second.Name))
		for _, monitor := range Must(l.SBList("Service_Monitor")) {
			subnet := lab.DefaultSubnet
			if monitor.Text("logical_port") == far.Interfaces[0].Port {
				subnet = second.Name
			}
			Expect(strings.Fields(Must(l.Kubectl("get", "vip", subnet, "-o=jsonpath={.status.v4ip} {.status.v6ip}")))).To(ContainElement(monitor.Text("src_ip")))
		}

		Do(far.Delete())
		Eventually(reservedSubnets).Should(ConsistOf(lab.DefaultSubnet))
		Do(l.Delete(one))
		awaitProbed(vip, web...)
		Expect(reservedSubnets()).To(ConsistOf(lab.DefaultSubnet))
		Do(l.Delete(two))
		Eventually(reservedSubnets).Should(BeEmpty())
	})

	It("are done without, and the rule says so, if there is no southbound database", func() {
		l.UseProgram(lab.ProgramOptions{NoSouthbound: true})
		l.Given(Rule("blind", selecting(vips, "web")))
		l.Await(From(c3, Port80(vips)).Reaches(web...))
		awaitReady("blind", "True", "Programmed", "--ovn-sb-addr")
		l.AwaitEvent(RuleOwner("blind"), "HealthCheckLacking", "--ovn-sb-addr")
		Expect(l.NBList("Load_Balancer_Health_Check")).To(BeEmpty())
	})
})
