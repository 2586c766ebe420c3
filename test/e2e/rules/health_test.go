package rules_test

import (
	"fmt"
	"slices"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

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

		It("leave a backend outside OVN in service", func() {
			l.Use(checking(flag, PreferLocal)...)
			DeferCleanup(Must(l.Remote.Serve(l.Remote.IPs, lab.DefaultPorts[0])).Close)
			l.Given(Rule("mixed", fmt.Sprintf("vip: %s, endpoints: [%s, %s], %s", vip, web[0].IPs.V4(), l.Remote.IPs.V4(), HTTPPort)))
			awaitProbed(vip, web[0])
			awaitReady("mixed", "True", "Programmed", "without a health check")
			l.Await(From(c3, Port80(vip)).AnsweredBy(l.Remote.Name, web[0].Name))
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

	It("need no southbound database", func() {
		l.UseProgram(lab.ProgramOptions{NoSouthbound: true, Args: checking()})
		pods := l.GivenPods(Replicas("frail", lab.PodSpec{}, n1, n2)...)
		l.Given(Rule("blind", selecting(vips, "frail")))
		awaitProbed(vips, pods...)
		Do(pods[0].StopServing())
		l.Await(From(c3, Port80(vips)).Reaches(pods[1]))

		By("turning them off, as the chart does without the daemon")
		l.Use("--enable-health-checks=false")
		l.AwaitAddresses(RuleOwner("blind"), vips, pods...)
		l.AwaitEvent(RuleOwner("blind"), "HealthCheckLacking", "--enable-health-checks=false")
		Eventually(l.Checks).Should(BeEmpty())
	})
})
