package health_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/clientcmd"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

// promised is the 10 s in which a backend is out or back, and what a loaded machine may add. The benchmark allows nothing.
const promised = 16 * time.Second

var _ = Describe("By default", func() {
	It("a dead, silent or hung backend is out within 10 s and back within 10 s, wherever it is, with no recompute", func() {
		same := IPs("10.50.0.200", "fd00:10:50::200")
		pods := l.GivenPods(slices.Concat(
			Replicas("web", lab.PodSpec{}, n1, n1, n2),
			Replicas("vm", lab.PodSpec{Subnet: red.Name, VM: true, IPs: same}, n1),
			Replicas("twin", lab.PodSpec{Subnet: blue.Name, IPs: same}, n1),
			Replicas("caller", lab.PodSpec{Subnet: red.Name}, n3),
		)...)
		dead, silent, routed, vm, twin, caller := pods[0], pods[1], pods[2], pods[3], pods[4], pods[5]
		Do(routed.UseHostRoutes())
		server := Must(vm.ServeHTTP(httpPort))
		Must(twin.ServeHTTP(httpPort))
		// The policy lets in the caller alone, and lets nothing out. An administrator's forbids every pod its gateway.
		DeferCleanup(Must(l.AddPolicy(lab.Policy{Name: "vm", Pods: []*lab.Pod{vm}, From: caller.IPs, To: nthVIPs(250)})))
		gateways := l.Subnet(lab.DefaultSubnet).Gateway
		denial := fmt.Sprintf("(ip4.dst == %s || ip6.dst == %s) && (tcp || udp || icmp4)", gateways.V4(), gateways.V6())
		Must(l.NBCtl("--tier=1", "--apply-after-lb", "acl-add", lab.DefaultSubnet, "from-lport", "30000", denial, "drop"))
		DeferCleanup(func() { Must(l.NBCtl("--tier=1", "acl-del", lab.DefaultSubnet, "from-lport", "30000", denial)) })
		Do(l.PlayKubeOVNStart())
		vips := nthVIPs(10)
		overHTTP := []string{probe("httpGet.path", "/healthz?full"), probe("httpGet.port", httpPort), probe("httpGet.httpHeaders.Host", "shop.example")}
		Do(dead.SetReady(false))
		l.Given(Rule("web", selecting(vips, "web", tcpAndUDP)),
			Rule("vm", selecting(vips, "vm", HTTPPort), overHTTP...), Rule("twin", selecting(vips, "twin", HTTPPort), overHTTP...))
		l.AwaitAddresses(RuleOwner("web"), vips, silent, routed)
		l.AwaitAddresses(RuleOwner("vm"), vips, vm)
		l.AwaitAddresses(RuleOwner("twin"), vips, twin)
		before, twinsWrites := recomputes(), watchRows("twin")
		Do(dead.SetReady(true))
		Eventually(verdicts).WithArguments("web").Should(And(HavePrefix("True Passing"), ContainSubstring(dead.IPs.V4().String()+":")))
		awaitAll("vm", "passing", "HTTP 200", vm)
		Expect(server.LastRequest()).To(Equal("shop.example/healthz?full"))

		began := time.Now()
		server.SetStatus(lab.Hang)
		Do(errors.Join(dead.StopServing(), silent.SetSilent(true)))
		l.AwaitAddresses(RuleOwner("web"), vips, routed)
		l.AwaitAddresses(RuleOwner("vm"), vips)
		Expect(time.Since(began)).To(BeNumerically("<", lab.Stretch(promised)))
		Verify(From(c1, Port80(vips, lab.TCP, lab.UDP)).Reaches(routed), From(caller.Host, Port80(vips)).IsRefused())
		awaitAll("web", "failing", "connection refused", dead)
		awaitAll("web", "failing", "timeout", silent)
		awaitAll("vm", "failing", "timeout", vm)
		Eventually(verdicts).WithArguments("web").Should(MatchRegexp(`\[%s]:80/UDP failing since \S+ \(port unreachable`, dead.IPs.V6()))
		Eventually(l.Controller.Metric).WithArguments(`ovnlb_checked_backends{verdict="failing"}`).Should(BeEquivalentTo(10))

		began = time.Now()
		server.SetStatus(http.StatusNoContent)
		Do(errors.Join(dead.ResumeServing(), silent.SetSilent(false)))
		Eventually(verdicts).WithArguments("web").Should(HavePrefix("True Passing"))
		l.AwaitAddresses(RuleOwner("vm"), vips, vm)
		Expect(time.Since(began)).To(BeNumerically("<", lab.Stretch(promised)))
		l.Await(From(c3, Port80(vips, lab.TCP, lab.UDP)).Reaches(dead, silent, routed), From(caller.Host, Port80(vips)).Reaches(vm))
		Expect(twinsWrites()).To(BeEmpty())
		Expect(recomputes()).To(Equal(before))
	})

	It("a backend that cannot answer, since its gateway is away, is served unchecked, and that is told", func() {
		Eventually(verdicts, 2*lab.Stretch(Patience)).WithArguments("stranded").
			Should(And(HavePrefix("Unknown Unchecked"), ContainSubstring("gateway does not answer"), Not(ContainSubstring("pending"))))
		l.AwaitEvent(RuleOwner("stranded"), "HealthCheckLacking", "gateway does not answer ARP or ND")
		l.AwaitAddresses(RuleOwner("stranded"), nthVIPs(99), stranded)
		Expect(l.Controller.Log()).NotTo(MatchRegexp(`SwitchLBRule/stranded.*NoBackends`))
		Verify(From(neighbour.Host, Port80(stranded.IPs)).Reaches(stranded))
	})
})

