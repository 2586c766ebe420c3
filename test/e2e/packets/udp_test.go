package packets_test

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

var udpTries = flag.Int("udp-tries", 0, "how often each UDP spec makes its change (default: 50 for a replaced backend and 3 for the rest, and fewer under emulation)")

const (
	promised = 2 * time.Second
	// grace is how late a single try may be, on a machine that is busy with something else.
	grace = 6 * time.Second
)

// sockets are UDP clients that never stop sending, and the pod that each should reach.
type sockets map[*lab.Stream]*lab.Pod

func (s sockets) open(from *lab.Host, vips lab.Addrs, want *lab.Pod) {
	GinkgoHelper()
	interval := 5 * time.Millisecond
	if lab.Emulated() {
		// More would leave the guest no time for anything else.
		interval = 100 * time.Millisecond
	}
	for _, request := range Port80(vips, lab.UDP) {
		stream := Must(from.Stream(request, interval))
		DeferCleanup(stream.Close)
		s[stream] = want
	}
}

func (s sockets) close() {
	for stream := range s {
		Do(stream.Close())
	}
}

// awaitSent waits until every socket has sent so many more datagrams.
func (s sockets) awaitSent(datagrams int) {
	GinkgoHelper()
	target := map[*lab.Stream]int{}
	for stream := range s {
		target[stream] = stream.Sent() + datagrams
	}
	for stream := range s {
		Eventually(stream.Sent).Should(BeNumerically(">=", target[stream]))
	}
}

// strays describes the sockets whose latest answer is not from their pod.
func (s sockets) strays() []string {
	var strays []string
	for stream, want := range s {
		if server := stream.Server(); server != want.Name {
			strays = append(strays, fmt.Sprintf("%s has %q, and not %s", stream, server, want.Name))
		}
	}
	return strays
}

// follow makes a change, and returns how long the sockets then take to reach their pods.
func (s sockets) follow(change func()) time.Duration {
	GinkgoHelper()
	change()
	began := time.Now()
	limit := promised + grace
	if lab.Emulated() {
		// Emulation says nothing about speed, so there this is a wait like any other.
		limit = lab.Stretch(Patience)
	}
	Eventually(s.strays).WithTimeout(limit).WithPolling(10 * time.Millisecond).Should(BeEmpty())
	return time.Since(began)
}

// expectPrompt wants every try to end well, and most of them within the promise. It prints how many did.
func expectPrompt(what string, tries int, try func(i int) time.Duration) {
	GinkgoHelper()
	var times []time.Duration
	if lab.Emulated() {
		// Each try takes seconds there.
		tries = (tries + 9) / 10
	}
	for i := range cmp.Or(*udpTries, tries) {
		times = append(times, try(i).Round(time.Millisecond))
		GinkgoWriter.Println("try", i, "took", times[i])
	}
	slices.Sort(times)
	prompt, _ := slices.BinarySearch(times, promised)
	median := times[len(times)/2]
	fmt.Printf("\nMEASURED %s: %d of %d within %s, median %s, slowest %s\n", what, prompt, len(times), promised, median, slices.Max(times))
	if !lab.Emulated() {
		Expect(median).To(BeNumerically("<", promised))
	}
}

// clusterIPs returns addresses that a Service can ask for, so that clients can begin before it.
func clusterIPs(i int) (lab.Addrs, string) {
	vips := IPs(fmt.Sprint("192.0.2.", 2+i%14), fmt.Sprintf("2001:db8:96::%x", 2+i%14))
	return vips, fmt.Sprintf("clusterIP: %q, clusterIPs: [%[1]q, %q], ", vips.V4(), vips.V6())
}

func useDaemon(flags ...string) {
	GinkgoHelper()
	Do(Must(n1.StartDaemon(lab.ProgramOptions{Args: flags})).WaitReady())
}

