package owners_test

import (
	"fmt"
	"net/netip"
	"net/url"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

// unusedAddress is the i-th address of the range that is reserved for benchmarks.
func unusedAddress(i int) netip.Addr {
	return netip.AddrFrom4([4]byte{198, 18, byte(i / 250), byte(1 + i%250)})
}

// idleSlices are slices of 1,000 endpoints each. None is ready, so they count towards the limits and get no traffic.
func idleSlices(service string, count int) (manifests []string) {
	for n := range count {
		endpoints := items(1000, func(i int) string { return Endpoint(unusedAddress(1000*n+i), "conditions: {ready: false}") })
		manifests = append(manifests, Slice(fmt.Sprint(service, "-idle-", n), service, 80, endpoints))
	}
	return manifests
}

func manyPorts(count int) string {
	return "ports: [" + items(count, func(i int) string { return fmt.Sprintf("{name: p%d, port: %[1]d}", i+1) }) + "]"
}

func expectOthersServed() {
	GinkgoHelper()
	l.Await(From(client, Port80(l.GivenService("bystander", "selector: {app: web}, "+HTTPPort))).Reaches(web...))
	Do(l.Controller.Ready())
}

var _ = Describe("A Service that would cost too much", func() {
	It("has its affinity kept by a hash, with an Event, and gets its timeout back when it shrinks", func() {
		const ports = 10
		slice := func(endpoints int) string {
			manifest := Slice("sticky", "sticky", 80, items(endpoints, func(i int) string { return Endpoint(unusedAddress(i)) }))
			return strings.Replace(manifest, "ports: [{name: http, port: 80}]", manyPorts(ports), 1)
		}
		l.Given(singleStack("sticky", "sessionAffinity: ClientIP, "+manyPorts(ports)), slice(501))
		awaitTold(ServiceOwner("sticky"), "AffinityHashed", "hash")
		Eventually(l.Rows).WithArguments(ServiceOwner("sticky")).Should(ConsistOf(And(
			HaveField("VIPs", HaveLen(ports)),
			HaveField("Options", Not(HaveKey("affinity_timeout"))),
			HaveField("SelectionFields", ContainElement("ip_src")))))
		expectOthersServed()

		l.Given(slice(2))
		Eventually(l.Rows).WithArguments(ServiceOwner("sticky")).Should(ConsistOf(HaveField("Options", HaveKey("affinity_timeout"))))
	})

	It("is refused, and claims none of the 1,000 external IPs that it shares with another of its kind", func() {
		external := items(1000, func(i int) string { return fmt.Sprintf(`"2001:db8:113::%x"`, i+1) })
		for _, name := range []string{"huge-a", "huge-b"} {
			l.Given(Service(name, fmt.Sprintf("externalIPs: [%s], %s", external, manyPorts(2500))))
		}
		l.Given(Service("modest", fmt.Sprintf("externalIPs: [%q], selector: {app: web}, %s", vips.V6(), HTTPPort)))
		l.Await(From(client, Port80(vips[1:])).Reaches(web...))
		for _, name := range []string{"huge-a", "huge-b"} {
			awaitTold(ServiceOwner(name), "LimitExceeded", "2500 ports")
			Expect(l.Rows(ServiceOwner(name))).To(BeEmpty())
		}
		Do(l.Controller.Ready())
	})

	It("is served by its own ready pods however many unready endpoints appear", func() {
		const ports, idle = 100, 1476
		doomed := givenDoomed("web", lab.PodSpec{})
		l.Given(singleStack("grown", "selector: {app: web}, "+manyPorts(ports)))
		clusterIP := Must(l.ClusterIPs("default", "grown"))
		l.AwaitAddresses(ServiceOwner("grown"), clusterIP, web[0], web[1], doomed)

		for half := range 2 {
			endpoints := items(idle/2, func(i int) string { return Endpoint(unusedAddress(half*idle/2+i), "conditions: {ready: false}") })
			l.Given(Slice(fmt.Sprint("grown-idle-", half), "grown", 80, endpoints))
		}
		reuse(doomed, "")
		l.AwaitAddresses(ServiceOwner("grown"), clusterIP, web...)
		Verify(From(client, Port80(clusterIP)).Reaches(web...))
		Expect(controllerMetric(`ovnlb_problems{reason="LimitExceeded"}`)).To(BeZero())
	})
})

var _ = Describe("An external IP", func() {
	It("is refused if the API server has it, although no Node does", func() {
		// The controller dials one address, and the Service "kubernetes" comes to list another.
		dialled := netip.MustParseAddr(Must(url.Parse(l.Config.Host)).Hostname())
		l.Given(singleStack("grab", fmt.Sprintf("externalIPs: [%s, %s], selector: {app: web}, %s", dialled, vip, HTTPPort)))
		clusterIP := Must(l.ClusterIPs("default", "grab"))
		awaitTold(ServiceOwner("grab"), "AddressRefused", dialled.String()+" is not balanced by OVN: it is an address of the API server")
		l.AwaitAddresses(ServiceOwner("grab"), append(clusterIP, vip...), web...)

		l.Given(Slice("kubernetes", "kubernetes", 6443, Endpoint(vip[0])))
		awaitTold(ServiceOwner("grab"), "AddressRefused", vip.String()+" is not balanced by OVN: it is an address of the API server")
		l.AwaitAddresses(ServiceOwner("grab"), clusterIP, web...)
	})
})

var _ = Describe("Rules whose namespace is gone", func() {
	It("say so, and are tried less and less often", func() {
		const (
			rules = 100
			// A retry every 10 s would put a write of each rule in any span of this length.
			span = 12 * time.Second
		)
		failures := func() float64 {
			page := Must(l.Kube.CoreV1().RESTClient().Get().AbsPath("/metrics").DoRaw(GinkgoT().Context()))
			return sumOf(string(page), "apiserver_request_total{", `code="404"`, `resource="services"`, `verb="POST"`)
		}
		before := failures()
		var manifests []string
		for i := range rules {
			manifests = append(manifests, Rule(fmt.Sprint("orphan-", i), "namespace: gone, "+selecting(IPs(fmt.Sprint("203.0.113.", 100+i)), "web")))
		}
		l.Given(manifests...)
		awaitTold(RuleOwner(fmt.Sprint("orphan-", rules-1)), "WriteFailed", `"gone" not found`)
		Eventually(failures).WithPolling(time.Second).Should(BeNumerically(">=", before+rules))
		expectOthersServed()

		type reading struct {
			at    time.Time
			count float64
		}
		readings := []reading{{time.Now(), failures()}}
		Eventually(func(g Gomega) {
			now := reading{time.Now(), failures()}
			readings = append(readings, now)
			for len(readings) > 1 && now.at.Sub(readings[1].at) >= span {
				readings = readings[1:]
			}
			g.Expect(now.at.Sub(readings[0].at)).To(BeNumerically(">=", span))
			g.Expect(now.count-readings[0].count).To(BeNumerically("<", rules/2), "failed writes in the last %s", span)
		}).WithPolling(time.Second).WithTimeout(3 * Patience).Should(Succeed())
	})
})
