package proxy_test

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/e2e/kubelet"
	"github.com/ovnlb/ovnlb/test/lab"
)

// kubeProxy is as kubeadm makes it, but for the fields that no step reads.
const kubeProxy = `{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: kube-proxy, namespace: kube-system, labels: {k8s-app: kube-proxy}},
	spec: {selector: {matchLabels: {k8s-app: kube-proxy}}, template: {metadata: {labels: {k8s-app: kube-proxy}}, spec: {hostNetwork: true,
	containers: [{name: kube-proxy, image: kube-proxy, command: [/usr/local/bin/kube-proxy, --config=/var/lib/kube-proxy/config.conf]}]}}}}`

// kubeOVN is what the tool needs of its controller, once ovnlb balances the pods' traffic.
const kubeOVN = `{apiVersion: apps/v1, kind: Deployment, metadata: {name: kube-ovn-controller, namespace: kube-system},
	spec: {selector: {matchLabels: {app: kube-ovn-controller}}, template: {metadata: {labels: {app: kube-ovn-controller}},
	spec: {containers: [{name: kube-ovn-controller, image: "kube-ovn:v1.16.0", args: [--enable-lb=false]}]}}}}`

// tool returns what kubectl ovnlb prints, and then its exit status.
func tool(args ...string) string {
	GinkgoHelper()
	argv := append([]string{"-c", `"$@" 2>&1; echo "exit $?"`, "sh", Must(lab.Binary("kubectl-ovnlb"))}, args...)
	out := Must(l.Run("/bin/sh", argv...))
	GinkgoWriter.Printf("$ kubectl ovnlb %s\n%s\n", strings.Join(args, " "), out)
	return out
}

func inSystem(args ...string) string {
	GinkgoHelper()
	return Must(l.Kubectl(append([]string{"--namespace=kube-system"}, args...)...))
}

func dropForwarded(node *lab.Node) {
	GinkgoHelper()
	iptables := Must(l.HostTool("iptables"))
	Must(node.Run(iptables, "-P", "FORWARD", "DROP"))
	DeferCleanup(node.Run, iptables, "-F", "FORWARD")
	DeferCleanup(node.Run, iptables, "-P", "FORWARD", "ACCEPT")
}