var _ = Describe("A rule's own check", func() {
	var vips lab.Addrs
	var healthy, dead *lab.Pod
	var server *lab.HTTPServer
	rule := func(annotations ...string) string {
		return Rule("own", selecting(vips, "own", HTTPPort), slices.Concat(hasty, annotations)...)
	}
	BeforeEach(func() {
		vips = nthVIPs(20)[:1]
		pods := l.GivenPods(Replicas("own", lab.PodSpec{VM: true}, n1, n1)...)
		healthy, dead, server = pods[0], pods[1], Must(pods[0].ServeHTTP(httpPort))
		Do(dead.StopServing())
		l.Given(rule())
		awaitAll("own", "passing", "connected", healthy)
		awaitAll("own", "failing", "connection refused", dead)
		l.AwaitAddresses(RuleOwner("own"), vips, healthy)
	})

	It("takes out no healthy backend and puts back no dead one, whatever restarts", func() {
		writes := watchRows("own")
		for _, step := range []struct {
			what string
			do   func() error
		}{
			{"the daemon", func() error { return errors.Join(n1.Daemon.Restart(), n1.Daemon.WaitReady()) }},
			{"ovn-controller", func() error { return errors.Join(n1.OVNController.Kill(), n1.OVNController.Start()) }},
			{"the switch, which waits for its flows as under ovs-ctl", func() error {
				Must(n1.VSCtl("set", "Open_vSwitch", ".", "other_config:flow-restore-wait=true"))
				Do(errors.Join(n1.VSwitchd.Kill(), n1.VSwitchd.Start()))
				unsent := func() (float64, error) { return n1.Daemon.Metric(`ovnlb_daemon_probes_total{result="unsent"}`) }
				Eventually(unsent).Should(BeNumerically(">=", Must(unsent())+10))
				_, err := n1.VSCtl("remove", "Open_vSwitch", ".", "other_config", "flow-restore-wait")
				return err
			}},
			{"the controller", func() error { return errors.Join(l.Controller.Restart(), l.Controller.WaitReady()) }},
			{"the API server", l.APIServer.Kill},
			{"the API server is back", l.EndAPIOutage},
		} {
			By(step.what)
			Do(step.do())
			awaitProbes(n1)
			Expect(writes()).To(BeEmpty(), step.what)
		}
		l.Await(From(c3, Port80(vips)).Reaches(healthy))
		Do(dead.ResumeServing())
		l.Await(From(c3, Port80(vips)).Reaches(healthy, dead))
	})

	It("goes on as it last was after a bad edit, and no edit recomputes northd", func() {
		before := recomputes()
		overHTTP := []string{probe("httpGet.port", httpPort), probe("httpGet.statuses", "200-299, 401")}
		server.SetStatus(http.StatusUnauthorized)
		l.Given(rule(overHTTP...))
		awaitAll("own", "passing", "HTTP 401", healthy)

		l.Given(rule(probe("httpGet.host", "192.0.2.1")))
		l.AwaitEvent(RuleOwner("own"), "InvalidAnnotation", "ovnlb.io/health-check.httpGet.host")
		Do(errors.Join(l.Controller.Restart(), l.Controller.WaitReady()))
		server.SetStatus(http.StatusServiceUnavailable)
		awaitAll("own", "failing", "HTTP 503", healthy)
		l.Await(From(c3, Port80(vips)).IsRefused())
		Expect(recomputes()).To(Equal(before))
	})

	It("keeps a dead backend out while its node has no daemon yet, as when the controller is upgraded first", func() {
		DeferCleanup(n1.Daemon.Start)
		Do(n1.Daemon.Stop())
		l.StopController()
		Must(l.Kubectl("delete", "nodecheck", n1.Name))
		// The release before this one records a failed backend in the same way, and has OVN probe from one more row.
		owner := fmt.Sprintf(`external_ids:"ovnlb.io/owner"=%q`, RuleOwner("own"))
		for _, row := range Must(l.Rows(RuleOwner("own"))) {
			Must(l.NBCtl("set", "Load_Balancer", row.UUID, `external_ids:"ovnlb.io/format"=2`))
		}
		Must(l.NBCtl("--id=@check", "create", "Load_Balancer_Health_Check", fmt.Sprintf(`vip="%s:80"`, vips), "--", "create", "Load_Balancer",
			"name=ovnlb/SwitchLBRule/own/tcp/probe", "protocol=tcp", "health_check=@check", owner, `external_ids:"ovnlb.io/format"=2`))
		writes := watchRows("own")

		l.Use(PreferLocal)
		l.AwaitEvent(RuleOwner("own"), "HealthCheckLacking", "no daemon there has reported")
		Expect(l.NBList("Load_Balancer_Health_Check")).To(BeEmpty())
		Expect(writes()).To(HaveEach(Not(ContainSubstring(dead.IPs.V4().String() + ":"))))
		Verify(From(c3, Port80(vips)).Reaches(healthy))

		Do(errors.Join(dead.ResumeServing(), n1.Daemon.Start()))
		l.AwaitAddresses(RuleOwner("own"), vips, healthy, dead)
	})

	It("keeps a dead backend out over a time in which its Node is not ready", func() {
		writes := watchRows("own")
		DeferCleanup(n1.SetReady, true)
		Do(n1.SetReady(false))
		l.AwaitAddresses(RuleOwner("own"), vips)
		Do(n1.SetReady(true))
		l.AwaitAddresses(RuleOwner("own"), vips, healthy)
		awaitAll("own", "failing", "connection refused", dead)
		Expect(writes()).To(HaveEach(Not(ContainSubstring(dead.IPs.V4().String() + ":"))))
	})

	It("keeps a VM in while it migrates, and follows it", func() {
		writes := func() []lab.Row { return Must(l.Rows(RuleOwner("own"))) }
		port := healthy.Interfaces[0].Port
		// As in Kube-OVN, both nodes have the port meanwhile. The VM is paused at the end, and answers nothing.
		Must(l.NBCtl("set", "Logical_Switch_Port", port, fmt.Sprintf(`options:requested-chassis="%s,%s"`, n1.Chassis, n2.Chassis)))
		Must(n2.VSCtl("add-port", "br-int", "target", "--", "set", "Interface", "target", "type=internal", "external_ids:iface-id="+port))
		Eventually(verdicts).WithArguments("own").Should(ContainSubstring("pending (it is migrating)"))
		Eventually(l.Checks).ShouldNot(ContainElement(HaveField("Port", port)))
		before := writes()
		Do(healthy.SetSilent(true))
		// The dead backend's probes on the same node measure the time.
		count := func() (float64, error) { return n1.Daemon.Metric(`ovnlb_daemon_probes_total{result="failure"}`) }
		Eventually(count).Should(BeNumerically(">=", Must(count())+4))
		Expect(writes()).To(Equal(before))

		Do(healthy.SetSilent(false))
		Must(n2.VSCtl("del-port", "target"))
		Must(l.NBCtl("remove", "Logical_Switch_Port", port, "options", "requested-chassis"))
		Do(healthy.Migrate(n2))
		Eventually(l.Checks).Should(ContainElement(And(HaveField("Port", port), HaveField("Node", n2.Name), HaveField("Verdict", "passing"))))
		l.Await(From(c3, Port80(vips)).Reaches(healthy))
	})

	It("cannot be reported on by another node's daemon, nor be aimed by any", func(ctx context.Context) {
		patch := func(from *lab.Node, body string, subresource ...string) error {
			client := Must(dynamic.NewForConfig(Must(clientcmd.BuildConfigFromFlags("", Must(from.DaemonKubeconfig())))))
			options := metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}}
			_, err := client.Resource(lab.NodeChecks).Patch(ctx, n1.Name, types.MergePatchType, []byte(body), options, subresource...)
			return err
		}
		const report = `{"status": {"verdicts": []}}`
		Expect(patch(n1, report, "status")).To(Succeed())
		Eventually(func() error { return patch(n2, report, "status") }).Should(MatchError(ContainSubstring("only for its own node")))
		Expect(patch(n1, `{"spec": {"probes": []}}`)).To(MatchError(ContainSubstring("forbidden")))
	})

	It("is not upset by a backend that floods it", func() {
		writes := watchRows("own")
		flows := func() ([]string, error) { return n1.Flows("br-int") }
		isDeads := ContainElement(ContainSubstring("nw_src=%s,", dead.IPs.V4()))
		Expect(flows()).To(isDeads)
		Eventually(func() ([]string, error) {
			Do(dead.AskForGateway(2000))
			return flows()
		}).ShouldNot(isDeads)
		count := func() (float64, error) { return n1.Daemon.Metric(`ovnlb_daemon_probes_total{result="success"}`) }
		Eventually(count).Should(BeNumerically(">=", Must(count())+2))
		Expect(writes()).To(BeEmpty())
	})
})

