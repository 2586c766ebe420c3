package locality_test

import (
	"fmt"
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

// largePorts is enough for several parts.
const largePorts = 400

// manyPorts sends each port from first to last to port 80 of the backends.
func manyPorts(protocol corev1.Protocol, first, last int) string {
	var ports []string
	for port := first; port <= last; port++ {
		ports = append(ports, fmt.Sprintf("{name: p%d, port: %[1]d, targetPort: 80, protocol: %s}", port, protocol))
	}
	return "ports: [" + strings.Join(ports, ", ") + "]"
}

func largeService(protocol corev1.Protocol, first, last int) string {
	return Service("large", "selector: {app: web}, "+manyPorts(protocol, first, last))
}

// largeKeys returns the number of keys in each of the large Service's rows, and in all of them.
func largeKeys() (byRow []int, all int) {
	for _, row := range Must(l.Rows(ServiceOwner("large"))) {
		byRow, all = append(byRow, len(row.VIPs)), all+len(row.VIPs)
	}
	return byRow, all
}

func awaitLargeInParts(ports int) {
	GinkgoHelper()
	Eventually(func(g Gomega) {
		byRow, all := largeKeys()
		g.Expect(all).To(Equal(2 * ports))
		g.Expect(byRow).To(HaveEach(BeNumerically("<", largePorts)))
	}).Should(Succeed())
	Do(l.Sync())
}

var _ = Describe("A large Service", func() {
	DescribeTable("is divided as it grows, and moved, with no connection lost", func(protocol corev1.Protocol) {
		l.Use()
		l.Given(largeService(protocol, largePorts-10, largePorts))
		clusterIPs := Must(l.ClusterIPs("default", "large"))
		on := func(ports ...uint16) (requests Requests) {
			for _, port := range ports {
				requests = slices.Concat(requests, Port80(clusterIPs, protocol).OnPort(port))
			}
			return requests
		}
		l.Await(From(clients[0].Host, on(largePorts)).Reaches(web...))
		Expect(l.Rows(ServiceOwner("large"))).To(HaveLen(1))
		paths := []path{{from: clients[0].Host, requests: on(largePorts-10, largePorts-5, largePorts), allowed: lab.Names(web...)}}
		steady, expectAlive := send(lossless, paths).flowing(), hold(paths)

		By("its one row is divided")
		l.Given(largeService(protocol, 1, largePorts))
		awaitLargeInParts(largePorts)
		steady.flowing()

		By("half of its ports go, and more come")
		l.Given(largeService(protocol, largePorts/2+1, 2*largePorts))
		awaitLargeInParts(3 * largePorts / 2)
		l.Await(From(clients[0].Host, on(2*largePorts)).Reaches(web...), From(clients[0].Host, on(1)).Misses(web...))
		// Each of the two changes may have moved each address to another row.
		steady.flowing().expectNoConnectionLost(2 * len(paths[0].requests))
		expectAlive()
	}, Entry("in TCP", lab.TCP), Entry("in UDP", lab.UDP))
})
