package install_test

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"net/netip"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/doctor"
	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

var (
	gapServices = flag.Int("gap-services", 0, "how many more Services exist while the gap is measured")
	gapRounds   = flag.Int("gap-rounds", 1, "how often the gap is measured")
)

const tcpAndUDP = "ports: [{name: http, port: 80, protocol: TCP}, {name: udp, port: 80, protocol: UDP}]"

var (
	ruleVIP  = netip.MustParseAddr("203.0.113.20")
	underlay *lab.Subnet
	// shop is behind a MetalLB address.
	shop []*lab.Pod
	// tenant is in a VPC that has a gateway on the underlay. portal is there, and portalIP is its OvnEip.
	tenant   *lab.Subnet
	portal   []*lab.Pod
	portalIP netip.Addr
)

func ingressIP() netip.Addr { return underlay.Pool(0).V4() }

// migration is one that Kube-OVN balances, to begin with.
type migration struct {
	kubeOVN
	clusterIP netip.Addr
	// optedOut is a pod in a Subnet that is not to be balanced.
	optedOut *lab.Pod
}

func migrationSpecs() {
	var c migration
	BeforeAll(func(ctx context.Context) { c.setUp(ctx) })
	if *repeatedMoves > 0 {
		repeatedMoveSpec(&c)
		return
	}
	preflightSpecs(&c)

	It("is stopped by a rule that ovnlb would refuse, and not by what the move fixes", func() {
		l.Given(Rule("typo", "vip: 203.0.113.300, selector: ['app:web'], "+HTTPPort))
		out, err := shell("kubectl ovnlb migrate --yes")
		Expect(err).To(MatchError(ContainSubstring("exit status 1")))
		Expect(out).To(MatchRegexp(`Preflight: 1 blocker.\n  Blocker: SwitchLBRule/typo: spec.vip.*\n(  Will change.*\n)*  Fixed by migrating: no controller leads`))
		Expect(l.Kubectl("get", "subnet", "opted-out", "--output=yaml")).NotTo(ContainSubstring(apis.AnnotationEnabled))
	})

	for i, version := range []string{"v1.15.14", "v1.14.41", "v1.17.0"} {
		It("moves to ovnlb and back by the steps for "+version+", and loses no connection", func(ctx context.Context) {
			c.upgrade(ctx, version)
			if c.is("v1.17") {
				c.addRouterRule(ctx)
			}
			generated := generatedObjects(ctx, (*unstructured.Unstructured).GetUID)
			there := c.steadyTraffic()
			c.moveToOvnlb(ctx, there)

			// Kube-OVN stamps enableLb=false on a Subnet that is made now, and so does the lab.
			stamped := Must(l.AddSubnet(lab.SubnetSpec{Name: fmt.Sprint("stamped-", i), CIDR: fmt.Sprintf("10.%d.0.0/24", 30+i)}))
			Eventually(l.NBCtl).WithArguments("get", "Logical_Switch", stamped.Name, "load_balancer_group").ShouldNot(Equal("[]"))
			there.ExpectNoLoss()
			// A node of the lab can lose a packet while it gains a port.
			there.Stop()
			late := Must(l.AddPod(lab.PodSpec{Name: stamped.Name, Subnet: stamped.Name, Node: l.Nodes[2]}))
			l.Await(From(late.Host, Port80(lab.Addrs{c.clusterIP})).Reaches(web...))

			back := c.steadyTraffic()
			back.Add(late.Host, Port80(lab.Addrs{c.clusterIP}), web...)
			c.moveBack(ctx, back)
			Expect(generatedObjects(ctx, (*unstructured.Unstructured).GetUID)).To(Equal(generated), "the rule's Service and the probe Vip were replaced")
			AddReportEntry("requests answered, with no connection lost", there.Total()+back.Total())
		})
	}

	It("sees a gap, and a repair, when a start of kube-ovn-controller deletes the rows", func(ctx context.Context) {
		// Kube-OVN does not balance external IPs, so its rows cannot hide the gap.
		external := IPs("203.0.113.21")
		manifests := []string{Service("only-ours", "selector: {app: web}, externalIPs: [203.0.113.21], "+tcpAndUDP)}
		for i := range *gapServices {
			manifests = append(manifests, fmt.Sprintf("{apiVersion: v1, kind: Service, metadata: {name: more-%d}, spec: {ipFamilies: [IPv6], selector: {app: web}, %s}}", i, HTTPPort))
		}
		l.Given(manifests...)
		c.upgrade(ctx, "v1.15.14")
		follow("kubectl-install")
		served := From(client.Host, Port80(external, lab.UDP)).Reaches(web...)
		l.Await(served)
		Eventually(ourRows).Should(ContainElement(HavePrefix("ovnlb/SwitchLBRule/moved/tcp")))
		Eventually(valueOf).WithArguments(kubelet.leader(), "ovnlb_queue_depth").Should(BeZero())
		rows := ourRows()
		for range *gapRounds {
			before := Must(l.Rows(ServiceOwner("only-ours")))
			gap := l.GapDuring(client.Host, lab.To(lab.UDP, external[0], 80), func() {
				c.restart(ctx, kubeOVNFlags{balancer: true, collect: true})
				Eventually(ourRows).Should(Equal(rows))
				l.Await(served)
			})
			Expect(Must(l.Rows(ServiceOwner("only-ours")))[0].UUID).NotTo(Equal(before[0].UUID), "the row was not deleted")
			AddReportEntry("gap", gap.Round(10*time.Millisecond))
		}
	})

	haltSpec(&c)
}

