package services_test

import (
	"slices"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

var _ = Describe("internalTrafficPolicy: Local", func() {
	It("drops on a node with no backend, for every type of Service, and leaves external addresses alone", func() {
		l.Use()
		ingress, external := IPs("203.0.113.1", "2001:db8:113::1"), IPs("203.0.113.2")
		plain := l.GivenService("plain", selectWeb+localPolicy+AllPorts)
		nodePort := l.GivenService("node-port", "type: NodePort, "+selectWeb+localPolicy+HTTPPort)
		balancer := l.GivenService("balancer", "type: LoadBalancer, externalTrafficPolicy: Local, externalIPs: [203.0.113.2], "+selectWeb+localPolicy+HTTPPort)
		Do(l.SetIngress("default", "balancer", ingress...))
		l.GivenKubeProxy(slices.Concat(plain, nodePort, balancer)...)

		inside, outside := append(AllProtocols(plain), Port80(slices.Concat(nodePort, balancer))...), Port80(slices.Concat(ingress, external))
		l.Await(
			From(c1, inside).Reaches(web[:2]...).SeenAs(c1.IPs), From(c2, inside).Reaches(web[2]), From(c3, inside).IsDropped(),
			From(c2, outside).Reaches(web...), From(c3, outside).Reaches(web...),
			From(web[2].Host, Port80(plain, lab.TCP, lab.UDP)).Reaches(web[2]).SeenAs(plain))
	})

	InBothModes(func(mode, flag string) {
		It("still drops with prefer-local, if it is strict", func() {
			l.Use(flag, PreferLocal, "--strict-internal-traffic-policy")
			vips := l.GivenService("strict", selectWeb+localPolicy+HTTPPort)
			l.GivenKubeProxy(vips...)
			l.Await(From(c2, Port80(vips)).Reaches(web[2]), From(c3, Port80(vips)).IsDropped())
		})

		It("falls back to any backend with prefer-local alone", func() {
			l.NeedLocalFirst(mode)
			l.Use(flag, PreferLocal)
			requests := Port80(l.GivenService("lenient", "type: NodePort, "+selectWeb+localPolicy+HTTPPort))
			l.Await(From(c2, requests).Reaches(web[2]), From(c3, requests).Reaches(web...))
		})
	})
})

var _ = Describe("trafficDistribution", func() {
	It("follows hints as nodes change zone, join, change chassis and leave", func() {
		l.Use()
		pods := l.GivenPods(Replicas("near", lab.PodSpec{}, n1, n2, n3)...)
		zone := Port80(l.GivenService("zone", "trafficDistribution: PreferSameZone, selector: {app: near}, "+HTTPPort))
		node := Port80(l.GivenService("node", "trafficDistribution: PreferSameNode, selector: {app: near}, "+HTTPPort))
		l.Await(
			From(c1, zone).Reaches(pods[:2]...), From(c3, zone).Reaches(pods[2]),
			From(c1, node).Reaches(pods[0]), From(c2, node).Reaches(pods[1]))

		By("a node that joins gets its zone's backends")
		n4 := Must(l.AddNode("late", "zone-b"))
		newcomer := l.GivenPods(lab.PodSpec{Name: "newcomer", Node: n4})[0]
		both := slices.Concat(zone, node)
		l.Await(From(newcomer.Host, both).Reaches(pods[2]))

		By("a zone with no backend gets all of them")
		Do(n4.SetZone("zone-c"))
		l.Await(From(newcomer.Host, both).Reaches(pods...))

		By("a new chassis name takes over the lists")
		old := n4.Chassis
		Do(n4.SetZone("zone-a"))
		Do(n4.ChangeChassis())
		l.Await(From(newcomer.Host, both).Reaches(pods[:2]...))
		Eventually(variablesOn).WithArguments(old).Should(BeEmpty())
		Expect(variablesOn(n4.Chassis)).NotTo(BeEmpty())

		By("a node that leaves takes its variables along")
		Do(newcomer.Delete())
		Do(n4.Delete())
		Eventually(variablesOn).WithArguments(n4.Chassis).Should(BeEmpty())
		Verify(From(c3, both).Reaches(pods[2]))
	})

})

func variablesOn(chassis string) map[string]string {
	GinkgoHelper()
	for _, record := range Must(l.NBList("Chassis_Template_Var")) {
		if record.Text("chassis") == chassis {
			return record.Map("variables")
		}
	}
	return nil
}