var _ = Describe("UDP checks", func() {
	It("find every closed port of a backend, though its kernel limits its errors, and pass one that never answers", func() {
		vips := nthVIPs(31)
		pod := l.GivenPods(Replicas("mute", lab.PodSpec{}, n2)...)[0]
		Do(pod.Do(func() error {
			socket, err := net.ListenPacket("udp4", ":9000")
			DeferCleanup(socket.Close)
			return err
		}))
		var ports []string
		for port := 9000; port < 9005; port++ {
			ports = append(ports, fmt.Sprintf("{name: p%d, port: %[1]d, protocol: UDP}", port))
		}
		l.Given(Rule("mute", selecting(vips[:1], "mute", "ports: ["+strings.Join(ports, ",")+"]"), append(hasty, probe("timeoutSeconds", 1))...))
		closed := func() (int, error) {
			text, err := verdicts("mute")
			return strings.Count(text, "port unreachable"), err
		}
		Eventually(verdicts).WithArguments("mute").Should(MatchRegexp(`:9000/UDP passing since \S+ \(no ICMP error`))
		Eventually(closed).Should(Equal(4))
		// By then a probe of each port every second would have run past the limit.
		Consistently(closed, 4*time.Second).Should(Equal(4))
	})
})

var _ = Describe("A Node that is not ready", func() {
	It("takes out the backends that a rule lists there", func() {
		vip, pods := nthVIPs(30)[:1], l.GivenPods(Replicas("listed", lab.PodSpec{}, n1, n2)...)
		l.Given(Rule("listed", fmt.Sprintf("vip: %s, endpoints: [%s, %s], %s", vip, pods[0].IPs.V4(), pods[1].IPs.V4(), HTTPPort)))
		l.AwaitAddresses(RuleOwner("listed"), vip, pods...)
		DeferCleanup(n2.SetReady, true)
		Do(n2.SetReady(false))
		l.Await(From(c3, Port80(vip)).Reaches(pods[0]))
		Do(n2.SetReady(true))
		l.Await(From(c3, Port80(vip)).Reaches(pods...))
	})
})