// addRouterRule gives the cluster a RouterLBRule until the spec ends. No release before v1.17 has them.
func (c *migration) addRouterRule(ctx context.Context) {
	GinkgoHelper()
	DeferCleanup(func() {
		c.routerRule = false
		Must(l.Kubectl("delete", "--ignore-not-found", "service/rlr-portal"))
		Must(l.NBCtl("--if-exists", "lb-del", "routerlbrule:default/portal:tcp:external"))
	})
	spec := "ovnEip: portal, vpc: tenant, selector: ['app:portal'], ports: [{name: http, port: 80, targetPort: 80, protocol: TCP}]"
	l.Given(strings.Replace(Rule("portal", spec), "SwitchLBRule", "RouterLBRule", 1))
	c.routerRule = true
	if !lab.HasKubeOVN() {
		c.restart(ctx, c.flags)
	}
	Eventually(l.Kubectl).WithArguments("get", "endpointslices", "--selector=kubernetes.io/service-name=rlr-portal").Should(ContainSubstring(portal[0].IPs.V4().String()))
	l.Await(From(l.Outside, Port80(lab.Addrs{portalIP})).Reaches(portal...))
}

func (c *migration) setUp(ctx context.Context) {
	underlay = Must(l.AddSubnet(lab.SubnetSpec{Name: "underlay", CIDR: "198.51.100.0/24", Provider: "provider", U2O: *repeatedMoves == 0, EnableExternalLBAddress: true}))
	tenant = Must(l.AddSubnet(lab.SubnetSpec{Name: "tenant-net", VPC: "tenant", CIDR: "10.21.0.0/24"}))
	Must(underlay.AddGateway(tenant.VPC, l.Nodes[0]))
	portalIP = Must(underlay.AddEIP("portal")).V4()
	portal = Must(l.AddPods(Replicas("portal", lab.PodSpec{Subnet: tenant.Name}, l.Nodes[1])...))
	Must(l.AddSubnet(lab.SubnetSpec{Name: "opted-out", CIDR: "10.20.0.0/24"}))
	// One backend, on the announcing node, needs no prefer_local_backend.
	pods := Must(l.AddPods(append(Replicas("shop", lab.PodSpec{Subnet: underlay.Name}, l.Nodes[0]), lab.PodSpec{Name: "opted-out", Subnet: "opted-out", Node: l.Nodes[2]})...))
	shop, c.optedOut = pods[:1], pods[1]
	// The specs before these end with rows in the database, as an uninstall alone does.
	Must(shell("kubectl ovnlb cleanup --yes"))
	for _, name := range []string{lab.DefaultSubnet, underlay.Name, tenant.Name} {
		Must(l.Kubectl("patch", "subnet", name, "--type=merge", "--patch", `{"spec": {"enableLb": true}}`))
	}
	Do(l.Apply(strings.Join([]string{
		"{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {selector: {app: web}, " + tcpAndUDP + "}}",
		"{apiVersion: v1, kind: Service, metadata: {name: shop}, spec: {type: LoadBalancer, externalTrafficPolicy: Local, selector: {app: shop}, " + tcpAndUDP + "}}",
		Rule("moved", fmt.Sprintf("vip: %s, namespace: default, selector: ['app:web'], ports: [{name: http, port: 80, targetPort: 80, protocol: TCP}]", ruleVIP)),
	}, "\n---\n")))
	c.clusterIP = Must(l.ClusterIPs("default", "web")).V4()
	Must(underlay.Announce("default", "shop", lab.Addrs{ingressIP()}, l.Nodes[0]))

	c.version = "v1.15.14"
	c.restart(ctx, kubeOVNFlags{balancer: true, collect: true})
	DeferCleanup(c.stop)
	c.awaitRows()
	Must(l.Kubectl("label", "service/shop", "updated=yes"))
	c.awaitFlows(ctx)
	l.Await(
		From(client.Host, Port80(lab.Addrs{c.clusterIP, ruleVIP})).Reaches(web...),
		From(l.Outside, Port80(lab.Addrs{ingressIP()}, lab.TCP, lab.UDP)).Reaches(shop...),
		c.optOutHolds())
}