var _ = Describe("kubectl ovnlb", Ordered, ContinueOnFailure, func() {
	BeforeAll(func() {
		kubelet.Start(l.Lab).RunAgents()
		for _, node := range l.Nodes {
			kubelet.AddDaemonPod(l.Lab, node)
			kubelet.AddProxyPod(l.Lab, node)
		}
		l.Given(kubeProxy, kubeOVN)
		inSystem("create", "configmap", "ovnlb", "--from-literal=OVN_NB_ADDR="+l.NBAddr, "--from-literal=OVN_SB_ADDR="+l.SBAddr)
		for _, flag := range []string{lab.ReplaceKubeProxy, "--leader-elect=false"} {
			inSystem("patch", "deployment", "ovnlb-controller", "--type=json", fmt.Sprintf(`--patch=[{"op": "add", "path": "/spec/template/spec/containers/0/args/-", "value": %q}]`, flag))
		}
		inSystem("patch", "deployment", "ovnlb-controller", "--subresource=status", `--patch={"status": {"replicas": 1, "readyReplicas": 1}}`)
	})

	It("explain follows a host's connection and a node port, and agrees with the packets", func() {
		s := given(localNodePort, web1)
		requests := s.at(n1.IPs)
		l.Await(from(n3.Host, requests).Reaches(web1), from(n3.Host, Port80(s.clusterIPs)).Reaches(web1))
		Expect(tool("explain", "svc/"+s.name, "--from=host/node-3", "--protocol=TCP", "--probe")).To(
			And(HavePrefix("Connections are answered"), ContainSubstring("(cluster IP on the host, locality any): forwarded to 1 backend"), HaveSuffix("exit 0")))
		Expect(tool("explain", requests[0].To.String(), "--from=outside")).To(And(ContainSubstring("(node port on the host, locality local-only)"), HaveSuffix("exit 0")))
		Expect(tool("explain", s.at(n2.IPs)[0].To.String(), "--from=outside")).To(HavePrefix("Broken: the traffic policy is Local, and node-2 has no backend"))
		Expect(tool("explain", "svc/"+given("", tenant).name, "--from=host/node-3")).To(HavePrefix("Broken: hosts serve only the default VPC"))

		Do(n3.Proxy.Pause())
		DeferCleanup(n3.Proxy.Resume)
		s.use(twin)
		Verify(from(n3.Host, Port80(s.clusterIPs)).Reaches(web1))
		Expect(tool("explain", "svc/"+s.name, "--from=host/node-3")).To(HavePrefix("Broken: the nftables table of node-3 is not as it should be"))
	})

	It("doctor and explain know a FORWARD policy that drops, and their fix works", func() {
		s := given(nodePort, onHost)
		requests := s.at(lan.NodeIPs(n2))[:1]
		l.Await(from(l.Outside, requests).Reaches(onHost))
		Expect(tool("doctor")).To(MatchRegexp(`ok +node-proxy\nok +two-proxies\nok +forward-policy`))

		dropForwarded(n2)
		Verify(from(l.Outside, requests).IsDropped())
		Must(n3.NFT("add table inet firewall; add chain inet firewall through { type filter hook forward priority 0; policy drop; }"))
		DeferCleanup(n3.NFT, "delete table inet firewall")
		said := tool("doctor")
		Expect(said).To(And(MatchRegexp(`error +forward-policy: .*iptables' chain FORWARD .* node-2`), MatchRegexp(`forward-policy: .*table inet firewall .* node-3`)))
		Expect(tool("explain", netip.AddrPortFrom(n2.IPs.V4(), requests[0].To.Port()).String(), "--from=outside")).To(HavePrefix("Broken: the policy of iptables' chain FORWARD on node-2"))
		Expect(tool("migrate", "--kube-proxy", "--dry-run")).To(And(ContainSubstring("2 blockers"), HaveSuffix("exit 1")))

		const forIPTables, forNFT = "-I FORWARD -m connmark --mark 0x10/0x10 -j ACCEPT", "ct mark & 0x10 != 0 accept"
		Expect(said).To(And(ContainSubstring("iptables "+forIPTables), ContainSubstring(forNFT)))
		Must(n2.Run("iptables", strings.Fields(forIPTables)...))
		Must(n3.NFT("add rule inet firewall through " + forNFT))
		Verify(from(l.Outside, requests).Reaches(onHost), from(l.Outside, s.at(lan.NodeIPs(n3))).Reaches(onHost))
		Expect(tool("doctor")).To(MatchRegexp(`ok +forward-policy`))
	})

	It("check proves the hosts' paths, and fails where a table is stale", func() {
		out := tool("check")
		for _, name := range []string{"host-to-service", "node-port", "node-port-local"} {
			Expect(out).To(MatchRegexp(`(?m)^%s +IPv4 +passed.*\n(.*\n)*%[1]s +IPv6 +passed`, name))
		}
		Do(n2.Proxy.Pause())
		DeferCleanup(n2.Proxy.Resume)
		Expect(tool("check", "--nodes=node-2", "--timeout=3s")).To(And(MatchRegexp(`(?m)^node-port +IPv4 +failed`), HaveSuffix("exit 1")))
	})

	for _, mode := range []lab.KubeProxyMode{lab.NFTables, lab.IPTables} {
		It(fmt.Sprintf("migrate moves to kube-proxy in %s mode and off it again, and loses no connection", mode), LongIf(mode != lab.IPTables), func(ctx context.Context) {
			s := given(nodePort, web1, web2)
			// Each step of a move reads every node, which is slow on a busy machine.
			SetDefaultEventuallyTimeout(4 * Patience)
			DeferCleanup(SetDefaultEventuallyTimeout, lab.Stretch(Patience))
			occupyGenevePort(web1, web2)
			traffic := l.NewTraffic()
			// In nftables mode, kube-proxy has node ports only on a node's own address.
			for host, requests := range map[*lab.Host]Requests{n3.Host: everyWay(s.clusterIPs), l.Remote: s.at(n1.IPs), client.Host: s.at(n2.IPs)} {
				l.Await(From(host, requests).Reaches(web1, web2))
				traffic.Add(host, requests, web1, web2)
			}
			_, healthPort, err := l.NodePorts("default", given(localBalancer, web1).name)
			Do(err)
			moveToKubeProxy(mode)
			traffic.ExpectNoLoss()
			Eventually(l.Remote.Get, Patience).WithArguments(fmt.Sprintf("http://%s:%d/", n1.IPs.V4(), healthPort)).Should(HaveField("Status", 200))
			// These connections are kube-proxy's.
			traffic.Add(n2.Host, Port80(s.clusterIPs), web1, web2)
			gone := given("", twin)
			l.Await(from(n3.Host, Port80(gone.clusterIPs)).Reaches(twin))
			moveOffKubeProxy(ctx, mode, func(*lab.Process) {
				Do(l.Kube.CoreV1().Services("default").Delete(ctx, gone.name, metav1.DeleteOptions{}))
			})
			traffic.ExpectNoLoss()
			Verify(from(n3.Host, Port80(gone.clusterIPs)).Misses(twin))
			Expect(tool("doctor")).To(MatchRegexp(`ok +two-proxies`))
			Eventually(l.Outside.Get).WithArguments("http://" + lan.NodeIPs(n1).V4().String() + ":10256/healthz").Should(HaveField("Status", 200))
			AddReportEntry("requests answered, with no connection lost", traffic.Total())
		})
	}

	It("migrate moves to kube-proxy in IPVS mode and off it again, and waits for the connections that depend on it", Label("ipvs"), func(ctx context.Context) {
		if !lab.InKernel() {
			Skip("needs the guest's kernel: make test-long")
		}
		s := given(nodePort, web1)
		SetDefaultEventuallyTimeout(lab.Stretch(4 * Patience))
		DeferCleanup(SetDefaultEventuallyTimeout, lab.Stretch(Patience))
		clients := map[*lab.Host]Requests{n3.Host: Port80(s.clusterIPs), l.Remote: s.at(n1.IPs)}
		open := func() (conns []*lab.Conn) {
			for host, requests := range clients {
				l.Await(From(host, requests).Briefly().Reaches(web1))
				for _, request := range requests {
					if request.Protocol == lab.TCP {
						conns = append(conns, Must(host.Open(request.Within(lab.Stretch(Patience)))))
					}
				}
			}
			return conns
		}
		answered := HaveEach(WithTransform((*lab.Conn).Ask, HaveField("Server", web1.Name)))

		before := open()
		moveToKubeProxy(lab.IPVS)
		throughIPVS := open()
		Expect(before).To(answered)

		var afterwards []*lab.Conn
		moveOffKubeProxy(ctx, lab.IPVS, func(move *lab.Process) {
			Eventually(move.Log).Should(ContainSubstring("The next step would reset them"))
			afterwards = open()
			Expect(throughIPVS).To(answered)
			for _, conn := range throughIPVS {
				Do(conn.Close())
			}
		})
		Expect(slices.Concat(before, afterwards, open())).To(answered)
		Expect(tool("doctor")).To(MatchRegexp(`ok +two-proxies`))
	})
})

