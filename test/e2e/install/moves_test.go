package install_test

import (
	"context"
	"flag"
	"fmt"
	"net/netip"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

var repeatedMoves = flag.Int("moves", 0, "move there and back this often beside a real kube-ovn-controller, in place of the other specs of migrate")

// repeatedMoveSpec has the VPC's gateway on a plain underlay, which only Kube-OVN's own OVN can serve.
func repeatedMoveSpec(c *migration) {
	It("moves to ovnlb and back repeatedly, and loses no connection", func(ctx context.Context) {
		Expect(lab.HasKubeOVN()).To(BeTrue(), "-moves needs "+lab.KubeOVNControllerEnv)
		c.upgrade(ctx, "v1.17.0")
		c.addRouterRule(ctx)
		var answered, askedAgain int
		var lost []string
		for round := range *repeatedMoves {
			t := c.steadyTraffic()
			t.CountOnly = true
			c.moveToOvnlb(ctx, t)
			c.moveBack(ctx, t)
			t.Stop()
			fmt.Printf("Round %d: %d requests answered, %d lost, %d UDP requests sent again\n", round+1, t.Total(), len(t.Lost), t.AskedAgain)
			answered, askedAgain, lost = answered+t.Total(), askedAgain+t.AskedAgain, append(lost, t.Lost...)
		}
		fmt.Printf("%d moves each way: %d requests answered, %d lost, %d UDP requests sent again\n", *repeatedMoves, answered, len(lost), askedAgain)
		Expect(lost).To(BeEmpty())
	})
}

func playedOnly() {
	if lab.HasKubeOVN() {
		Skip("a real kube-ovn-controller would act on what this spec changes")
	}
}

func preflightSpecs(c *migration) {
	It("is told each behaviour that will change, with its fix", func() {
		playedOnly()
		// Kube-OVN maps the backends of a rule, for every VIP of the row that has the same pods.
		row := c.rowFor("web", lab.TCP).name
		mappings := fmt.Sprintf(`ip_port_mappings={"%s"="%s:0.0.0.0","%s"="%s:0.0.0.0"}`, web[0].IPs.V4(), web[0].Interfaces[0].Port, web[1].IPs.V4(), web[1].Interfaces[0].Port)
		Must(l.NBCtl("set", "Load_Balancer", row, "options:prefer_local_backend=true", mappings))
		DeferCleanup(l.NBCtl, "clear", "Load_Balancer", row, "options", "ip_port_mappings")
		twin := func(name, protocol string, backends ...*lab.Pod) string {
			var ips []string
			for _, pod := range backends {
				ips = append(ips, pod.IPs.V4().String())
			}
			return Rule(name, fmt.Sprintf("vip: %s, namespace: default, endpoints: [%s], ports: [{port: 80, targetPort: 80, protocol: %s}]", c.clusterIP, strings.Join(ips, ", "), protocol))
		}
		l.Given(twin("same", "TCP", web...), twin("other", "UDP", web[0]), Service("near", "selector: {app: web}, internalTrafficPolicy: Local, "+HTTPPort))

		out, _ := shell("kubectl ovnlb migrate --dry-run")
		Expect(out).To(MatchRegexp(`Will change: Service/default/web: .* from node-1, node-2 will reach more backends\. .*trafficDistribution: PreferSameNode`))
		Expect(out).To(MatchRegexp(`Will change: SwitchLBRule/same: .*cluster IP of Service/default/web.* same backends, without the rule's health checks.* a VIP or a port of its own`))
		Expect(out).To(MatchRegexp(`1 blocker.\n  Blocker: SwitchLBRule/other: .* from other backends`))
		Expect(out).To(MatchRegexp(`now:\n     - Service/default/kubernetes\n     - Service/default/near\n`))

		By("planning with the settings that the move prints")
		Expect(out).To(ContainSubstring("--set preferLocal=true"))
		Expect(shell("kubectl ovnlb plan || true")).To(And(ContainSubstring("trafficDistribution"), Not(ContainSubstring("dropped"))))
		Expect(shell("kubectl ovnlb plan --enable-ovn-lb-prefer-local=false || true")).To(MatchRegexp("Service/default/near: .*dropped"))
	})

	It("is told what a move back loses", func() {
		playedOnly()
		setU2O := func(on bool) {
			Must(l.Kubectl("patch", "subnet", underlay.Name, "--type=merge", "--patch", fmt.Sprintf(`{"spec": {"u2oInterconnection": %t}}`, on)))
		}
		setU2O(false)
		DeferCleanup(setU2O, true)
		const spec = "namespace: default, selector: ['app:web'], sessionAffinity: ClientIP, " + HTTPPort
		l.Given(
			Rule("checked", "vip: 203.0.113.30, "+spec, "ovnlb.io/health-check.httpGet.path: /ready", "ovnlb.io/weights: '{}'"),
			Rule("dual", "vip: '203.0.113.31,2001:db8::31', "+spec),
			"{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: closed}, spec: {podSelector: {matchLabels: {app: none}}}}")
		out, err := shell("kubectl ovnlb migrate --back --dry-run")
		Expect(err).To(MatchError(ContainSubstring("exit status 1")))
		for _, line := range []string{
			`Blocker: Service/default/shop: VPC .*tenant has a gateway on the Subnet underlay`,
			`Blocker: SwitchLBRule/dual: .*a rule for each family`,
			`Will change: SwitchLBRule/checked: Kube-OVN ignores ovnlb.io/health-check\*`,
			`Will change: SwitchLBRule/checked: Kube-OVN ignores ovnlb.io/weight\*`,
			`Will change: .*Service/default/web.*: a backend that calls itself`,
		} {
			Expect(out).To(MatchRegexp(line))
		}
	})

	It("is given the operator's field on Harvester", func() {
		own := func(owners string) {
			Must(l.Kubectl("--namespace", namespace, "patch", "deployment/kube-ovn-controller", "--type=merge", "--patch", `{"metadata": {"ownerReferences": `+owners+`}}`))
		}
		own(`[{"apiVersion": "kubeovn.io/v1", "kind": "Configuration", "name": "kubeovn", "uid": "1", "controller": true}]`)
		DeferCleanup(own, "null")
		Expect(shell("kubectl ovnlb migrate --dry-run")).To(ContainSubstring(
			`kubectl --namespace kube-system patch configurations.kubeovn.io kubeovn --type=merge --patch '{"spec": {"components": {"enableLB": false}}}'`))
	})
}

func haltSpec(c *migration) {
	It("is refused a move that can send no probe, before any step", func(ctx context.Context) {
		c.upgrade(ctx, "v1.15.14")
		execServer.Broken.Store(true)
		DeferCleanup(execServer.Broken.Store, false)
		out, err := shell("kubectl ovnlb migrate --yes --force")
		Expect(err).To(MatchError(ContainSubstring("cannot probe the VIPs, and --probe=false goes on without")))
		Expect(out).NotTo(ContainSubstring("[1/"))
	})

	It("is halted when a VIP that answered stops, and undoes the step as told", func(ctx context.Context) {
		c.upgrade(ctx, "v1.15.14")
		follow("kubectl-install")
		tagged := Must(l.AddSubnet(lab.SubnetSpec{Name: "tagged", CIDR: "203.0.113.128/25,2001:db8:113::/64", Provider: underlay.Provider, VLAN: 30, EnableExternalLBAddress: true}))
		dual := l.GivenPods(Replicas("dual", lab.PodSpec{Subnet: tagged.Name}, l.Nodes[1])...)
		Must(l.Kubectl("annotate", "subnet", tagged.Name, apis.AnnotationEnabled+"=true"))
		l.GivenService("dual", "type: LoadBalancer, externalTrafficPolicy: Local, selector: {app: dual}, "+HTTPPort)
		announcement := Must(tagged.Announce("default", "dual", tagged.Pool(0), l.Nodes[1]))
		both := l.GivenService("both", "selector: {app: web}, "+HTTPPort)
		l.Await(From(l.Outside, Port80(tagged.Pool(0))).Reaches(dual...), From(client.Host, Port80(both)).Reaches(web...))
		move := c.startMove("migrate", "--probe")
		c.awaitOutput(ctx, move, "ENABLE_LB=false")

		By("losing two owners' rows while the controllers hang, and the frames to a backend")
		Must(l.NBCtl("acl-add", tagged.Name, "to-lport", "30000", "tcp.dst == 80", "drop"))
		DeferCleanup(l.NBCtl, "acl-del", tagged.Name, "to-lport", "30000", "tcp.dst == 80")
		controllers := kubelet.programs(controllerName)
		for _, controller := range controllers {
			Do(controller.Pause())
		}
		for _, row := range append(Must(l.Rows(ServiceOwner("both"))), Must(l.Rows(RuleOwner("moved")))...) {
			Must(l.NBCtl("destroy", "Load_Balancer", row.UUID))
		}
		c.restart(ctx, kubeOVNFlags{balancer: false, collect: true})
		Expect(move.Wait(2 * Patience)).To(Equal(1))
		_, halt, _ := strings.Cut(move.Log(), "Halted after step 5")
		for family := range both {
			Expect(halt).To(ContainSubstring("- Service/default/dual %s/TCP, from outside\n", netip.AddrPortFrom(tagged.Pool(0)[family], 80)))
			Expect(halt).To(ContainSubstring("- Service/default/both %s/TCP, from client.default\n", netip.AddrPortFrom(both[family], 80)))
		}
		Expect(halt).To(ContainSubstring("- SwitchLBRule/moved %s:80/TCP, from client.default\n", ruleVIP))
		Expect(halt).To(ContainSubstring("To undo that step:\n  kubectl ovnlb migrate --back --force\n"))
		Expect(halt).NotTo(Or(ContainSubstring("Service/default/web"), ContainSubstring("Service/default/shop"), ContainSubstring("[6/7]")))
		for _, bridge := range []string{"br-int", l.Provider(underlay.Provider).Bridge} {
			for _, node := range l.Nodes {
				Expect(node.OFCtl("dump-flows", bridge)).NotTo(ContainSubstring("cookie=0x6f766e6c70"), "a probe's flow is left on %s", node.Name)
			}
		}

		By("running the undo, which brings the rule back while the controllers still hang")
		// The played Kube-OVN serves no IPv6.
		Do(announcement.Withdraw())
		Must(l.Kubectl("delete", "service/both", "service/dual"))
		Expect(halt).To(ContainSubstring("%s --force\n", strings.TrimSpace(commandsOf("migrate-back")[0])), "the manual's command is the one that was printed")
		undo := c.startMove("migrate-back", "--force", "--probe")
		c.awaitOutput(ctx, undo, "ENABLE_LB=true")
		c.restart(ctx, kubeOVNFlags{balancer: true})
		served := From(client.Host, Port80(lab.Addrs{c.clusterIP, ruleVIP})).Reaches(web...)
		l.Await(served)
		for _, controller := range controllers {
			Do(controller.Resume())
		}
		c.awaitOutput(ctx, undo, "Kube-OVN balances the cluster")
		Expect(undo.Wait(Patience)).To(BeZero())
		Expect(ourRows()).To(BeEmpty())
		Verify(served, From(l.Outside, Port80(lab.Addrs{ingressIP()})).Reaches(shop...))
	})
}