func (c *migration) steadyTraffic() *Traffic {
	GinkgoHelper()
	t := l.NewTraffic()
	t.Add(client.Host, append(Port80(lab.Addrs{c.clusterIP}, lab.TCP, lab.UDP), lab.To(lab.TCP, ruleVIP, 80)), web...)
	t.Add(l.Outside, Port80(lab.Addrs{ingressIP()}, lab.TCP, lab.UDP), shop...)
	if c.routerRule {
		t.Add(l.Outside, Port80(lab.Addrs{portalIP}), portal...)
	}
	return t
}

// upgrade changes the version that the played controller acts as.
func (c *migration) upgrade(ctx context.Context, version string) {
	GinkgoHelper()
	if c.version == version {
		return
	}
	if lab.HasKubeOVN() && version == "v1.14.41" {
		Skip("the steps for v1.14 are for a controller that does not mark its rows")
	}
	c.version = version
	for _, row := range Must(l.Rows("")) {
		if !lab.HasKubeOVN() {
			Must(l.NBCtl("destroy", "Load_Balancer", row.UUID))
		}
	}
	nameRowsInStatus(ctx, "", "")
	c.restart(ctx, kubeOVNFlags{balancer: true, collect: true})
	c.awaitRows()
	Do(l.Sync())
}

// startMove runs one of the manual's two commands.
func (c *migration) startMove(step string, flags ...string) *lab.Process {
	GinkgoHelper()
	// Probes take time, so only the move with the most kinds of VIP has them.
	if !c.routerRule {
		flags = append([]string{"--probe=false"}, flags...)
	}
	moves++
	p := Must(l.Spawn(fmt.Sprint("migrate-", moves), nil, "/bin/sh", "-c", "exec "+strings.TrimSpace(commandsOf(step)[0])+" --yes "+strings.Join(flags, " ")))
	DeferCleanup(func() {
		GinkgoWriter.Println(p.Log())
		Do(p.Kill())
	})
	return p
}

var moves int

// longestMove allows for all of a move's steps, each of which probes the VIPs.
const longestMove = 7 * Patience

// awaitOutput plays the kubelet and kube-ovn-cni until a move has printed something.
func (c *migration) awaitOutput(ctx context.Context, move *lab.Process, text string) {
	GinkgoHelper()
	var played *string
	Eventually(func() string {
		kubelet.sync()
		c.noticeUpdates(ctx)
		// The flows follow the annotation alone, and writing them takes a dozen commands.
		if subnet := shopService(ctx).Annotations[annotationFromSubnet]; played == nil || *played != subnet {
			playCNI(ctx)
			played = &subnet
		}
		return move.Log()
	}, longestMove, 250*time.Millisecond).Should(ContainSubstring(text))
}

// collectionFlag is what the tool must ask for beside the balancer's switch, to keep a start from deleting ovnlb's rows.
func collectionFlag(deletes bool) string {
	if deletes {
		return " --set performance.GC_INTERVAL=0\n"
	}
	return "\n"
}

