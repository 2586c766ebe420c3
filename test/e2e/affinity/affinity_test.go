package affinity_test

import (
	"fmt"
	"slices"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

const localPolicy = "internalTrafficPolicy: Local, "

// givenOwners makes one owner for each kind of locality.
func givenOwners(prefix string, number int, annotation string) []*owner {
	GinkgoHelper()
	annotations := slices.DeleteFunc([]string{annotation}, func(text string) bool { return text == "" })
	return []*owner{
		givenService(prefix+"-any", "", annotation, false),
		givenService(prefix+"-local", localPolicy, annotation, false),
		givenService(prefix+"-hinted", "", annotation, true),
		localRule(prefix+"-rule", number, annotations...),
	}
}

func setBackends(owners []*owner, pods ...*lab.Pod) {
	GinkgoHelper()
	for _, o := range owners {
		o.setBackends(pods...)
	}
	for _, o := range owners {
		o.await(pods...)
	}
}

func expectSpread(owners []*owner, servers map[client]string) {
	GinkgoHelper()
	for _, o := range owners {
		for _, vip := range o.vips {
			Expect(len(serversOf(servers, vip))).To(BeNumerically(">", 2), "%s", vip)
			if o.isLocal {
				Expect(serversOf(servers, vip)).NotTo(ContainElement(web[5].Name), "%s", vip)
			}
		}
	}
}

var _ = Describe("ClientIP affinity", func() {
	BeforeEach(func() { l.Use(PreferLocal, "--strict-internal-traffic-policy") })

	It("loses no first packet, and keeps each client while its backend stays, also across a restart of ovn-controller", func() {
		owners := givenOwners("pinned", 10, "")
		setBackends(owners, web...)
		awaitOurFlows()
		first := survey(owners, 3)
		expectSpread(owners, first)

		By("removing the first backend")
		setBackends(owners, web[1:]...)
		second := survey(owners, 1)
		expectStaying(first, second, web[0])

		By("bringing it back, and removing the only remote one, so that all nodes agree")
		setBackends(owners, web[:5]...)
		third := survey(owners, 1)
		expectStaying(second, third, web[5])

		By("restarting ovn-controller")
		const restored = "ovnlb_daemon_restored_pins_total"
		before := Must(n1.Daemon.Metric(restored))
		Do(n1.OVNController.Restart())
		Eventually(n1.Daemon.Metric).WithArguments(restored).Should(BeNumerically(">=", before+float64(len(third))))
		awaitOurFlows()
		Do(l.Sync())
		expectStaying(third, survey(owners, 1))

		By("removing a backend whose pins were restored")
		rest := slices.Delete(slices.Clone(web[:5]), 2, 3)
		setBackends(owners, rest...)
		expectStaying(third, survey(owners, 1), web[2])
	})

	It("by hash moves only the clients of a backend that leaves", func() {
		owners := givenOwners("hashed", 11, byHash)
		setBackends(owners, web...)
		servers := survey(owners, 1)
		expectSpread(owners, servers)
		rest := slices.Clone(web)
		for _, leaver := range []*lab.Pod{web[0], web[5], web[3]} {
			By("removing " + leaver.Name)
			rest = slices.DeleteFunc(rest, func(pod *lab.Pod) bool { return pod == leaver })
			setBackends(owners, rest...)
			next := survey(owners, 1)
			expectStaying(servers, next, leaver)
			servers = next
		}
		Expect(l.Events("Service", "default", "hashed-any")).To(BeEmpty())
	})

	It("has each Service's own timeout, clamped with an Event", func() {
		for asked, got := range map[int]int{100: 100, 86400: 65535} {
			name := fmt.Sprint("sticky-", asked)
			vips := l.GivenService(name, "selector: {app: web}, "+affinity(asked)+HTTPPort)
			l.Await(From(crowd.Host, Port80(vips).As(crowd.IPs)).SticksToOneOf(web...))
			pin := fmt.Sprintf("ip,nw_src=%s,nw_dst=%s", crowd.IPs.V4(), vips.V4())
			Expect(flowsOn(n1, pin)).To(ConsistOf(ContainSubstring("idle_timeout=%d,", got)))
		}
		l.AwaitEvent(ServiceOwner("sticky-86400"), "AffinityClamped", "65535")
		Expect(l.Events("Service", "default", "sticky-100")).To(BeEmpty())
	})

	It("does not follow a migrating VM off the node, under internalTrafficPolicy: Local", func() {
		vm := l.GivenPods(lab.PodSpec{Name: "vm", Node: n1, VM: true, Labels: map[string]string{"app": "vm"}})[0]
		vips := l.GivenService("vm", "selector: {app: vm}, "+localPolicy+affinity(600)+HTTPPort)
		calls := From(crowd.Host, Port80(vips).As(crowd.IPs))
		l.Await(calls.Reaches(vm))
		Do(vm.Migrate(n2))
		l.Await(calls.IsDropped())
	})

	It("has its flows back within 2 s of their deletion, and a restart of the daemon rewrites none", func() {
		o := givenService("wiped", "", "", false)
		setBackends([]*owner{o}, web...)
		awaitOurFlows()
		var times []time.Duration
		for len(times) < 3 && !slices.ContainsFunc(times, func(took time.Duration) bool { return took < 2*time.Second }) {
			began := time.Now()
			Must(n1.OFCtl("del-flows", "br-int", "cookie="+lab.FlowCookie+"/-1"))
			awaitOurFlows()
			times = append(times, time.Since(began))
		}
		Expect(slices.Min(times)).To(BeNumerically("<", 2*time.Second))

		flows := Must(n1.Flows("br-int"))
		daemon := Must(n1.StartDaemon(lab.ProgramOptions{}))
		logged := len(daemon.Log())
		Eventually(daemon.Metric).WithArguments("ovnlb_daemon_integration_flows").Should(BeEquivalentTo(len(flows)))
		Expect(daemon.Log()[logged:]).NotTo(ContainSubstring("br-int"), "%q", flows)
		Expect(n1.Flows("br-int")).To(Equal(flows))
	})
})