const genevePort = 6081

// occupyGenevePort keeps kube-proxy from masquerading a UDP client to that port, as it otherwise does to one in 64,512.
// The userspace datapath takes the answers to it for a tunnel's packets.
func occupyGenevePort(backends ...*lab.Pod) {
	GinkgoHelper()
	for _, node := range l.Nodes {
		for _, pod := range backends {
			for _, ip := range pod.IPs {
				request := lab.To(lab.UDP, ip, 80)
				request.FromPort = genevePort
				DeferCleanup(Must(node.Stream(request, 200*time.Millisecond)).Close)
			}
		}
	}
}

func startMove(args ...string) *lab.Process {
	GinkgoHelper()
	used++
	argv := slices.Concat([]string{Must(lab.Binary("kubectl-ovnlb")), "migrate", "--kube-proxy", "--yes", "--probe=false"}, args)
	move := Must(l.Spawn(fmt.Sprint("migrate-", used), nil, argv...))
	DeferCleanup(func() {
		GinkgoWriter.Println(move.Log())
		Do(move.Kill())
	})
	return move
}

// obey runs the kubectl command that a move has printed.
func obey(move *lab.Process) {
	GinkgoHelper()
	Eventually(move.Log).Should(MatchRegexp(`>> kubectl .*\n`))
	_, command, _ := strings.Cut(move.Log(), ">> kubectl ")
	command, _, _ = strings.Cut(command, "\n")
	Must(l.Run("/bin/sh", "-c", "kubectl "+command))
}

