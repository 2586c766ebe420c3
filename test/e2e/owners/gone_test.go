package owners_test

import (
	"slices"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

var _ = Describe("A rule that lists its backends", func() {
	awaitOnly := func(pods ...*lab.Pod) {
		GinkgoHelper()
		l.AwaitAddresses(RuleOwner("listed"), vip, pods...)
		Verify(From(client, Port80(vip)).Reaches(pods...))
	}

	It("leaves out a pod that is deleted, and takes in the one that gets its address", func() {
		first := l.GivenPods(lab.PodSpec{Name: "first", Node: n2})[0]
		l.Given(Rule("listed", listing(vip, web[0].Host, first.Host)))
		awaitOnline(web[0], first)
		awaitOnly(web[0], first)

		Do(first.Delete())
		awaitOnly(web[0])
		awaitTold(RuleOwner("listed"), "BackendGone", first.IPs.V4().String())

		second := l.GivenPods(lab.PodSpec{Name: "second", Node: n1, IPs: first.IPs})[0]
		awaitOnline(second)
		awaitOnly(second, web[0])
	})

	It("leaves out a pod whose port is deleted and whose IP object lingers, and is not misled by that about its replacement", func() {
		first := l.GivenPods(lab.PodSpec{Name: "first", Node: n2})[0]
		l.Given(Rule("listed", listing(vip, web[0].Host, first.Host)))
		awaitOnline(web[0], first)
		Do(first.Delete())
		awaitOnly(web[0])
		writes := recordHistory()
		l.Given(ipObject(first.Interfaces[0].Port, first.Name, lab.DefaultSubnet, first.IPs))
		restartController()
		Expect(writes.served(RuleOwner("listed"))).NotTo(sendTo(first))

		second := l.GivenPods(lab.PodSpec{Name: "second", Node: n1, IPs: first.IPs})[0]
		awaitOnline(second)
		awaitOnly(second, web[0])
	})

	DescribeTable("uses a VM only while it runs", func(annotations ...string) {
		vm := l.GivenPods(lab.PodSpec{Name: "vm", Node: n2, VM: true})[0]
		Do(vm.PowerOff())
		writes := recordHistory()
		l.Given(Rule("listed", listing(vip, web[0].Host, vm.Host), annotations...))
		awaitReady("listed", "True", "Programmed", "no node runs its port")
		awaitOnly(web[0])
		Expect(writes.served(RuleOwner("listed"))).NotTo(sendTo(vm))

		Do(vm.PowerOn())
		awaitOnly(vm, web[0])
		Do(vm.PowerOff())
		awaitOnly(web[0])
	},
		Entry("with health checks"),
		Entry("without them", unchecked),
	)

	It("keeps its dead backends out, and an outside one in, over a restart while southbound is away and over the loss of southbound", func() {
		pods := l.GivenPods(
			lab.PodSpec{Name: "deleted", Node: n1}, lab.PodSpec{Name: "failed", Node: n1},
			lab.PodSpec{Name: "stopped", Node: n2, VM: true}, lab.PodSpec{Name: "unstarted", Node: n2, VM: true})
		deleted, failed, stopped, unstarted := pods[0], pods[1], pods[2], pods[3]
		Do(unstarted.PowerOff())
		DeferCleanup(Must(l.Remote.Serve(l.Remote.IPs, lab.DefaultPorts[0])).Close)
		l.Given(Rule("listed", listing(vip, web[0].Host, l.Remote, deleted.Host, failed.Host, stopped.Host, unstarted.Host)))
		awaitOnline(web[0], deleted, failed, stopped)
		Do(deleted.Delete())
		Do(failed.StopServing())
		Do(stopped.PowerOff())
		withOutside := slices.Concat(vip, lab.Addrs{l.Remote.IPs.V4()})
		living := From(client, Port80(vip)).AnsweredBy(l.Remote.Name, web[0].Name)
		l.AwaitAddresses(RuleOwner("listed"), withOutside, web[0])
		Verify(living)
		writes := recordHistory()

		By("restarting while southbound is away")
		DeferCleanup(l.SB.Start)
		Do(l.SB.Kill())
		// From here on no probe can vouch for a backend in time, so the living must not have to wait for one.
		startController("--health-check-success-count=100")
		Expect(writes.served(RuleOwner("listed"))).To(BeEmpty())
		Verify(living)

		By("bringing southbound back empty")
		Do(l.LoseSouthbound())
		awaitSouthbound(1)
		l.AwaitVerdict("failing", failed)
		l.AwaitAddresses(RuleOwner("listed"), withOutside, web[0])
		l.Await(living)
		for _, pod := range pods {
			Expect(writes.served(RuleOwner("listed"))).NotTo(sendTo(pod), "%s was put back", pod.Name)
		}

		By("reviving the backends")
		startController()
		Do(failed.ResumeServing())
		Do(unstarted.PowerOn())
		l.Await(From(client, Port80(vip)).AnsweredBy(failed.Name, l.Remote.Name, unstarted.Name, web[0].Name))
	})
})
