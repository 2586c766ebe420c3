package owners_test

import (
	"fmt"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

// awaitSouthbound waits until the controller is connected to the southbound database (1), or knows that it is not (0).
func awaitSouthbound(connected float64) {
	GinkgoHelper()
	Eventually(controllerMetric).WithArguments(`ovnlb_connected{peer="southbound"}`).Should(Equal(connected))
}

// denyEgress writes, for the length of the spec, what Kube-OVN makes of a NetworkPolicy that selects a pod and allows no egress.
func denyEgress(pod *lab.Pod) {
	GinkgoHelper()
	const group = "deny.default"
	create := []string{"pg-add", group, pod.Interfaces[0].Port}
	remove := []string{"pg-del", group}
	acl := func(direction, priority, match, action string) {
		create = append(create, "--", "--type=port-group", "--tier=2")
		if direction == "from-lport" {
			create = append(create, "--apply-after-lb")
		}
		create = append(create, "acl-add", group, direction, priority, match, action)
	}
	selected := "inport == @" + group + " && ip"
	acl("from-lport", "2000", selected, "drop")
	for _, family := range []string{"4", "6"} {
		// The list of what is allowed is empty, and its ACL makes the switch stateful.
		allow, except := group+".egress.allow.IPv"+family+".all", group+".egress.except.IPv"+family+".all"
		for _, set := range []string{allow, except} {
			create = append(create, "--", "create", "Address_Set", "name="+set)
			remove = append(remove, "--", "destroy", "Address_Set", set)
		}
		acl("from-lport", "2001", fmt.Sprintf("%s && ip%s.dst == $%s && ip%[2]s.dst != $%[4]s", selected, family, allow, except), "allow-related")
	}
	acl("from-lport", "2001", "icmp6", "allow-stateless")
	acl("to-lport", "2001", "icmp6", "allow-stateless")
	Must(l.NBCtl(create...))
	DeferCleanup(func() { Must(l.NBCtl(remove...)) })
	Do(l.Sync())
}

// startOffline makes a pod ready, and has its monitor begin as offline, as northd does after 26.03.
// northd is held still meanwhile, and then takes the monitor for its own.
func startOffline(pod, peer *lab.Pod) {
	GinkgoHelper()
	peerMonitor := func() ([]lab.Record, error) { return l.SBList("Service_Monitor", fmt.Sprintf("ip=%q", peer.IPs.V4())) }
	Eventually(peerMonitor).Should(HaveLen(1))
	model := Must(peerMonitor())[0]
	create := []string{
		"create", "Service_Monitor", "status=offline", fmt.Sprintf("ip=%q", pod.IPs.V4()),
		"logical_port=" + pod.Interfaces[0].Port, fmt.Sprintf("chassis_name=%q", pod.Node.Chassis),
	}
	for _, column := range []string{"type", "port", "protocol", "src_ip", "src_mac"} {
		if _, inSchema := model[column]; inSchema && model.Text(column) != "" {
			create = append(create, column+"="+strings.ReplaceAll(model.Text(column), ":", `\:`))
		}
	}
	for key, value := range model.Map("options") {
		create = append(create, fmt.Sprintf("options:%s=%s", key, value))
	}

	DeferCleanup(l.Northd.Resume)
	Do(l.Northd.Pause())
	Do(pod.SetReady(true))
	Eventually(l.Rows).WithArguments("").Should(ContainElement(And(
		HaveField("HealthChecks", Not(BeEmpty())), HaveField("IPPortMappings", HaveKey(pod.IPs.V4().String())))))
	monitor := Must(l.SBCtl(create...))
	Do(l.Northd.Resume())
	Do(l.Sync())
	Expect(l.SBCtl("get", "Service_Monitor", monitor, "status")).To(Equal("offline"))
}

var _ = Describe("Health checks", func() {
	It("pass under a NetworkPolicy that denies all egress, still find a dead backend, and leave the policy in force", func() {
		guarded := l.GivenPods(Replicas("guarded", lab.PodSpec{}, n1)...)[0]
		direct := From(guarded.Host, Port80(client.IPs, lab.TCP, lab.UDP))
		l.Await(direct.AnsweredBy(client.Name))
		denyEgress(guarded)
		const ports = "ports: [{name: tcp, port: 80}, {name: udp, port: 80, protocol: UDP}]"
		l.Given(Rule("guarded", fmt.Sprintf(`vip: %q, selector: ["app:guarded"], %s`, vips, ports)))
		for _, ip := range guarded.IPs {
			l.NeedHealthResults()
			Eventually(probeStatus).WithArguments(ip).Should(ConsistOf("online", "online"))
		}
		l.Await(From(client, Port80(vips, lab.TCP, lab.UDP)).Reaches(guarded))
		Verify(direct.IsDropped())

		// A UDP probe fails only by an ICMP error, which the policy would drop too.
		Do(guarded.StopServing())
		l.AwaitAddresses(RuleOwner("guarded"), vips)
	})

	It("keep a failed backend of a selector out over a restart while southbound is away", func() {
		pods := l.GivenPods(Replicas("frail", lab.PodSpec{}, n1, n2)...)
		l.Given(Rule("frail", selecting(vip, "frail")))
		awaitOnline(pods...)
		Do(pods[1].StopServing())
		l.AwaitAddresses(RuleOwner("frail"), vip, pods[0])
		writes := recordHistory()

		DeferCleanup(l.SB.Start)
		Do(l.SB.Kill())
		restartController()
		Expect(writes.of(RuleOwner("frail"))).To(BeEmpty())
		Verify(From(client, Port80(vip)).Reaches(pods[0]))

		Do(l.SB.Start())
		Do(pods[1].ResumeServing())
		l.AwaitAddresses(RuleOwner("frail"), vip, pods...)
	})

	It("cost no write for each rule when southbound is briefly away", func() {
		const rules = 20
		for i := range rules {
			l.Given(Rule(fmt.Sprint("calm-", i), selecting(IPs(fmt.Sprint("203.0.113.", 100+i)), "web")))
		}
		// These messages mention no check that is still lacking.
		Eventually(l.Kubectl).WithArguments("get", "slr", "-o=jsonpath={range .items[*]}{.status.conditions[0].message};{end}").
			Should(Equal(strings.Repeat("the VIP is programmed in OVN;", rules)))
		awaitOnline(web...)
		Eventually(l.NBList).WithArguments("Load_Balancer_Health_Check").Should(HaveLen(rules))
		versions := func() string {
			return Must(l.Kubectl("get", "slr", "-o=jsonpath={.items[*].metadata.resourceVersion}"))
		}
		writes, before := recordHistory(), versions()

		DeferCleanup(l.SB.Start)
		Do(l.SB.Kill())
		awaitSouthbound(0)
		settle()
		Do(l.SB.Start())
		awaitSouthbound(1)
		Do(l.Sync())

		Expect(writes.of(RuleOwner("calm-"))).To(BeEmpty())
		Expect(versions()).To(Equal(before))
		// Another spec's long outage leaves such an Event about its own rule.
		const eachEvent = `-o=jsonpath={range .items[*]}{.involvedObject.name} {.message}{"\n"}{end}`
		Expect(l.Kubectl("get", "events", "--field-selector=reason=HealthCheckLacking", eachEvent)).
			NotTo(MatchRegexp("calm-.*southbound database is unreachable"))
	})

	It("keep their Vip while a rule's only backend flaps", func() {
		pod := l.GivenPods(Replicas("flapping", lab.PodSpec{}, n1)...)[0]
		l.Given(Rule("flapping", selecting(vip, "flapping")))
		awaitOnline(pod)
		probeVip := func() string { return Must(l.Kubectl("get", "vip", lab.DefaultSubnet, "-o=jsonpath={.metadata.uid}")) }
		before := probeVip()
		for range 2 {
			Do(pod.SetReady(false))
			awaitReady("flapping", "False", "NoBackends", "")
			l.AwaitAddresses(RuleOwner("flapping"), vip)
			Do(pod.SetReady(true))
			awaitOnline(pod)
			l.AwaitAddresses(RuleOwner("flapping"), vip, pod)
		}
		Expect(probeVip()).To(Equal(before))
	})

	Context("whose monitors start offline", func() {
		var old, next *lab.Pod
		BeforeEach(func() {
			specs := Replicas("rolling", lab.PodSpec{}, n1, n2)
			specs[1].Unready = true
			pods := l.GivenPods(specs...)
			old, next = pods[0], pods[1]
		})

		It("refuse nobody during a rollout", func() {
			// The new monitor stays offline for longer than the spec lasts.
			startController("--health-check-success-count=100")
			l.Given(Rule("rolling", selecting(vip, "rolling")))
			l.AwaitAddresses(RuleOwner("rolling"), vip, old)
			writes := recordHistory()

			startOffline(next, old)
			Do(old.SetReady(false))
			l.AwaitAddresses(RuleOwner("rolling"), vip, next)
			Verify(From(client, Port80(vip)).Reaches(next))
			Expect(probeStatus(next.IPs.V4())).To(ConsistOf("offline"))
			Expect(writes.served(RuleOwner("rolling"))).To(HaveEach(Or(hasBackend(old), hasBackend(next))))
		})

		It("still take out a new backend that never answers", func() {
			l.Given(Rule("rolling", selecting(vip, "rolling")))
			awaitOnline(old)
			l.NeedHealthResults()
			Do(next.StopServing())
			startOffline(next, old)
			l.AwaitAddresses(RuleOwner("rolling"), vip, old)
			Verify(From(client, Port80(vip)).Reaches(old))
		})
	})
})
