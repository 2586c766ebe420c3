package rules_test

import (
	"fmt"
	"slices"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

var _ = Describe("VPCs with the same addresses", func() {
	InBothModes(func(mode, flag string) {
		It("have a dual-stack VIP each, which the other's deletion leaves as it was", func() {
			l.NeedLocalFirst(mode)
			l.Use(checking(flag, PreferLocal)...)
			Expect(red.pods[0].IPs).To(Equal(blue.pods[0].IPs))
			doomed := Rule("red", selecting(vips, "red"))
			l.Given(doomed, Rule("blue", selecting(vips, "blue")))
			blueWorks := []Check{From(blue.client, Port80(vips)).Reaches(blue.pods...), From(blue.pods[1].Host, Port80(vips)).Reaches(blue.pods[1])}
			l.Await(append(blueWorks, From(red.client, Port80(vips)).Reaches(red.pods...), From(c3, Port80(vips)).IsDropped())...)
			awaitProbed(vips, slices.Concat(red.pods, blue.pods)...)
			before := stored("blue")

			Do(l.Delete(doomed))
			l.AwaitNoRows(RuleOwner("red"))
			awaitProbed(vips, blue.pods...)
			Verify(append(blueWorks, From(red.client, Port80(vips)).IsDropped())...)
			Expect(stored("blue")).To(Equal(before))
		})
	})

	Context("without locality", func() {
		BeforeEach(func() { l.Use(checking()...) })

		It("keep their health checks apart", func() {
			l.Given(Rule("red", selecting(vip, "red")), Rule("blue", selecting(vip, "blue")))
			awaitProbed(vip, slices.Concat(red.pods, blue.pods)...)
			Do(red.pods[0].StopServing())
			DeferCleanup(red.pods[0].ResumeServing)
			l.AwaitAddresses(RuleOwner("red"), vip, red.pods[1])
			Verify(From(red.client, Port80(vip)).Reaches(red.pods[1]), From(blue.client, Port80(vip)).Reaches(blue.pods...))
		})

		It("keep an owner whose endpoints have all gone, also over a restart", func() {
			pod := l.GivenPods(Replicas("brief", lab.PodSpec{Subnet: red.subnet}, n1)...)[0]
			l.Given(Rule("brief", selecting(vip, "brief")))
			both := Port80(slices.Concat(vip, l.GivenService("brief", "selector: {app: brief}, "+HTTPPort)))
			l.Await(From(red.client, both).Reaches(pod))
			Do(pod.Delete())
			l.Await(From(red.client, both).IsRefused())
			l.StopController()
			l.Use(checking()...)

			// The new rule shows that the new controller has been through everything.
			l.Given(Rule("later", selecting(vips[1:], "web")))
			l.Await(From(c3, Port80(vips[1:])).Reaches(web...))
			awaitReady("brief", "False", "NoBackends", "refused")
			Verify(From(red.client, both).IsRefused(), From(c3, both).IsDropped(), From(blue.client, both).IsDropped())
		})

		It("are told apart by Kube-OVN's annotations, where listed endpoints could be in either", func() {
			listed := fmt.Sprintf("vip: %s, endpoints: [%s], %s", vip, red.pods[0].IPs.V4(), HTTPPort)
			l.Given(Rule("listed", listed))
			awaitReady("listed", "False", "AmbiguousVPC", "blue-vpc, red-vpc")
			Expect(l.Rows(RuleOwner("listed"))).To(BeEmpty())

			l.Given(Rule("listed", listed, "ovn.kubernetes.io/logical_router: "+blue.vpc, "ovn.kubernetes.io/logical_switch: "+blue.subnet))
			l.Await(From(blue.client, Port80(vip)).Reaches(blue.pods[0]), From(red.client, Port80(vip)).IsDropped())
			awaitProbed(vip, blue.pods[0])

			l.Given(Rule("listed", listed, "ovn.kubernetes.io/logical_switch: "+red.subnet, unchecked))
			l.Await(From(red.client, Port80(vip)).Reaches(red.pods[0]), From(blue.client, Port80(vip)).IsDropped())
			awaitProbed(vip)
		})

		It("get nothing from a rule whose selector matches no pod yet", func() {
			l.Given(Rule("early", selecting(vip, "late")))
			awaitReady("early", "False", "UnknownVPC", "matches no pod")
			Expect(l.Rows(RuleOwner("early"))).To(BeEmpty())
			pods := l.GivenPods(Replicas("late", lab.PodSpec{Subnet: blue.subnet}, n1)...)
			l.Await(From(blue.client, Port80(vip)).Reaches(pods...))
		})
	})
})

var _ = Describe("One VIP", func() {
	BeforeEach(func() { l.Use(checking()...) })

	It("serves two rules on different ports, whose edits leave each other alone", func() {
		onPort := func(name string, port, target int) string {
			return Rule(name, fmt.Sprintf(`vip: %s, selector: ["app:web"], ports: [{port: %d, targetPort: %d}]`, vip, port, target))
		}
		first, second := Requests{lab.To(lab.TCP, vip[0], 8000)}, Requests{lab.To(lab.TCP, vip[0], 8887)}
		l.Given(onPort("a", 8000, 80))
		awaitProbed(vip, web...)
		before := stored("a")
		for _, target := range []int{8080, 80} {
			l.Given(onPort("b", 8887, target))
			Eventually(c3.Connect).WithArguments(second[0].Within(time.Second / 2)).Should(HaveField("ServerPort", BeEquivalentTo(target)))
			Expect(stored("a")).To(Equal(before))
		}
		// By now both rules check the same pods on the same port.
		Do(l.Delete(onPort("b", 8887, 80)))
		l.Await(From(c3, first).Reaches(web...), From(c3, second).IsDropped())
		awaitProbed(vip, web...)
		Expect(stored("a")).To(Equal(before))
	})

	It("goes to a rule before an ingress IP before an external IP, then to the oldest, and each loser takes over in turn", func() {
		pods := l.GivenPods(slices.Concat(Replicas("external", lab.PodSpec{}, n1), Replicas("ingress", lab.PodSpec{}, n1),
			Replicas("older", lab.PodSpec{}, n2), Replicas("newer", lab.PodSpec{}, n2))...)
		external := Service("external", fmt.Sprintf("externalIPs: [%s], selector: {app: external}, %s", vip, HTTPPort))
		ingress := Service("ingress", "type: LoadBalancer, selector: {app: ingress}, "+HTTPPort)
		older, newer := Rule("older", selecting(vip, "older")), Rule("newer", selecting(vip, "newer"))
		expect := func(pod *lab.Pod) {
			GinkgoHelper()
			l.Await(From(c3, Port80(vip)).Reaches(pod))
		}

		l.Given(external)
		expect(pods[0])
		l.Given(ingress)
		Do(l.SetIngress("default", "ingress", vip...))
		expect(pods[1])
		l.AwaitEvent(ServiceOwner("external"), "AddressConflict", ServiceOwner("ingress"))
		l.Given(older)
		created := time.Now().Unix()
		expect(pods[2])
		l.AwaitEvent(ServiceOwner("ingress"), "AddressConflict", RuleOwner("older"))
		// Ages are in whole seconds, and in a tie the name would favour the newer rule.
		Eventually(func() int64 { return time.Now().Unix() }).Should(BeNumerically(">", created))
		l.Given(newer)
		awaitReady("newer", "False", "AddressConflict", RuleOwner("older"))
		l.AwaitEvent(RuleOwner("newer"), "AddressConflict", RuleOwner("older"))
		expect(pods[2])

		Do(l.Delete(older))
		expect(pods[3])
		awaitReady("newer", "True", "Programmed", "")
		Do(l.Delete(newer))
		expect(pods[1])
		Do(l.Delete(ingress))
		expect(pods[0])
	})

	It("stays a cluster IP's, although a rule asks for it", func() {
		clusterIP := l.GivenService("first", "selector: {app: web}, "+HTTPPort)[:1]
		l.Given(Rule("second", selecting(clusterIP, "client")))
		awaitReady("second", "False", "AddressConflict", "cluster IP of "+ServiceOwner("first"))
		l.Await(From(c3, Port80(clusterIP)).Reaches(web...))
	})

	It("is not moved by a Service's annotations, or by a slice that names another namespace's pods", func() {
		l.Given(Rule("red", selecting(vip, "red")))
		other := l.GivenPods(lab.PodSpec{Name: "other", Namespace: "other", Node: n1, Labels: map[string]string{"app": "other"}})[0]
		l.Given(fmt.Sprintf(`{apiVersion: v1, kind: Service, spec: {externalIPs: [%[1]s], selector: {app: other}, %[2]s}, metadata: {name: slr-red, namespace: other, annotations: {
			ovn.kubernetes.io/switch_lb_vip: %[1]s, ovn.kubernetes.io/vpc: %[3]s, ovn.kubernetes.io/logical_router: %[3]s, ovn.kubernetes.io/logical_switch: %[4]s}}}`,
			vip, HTTPPort, red.vpc, red.subnet),
			`{apiVersion: v1, kind: Service, metadata: {name: listed, namespace: other}, spec: {externalIPs: [203.0.113.11], `+HTTPPort+`}}`,
			strings.Replace(Slice("listed", "listed", 80, Endpoint(red.pods[0].IPs.V4(), "targetRef: {kind: Pod, namespace: default, name: red-0}")),
				"metadata: {", "metadata: {namespace: other, ", 1))
		Eventually(l.Addresses).WithArguments("Service/other/listed").Should(ContainElement(red.pods[0].IPs.V4()))
		l.Await(From(c3, Port80(vip)).Reaches(other), From(red.client, Port80(vip)).Reaches(red.pods...), From(red.client, Port80(IPs("203.0.113.11"))).IsDropped())
	})
})
