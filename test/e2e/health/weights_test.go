package health_test

import (
	"fmt"
	"maps"
	"math"
	"net/netip"
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

const (
	connections = 10_000
	udpPort     = "ports: [{name: http, port: 80, protocol: UDP}]"
)

// spread makes that many connections, and counts them by the address and port that answered.
func spread(client *lab.Host, vip netip.Addr) map[string]int {
	GinkgoHelper()
	return Must(client.Spread(netip.AddrPortFrom(vip, 80), connections))
}

var _ = Describe("Weights", func() {
	It("give a canary a tenth from every node, keep the rest local, and drain a backend at zero", func() {
		vips := nthVIPs(40)
		pods := l.GivenPods(Replicas("shop", lab.PodSpec{VM: true}, n1, n1, n2, n2)...)
		canary := pods[3]
		weighted := func(weights string) string {
			return Rule("shop", selecting(vips, "shop", tcpAndUDP), fmt.Sprintf("ovnlb.io/weights: %q", weights))
		}
		l.Given(weighted("vm/shop-3=1, *=3"))
		l.AwaitAddresses(RuleOwner("shop"), vips, pods...)
		local, remote := spread(c1, vips.V4()), spread(c3, vips.V6())
		for _, counts := range []map[string]int{local, remote} {
			Expect(counts[canary.Name+":80"]).To(BeNumerically("~", connections/10, connections/50), "%v", counts)
		}
		Expect(local).To(And(HaveLen(3), Not(HaveKey(pods[2].Name+":80"))))
		Expect(remote).To(HaveLen(4))

		By("draining the canary")
		var held *lab.Conn
		Eventually(func() string {
			held = Must(c3.Open(Port80(vips)[0]))
			DeferCleanup(held.Close)
			return held.Ask().Server
		}).WithPolling(0).Should(Equal(canary.Name))
		l.Given(weighted(fmt.Sprintf("%s=0, %s=0", canary.IPs.V4(), canary.IPs.V6())))
		l.AwaitAddresses(RuleOwner("shop"), vips, pods[:3]...)
		Verify(From(c3, Port80(vips)).Reaches(pods[:3]...), From(c1, Port80(vips)).Reaches(pods[:2]...))
		Expect(held.Ask()).To(HaveField("Server", canary.Name))
	})

	It("come from an EndpointSlice too, under local only", func() {
		pods := l.GivenPods(Replicas("sliced", lab.PodSpec{}, n1, n1, n2)...)
		var endpoints []string
		for _, pod := range pods {
			endpoints = append(endpoints, Endpoint(pod.IPs.V4(), "nodeName: "+pod.Node.Name))
		}
		l.Use()
		vip := l.GivenService("sliced", "internalTrafficPolicy: Local, "+udpPort)[:1]
		annotated := fmt.Sprintf(`annotations: {ovnlb.io/weights: "%s=1, *=9"}, labels:`, pods[0].IPs.V4())
		l.Given(strings.NewReplacer("labels:", annotated, "port: 80", "port: 80, protocol: UDP").Replace(Slice("sliced", "sliced", 80, endpoints...)))
		Eventually(c1.Connect).WithArguments(Port80(vip, lab.UDP)[0].Within(Glance)).Should(HaveField("Server", pods[0].Name))
		counts := spread(c1, vip[0])
		Expect(counts).To(HaveLen(2))
		Expect(counts[pods[0].Name+":80"]).To(BeNumerically("~", connections/10, connections/50))
	})
})

var _ = Describe("A hundred backends", func() {
	It("get even shares", func() {
		const backends = 100
		var ports []lab.Port
		for i := range backends {
			ports = append(ports, lab.Port{Protocol: lab.UDP, Number: uint16(9000 + i)})
		}
		pod := l.GivenPods(lab.PodSpec{Name: "many", Node: n1, Ports: ports})[0]
		var manifests []string
		for _, port := range ports {
			slice := Slice(fmt.Sprint("many-", port.Number), "many", int(port.Number), Endpoint(pod.IPs.V4()))
			manifests = append(manifests, strings.Replace(slice, "name: http,", "name: http, protocol: UDP,", 1))
		}
		l.Given(manifests...)
		vip := l.GivenService("many", udpPort).V4()
		Eventually(func() int {
			return strings.Count(fmt.Sprint(Must(l.Rows(ServiceOwner("many")))), pod.IPs.V4().String()+":")
		}).Should(Equal(backends))
		Do(l.Sync())

		counts, mean, squares := spread(c1, vip), float64(connections/backends), 0.0
		for _, count := range counts {
			squares += math.Pow(float64(count)-mean, 2)
		}
		Expect(counts).To(HaveLen(backends))
		// Chance alone gives 10%, give or take 0.7. Two or three hash slots for each backend would give 22%.
		Expect(math.Sqrt(squares/backends)/mean).To(BeNumerically("<", 0.15), "%v", slices.Sorted(maps.Values(counts)))
	})
})