func (c *migration) moveToOvnlb(ctx context.Context, t *Traffic) {
	GinkgoHelper()
	pausesCollection := c.is("v1.14") || c.routerRule
	turnOff := "--set func.ENABLE_LB=false" + collectionFlag(pausesCollection)
	Expect(shell(commandsOf("preview")[0])).To(And(ContainSubstring("0 blockers"), ContainSubstring(turnOff), HaveSuffix("(dry run).")))
	Expect(ourRows()).To(BeEmpty())
	Expect(findings()).To(ContainElement(doctor.KubeOVNBalancer))
	move := c.startMove("migrate")
	c.awaitOutput(ctx, move, "--set image.repository=REPOSITORY --set preferLocal=true")
	follow("kubectl-install")
	c.awaitOutput(ctx, move, turnOff)
	c.awaitOvnlb()
	t.ExpectNoLoss()
	c.expectEveryVIPProbed(move)

	By("being interrupted, and serving side by side with no fight over the generated objects")
	Do(move.Kill())
	By("adopting the rule's Service, and leaving Kube-OVN's Vip alone")
	Eventually(generatedObjects[map[string]string]).WithArguments(ctx, (*unstructured.Unstructured).GetLabels).Should(
		HaveExactElements(HaveKeyWithValue(apis.LabelGenerated, "true"), Not(HaveKey(apis.LabelGenerated))))
	if c.is("v1.15") {
		c.restart(ctx, kubeOVNFlags{balancer: true, collect: true})
		c.awaitOvnlb()
		t.ExpectOnlyAFlush()
	}
	versions := generatedObjects(ctx, (*unstructured.Unstructured).GetResourceVersion)
	routerVersions := c.routerRuleVersions()
	move = c.startMove("migrate")
	c.awaitOutput(ctx, move, turnOff)
	Consistently(generatedObjects[string], time.Second, 200*time.Millisecond).WithArguments(ctx, (*unstructured.Unstructured).GetResourceVersion).Should(Equal(versions))
	Expect(c.routerRuleVersions()).To(Equal(routerVersions))
	if c.routerRule {
		Expect(routerVIPOfService()).To(Equal(portalIP.String()))
	}

	c.restart(ctx, kubeOVNFlags{balancer: false, collect: !pausesCollection})
	c.awaitOutput(ctx, move, "ovnlb balances the cluster")
	Expect(move.Wait(Patience)).To(BeZero())
	playCNI(ctx)
	t.ExpectOnlyAFlush()
	if c.routerRule {
		Expect(routerVIPOfService()).To(BeEmpty())
		c.restart(ctx, kubeOVNFlags{balancer: false, collect: true})
	}

	Expect(findings()).NotTo(ContainElement(BeElementOf(doctor.KubeOVNBalancer, doctor.KubeOVNLeftovers, doctor.InSync)))
	Expect(l.Rows("")).To(HaveEach(HaveField("Name", HavePrefix("ovnlb/"))))
	Expect(l.Kubectl("get", "vpc", lab.DefaultVPC, "--output=jsonpath={.status.tcpLoadBalancer}")).To(BeEmpty())
	Expect(l.Nodes[0].OFCtl("dump-flows", l.Provider(underlay.Provider).Bridge)).NotTo(ContainSubstring(kubeOVNCookie + ","))
	Verify(c.optOutHolds())
}

func (c *migration) moveBack(ctx context.Context, t *Traffic) {
	GinkgoHelper()
	var flags []string
	if !underlay.U2O {
		// The gateway on the underlay is a blocker, which does not hold for a Kube-OVN that writes the marker.
		flags = append(flags, "--force")
	}
	move := c.startMove("migrate-back", flags...)
	// On v1.14 the move to ovnlb has left collection off.
	c.awaitOutput(ctx, move, "--set func.ENABLE_LB=true"+collectionFlag(!c.is("v1.14")))
	t.ExpectNoLoss()
	c.expectEveryVIPProbed(move)
	c.restart(ctx, kubeOVNFlags{balancer: true, collect: false})
	c.awaitOutput(ctx, move, "Kube-OVN balances the cluster")
	Expect(move.Wait(Patience)).To(BeZero())
	t.ExpectOnlyAFlush()
	follow("kubectl-uninstall")
	Expect(ourRows()).To(BeEmpty())
	Expect(l.NBList("Load_Balancer_Group")).To(BeEmpty())
	for _, node := range l.Nodes {
		Expect(node.Flows(l.Provider(underlay.Provider).Bridge)).To(BeEmpty(), "on %s", node.Name)
	}

	c.restart(ctx, kubeOVNFlags{balancer: true, collect: true})
	if c.is("v1.15") {
		By("running it again, when all is done")
		Expect(shell("kubectl ovnlb migrate --back --yes --probe=false")).NotTo(ContainSubstring("waiting for"))
	}
	t.ExpectNoLoss()
	Verify(c.optOutHolds())
}

