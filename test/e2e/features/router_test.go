package features_test

import (
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

const httpPorts = "ports: [{name: http, port: 80}, {name: udp, port: 80, protocol: UDP}]"

var eipsUsed int

// nextIPs returns addresses that no neighbour cache knows yet.
func nextIPs() lab.Addrs {
	eipsUsed++
	return IPs(fmt.Sprint("198.51.100.", 64+eipsUsed), fmt.Sprintf("2001:db8:100::1:%x", eipsUsed))
}

func givenEIP(name string) lab.Addrs {
	GinkgoHelper()
	DeferCleanup(l.DeleteEIP, name)
	if realKubeOVN {
		return Must(external.AllocateEIP(name))
	}
	ips := nextIPs()
	Do(external.SetEIP(name, ips))
	return ips
}

// routerRule is the manifest of a rule for a tenant's backends. Each annotation is "key: value".
func routerRule(name, eip string, t tenant, spec string, annotations ...string) string {
	spec = fmt.Sprintf(`ovnEip: %q, vpc: %s, selector: ["app:%[2]s-web"], %s`, eip, t.VPC, spec)
	return strings.Replace(Rule(name, spec, annotations...), "SwitchLBRule", "RouterLBRule", 1)
}

func ownerOf(rule string) string { return "RouterLBRule/" + rule }

// rowsOn returns the names of the rows on a tenant's router.
func rowsOn(t tenant) []string {
	var names []string
	for _, id := range Must(l.NBList("Logical_Router", "name="+t.VPC))[0].Set("load_balancer") {
		name, _ := l.NBCtl("--bare", "--columns=name", "list", "Load_Balancer", id)
		names = append(names, name)
	}
	return names
}

func statusOf(rule, path string) (string, error) {
	return l.Kubectl("get", "router-lb-rules.kubeovn.io", rule, "-o=jsonpath={.status."+path+"}")
}

var _ = Describe("A RouterLBRule", func() {
	var eip lab.Addrs
	served := func(t tenant) []Check {
		return []Check{
			fromOutside(eip).Reaches(t.web...).SeenAs(external.Outside),
			From(t.client.Host, both(eip)).Reaches(t.web...).SeenAs(t.client.IPs),
		}
	}

	BeforeEach(func() {
		l.Use()
		eip = givenEIP("web")
		l.Given(routerRule("web", "web", red, httpPorts))
		l.Await(served(red)...)
	})

	It("keeps the clients' addresses, and has a status", func() {
		Eventually(statusOf).WithArguments("web", "service").Should(Equal("default/rlr-web"))
		Eventually(statusOf).WithArguments("web", "ports").Should(Equal("80/TCP,80/UDP"))
		l.AwaitEvent(ownerOf("web"), "Programmed", "")
		// Kube-OVN v1.17 would delete a Service with that annotation at each start.
		Expect(l.Kubectl("get", "service", "rlr-web", "-o=yaml")).NotTo(ContainSubstring("router_lb_vip"))
	})

	It("follows its gateway to another node", func() {
		for _, node := range []*lab.Node{n3, n2, n1} {
			Do(red.gateway.MoveTo(node))
			l.Await(served(red)...)
		}
	})

	It("keeps a busy connection across a restart of ovn-controller on its gateway's node", func() {
		serveFrom := func(pod *lab.Pod) {
			l.Given(routerRule("web", "web", red, fmt.Sprintf("endpoints: [%q, %q], %s", pod.IPs.V4(), pod.IPs.V6(), httpPorts)))
			l.Await(fromOutside(eip).Reaches(pod))
		}
		serveFrom(red.web[1])
		held := Hold(l.Outside, Port80(eip).As(external.Outside))
		Expect(held).To(BeAnsweredBy(red.web[1]))
		// With another backend listed, a connection that the node forgets cannot find its own again by chance.
		serveFrom(red.web[0])
		l.ExpectToOutlastRestart(n1, held, red.web[1])
	})

	It("keeps open connections to a backend that terminates, or that is no longer listed", func() {
		leaver := l.GivenPods(lab.PodSpec{Name: "leaver", Node: n2, Subnet: red.Name, Labels: map[string]string{"app": "red-web"}})[0]
		l.Await(fromOutside(eip).Reaches(append([]*lab.Pod{leaver}, red.web...)...))
		var open []*lab.Conn
		for _, request := range Port80(eip).As(external.Outside) {
			Eventually(func() string {
				conn := Must(l.Outside.Open(request))
				DeferCleanup(conn.Close)
				server := conn.Ask().Server
				if server == leaver.Name {
					open = append(open, conn)
				}
				return server
			}).WithPolling(time.Millisecond).Should(Equal(leaver.Name))
		}
		goOn := BeAnsweredBy(leaver)
		Do(leaver.Terminate())
		l.AwaitAddresses(ownerOf("web"), eip, red.web...)
		Verify(served(red)...)
		Expect(open).To(goOn)

		l.Given(routerRule("web", "web", red, fmt.Sprintf("endpoints: [%q, %q], %s", red.web[1].IPs.V4(), red.web[1].IPs.V6(), httpPorts)))
		l.AwaitAddresses(ownerOf("web"), eip, red.web[1])
		Expect(open).To(goOn)

		By("forgetting the backend once its port has gone")
		Do(leaver.Delete())
		Eventually(l.Rows).WithArguments(ownerOf("web")).ShouldNot(ContainElement(HaveField("IPPortMappings", HaveKey(leaver.IPs.V4().String()))))
	})

	It("has an Event while a backend has a distributed floating IP", func() {
		pod, floating := red.web[1], nextIPs().V4().String()
		Must(l.NBCtl("lr-nat-add", red.VPC, "dnat_and_snat", floating, pod.IPs.V4().String(), pod.Interfaces[0].Port, "02:00:00:00:77:01"))
		DeferCleanup(l.NBCtl, "--if-exists", "lr-nat-del", red.VPC, "dnat_and_snat", floating)
		l.AwaitEvent(ownerOf("web"), "FloatingIPSilenced", floating)

		By("making it centralized, as the Event advises")
		Must(l.NBCtl("lr-nat-del", red.VPC, "dnat_and_snat", floating))
		Must(l.NBCtl("lr-nat-add", red.VPC, "dnat_and_snat", floating, pod.IPs.V4().String()))
		l.Await(fromOutside(IPs(floating)).Reaches(pod), fromOutside(eip).Reaches(red.web...))
		Eventually(l.Controller.Metric).WithArguments(`ovnlb_problems{reason="FloatingIPSilenced"}`).Should(BeZero())
	})

	It("keeps its rows under a controller that may not list such rules, which is not ready and says why, as the tool does", func() {
		rows := Must(l.Rows(ownerOf("web")))
		l.StopController()
		role := Must(l.Kubectl("get", "clusterrole", "ovnlb-controller", "-o=jsonpath={.rules}"))
		grant := func(rules string) {
			Must(l.Kubectl("patch", "clusterrole", "ovnlb-controller", `--patch={"rules": `+rules+"}"))
		}
		DeferCleanup(grant, role)
		grant(strings.ReplaceAll(role, `"router-lb-rules",`, ""))
		const account = "--as=system:serviceaccount:kube-system:ovnlb-controller"
		Eventually(func() error { _, err := l.Kubectl("get", "router-lb-rules.kubeovn.io", account); return err }).Should(HaveOccurred())

		controller := Must(l.StartController(lab.ProgramOptions{Args: []string{"--leader-elect=false"}}))
		DeferCleanup(controller.Stop)
		Eventually(controller.Ready).Should(MatchError(ContainSubstring("router-lb-rules.kubeovn.io is forbidden")))
		_, err := tool("plan", account)
		Expect(err).To(MatchError(ContainSubstring("router-lb-rules.kubeovn.io is forbidden")))
		Expect(controller.Ready()).NotTo(Succeed())
		Expect(l.Rows(ownerOf("web"))).To(Equal(rows))
		Verify(served(red)...)

		grant(role)
		Do(controller.WaitReady())
		Expect(l.Rows(ownerOf("web"))).To(Equal(rows))
	})

	It("is alone on the router with the rows of others", func() {
		Must(l.NBCtl("lb-add", "theirs", "203.0.113.77:80", "10.30.0.200:80", "--", "lr-lb-add", red.VPC, "theirs"))
		DeferCleanup(l.NBCtl, "lb-del", "theirs")
		inside := IPs("203.0.113.10")
		l.Given(Rule("inside", `vip: 203.0.113.10, selector: ["app:red-web"], `+httpPorts))
		l.Await(From(red.client.Host, both(inside)).Reaches(red.web...))
		Expect(rowsOn(red)).To(ConsistOf("theirs", "ovnlb/RouterLBRule/web/tcp", "ovnlb/RouterLBRule/web/tcp/draining", "ovnlb/RouterLBRule/web/udp"))

		Do(l.Delete(routerRule("web", "web", red, httpPorts)))
		l.AwaitNoRows(ownerOf("web"))
		Expect(rowsOn(red)).To(ConsistOf("theirs"))
		Eventually(l.Kubectl).WithArguments("get", "services", "-o=name").ShouldNot(ContainSubstring("rlr-web"))
		l.Await(fromOutside(eip).Misses(red.web...))
	})

	It("follows its EIP, its router and its VPC", func() {
		By("another EIP")
		old := eip
		eip = givenEIP("other")
		l.Given(routerRule("web", "other", red, httpPorts))
		l.Await(append(served(red), fromOutside(old).Misses(red.web...))...)

		By("the router is made anew")
		Do(l.RecreateRouter(red.VPC))
		Eventually(rowsOn).WithArguments(red).Should(HaveLen(3))
		l.Await(served(red)...)

		By("the EIP is deleted, and comes back with other addresses")
		Do(l.DeleteEIP("other"))
		l.AwaitNoRows(ownerOf("web"))
		l.AwaitEvent(ownerOf("web"), "NoAddress", "spec.ovnEip: there is no OvnEip named other")
		eip = givenEIP("other")
		l.Await(served(red)...)

		By("another VPC")
		eip = givenEIP("third")
		l.Given(routerRule("web", "third", blue, httpPorts))
		l.Await(served(blue)...)
		Expect(rowsOn(red)).To(BeEmpty())

		By("ovnEip is cleared")
		l.Given(routerRule("web", "", blue, httpPorts))
		l.AwaitNoRows(ownerOf("web"))
		Eventually(statusOf).WithArguments("web", "service").Should(BeEmpty())
	})

	It("takes listed endpoints and affinity, and drops a backend that fails its check", func() {
		l.Use("--health-check-interval=1s", "--health-check-timeout=1s", "--health-check-failure-count=2", "--health-check-success-count=1")
		listed := fmt.Sprintf("endpoints: [%q, %q], ", red.web[1].IPs.V4(), red.web[1].IPs.V6())
		l.Given(routerRule("web", "web", red, listed+httpPorts))
		l.Await(fromOutside(eip).Reaches(red.web[1]))

		for _, annotations := range [][]string{nil, {`ovnlb.io/affinity-by-hash: "true"`}} {
			l.Given(routerRule("web", "web", red, "sessionAffinity: ClientIP, "+httpPorts, annotations...))
			l.AwaitAddresses(ownerOf("web"), eip, red.web...)
			Eventually(n1.Flows).WithArguments("br-int").Should(ContainElement(ContainSubstring("clone(")))
			for _, request := range Port80(eip, lab.UDP).As(external.Outside) {
				Expect(l.Outside.Connect(request.Once()).Outcome).To(Equal(lab.Answered), "the first datagram")
			}
			l.Await(fromOutside(eip).SticksToOneOf(red.web...))
		}

		l.Given(routerRule("web", "web", red, httpPorts))
		DeferCleanup(red.web[0].ResumeServing)
		Do(red.web[0].StopServing())
		l.Await(fromOutside(eip).Reaches(red.web[1]))
	})

	It("checks its backends over HTTP in both families, and gives them their weights", func() {
		const httpPort, connections = 8081, 2000
		canary, stable := red.web[0], red.web[1]
		server := Must(stable.ServeHTTP(httpPort))
		Must(canary.ServeHTTP(httpPort))
		l.Given(routerRule("web", "web", red, httpPorts, fmt.Sprintf(`ovnlb.io/weights: "%s=1, %s=1, *=9"`, canary.IPs.V4(), canary.IPs.V6()),
			fmt.Sprintf(`ovnlb.io/health-check.httpGet.port: "%d"`, httpPort), `ovnlb.io/health-check.periodSeconds: "1"`))
		for family, ip := range eip {
			Eventually(l.Outside.Spread).WithArguments(netip.AddrPortFrom(ip, 80), connections, external.Outside[family]).
				Should(HaveKeyWithValue(canary.Name+":80", BeNumerically("~", connections/10, connections/25)))
		}
		server.SetStatus(http.StatusServiceUnavailable)
		l.AwaitAddresses(ownerOf("web"), eip, canary)
		Verify(fromOutside(eip).Reaches(canary))
	})

	It("yields to an older rule and to an OvnDnatRule, and takes over when they go", func() {
		younger := routerRule("younger", "web", red, fmt.Sprintf("endpoints: [%q, %q], %s", red.client.IPs.V4(), red.client.IPs.V6(), httpPorts))
		l.Given(younger, routerRule("zealous", "web", blue, "ports: [{port: 81}]"))
		l.AwaitEvent(ownerOf("younger"), "AddressConflict", "RouterLBRule/web")
		l.AwaitEvent(ownerOf("zealous"), "AddressConflict", "web is on another VPC's router")
		Verify(served(red)...)
		Expect(rowsOn(blue)).To(BeEmpty())

		Do(l.Delete(routerRule("web", "web", red, httpPorts)))
		l.Await(fromOutside(eip).Reaches(red.client))

		if realKubeOVN {
			// With its balancer off, a new OvnDnatRule crashes the builds between v1.16 and v1.17.
			return
		}
		dnat := `{apiVersion: kubeovn.io/v1, kind: OvnDnatRule, metadata: {name: forward}, spec: {ovnEip: web, externalPort: "80", protocol: tcp}}`
		l.Given(dnat)
		l.AwaitEvent(ownerOf("younger"), "AddressConflict", "the OvnDnatRule forward")
		Eventually(rowsOn).WithArguments(red).Should(ConsistOf("ovnlb/RouterLBRule/younger/udp", "ovnlb/RouterLBRule/younger/tcp/draining"))
		Do(l.Delete(dnat))
		l.Await(fromOutside(eip).Reaches(red.client))
	})

	It("keeps its rows through bad edits, each with an Event that names the field", func() {
		for field, manifest := range map[string]string{
			"spec.ports[0].protocol": routerRule("web", "web", red, "ports: [{port: 80, protocol: HTTP}]"),
			"spec.sessionAffinity":   routerRule("web", "web", red, "sessionAffinity: Cookie, "+httpPorts),
			"spec.ovnEip":            routerRule("web", "not a name", red, httpPorts),
		} {
			l.Given(manifest)
			l.AwaitEvent(ownerOf("web"), "InvalidSpec", field)
			Verify(served(red)...)
		}
		l.Given(routerRule("web", "wbe", red, httpPorts))
		l.AwaitEvent(ownerOf("web"), "NoAddress", "no OvnEip named wbe")
		l.Given(strings.Replace(routerRule("web", "web", red, httpPorts), "vpc: red", "vpc: rde", 1))
		l.AwaitEvent(ownerOf("web"), "UnknownVPC", "spec.vpc")
		Verify(served(red)...)
	})

	It("is listed, explained, planned and cleaned up", func() {
		Eventually(tool).WithArguments("list").Should(MatchRegexp(`rlr/web +%s:80/TCP +red +any +2/2 +in-sync`, eip.V4()))
		Eventually(tool).WithArguments("explain", "rlr/web", "-o=wide").Should(And(ContainSubstring("on router red"), ContainSubstring("No fault was found")))

		l.StopController()
		Must(l.NBCtl("clear", "Logical_Router", red.VPC, "load_balancer"))
		out, err := tool("plan")
		Expect(err).To(HaveOccurred())
		Expect(out).To(ContainSubstring("attach row ovnlb/RouterLBRule/web/tcp to router red"))
		out, err = tool("explain", "rlr/web")
		Expect(err).To(HaveOccurred())
		Expect(out).To(ContainSubstring("Broken"))

		l.Use()
		l.Await(served(red)...)
		l.StopController()
		Must(tool("cleanup", "--yes"))
		Expect(rowsOn(red)).To(BeEmpty())
		Expect(l.Kubectl("get", "services", "-o=name")).NotTo(ContainSubstring("rlr-web"))
		Expect(statusOf("web", "service")).To(BeEmpty())
	})
})

var _ = Describe("A single-stack VPC's RouterLBRule", func() {
	It("serves its own family of a dual-stack OvnEip, and is ready", func() {
		l.Use()
		for i, t := range singleStack {
			eip := givenEIP(t.VPC)
			l.Given(routerRule(t.VPC, t.VPC, t, httpPorts))
			l.Await(fromOutside(eip[i : i+1]).Reaches(t.web...))
			Eventually(statusOf).WithArguments(t.VPC, `conditions[?(@.type=="Ready")].status`).Should(Equal("True"))
		}
	})
})