var _ = Describe("A UDP socket that never stops sending", func() {
	It("moves when its backend is replaced", func() {
		all := exposeAll(open)
		vips := l.GivenService("plain-udp", ports)
		l.Given(backends("plain-udp", web))
		s := sockets{}
		s.open(client.Host, vips, web)
		next := map[*lab.Pod]*lab.Pod{web: spare, spare: web}
		serviceOf := map[*lab.Pod]string{web: "plain-udp", spare: "plain-udp"}
		for _, e := range all {
			s.open(l.Outside, e.IPs, e.first)
			next[e.first], next[e.second] = e.second, e.first
			serviceOf[e.first], serviceOf[e.second] = e.Name, e.Name
		}
		s.follow(func() {})
		expectPrompt("a replaced backend", 50, func(int) time.Duration {
			manifests := map[string]bool{}
			for stream, pod := range s {
				s[stream] = next[pod]
				manifests[backends(serviceOf[pod], next[pod])] = true
			}
			return s.follow(func() { Do(l.Apply(strings.Join(slices.Collect(maps.Keys(manifests)), "\n---\n"))) })
		})
	})

	It("is answered once its Service exists, which without the daemon's help it is not", func() {
		// Some Service must have a VIP on the switch, or OVN would track nothing there.
		l.GivenService("other", ports)
		l.Given(backends("late", web))
		begin := func(i int) (sockets, string) {
			vips, spec := clusterIPs(i)
			s := sockets{}
			s.open(client.Host, vips, web)
			s.awaitSent(10)
			return s, Service("late", spec+ports)
		}
		expectPrompt("a socket that began before its Service", 3, func(i int) time.Duration {
			s, manifest := begin(i)
			defer l.AwaitNoRows(ServiceOwner("late"))
			defer func() { Do(l.Delete(manifest)) }()
			defer s.close()
			return s.follow(func() { Do(l.Apply(manifest)) })
		})

		DeferCleanup(useDaemon)
		useDaemon("--flush-stale-udp=false")
		s, manifest := begin(13)
		l.Given(manifest)
		l.Await(From(client.Host, Port80(Must(l.ClusterIPs("default", "late")), lab.UDP)).Briefly().Reaches(web))
		s.awaitSent(100)
		Expect(s.strays()).To(HaveLen(len(s)))
		By("a daemon that starts later finds it too")
		s.follow(func() { useDaemon() })
	})

	It("is answered once its ingress IP exists, though its frames were flooded into OVN", func() {
		all := exposeAll(open)
		expectPrompt("an outside socket that began before its VIP", 3, func(int) time.Duration {
			s, vips := sockets{}, map[string]lab.Addrs{}
			defer s.close()
			for _, e := range all {
				vips[e.Name] = e.nextIPs()
				// The first pod's MAC brings the frames into OVN, which tracks them as they are.
				e.sendToMAC(vips[e.Name], e.first.Interfaces[0].MAC)
				s.open(l.Outside, vips[e.Name], e.first)
			}
			s.awaitSent(10)
			return s.follow(func() {
				for _, e := range all {
					e.sendToMAC(vips[e.Name], n1.BridgeMAC(e.provider()))
					Do(l.SetIngress("default", e.Name, vips[e.Name]...))
				}
			})
		})
	})

	It("reaches a new local backend, and is left alone until OVN has that", func() {
		all := exposeAll(open)
		vips := l.GivenService("local-udp", "internalTrafficPolicy: Local, "+ports)
		DeferCleanup(l.Northd.Resume)
		expectPrompt("a socket that began before its local backend", 3, func(int) time.Duration {
			l.Given(backends("local-udp", far))
			l.AwaitAddresses(ServiceOwner("local-udp"), vips, far)
			s := sockets{}
			defer s.close()
			s.open(client.Host, vips, web)
			for _, e := range all {
				l.Given(backends(e.Name, e.remote))
				l.AwaitAddresses(ServiceOwner(e.Name), slices.Concat(e.IPs, Must(l.ClusterIPs("default", e.Name))), e.remote)
				s.open(l.Outside, e.IPs, e.first)
			}

			// The daemon lets the frames in first, so OVN sends them to the other node's backend, whose answers get lost.
			Do(l.Northd.Pause())
			l.Given(backends("local-udp", web, far))
			for _, e := range all {
				heard := e.remote.Heard(e.Outside.V6())
				l.Given(backends(e.Name, e.first, e.remote))
				if e.RouterMAC != nil {
					Eventually(e.remote.Heard).WithArguments(e.Outside.V6()).Should(BeNumerically(">", heard))
				} else {
					// With no router port, a frame from the wire is not sent back onto it.
					Eventually(n1.BalancedTo).WithArguments(e.IPs.V6()).Should(ContainElement(netip.AddrPortFrom(e.remote.IPs.V6(), 80)))
				}
			}
			flushes := Must(n1.Daemon.Metric("ovnlb_daemon_udp_flushes_total"))
			s.awaitSent(20)
			Expect(n1.Daemon.Metric("ovnlb_daemon_udp_flushes_total")).To(Equal(flushes))
			return s.follow(func() { Do(l.Northd.Resume()) })
		})
	})
})

var _ = Describe("UDP flows that are right", func() {
	It("keep their entries while stale ones to the same address are flushed, in their own VPC and in another", func() {
		tenant := Must(l.AddSubnet(lab.SubnetSpec{Name: "tenant", VPC: "red", CIDR: "10.30.0.0/24,fd00:10:30::/64"}))
		pods := l.GivenPods(Replicas("tenant", lab.PodSpec{Subnet: tenant.Name}, n1, n1)...)
		vips := IPs("203.0.113.53", "2001:db8:113::53")
		rule := func(name string, pod *lab.Pod, port int) string {
			spec := fmt.Sprintf("vip: %q, endpoints: [%q, %q], ports: [{port: %d, targetPort: 80, protocol: UDP}]", vips, pod.IPs.V4(), pod.IPs.V6(), port)
			return Rule(name, spec, `ovn.kubernetes.io/service_health_check: "false"`)
		}
		l.Given(rule("theirs", pods[1], 80), rule("beside", spare, 81))
		requests := Port80(vips, lab.UDP)
		l.Await(From(pods[0].Host, requests).Briefly().Reaches(pods[1]), From(client.Host, requests.OnPort(81)).Briefly().Reaches(spare))

		// These flows then keep silent, so an entry that was flushed would not come back.
		idle := map[*lab.Conn]lab.Request{}
		for host, requests := range map[*lab.Host]Requests{pods[0].Host: requests, client.Host: requests.OnPort(81)} {
			for _, request := range requests {
				conn := Must(host.Open(request))
				DeferCleanup(conn.Close)
				Expect(conn.Ask().Outcome).To(Equal(lab.Answered))
				idle[conn] = request
			}
		}
		s := sockets{}
		s.open(client.Host, vips, web)
		s.awaitSent(10)
		flushes := Must(n1.Daemon.Metric("ovnlb_daemon_udp_flushes_total"))
		s.follow(func() { l.Given(rule("ours", web, 80)) })
		Expect(n1.Daemon.Metric("ovnlb_daemon_udp_flushes_total")).To(BeNumerically(">", flushes))
		for conn, request := range idle {
			Expect(n1.Tracks(conn.From(), request.To)).To(BeTrue(), "%s to %s", conn.From(), request.To)
		}
	})
})