func selectorOfKubeProxy() string {
	return inSystem("get", "daemonset/kube-proxy", "--output=jsonpath={.spec.template.spec.nodeSelector}")
}

// moveToKubeProxy plays the operator, the DaemonSet controller and the kubelets.
func moveToKubeProxy(mode lab.KubeProxyMode) {
	GinkgoHelper()
	move := startMove("--back")
	obey(move)
	Expect(selectorOfKubeProxy()).To(BeEmpty())
	Expect(move.Log()).NotTo(ContainSubstring("[2/4]"))
	Do(l.StartKubeProxies(mode))

	Eventually(inSystem).WithArguments("get", "daemonset/ovnlb-proxy", "--output=jsonpath={.spec.template.spec.containers[0].lifecycle.postStart.exec.command}").
		Should(Equal(`["ovnlb-daemon","proxy","cleanup","--yes"]`))
	Expect(tool("doctor")).To(MatchRegexp(`warning +two-proxies: kube-proxy runs beside ovnlb's proxy on node node-1, node-2, node-3`))
	for _, node := range l.Nodes {
		Do(node.Proxy.Stop())
		Must(node.RunProxy("cleanup", "--yes"))
	}
	inSystem("patch", "daemonset/ovnlb-proxy", "--subresource=status", `--patch={"status": {"observedGeneration": 1000}}`)
	Eventually(move.Log).Should(ContainSubstring("--set kubeProxyReplacement=false"))
	inSystem("delete", "daemonset,pods", "--selector=app.kubernetes.io/component=proxy", "--force")
	Eventually(move.Log).Should(ContainSubstring("kube-proxy serves the hosts"))
	Expect(move.Wait(Patience)).To(BeZero())
}

// moveOffKubeProxy calls whileStopped when kube-proxy has stopped, and its rules are still there.
func moveOffKubeProxy(ctx context.Context, mode lab.KubeProxyMode, whileStopped func(move *lab.Process)) {
	GinkgoHelper()
	move := startMove()
	Eventually(move.Log).Should(ContainSubstring("--set kubeProxyReplacement=true"))
	Do(l.ApplyFile(lab.RepoPath("yamls", "proxy.yaml")))
	Do(l.StartProxies(lab.ProgramOptions{}))
	for _, node := range l.Nodes {
		kubelet.AddProxyPod(l.Lab, node)
	}
	obey(move)
	Expect(selectorOfKubeProxy()).To(ContainSubstring("ovnlb.io/kube-proxy"))
	for _, node := range l.Nodes {
		Do(node.KubeProxy.Stop())
	}
	whileStopped(move)
	Expect(tool("doctor")).To(MatchRegexp(`error +two-proxies: kube-proxy has left its rules on node node-1, node-2, node-3`))

	Eventually(func() string {
		runCleanupPods(ctx, mode)
		return move.Log()
	}).WithPolling(250 * time.Millisecond).Should(ContainSubstring("ovnlb serves the hosts"))
	Expect(move.Wait(Patience)).To(BeZero())
	Expect(inSystem("get", "pods", "--output=name")).NotTo(ContainSubstring("kube-proxy"))
}

func runCleanupPods(ctx context.Context, mode lab.KubeProxyMode) {
	GinkgoHelper()
	pods := l.Kube.CoreV1().Pods(metav1.NamespaceSystem)
	for _, pod := range Must(pods.List(ctx, metav1.ListOptions{FieldSelector: "status.phase=Pending"})).Items {
		if container := pod.Spec.Containers[0]; container.Image == "kube-proxy" {
			node := l.Nodes[slices.IndexFunc(l.Nodes, func(n *lab.Node) bool { return n.Name == pod.Spec.NodeName })]
			pod.Status.Phase = corev1.PodSucceeded
			// After IPVS mode it fails, since it first tries to remove chains that it is still using.
			if _, err := node.Run(container.Command[0], container.Command[1:]...); err != nil {
				Expect(mode).To(Equal(lab.IPVS), "kube-proxy --cleanup: %v", err)
				pod.Status.Phase = corev1.PodFailed
			}
			Must(pods.UpdateStatus(ctx, &pod, metav1.UpdateOptions{}))
		}
	}
}
