package proxy_test

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

var _ = Describe("A host chooses backends as a pod does:", func() {
	It("by hints, and by internalTrafficPolicy", func() {
		hinted, local := given(nodePort), given("internalTrafficPolicy: Local", web1, web2)
		hinted.useAs(backend{web1, "hints: {forZones: [{name: zone-a}]}"}, backend{web2, "hints: {forZones: [{name: zone-b}]}"})
		l.Await(
			From(n2.Host, everyWay(hinted.clusterIPs)).Reaches(web1), From(l.Outside, hinted.at(lan.NodeIPs(n3))).Reaches(web2),
			From(n2.Host, everyWay(local.clusterIPs)).Reaches(web2), from(n3.Host, Port80(local.clusterIPs)).IsDropped())

		By("following its Node to another zone")
		Do(n2.SetZone("zone-b"))
		DeferCleanup(n2.SetZone, "zone-a")
		l.Await(From(n2.Host, everyWay(hinted.clusterIPs)).Reaches(web2))
	})

	It("draining ones last, refusing with none, and leaving open connections alone", func() {
		s := given(localNodePort, web1)
		outside := s.at(lan.NodeIPs(n1))
		l.Await(from(l.Outside, outside).Reaches(web1))
		held := Must(l.Outside.Open(outside[0]))
		DeferCleanup(held.Close)

		s.useAs(backend{web1, draining}, backend{Pod: web2})
		l.Await(From(n1.Host, everyWay(s.clusterIPs)).Reaches(web2), From(l.Outside, outside).Reaches(web1))
		s.useAs(backend{web1, draining}, backend{Pod: twin})
		l.Await(From(l.Outside, outside).Reaches(twin))
		s.use()
		l.Await(from(l.Outside, outside[:2]).IsRefused(), from(n1.Host, Port80(s.clusterIPs)).IsRefused())
		Expect(held.Ask()).To(HaveField("Server", web1.Name))
	})

	It("by weight", func() {
		s := given("")
		weights := fmt.Sprintf(`ovnlb.io/weights: "%s=9, %s=1, %s=0"`, web1.IPs.V4(), web2.IPs.V4(), twin.IPs.V4())
		Do(l.Apply(s.slices(weights, []backend{{Pod: web1}, {Pod: web2}, {Pod: twin}})))
		Eventually(func() []string { return n3.Sample(Port80(s.clusterIPs)[0].Within(Glance), 100).Servers() }).Should(Equal(lab.Names(web1, web2)))
		counts := Must(n3.Spread(netip.AddrPortFrom(s.clusterIPs.V4(), 80), 5000))
		Expect(counts).To(And(HaveLen(2), HaveKeyWithValue("web2:80", BeNumerically("~", 500, 100))))
	})

	It("by a rule's health checks, even while the rule is refused and the proxy restarts", func() {
		vips := IPs("203.0.113.4", "2001:db8:113::4")
		rule := func(vip string) string {
			return Rule("checked", fmt.Sprintf(`vip: %q, selector: ["app:web"], %s`, vip, HTTPPort),
				`ovnlb.io/health-check.periodSeconds: "1"`, `ovnlb.io/health-check.successThreshold: "1"`, `ovnlb.io/health-check.failureThreshold: "1"`)
		}
		l.Given(rule(vips.String()))
		l.Await(From(n3.Host, Port80(vips)).Reaches(web1, web2))
		Do(web2.StopServing())
		DeferCleanup(web2.ResumeServing)
		l.Await(From(n3.Host, Port80(vips)).Reaches(web1))

		l.Given(rule("203.0.113.400"))
		l.AwaitEvent(RuleOwner("checked"), "InvalidSpec", "spec.vip")
		restart(n3)
		Verify(From(n3.Host, Port80(vips)).Reaches(web1))
		Do(web2.ResumeServing())
		l.Await(From(n3.Host, Port80(vips)).Reaches(web1, web2))
	})

	It("and moves a UDP client that keeps its port within 2 s, also one that came before the Service", Label("kernel"), func() {
		early := IPs("203.0.113.5", "2001:db8:113::5")
		var streams []*lab.Stream
		stream := func(host *lab.Host, requests Requests) {
			for _, request := range slices.DeleteFunc(requests, func(r lab.Request) bool { return r.Protocol != lab.UDP }) {
				streams = append(streams, Must(host.Stream(request, lab.Stretch(20*time.Millisecond))))
				DeferCleanup(streams[len(streams)-1].Close)
			}
		}
		servers := func() (names []string) {
			for _, s := range streams {
				names = append(names, s.Server())
			}
			return names
		}
		stream(n3.Host, Port80(early, lab.UDP))
		Eventually(streams[1].Sent).Should(BeNumerically(">", 0))
		s := given(fmt.Sprintf("%s, externalIPs: [%s, %q]", localNodePort, early.V4(), early.V6()), web1)
		stream(n3.Host, everyWay(s.clusterIPs))
		stream(n3.Host, s.at(n1.IPs))
		stream(l.Outside, s.at(lan.NodeIPs(n1)))
		Eventually(servers).Should(HaveEach(web1.Name))
		s.use(twin)
		Eventually(servers, lab.Stretch(2*time.Second)).Should(HaveEach(twin.Name))
	})
})

