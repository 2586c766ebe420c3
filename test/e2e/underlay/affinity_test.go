package underlay_test

import (
	"slices"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

var _ = Describe("An outside client with affinity", func() {
	const sticky = "sessionAffinity: ClientIP, "
	BeforeEach(steer)

	It("does not follow a VM that leaves the announcing node", func() {
		specs := Replicas("mobile", lab.PodSpec{Subnet: u2o.Name}, n1, n1)
		specs[0].VM = true
		vm := l.GivenPods(specs[0])[0]
		l.Given(balancer("mobile", "mobile", "Local", sticky))
		a := u2o.announce("mobile", n1)
		l.Await(From(l.Outside, Port80(a.IPs)).Reaches(vm))
		stays := l.GivenPods(specs[1])[0]
		awaitBackends("mobile", a, vm, stays)
		Verify(From(l.Outside, Port80(a.IPs)).Reaches(vm))

		Do(vm.Migrate(n2))
		l.Await(From(l.Outside, Port80(a.IPs)).Reaches(stays))
	})

	It("is not pinned to another node's backend while the rows lag behind the daemon", func() {
		specs := Replicas("late", lab.PodSpec{Subnet: u2o.Name}, n2, n1)
		remote := l.GivenPods(specs[0])[0]
		l.Given(balancer("late", "late", "Local", sticky))
		a := u2o.announce("late", n2)
		awaitBackends("late", a, remote)

		l.StopController()
		local := l.GivenPods(specs[1])[0]
		Do(a.MoveTo(n1))
		// Only a node with a backend takes datagrams into OVN.
		for _, vip := range a.IPs {
			Eventually(u2o.flowsFor).WithArguments(n1, vip).Should(ContainElement(MatchRegexp(`udp.*mod_dl_dst`)))
		}
		Verify(From(l.Outside, Port80(a.IPs)).Misses(local))
		steer()
		l.Await(From(l.Outside, Port80(a.IPs)).Reaches(local))
	})
})

// awaitBackends waits until every node has rows with a Service's backends.
func awaitBackends(name string, a *lab.Announcement, pods ...*lab.Pod) {
	GinkgoHelper()
	l.AwaitAddresses(ServiceOwner(name), slices.Concat(Must(l.ClusterIPs("default", name)), a.IPs), pods...)
}
