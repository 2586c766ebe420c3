package owners_test

import (
	"fmt"
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

const steeredSpec = "type: LoadBalancer, externalTrafficPolicy: Local, allocateLoadBalancerNodePorts: false, selector: {app: shop}, "

// tooManyRanges is part of a spec. It ends with a comma.
func tooManyRanges() string {
	return fmt.Sprintf("loadBalancerSourceRanges: [%s], ", items(1001, func(i int) string { return fmt.Sprintf(`"2001:db8:5:%x::/64"`, i) }))
}

// flowsTo returns every node's flows for some addresses.
func flowsTo(addrs lab.Addrs) (flows []string) {
	GinkgoHelper()
	for _, node := range l.Nodes {
		for _, flow := range Must(node.Flows(l.Provider(lan.Provider).Bridge)) {
			for _, addr := range addrs {
				if strings.Contains(flow, "_dst="+addr.String()+",") {
					flows = append(flows, node.Name+": "+flow)
				}
			}
		}
	}
	slices.Sort(flows)
	return flows
}

// settleDaemons is settle for the daemons too.
func settleDaemons() {
	GinkgoHelper()
	settle()
	marker := Service("steered-marker", steeredSpec+fmt.Sprintf("ports: [{name: mark, port: %d}]", serial))
	l.Given(marker)
	Do(l.SetIngress("default", "steered-marker", lan.Pool(0).V4()))
	for _, node := range l.Nodes {
		Eventually(flowsTo).WithArguments(lan.Pool(0)).Should(ContainElement(MatchRegexp(`^%s: .*tp_dst=%d\b`, node.Name, serial)))
	}
	Do(l.Sync())
}

func restartEverything() {
	GinkgoHelper()
	restartController()
	Do(l.StartDaemons(lab.ProgramOptions{}))
	settleDaemons()
}

var _ = Describe("A steered Service", func() {
	var (
		announcement *lab.Announcement
		ingress      lab.Addrs
		served       int
	)
	manifest := func(more string) string { return Service("shop", more+steeredSpec+AllPorts) }

	BeforeEach(func() {
		served++
		ingress = lan.Pool(served)
		l.Given(manifest(""))
		announcement = Must(lan.Announce("default", "shop", ingress, n1))
		DeferCleanup(announcement.Withdraw)
		l.Await(From(l.Outside, Port80(ingress)).Reaches(shop[0]))
		l.AwaitAddresses(ServiceOwner("shop"), slices.Concat(ingress, Must(l.ClusterIPs("default", "shop"))), shop...)
		settleDaemons()
	})

	It("keeps its last source ranges when it gets too many, and its live backends, also on a node that had none", func() {
		foe := From(l.Outside, Port80(ingress).As(Must(lan.AddOutsideAddress())))
		friend := From(l.Outside, Port80(ingress).As(lan.Outside))
		doomed := givenDoomed("shop", lab.PodSpec{Subnet: lan.Name})
		l.Given(manifest(fmt.Sprintf(`loadBalancerSourceRanges: ["%s/32", "%s/128"], `, lan.Outside.V4(), lan.Outside.V6())))
		l.Await(friend.Reaches(shop[0], doomed), foe.IsDropped())

		l.Given(manifest(tooManyRanges()))
		awaitTold(ServiceOwner("shop"), "LimitExceeded", "loadBalancerSourceRanges")
		restartEverything()
		reuse(doomed, lan.Name)
		l.AwaitAddresses(ServiceOwner("shop"), slices.Concat(ingress, Must(l.ClusterIPs("default", "shop"))), shop...)
		Verify(friend.Reaches(shop[0]), foe.IsDropped())

		third := l.GivenPods(lab.PodSpec{Name: "shop-2", Node: n3, Subnet: lan.Name, Labels: map[string]string{"app": "shop"}})
		Do(announcement.MoveTo(n3))
		l.Await(friend.Reaches(third...), foe.IsDropped())
	})

	DescribeTable("keeps its rows and its flows past a limit, also over a restart, and follows its pods",
		func(exceed func()) {
			flows := flowsTo(ingress)
			writes := recordHistory()
			exceed()
			settleDaemons()
			Expect(flowsTo(ingress)).To(Equal(flows))

			restartEverything()
			Expect(flowsTo(ingress)).To(Equal(flows))
			Expect(writes.of(ServiceOwner("shop"))).To(BeEmpty())
			Verify(From(l.Outside, Port80(ingress)).Reaches(shop[0]))
			Do(announcement.MoveTo(n2))
			Verify(From(l.Outside, Port80(ingress)).Reaches(shop[1]))

			third := l.GivenPods(lab.PodSpec{Name: "shop-2", Node: n3, Subnet: lan.Name, Labels: map[string]string{"app": "shop"}})
			Do(announcement.MoveTo(n3))
			l.Await(From(l.Outside, Port80(ingress)).Reaches(third...))
		},
		Entry("on source ranges", func() {
			l.Given(manifest(tooManyRanges()))
			awaitTold(ServiceOwner("shop"), "LimitExceeded", "")
		}),
		Entry("on endpoints", func() { l.Given(idleSlices("shop", 11)...) }),
	)

	It("leaves no rows and no way in to a refused successor", func() {
		l.StopController()
		Do(n1.Daemon.Stop())
		Do(l.Delete(manifest("")))
		l.Given(manifest(tooManyRanges()))
		Do(l.SetIngress("default", "shop", ingress...))
		restartEverything()

		l.AwaitNoRows(ServiceOwner("shop"))
		Eventually(flowsTo).WithArguments(ingress).ShouldNot(ContainElement(ContainSubstring("output:")))
	})

	It("stays steered when a rule of another VPC has the same address and port", func() {
		l.Given(Rule("twin", selecting(ingress, "twin"), unchecked))
		l.Await(From(tenantClient, Port80(ingress)).Reaches(twin))
		restartEverything()
		Verify(From(l.Outside, Port80(ingress)).Reaches(shop[0]))
	})

	It("is not steered on the address and port that a rule takes, even once that rule is refused", func() {
		rule := fmt.Sprintf(`vip: %q, %s, selector: `, ingress, HTTPPort)
		l.Given(Rule("taker", rule+`["app:other"]`, unchecked))
		awaitTold(ServiceOwner("shop"), "AddressConflict", RuleOwner("taker"))
		checks := []Check{
			From(client, Port80(ingress)).Reaches(other...),
			From(l.Outside, Port80(ingress)).AnsweredBy(lab.HostName(n1)),
			From(l.Outside, Port80(ingress, lab.UDP)).Reaches(shop[0]),
		}
		l.Await(checks...)

		mistyped := Rule("taker", rule+`["app other"]`, unchecked)
		l.Given(mistyped)
		awaitReady("taker", "False", "InvalidSpec", "spec.selector")
		settleDaemons()
		Verify(checks...)
		restartEverything()
		Verify(checks...)

		Do(l.Delete(mistyped))
		l.Await(From(l.Outside, Port80(ingress)).Reaches(shop[0]))
	})
})
