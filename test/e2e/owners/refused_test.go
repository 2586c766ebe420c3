package owners_test

import (
	"fmt"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

// givenDoomed starts a pod with the label of an app, beside those that the app has.
func givenDoomed(app string, spec lab.PodSpec) *lab.Pod {
	GinkgoHelper()
	spec.Name, spec.Node, spec.Labels = app+"-doomed", n1, map[string]string{"app": app}
	return l.GivenPods(spec)[0]
}

// reuse deletes a pod, and gives its addresses to one of another namespace.
func reuse(doomed *lab.Pod, subnet string) {
	GinkgoHelper()
	Do(doomed.Delete())
	l.GivenPods(lab.PodSpec{Name: "intruder", Namespace: "elsewhere", Node: n1, Subnet: subnet, IPs: doomed.IPs})
}

var _ = Describe("A refused rule", func() {
	mistyped := func(annotations ...string) string {
		return Rule("typo", fmt.Sprintf(`vip: %q, selector: ["app web"], %s`, vips, HTTPPort), annotations...)
	}

	DescribeTable("follows its pods, so that the next pod at a deleted one's address gets nothing", func(annotations ...string) {
		doomed := givenDoomed("web", lab.PodSpec{})
		l.Given(Rule("typo", selecting(vips, "web"), annotations...))
		l.AwaitAddresses(RuleOwner("typo"), vips, web[0], web[1], doomed)
		l.Given(mistyped(annotations...))
		awaitReady("typo", "False", "InvalidSpec", "spec.selector")

		reuse(doomed, "")
		l.AwaitAddresses(RuleOwner("typo"), vips, web...)
		Verify(From(client, Port80(vips)).Reaches(web...))

		By("a new pod joins after a restart")
		restartController()
		joined := l.GivenPods(lab.PodSpec{Name: "web-new", Node: n2, Labels: map[string]string{"app": "web"}})
		l.Await(From(client, Port80(vips)).Reaches(web[0], web[1], joined[0]))
	}, Entry("with health checks"), Entry("without", unchecked))

	It("takes out a backend that fails its check, and puts it back", func() {
		l.Given(Rule("typo", selecting(vips, "web")))
		awaitOnline(web...)
		l.Given(mistyped())
		awaitReady("typo", "False", "InvalidSpec", "spec.selector")

		DeferCleanup(web[0].ResumeServing)
		Do(web[0].StopServing())
		l.AwaitAddresses(RuleOwner("typo"), vips, web[1])
		Verify(From(client, Port80(vips)).Reaches(web[1]))
		Do(web[0].ResumeServing())
		l.AwaitAddresses(RuleOwner("typo"), vips, web...)
	})

	It("keeps its VIP from a Service that lists it as an external IP, also over a restart, and frees it when deleted", func() {
		l.Given(Rule("typo", selecting(vip, "web")))
		awaitOnline(web...)
		l.Given(singleStack("rival", fmt.Sprintf("externalIPs: [%s], selector: {app: other}, %s", vip, HTTPPort)))
		l.AwaitAddresses(ServiceOwner("rival"), Must(l.ClusterIPs("default", "rival")), other...)
		writes := recordHistory()

		mistyped := Rule("typo", fmt.Sprintf(`vip: %s/32, selector: ["app:web"], %s`, vip, HTTPPort))
		l.Given(mistyped)
		awaitReady("typo", "False", "InvalidSpec", "spec.vip")
		restartController()
		Expect(writes.of(RuleOwner("typo"))).To(BeEmpty())
		Expect(writes.of(ServiceOwner("rival"))).To(BeEmpty())
		Verify(From(client, Port80(vip)).Reaches(web...))

		Do(l.Delete(mistyped))
		l.Await(From(client, Port80(vip)).Reaches(other...))
	})

	It("takes nothing from a newer rule whose VIP it now asks for, until it is mended", func() {
		l.Given(Rule("a", selecting(vip, "web"), unchecked), Rule("b", selecting(secondVIP, "other"), unchecked))
		both := []Check{From(client, Port80(vip)).Reaches(web...), From(client, Port80(secondVIP)).Reaches(other...)}
		l.Await(both...)
		writes := recordHistory()

		l.Given(Rule("a", fmt.Sprintf(`vip: %s, selector: ["app web"], %s`, secondVIP, HTTPPort), unchecked))
		awaitReady("a", "False", "InvalidSpec", "spec.selector")
		restartController()
		Expect(writes.of(RuleOwner(""))).To(BeEmpty())
		awaitReady("b", "True", "Programmed", "")
		Verify(both...)

		l.Given(Rule("a", selecting(secondVIP, "web"), unchecked))
		l.Await(From(client, Port80(secondVIP)).Reaches(web...), From(client, Port80(vip)).IsDropped())
	})

	It("keeps its rows and its probes when the name of its router or its switch is mistyped", func() {
		const router, subnet = "ovn.kubernetes.io/logical_router", "ovn.kubernetes.io/logical_switch"
		l.Given(Rule("pinned", selecting(vips, "twin"), router+": "+tenant.VPC))
		awaitOnline(twin)
		l.AwaitAddresses(RuleOwner("pinned"), vips, twin)
		writes := recordHistory()

		for _, annotation := range []string{router, subnet} {
			l.Given(Rule("pinned", selecting(vips, "twin"), annotation+": tenat"))
			awaitReady("pinned", "False", "UnknownVPC", annotation)
		}
		restartController()
		Expect(writes.of(RuleOwner("pinned"))).To(BeEmpty())
		Verify(From(tenantClient, Port80(vips)).Reaches(twin), From(client, Port80(vips)).IsDropped())
		awaitOnline(twin)
	})
})

var _ = Describe("A refused Service", func() {
	It("gives up an external IP that its spec no longer lists", func() {
		const spec = "type: LoadBalancer, selector: {app: other}, " + HTTPPort
		l.Given(singleStack("forgetful", fmt.Sprintf("externalIPs: [%s], %s", vip, spec)))
		clusterIP := Must(l.ClusterIPs("default", "forgetful"))
		l.AwaitAddresses(ServiceOwner("forgetful"), append(clusterIP, vip...), other...)

		l.Given(singleStack("forgetful", tooManyRanges()+spec))
		l.AwaitAddresses(ServiceOwner("forgetful"), clusterIP, other...)
		Verify(From(client, Port80(clusterIP)).Reaches(other...), From(client, Port80(vip)).Misses(other...))
	})

	It("gives up an external IP that a rule asks for, and keeps its cluster IP", func() {
		spec := fmt.Sprintf("type: LoadBalancer, externalIPs: [%s], selector: {app: other}, %s", vip, HTTPPort)
		l.Given(singleStack("squatter", spec))
		clusterIP := Port80(Must(l.ClusterIPs("default", "squatter")))
		l.Await(From(client, Port80(vip)).Reaches(other...))
		l.Given(singleStack("squatter", tooManyRanges()+spec))
		awaitTold(ServiceOwner("squatter"), "LimitExceeded", "loadBalancerSourceRanges")

		l.Given(Rule("stronger", selecting(vip, "web"), unchecked))
		l.Await(From(client, Port80(vip)).Reaches(web...), From(client, clusterIP).Reaches(other...))
		Eventually(l.Addresses).WithArguments(ServiceOwner("squatter")).ShouldNot(ContainElement(vip[0]))
	})
})

var _ = Describe("The successor of an owner, made while no controller ran,", func() {
	// holdGarbage stops Kubernetes from collecting the first owner's Service and slices.
	holdGarbage := func() {
		DeferCleanup(l.ControllerManager.Resume)
		Do(l.ControllerManager.Pause())
	}

	It("inherits no rows if it is refused, and so leaves the VIP to another rule", func() {
		first := Rule("heir", selecting(vip, "web"), unchecked)
		l.Given(first)
		l.Await(From(client, Port80(vip)).Reaches(web...))
		l.StopController()
		Do(l.Delete(first))
		l.Given(Rule("heir", fmt.Sprintf(`vip: %s, selector: ["app web"], %s`, vip, HTTPPort)), Rule("waiting", selecting(vip, "other"), unchecked))
		startController()

		l.AwaitNoRows(RuleOwner("heir"))
		l.Await(From(client, Port80(vip)).Reaches(other...))
	})

	It("does not take its backends, and so its VPC, from the Service that the first rule left", func() {
		first := Rule("heir", selecting(vip, "twin"), unchecked)
		l.Given(first)
		l.Await(From(tenantClient, Port80(vip)).Reaches(twin))
		l.StopController()
		holdGarbage()
		Do(l.Delete(first))
		l.Given(Rule("heir", selecting(vip, "other"), unchecked))
		startController()

		Eventually(l.Kubectl).WithArguments("get", "service", "slr-heir", "-o=jsonpath={.spec.selector.app}").Should(Equal("other"))
		settle()
		Expect(l.Rows(RuleOwner("heir"))).To(BeEmpty())
		Do(l.ControllerManager.Resume())
		l.Await(From(client, Port80(vip)).Reaches(other...), From(tenantClient, Port80(vip)).IsDropped())
	})

	It("does not inherit the VPC, from the rows or from the slices that the first Service left", func() {
		external := fmt.Sprintf("externalIPs: [%s], %s", vip, HTTPPort)
		first := singleStack("heir", "selector: {app: twin}, "+external)
		l.Given(first)
		l.Await(From(tenantClient, Port80(vip)).Reaches(twin))
		l.StopController()
		holdGarbage()
		Do(l.Delete(first))
		l.Given(singleStack("heir", "selector: {app: nothing}, "+external))
		startController()

		l.Await(From(client, Port80(vip)).IsRefused(), From(tenantClient, Port80(vip)).IsDropped())
	})
})
