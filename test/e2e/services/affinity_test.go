package services_test

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

func affinity(seconds int) string {
	return fmt.Sprintf("sessionAffinity: ClientIP, sessionAffinityConfig: {clientIP: {timeoutSeconds: %d}}, ", seconds)
}

// flowsOn returns the flows of a node's br-int that contain every one of the texts.
func flowsOn(node *lab.Node, texts ...string) []string {
	GinkgoHelper()
	return slices.DeleteFunc(strings.Split(Must(node.OFCtl("-O", "OpenFlow15", "dump-flows", "br-int")), "\n"), func(flow string) bool {
		return slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(flow, text) })
	})
}

var _ = Describe("ClientIP affinity", Ordered, ContinueOnFailure, func() {
	var crowd []*lab.Pod
	BeforeAll(func() {
		crowd = l.GivenPods(Replicas("crowd", lab.PodSpec{}, slices.Repeat([]*lab.Node{n1}, 14)...)...)
	})

	eachSticks := func(vips lab.Addrs, pods []*lab.Pod) (checks []Check) {
		for _, client := range crowd {
			checks = append(checks, From(client.Host, Port80(vips)).SticksToOneOf(pods...))
		}
		return checks
	}
	expectSpread := func(vips lab.Addrs) {
		GinkgoHelper()
		for _, request := range Port80(vips) {
			var sample lab.Sample
			for _, client := range crowd {
				sample = append(sample, client.Connect(request))
			}
			Expect(len(sample.Servers())).To(BeNumerically(">", 1), "%s: %s", request.To, sample)
		}
	}

	It("has each Service's own timeout, clamped with an Event", func() {
		l.Use()
		timeouts := map[int]int{10: 10, 10800: 10800, 86400: 65535}
		var checks []Check
		vips := map[int]lab.Addrs{}
		for asked := range timeouts {
			name := fmt.Sprint("sticky-", asked)
			vips[asked] = l.GivenService(name, selectWeb+affinity(asked)+HTTPPort)
			l.AwaitAddresses(ServiceOwner(name), vips[asked], web...)
			checks = append(checks, From(c3, Port80(vips[asked])).SticksToOneOf(web...))
		}
		l.Await(checks...)
		for asked, got := range timeouts {
			pin := fmt.Sprintf("nw_src=%s,nw_dst=%s,", c3.IPs.V4(), vips[asked].V4())
			Expect(flowsOn(n3, pin)).To(ConsistOf(ContainSubstring("idle_timeout=%d,", got)))
		}
		l.AwaitEvent(ServiceOwner("sticky-86400"), "AffinityClamped", "65535")
		Expect(l.Events("Service", "default", "sticky-10800")).To(BeEmpty())
		l.Await(eachSticks(vips[10800], web)...)
		expectSpread(vips[10800])
	})

	// docs/behaviour.md explains this. If the spec fails, OVN has changed, and so should the page.
	It("loses a client's first connection in the flow that learns its backend, and no later one", func() {
		l.Use()
		vips := l.GivenService("learning", selectWeb+affinity(600)+AllPorts)
		l.AwaitAddresses(ServiceOwner("learning"), vips, web...)
		requests := Port80(vips, lab.TCP, lab.UDP)
		first := make(lab.Sample, len(requests))
		var running sync.WaitGroup
		for i, request := range requests {
			// This is long enough for each to be sent again, even late.
			running.Go(func() { first[i] = c3.Connect(request.Within(2500 * time.Millisecond)) })
		}
		running.Wait()
		Expect(first.Servers()).To(ConsistOf(string(lab.TimedOut)))
		Verify(From(c3, requests).SticksToOneOf(web...))

		learning := func() []string { return flowsOn(n3, "actions=learn(", "ip_dst="+vips.V4().String()+",") }
		Expect(learning()).To(HaveEach(MatchRegexp(`actions=learn\([^()]*\)$`)), "an action after learn() would send the packet on")
		Eventually(func() (packets int) {
			for _, flow := range learning() {
				packets += Must(strconv.Atoi(regexp.MustCompile(`n_packets=(\d+)`).FindStringSubmatch(flow)[1]))
			}
			return packets
		}).Should(BeNumerically(">=", 4), "at least two for TCP and two for UDP")

		By("asking for a hash, after which a new client is answered at once")
		Must(l.Kubectl("annotate", "service", "learning", "ovnlb.io/affinity-by-hash=true"))
		Eventually(learning).Should(BeEmpty())
		Do(l.Sync())
		Verify(From(c2, requests).SticksToOneOf(web...))
	})

	It("loses none if the Service asks for a hash instead", func() {
		l.Use()
		l.Given(strings.Replace(Service("lossless", selectWeb+affinity(86400)+HTTPPort), "name: lossless", `name: lossless, annotations: {ovnlb.io/affinity-by-hash: "true"}`, 1))
		vips := Must(l.ClusterIPs("default", "lossless"))
		l.AwaitAddresses(ServiceOwner("lossless"), vips, web...)
		Verify(eachSticks(vips, web)...)
		expectSpread(vips)
		Expect(l.Events("Service", "default", "lossless")).To(BeEmpty())
	})

	It("lets go of a backend that is no longer ready, and keeps its pin while another Service churns", func() {
		l.Use()
		const udp = "ports: [{port: 80, protocol: UDP}]"
		mine, others := l.GivenPods(Replicas("mine", lab.PodSpec{}, n1, n2, n2)...), l.GivenPods(Replicas("other", lab.PodSpec{}, n1, n2)...)
		vips, otherVIPs := l.GivenService("mine", "selector: {app: mine}, "+affinity(600)+udp), l.GivenService("other", "selector: {app: other}, "+udp)
		l.AwaitAddresses(ServiceOwner("mine"), vips, mine...)
		request := lab.To(lab.UDP, vips.V4(), 80)
		l.Await(From(c3, Requests{request}).SticksToOneOf(mine...))
		socket := Must(c3.Open(request))
		DeferCleanup(socket.Close)
		pinned, rows := socket.Ask().Server, Must(l.Rows(ServiceOwner("mine")))
		at := slices.Index(lab.Names(mine...), pinned)
		Expect(at).NotTo(Equal(-1), "answered by %q", pinned)

		for i := range 4 {
			Do(others[i%2].SetReady(true))
			Do(others[1-i%2].SetReady(false))
			l.AwaitAddresses(ServiceOwner("other"), otherVIPs, others[i%2])
			Expect(socket.Ask().Server).To(Equal(pinned))
			Verify(From(c3, Requests{request}).Reaches(mine[at]), From(c3, Port80(otherVIPs, lab.UDP)).Reaches(others[i%2]))
		}
		Expect(l.Rows(ServiceOwner("mine"))).To(Equal(rows))

		Do(mine[at].SetReady(false))
		rest := slices.Delete(slices.Clone(mine), at, at+1)
		l.AwaitAddresses(ServiceOwner("mine"), vips, rest...)
		l.Await(From(c3, Requests{request}).SticksToOneOf(rest...))
	})

	InBothModes(func(mode, flag string) {
		It("hashes the source where there is locality, in both families", func() {
			l.NeedLocalFirst(mode)
			l.Use(flag, PreferLocal)
			vips := l.GivenService("hashed", selectWeb+localPolicy+affinity(600)+HTTPPort)
			l.AwaitAddresses(ServiceOwner("hashed"), vips, web...)
			Expect(l.Rows(ServiceOwner("hashed"))).To(HaveEach(HaveField("Options", Not(HaveKey("affinity_timeout")))))
			Verify(eachSticks(vips, web[:2])...)
			expectSpread(vips)
			Verify(From(c3, Port80(vips)).SticksToOneOf(web...))
		})
	})
})