// expectEveryVIPProbed leaves out the cluster IP of shop, which the client cannot reach on a plain underlay.
func (c *migration) expectEveryVIPProbed(move *lab.Process) {
	GinkgoHelper()
	if !c.routerRule {
		Expect(move.Log()).To(ContainSubstring("No VIP is probed"))
		return
	}
	Expect(move.Log()).To(MatchRegexp(`Probing after each step: [3-9] of `))
	for _, vip := range []netip.Addr{c.clusterIP, ruleVIP, ingressIP(), portalIP} {
		Expect(move.Log()).NotTo(ContainSubstring(" %s:80/TCP, from", vip))
	}
}

// routerRuleVersions returns the resource versions of the RouterLBRule and its Service, once ovnlb has adopted that.
func (c *migration) routerRuleVersions() string {
	GinkgoHelper()
	if !c.routerRule {
		return ""
	}
	Eventually(l.Kubectl).WithArguments("get", "service/rlr-portal", "router-lb-rules.kubeovn.io/portal", "--output=yaml").
		Should(And(ContainSubstring(apis.LabelGenerated), ContainSubstring("default/rlr-portal"), ContainSubstring("reason: Passing")))
	return Must(l.Kubectl("get", "service/rlr-portal", "router-lb-rules.kubeovn.io/portal", "--output=jsonpath={.items[*].metadata.resourceVersion}"))
}

func (c *migration) optOutHolds() Check {
	return From(c.optedOut.Host, Port80(lab.Addrs{c.clusterIP})).Misses(web...)
}

func (c *migration) awaitOvnlb() {
	GinkgoHelper()
	l.AwaitAddresses(ServiceOwner("web"), lab.Addrs{c.clusterIP}, web...)
	l.AwaitAddresses(RuleOwner("moved"), lab.Addrs{ruleVIP}, web...)
	l.AwaitAddresses(ServiceOwner("shop"), append(Must(l.ClusterIPs("default", "shop")), ingressIP()), shop...)
	Eventually(l.Nodes[0].Flows).WithArguments(l.Provider(underlay.Provider).Bridge).Should(ContainElement(ContainSubstring("output:")))
}

// awaitRows waits until Kube-OVN's rows list the VIPs.
func (c *migration) awaitRows() {
	GinkgoHelper()
	await := func(service string, protocol corev1.Protocol, vip netip.Addr) {
		Eventually(l.NBCtl).WithArguments("get", "Load_Balancer", c.rowFor(service, protocol).name, "vips").Should(ContainSubstring(`"%s:80"`, vip))
	}
	await("slr-moved", lab.TCP, ruleVIP)
	for _, protocol := range []corev1.Protocol{lab.TCP, lab.UDP} {
		await("web", protocol, c.clusterIP)
		await("shop", protocol, ingressIP())
	}
}

// awaitFlows waits until Kube-OVN's daemons steer the MetalLB address.
func (c *migration) awaitFlows(ctx context.Context) {
	GinkgoHelper()
	c.noticeUpdates(ctx)
	Eventually(shopService).WithArguments(ctx).Should(HaveField("Annotations", HaveKey(annotationFromSubnet)))
	playCNI(ctx)
}

// findings returns the checks of `kubectl ovnlb doctor` that fail.
func findings() (checks []doctor.Check) {
	GinkgoHelper()
	var report struct{ Findings []doctor.Finding }
	Do(json.Unmarshal([]byte(Must(shell("kubectl ovnlb doctor --output=json || [ $? = 1 ]"))), &report))
	for _, finding := range report.Findings {
		checks = append(checks, finding.Check)
	}
	return checks
}

func ourRows() (names []string) {
	GinkgoHelper()
	for _, row := range Must(l.Rows("")) {
		if row.Owner() != "" {
			names = append(names, row.Name)
		}
	}
	return names
}

// generatedObjects returns something about the rule's Service, which both balancers use, and the Vip that Kube-OVN probes from.
func generatedObjects[T any](ctx context.Context, about func(*unstructured.Unstructured) T) []T {
	GinkgoHelper()
	return []T{
		about(Must(l.Dynamic.Resource(corev1.SchemeGroupVersion.WithResource("services")).Namespace("default").Get(ctx, "slr-moved", metav1.GetOptions{}))),
		about(Must(l.Dynamic.Resource(lab.Vips).Get(ctx, lab.DefaultSubnet, metav1.GetOptions{}))),
	}
}
