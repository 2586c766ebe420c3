package proxy_test

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"regexp"
	"sync"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

var _ = Describe("A cloud's load balancer", func() {
	ask := func(ip netip.Addr, port uint16, path string) (lab.Page, error) {
		return l.Outside.Get("http://" + netip.AddrPortFrom(ip, port).String() + path)
	}

	It("learns from a health-check node port how many ready backends a node has", func() {
		s := given(localBalancer)
		s.useAs(backend{Pod: web1}, backend{Pod: twin}, backend{web2, draining})
		_, port, err := l.NodePorts("default", s.name)
		Do(err)
		answer := func(status, count int) OmegaMatcher {
			body := fmt.Sprintf(`{"service": {"namespace": "default", "name": %q}, "localEndpoints": %d, "serviceProxyHealthy": true}`, s.name, count)
			return And(HaveField("Status", status), HaveField("Body", MatchJSON(body)), HaveField("Header", And(
				HaveKeyWithValue("X-Load-Balancing-Endpoint-Weight", ConsistOf(fmt.Sprint(count))), HaveKeyWithValue("Content-Type", ConsistOf("application/json")))))
		}
		for i := range 2 {
			Eventually(ask).WithArguments(lan.NodeIPs(n1)[i], port, "/any/path").Should(answer(200, 2))
			Eventually(ask).WithArguments(lan.NodeIPs(n2)[i], port, "/").Should(answer(503, 0))
		}
		Must(l.Kubectl("patch", "service", s.name, `--patch={"spec": {"externalTrafficPolicy": "Cluster"}}`))
		Eventually(func() error { _, err := ask(lan.NodeIPs(n1).V4(), port, "/"); return err }).Should(MatchError(ContainSubstring("refused")))
	})

	It("learns from port 10256 that a node is about to go", func() {
		ip := lan.NodeIPs(n2).V4()
		Eventually(ask).WithArguments(ip, uint16(10256), "/healthz").Should(And(HaveField("Status", 200), HaveField("Body", ContainSubstring(`"nodeEligible":true`))))
		Must(l.Kubectl("taint", "node", n2.Name, "ToBeDeletedByClusterAutoscaler=1:NoSchedule"))
		DeferCleanup(l.Kubectl, "taint", "node", n2.Name, "ToBeDeletedByClusterAutoscaler-")
		Eventually(ask).WithArguments(ip, uint16(10256), "/healthz").Should(HaveField("Status", 503))
		Expect(ask(lan.NodeIPs(n2).V6(), 10256, "/livez")).To(HaveField("Status", 200))
	})
})

