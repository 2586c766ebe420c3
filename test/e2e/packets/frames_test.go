package packets_test

import (
	"fmt"
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

// fragmented is the size of a datagram that takes three frames.
const fragmented = 3000

const noReassembly = "the userspace one hands fragments on as they are"

func restricted(n *network) string {
	return fmt.Sprintf(`loadBalancerSourceRanges: ["%s/32", "%s/128"], %s`, n.Outside.V4(), n.Outside.V6(), ports)
}

// expectStrangersUnheard has the unlisted host try every size and protocol. A pod must not even get the requests.
func expectStrangersUnheard(all []exposed) {
	GinkgoHelper()
	heard := func() (counts []int) {
		for _, e := range all {
			counts = append(counts, e.first.Heard(e.stranger.V4()), e.first.Heard(e.stranger.V6()))
		}
		return counts
	}
	before := heard()
	Verify(each(all, func(e exposed) Check {
		requests := slices.Concat(AllProtocols(e.IPs), Port80(e.IPs, lab.UDP).Padded(fragmented))
		return From(l.Outside, requests.As(e.stranger)).Misses(e.first)
	})...)
	Expect(heard()).To(Equal(before))
}

// expectRangesHold tries the states of the bridge, and the MACs that a sender can choose.
func expectRangesHold(all []exposed) {
	GinkgoHelper()
	By("with the node's MAC learned")
	expectStrangersUnheard(all)

	By("with nothing learned")
	for _, e := range all {
		e.sendToMAC(e.IPs, n1.BridgeMAC(e.provider()))
		Do(n1.ForgetMACs(e.provider()))
	}
	expectStrangersUnheard(all)

	By("sent to the router's MAC, or the pod's")
	for _, e := range all {
		mac := e.RouterMAC
		if mac == nil {
			mac = e.first.Interfaces[0].MAC
		}
		e.sendToMAC(e.IPs, mac)
	}
	expectStrangersUnheard(all)
	for _, e := range all {
		e.sendToMAC(e.IPs, n1.BridgeMAC(e.provider()))
	}
}

var _ = Describe("Source ranges", func() {
	It("hold for fragments, whatever the bridge has learned, and while the Service is refused", func() {
		all := exposeAll(restricted)
		expectRangesHold(all)

		By("the Service is refused, and keeps its flows")
		for _, e := range all {
			tooMany := strings.Repeat(`"198.51.100.1/32", `, 1001)
			l.Given(balancer(e.Name, strings.Replace(restricted(e.network), "[", "["+tooMany, 1)))
			l.AwaitEvent(ServiceOwner(e.Name), "LimitExceeded", "")
		}
		expectRangesHold(all)
		Verify(each(all, func(e exposed) Check { return e.fromOutside(Port80(e.IPs)).Reaches(e.first) })...)

		By("the node loses those flows, while OVN keeps the rows")
		Do(n1.Daemon.Stop())
		for _, e := range all {
			Must(n1.OFCtl("del-flows", e.provider().Bridge, "cookie="+lab.FlowCookie+"/-1"))
		}
		Do(Must(n1.StartDaemon(lab.ProgramOptions{})).WaitReady())
		expectRangesHold(all)
		Verify(each(all, func(e exposed) Check { return e.fromOutside(Port80(e.IPs)).AnsweredBy(lab.HostName(n1)) })...)
	})
})

var _ = Describe("A steered address", func() {
	It("takes fragmented datagrams to the Service of their port, under that Service's ranges", func() {
		NeedKernel(noReassembly)
		all := exposeAll(restricted)
		var checks []Check
		for _, e := range all {
			open := e.Name + "-open"
			l.Given(balancer(open, "ports: [{name: udp, port: 81, protocol: UDP}]"), backends(open, e.second))
			Do(l.SetIngress("default", open, e.IPs...))
			// A third Service on the address is the host's.
			DeferCleanup(Must(n1.StandIn(e.IPs, lab.Port{Protocol: lab.UDP, Number: 82})).Close)
			large := Port80(e.IPs, lab.UDP).Padded(fragmented)
			checks = append(checks,
				e.fromOutside(large).Reaches(e.first).SeenAs(e.Outside),
				From(l.Outside, large.OnPort(81).As(e.stranger)).Briefly().Reaches(e.second).SeenAs(e.stranger),
				From(l.Outside, large.OnPort(82).As(e.stranger)).Briefly().AnsweredBy(lab.HostName(n1)))
		}
		l.Await(checks...)
		expectStrangersUnheard(all)
	})

	It("serves a download across a narrow link, also when it is shared and has source ranges", func() {
		NeedKernel("in userspace an IPv6 download stalls")
		farHost := Must(l.AddFarHost())
		all := exposeAll(func(n *network) string {
			return strings.Replace(restricted(n), "[", fmt.Sprintf(`["%s/32", "%s/128", `, farHost.IPs.V4(), farHost.IPs.V6()), 1)
		})
		for _, e := range all {
			shared := e.Name + "-shared"
			l.Given(balancer(shared, "ports: [{name: http, port: 81}]"), backends(shared, e.second))
			Do(l.SetIngress("default", shared, e.IPs...))
			l.Await(From(farHost, Port80(e.IPs)).Briefly().Reaches(e.first), From(farHost, Port80(e.IPs).OnPort(81)).Briefly().Reaches(e.second))
			// No other spec has these pods send a large packet, so neither knows the path yet.
			for _, request := range slices.Concat(Port80(e.IPs), Port80(e.IPs).OnPort(81)) {
				conn := Must(farHost.Open(request.Within(lab.Stretch(Patience / 3))))
				Expect(conn.Download()).To(BeEquivalentTo(lab.DownloadSize), "from %s", request.To)
				Do(conn.Close())
			}
		}
	})

	It("carries SCTP associations from end to end", func() {
		NeedKernel("without the kernel's SCTP the lab speaks only the start of the handshake")
		for _, e := range exposeAll(open) {
			requests := Port80(e.IPs, lab.SCTP)
			pod := client
			if e.RouterMAC == nil {
				// Nothing routes between the overlay and a plain underlay.
				pod = e.remote
			}
			for host, requests := range map[*lab.Host]Requests{l.Outside: requests, pod.Host: Port80(Must(l.ClusterIPs("default", e.Name)), lab.SCTP)} {
				l.Await(From(host, requests).Briefly().Reaches(e.first))
				for _, request := range requests {
					conn := Must(host.Open(request))
					for range 3 {
						Expect(conn.Ask()).To(HaveField("Server", e.first.Name))
					}
					Do(conn.Close())
				}
			}
		}
	})

	It("goes to the host on a node that MetalLB may elect for a backend outside the Subnet, under the source ranges", func() {
		all := exposeAll(restricted)
		toHost := func(e exposed) Check { return e.fromOutside(AllProtocols(e.IPs)).AnsweredBy(lab.HostName(n2)) }
		for _, e := range all {
			l.Given(backends(e.Name, e.first, far))
			Do(e.MoveTo(n2))
		}
		l.Await(each(all, toHost)...)
		for _, e := range all {
			Do(n2.ForgetMACs(e.provider()))
		}
		Verify(each(all, toHost)...)
		Verify(each(all, func(e exposed) Check { return From(l.Outside, Port80(e.IPs).As(e.stranger)).IsDropped() })...)
		l.AwaitEvent(ServiceOwner(all[0].Name), "NodeCannotServe", "node node-2, where it is left to the host")

		By("the only backend inside the Subnet is not ready yet")
		for _, e := range all {
			l.Given(strings.ReplaceAll(backends(e.Name, e.remote, far), "name: "+e.remote.Name+"}", "name: "+e.remote.Name+"}, conditions: {ready: false}"))
		}
		for _, e := range all {
			Eventually(l.Addresses).WithArguments(ServiceOwner(e.Name)).ShouldNot(ContainElement(e.first.IPs.V4()))
		}
		Verify(each(all, toHost)...)

		By("it becomes ready")
		for _, e := range all {
			l.Given(backends(e.Name, e.remote, far))
		}
		l.Await(each(all, func(e exposed) Check { return e.fromOutside(AllProtocols(e.IPs)).Reaches(e.remote) })...)
	})

	It("needs a controller to fail over to a node whose backend is new, and none for one that OVN has", func() {
		e := exposeAll(open)[0]
		l.Given(backends(e.Name, e.first, e.remote))
		l.AwaitAddresses(ServiceOwner(e.Name), slices.Concat(e.IPs, Must(l.ClusterIPs("default", e.Name))), e.first, e.remote)
		l.StopController()
		Do(e.MoveTo(n2))
		l.Await(e.fromOutside(Port80(e.IPs)).Reaches(e.remote))

		l.Use()
		l.Given(backends(e.Name, e.remote))
		l.AwaitAddresses(ServiceOwner(e.Name), slices.Concat(e.IPs, Must(l.ClusterIPs("default", e.Name))), e.remote)
		l.StopController()
		l.Given(backends(e.Name, e.first, e.remote))
		Do(e.MoveTo(n1))
		Eventually(n1.Flows).WithArguments(e.provider().Bridge).Should(ContainElement(And(ContainSubstring(e.IPs.V6().String()+","), ContainSubstring("mod_dl_dst"))))
		Verify(e.fromOutside(Port80(e.IPs)).Misses(e.first))
		l.Use()
		l.Await(e.fromOutside(Port80(e.IPs)).Reaches(e.first))
	})
})

var _ = Describe("ClientIP affinity", func() {
	It("loses no first packet, with locality or without, and keeps the client on one backend", func() {
		// The pods learn their neighbours first, which could cost a packet too.
		l.Await(From(client.Host, Port80(web.IPs)).Briefly().Reaches(web), From(client.Host, Port80(spare.IPs)).Briefly().Reaches(spare))
		for name, policy := range map[string]string{"sticky": "", "sticky-local": "internalTrafficPolicy: Local, "} {
			vips := l.GivenService(name, "sessionAffinity: ClientIP, "+policy+ports)
			l.Given(backends(name, web, spare))
			l.AwaitAddresses(ServiceOwner(name), vips, web, spare)
			Eventually(n1.Flows).WithArguments("br-int").Should(ContainElement(ContainSubstring("clone(")))
			for _, request := range Port80(vips, lab.UDP) {
				first := client.Connect(request.Once().Within(Patience))
				Expect(first.Outcome).To(Equal(lab.Answered))
				Verify(From(client.Host, Requests{request}).Briefly().AnsweredBy(first.Server))
			}
			Verify(From(client.Host, Port80(vips)).Briefly().SticksToOneOf(web, spare))
		}
	})
})