var _ = Describe("Affinity on a host", func() {
	const affinity = "sessionAffinity: ClientIP"
	serverOf := func(host *lab.Host, request lab.Request) string { return host.Connect(request).Server }

	It("holds a client while its backend is usable, across changes, a restart and a repair", func() {
		all := []*lab.Pod{web1, twin, web2}
		s := given(nodePort+", "+affinity, all...)
		l.Await(From(n3.Host, everyWay(s.clusterIPs)).SticksToOneOf(all...), From(l.Outside, s.at(lan.NodeIPs(n3))).SticksToOneOf(all...))
		request := Port80(s.clusterIPs)[1:]
		name := serverOf(n3.Host, request[0])
		held := all[slices.IndexFunc(all, func(p *lab.Pod) bool { return p.Name == name })]
		others := slices.DeleteFunc(slices.Clone(all), func(p *lab.Pod) bool { return p == held })

		s.use(held, others[0], central)
		Eventually(n3.RunProxy).WithArguments("status", request[0].To.String()+"/TCP").Should(ContainSubstring(central.IPs.V6().String()))
		Verify(From(n3.Host, request).Reaches(held))
		restart(n3)
		Verify(From(n3.Host, request).Reaches(held))
		Must(n3.NFT("flush", "table", "inet", "ovnlb"))
		Eventually(n3.Proxy.Metric).WithArguments(`ovnlb_proxy_writes_total{result="committed"}`).Should(BeEquivalentTo(2))
		Verify(From(n3.Host, request).Reaches(held))

		s.use(others...)
		l.Await(From(n3.Host, request).SticksToOneOf(others...))
	})

	It("lets a client go after the timeout, and not while it keeps coming", func() {
		s := given(affinity+", sessionAffinityConfig: {clientIP: {timeoutSeconds: 2}}", web1, twin, web2, central)
		requests := everyWay(s.clusterIPs)
		l.Await(From(n3.Host, requests).SticksToOneOf(web1, twin, web2, central))
		servers := func() (names []string) {
			for _, request := range requests {
				names = append(names, serverOf(n3.Host, request))
			}
			return names
		}
		first := servers()
		Consistently(servers, 3*time.Second, 100*time.Millisecond).Should(Equal(first))
		Eventually(servers).WithPolling(2500 * time.Millisecond).ShouldNot(Equal(first))
	})

	It("under Local keeps to the node's own backends", func() {
		s := given(localNodePort+", "+affinity, web1, twin, web2)
		l.Await(From(l.Outside, s.at(lan.NodeIPs(n1))).SticksToOneOf(web1, twin).SeenAs(lan.Outside), From(n3.Host, s.at(n1.IPs)).SticksToOneOf(web1, twin))
	})

	It("by hash gives a client the same backend through every node", func() {
		s := given(nodePort+", "+affinity, web1, twin, web2, central)
		Must(l.Kubectl("annotate", "service", s.name, "ovnlb.io/affinity-by-hash=true"))
		for _, node := range l.Nodes {
			Eventually(node.RunProxy).WithArguments("status", s.clusterIPs.V4().String()+":80/TCP").Should(ContainSubstring(`"hashed":true`))
		}
		for i, request := range s.at(lan.NodeIPs(n1)) {
			Expect([]string{serverOf(l.Outside, s.at(lan.NodeIPs(n2))[i]), serverOf(l.Outside, s.at(lan.NodeIPs(n3))[i])}).
				To(HaveEach(And(Not(BeEmpty()), Equal(serverOf(l.Outside, request)))))
		}
	})
})