var _ = Describe("The table", func() {
	var s *service
	served := func() Check { return from(n3.Host, everyWay(s.clusterIPs)).Reaches(web1) }
	BeforeEach(func() {
		s = given(nodePort, web1)
		l.Await(served())
	})

	It("is repaired within 2 s, whatever is done to it, and is left alone when another table changes", func() {
		repairs := func() float64 { return Must(n3.Proxy.Metric("ovnlb_proxy_repairs_total")) }
		before := repairs()
		Must(n3.NFT("add table inet other; delete table inet other"))
		damages := []string{
			"flush ruleset", "flush table inet ovnlb", "flush map inet ovnlb ip4-backends-1", "insert rule inet ovnlb output drop",
			fmt.Sprintf("delete element inet ovnlb ip4-frontends { %s . tcp . 80 }", s.clusterIPs.V4()), "add table inet ovnlb { flags dormant; }",
		}
		for i, damage := range damages {
			Must(n3.NFT(damage))
			Eventually(func() string { return n3.Connect(Port80(s.clusterIPs)[0].Within(100 * time.Millisecond)).Server }, 2*time.Second).Should(Equal(web1.Name), damage)
			Verify(served())
			Eventually(repairs).Should(BeEquivalentTo(int(before)+i+1), damage)
		}
	})

	It("stays while the proxy is stopped, or cannot read all that it needs", func() {
		Do(n3.Proxy.Stop())
		DeferCleanup(func() { restart(n3) })
		Verify(served())

		patch := func(resources string) {
			Must(l.Kubectl("patch", "clusterrole", "ovnlb-proxy", "--type=json", `--patch=[{"op": "replace", "path": "/rules/1/resources", "value": ["`+resources+`"]}]`))
		}
		patch("nothing")
		DeferCleanup(patch, "endpointslices")
		proxy := Must(n3.StartProxy(lab.ProgramOptions{}))
		Eventually(proxy.Ready).Should(MatchError(ContainSubstring("forbidden")))
		Consistently(proxy.Metric, time.Second).WithArguments(`ovnlb_proxy_writes_total{result="committed"}`).Should(BeZero())
		Verify(served())
	})

	It("changes without losing a connection, as lists grow and shrink and the proxy restarts", func() {
		traffic := l.NewTraffic()
		traffic.Add(n3.Host, everyWay(s.clusterIPs), web1, twin, web2)
		traffic.Add(l.Outside, Port80(lan.NodeIPs(n3)).OnPort(s.at(n3.IPs)[0].To.Port()), web1, twin, web2)
		for range 3 {
			s.use(web1, twin, web2)
			l.Await(From(n3.Host, Port80(s.clusterIPs)).Reaches(web1, twin, web2))
			restart(n3)
			s.use(web1)
			l.Await(From(n3.Host, Port80(s.clusterIPs)).Reaches(web1))
		}
		// A UDP flow is deleted when its backend leaves, with any answer that is on its way.
		traffic.ExpectOnlyAFlush()
		Expect(n3.Proxy.Metric(`ovnlb_proxy_writes_total{result="failed"}`)).To(BeZero())
	})

	It("can be listed by nft, with every kind of rule", func() {
		full := given(localBalancer+`, sessionAffinity: ClientIP, loadBalancerSourceRanges: [10.0.0.0/8, "fd00::/8"]`, web1, web2)
		full.announce(n1)
		given(nodePort)
		Eventually(n1.NFT).WithArguments("list", "table", "inet", "ovnlb").Should(And(
			ContainSubstring("@ip6-sources-8"), ContainSubstring("@ip4-nodeport-local-pins"), ContainSubstring("@ip4-remote"), ContainSubstring("@ip6-nodeport-rejected")))
	})

	It("goes with cleanup, which leaves other tables", func() {
		Do(n3.Proxy.Stop())
		DeferCleanup(func() { restart(n3) })
		Must(n3.NFT("add table inet other"))
		DeferCleanup(n3.NFT, "delete table inet other")
		Expect(n3.RunProxy("cleanup", "--dry-run")).To(HavePrefix("Would remove"))
		Verify(served())
		Expect(n3.RunProxy("cleanup", "--yes")).To(HavePrefix("Removed"))
		Expect(n3.NFT("list", "tables", "inet")).To(Equal("table inet other"))
		Expect(n3.RunProxy("cleanup", "--yes")).To(Equal("Nothing to remove."))
	})

	It("has exactly the metrics that the manual lists", func() {
		names := func(pattern, text string) (found []string) {
			for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
				found = append(found, match[1])
			}
			return found
		}
		_, live, err := n3.Proxy.Get("/metrics")
		Do(err)
		manual := string(Must(os.ReadFile(lab.RepoPath("docs", "kube-proxy.md"))))
		Expect(names("(?m)^\\| `(ovnlb_\\w+)`", manual)).To(ConsistOf(names(`# TYPE (ovnlb_proxy_\w+)`, live)))
	})
})

var _ = Describe("A node that has the Services' addresses on kube-ipvs0", func() {
	It("is told to give new connections a source that outlasts that link, and counts those that have none", func() {
		s := given("", web1)
		// A veth stands for kube-proxy's dummy link, which not every kernel has.
		link := &netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: "kube-ipvs0"}, PeerName: "ipvs-peer"}
		Do(n3.Do(func() error {
			errs := []error{netlink.LinkAdd(link), netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: link.PeerName}})}
			for _, ip := range s.clusterIPs {
				errs = append(errs, netlink.AddrAdd(link, &netlink.Addr{IPNet: netlink.NewIPNet(ip.AsSlice()), Flags: unix.IFA_F_NODAD}))
			}
			return errors.Join(errs...)
		}))
		removeLink := sync.OnceValue(func() error { return n3.Do(func() error { return netlink.LinkDel(link) }) })
		DeferCleanup(removeLink)
		l.Await(from(n3.Host, Port80(s.clusterIPs)).Reaches(web1))
		open := func() []*lab.Conn { return Hold(n3.Host, Port80(s.clusterIPs)) }
		answered := BeAnsweredBy(web1)

		before := open()
		Expect(n3.RunProxy("status")).To(ContainSubstring(`"ipvsSources":true,"ipvsConnections":2`))
		Must(n3.RunProxy("leave-ipvs"))
		after := open()
		Expect(n3.RunProxy("status")).To(And(ContainSubstring(`"ipvsConnections":2`), Not(ContainSubstring("ipvsSources"))))
		Expect(before).To(answered)
		Do(removeLink())
		Expect(append(after, open()...)).To(answered)
		Expect(before[0].Ask().Server).To(BeEmpty())
	})
})
