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

var _ = Describe("Health checks", func() {
	It("pass under a NetworkPolicy that denies all egress, still find a dead backend, and leave the policy in force", func() {
		guarded := l.GivenPods(Replicas("guarded", lab.PodSpec{}, n1)...)[0]
		direct := From(guarded.Host, Port80(client.IPs, lab.TCP, lab.UDP))
		l.Await(direct.AnsweredBy(client.Name))
		denyEgress(guarded)
		const ports = "ports: [{name: tcp, port: 80}, {name: udp, port: 80, protocol: UDP}]"
		l.Given(Rule("guarded", fmt.Sprintf(`vip: %q, selector: ["app:guarded"], %s`, vips, ports)))
		Eventually(l.Checks).Should(And(HaveLen(4), HaveEach(HaveField("Verdict", "passing"))))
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
		Eventually(l.Kubectl).WithArguments("get", "slr", "-o=jsonpath={range .items[*]}{.status.conditions[*].reason};{end}").
			Should(Equal(strings.Repeat("Programmed Passing;", rules)))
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
	})

	It("refuse nobody during a rollout, since a backend with no verdict yet is served", func() {
		specs := Replicas("rolling", lab.PodSpec{}, n1, n2)
		specs[1].Unready = true
		pods := l.GivenPods(specs...)
		old, next := pods[0], pods[1]
		l.Given(Rule("rolling", selecting(vip, "rolling"), `ovnlb.io/health-check.successThreshold: "100"`))
		l.AwaitAddresses(RuleOwner("rolling"), vip, old)
		writes := recordHistory()

		Do(next.SetReady(true))
		l.AwaitVerdict("", next)
		Do(old.SetReady(false))
		l.AwaitAddresses(RuleOwner("rolling"), vip, next)
		Verify(From(client, Port80(vip)).Reaches(next))
		Expect(writes.served(RuleOwner("rolling"))).To(HaveEach(Or(hasBackend(old), hasBackend(next))))
	})
})
