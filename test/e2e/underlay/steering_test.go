package underlay_test

import (
	"fmt"
	"slices"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

var _ = Describe("A MetalLB address", func() {
	InBothModes(func(mode, _ string) {
		BeforeEach(func() { steerIn(mode) })

		expectFailover := func(networks ...*network) {
			GinkgoHelper()
			var announcements []*lab.Announcement
			for _, n := range networks {
				announcements = append(announcements, n.expose(n1, ""))
			}
			servedBy := func(pod int) (checks []Check) {
				for i, n := range networks {
					checks = append(checks, n.serves(announcements[i], n.pods[pod]))
				}
				return checks
			}
			l.Await(servedBy(0)...)
			for i, n := range networks {
				n.awaitGuards(announcements[i])
			}
			Do(l.Sync())
			l.StopController()
			for _, a := range announcements {
				Do(a.MoveTo(n2))
			}
			Verify(servedBy(1)...)
		}

		It("is served on tagged VLANs, with exchanged link names and with a logical gateway, and fails over while the controller is down", func() {
			expectFailover(u2o, tagged, swapped, gateway)
			Expect(l.Kubectl("get", "subnet", gateway.Name, `-o=jsonpath={.metadata.annotations.ovnlb\.io/router-mac}`)).To(Equal(gateway.RouterMAC.String()))
		})

		It("is served likewise on a tagged VLAN with no router port", func() {
			expectFailover(plain)
		})

		It("keeps open connections while the announcing node's only backend is unready, and after it has left", func() {
			if lab.HasMetalLB() {
				Skip("a real MetalLB would move the address")
			}
			for _, n := range []*network{u2o, plain} {
				a, pod := n.expose(n1, ""), n.pods[0]
				l.Await(n.serves(a, pod))
				open := Hold(l.Outside, Port80(a.IPs).As(n.Outside))
				DeferCleanup(pod.SetReady, true)
				Do(pod.SetReady(false))
				l.Await(From(l.Outside, Port80(a.IPs).As(n.Outside)).IsDropped())
				Expect(open).To(BeAnsweredBy(pod))

				l.Given(balancer(n.Name, "nobody", "Local", ""))
				l.AwaitAddresses(ServiceOwner(n.Name), slices.Concat(a.IPs, Must(l.ClusterIPs("default", n.Name))))
				Expect(open).To(BeAnsweredBy(pod))
			}
		})

		It("keeps a busy connection across a restart of ovn-controller", func() {
			for _, n := range []*network{u2o, plain} {
				a, pod := n.expose(n1, ""), n.pods[0]
				l.Await(n.serves(a, pod))
				l.ExpectToOutlastRestart(n1, Hold(l.Outside, Port80(a.IPs).As(n.Outside)), pod)
			}
		})

		It("leaves ovn-monitor-all alone where an administrator has turned it off, and sets it again once that is undone", func() {
			setting := func() (string, error) { return n1.VSCtl("get", "Open_vSwitch", ".", "external_ids:ovn-monitor-all") }
			Must(n1.VSCtl("set", "Open_vSwitch", ".", "external_ids:ovn-monitor-all=false"))
			l.Await(u2o.serves(u2o.expose(n1, ""), u2o.pods[0]))
			Expect(setting()).To(ContainSubstring("false"))
			Must(n1.VSCtl("remove", "Open_vSwitch", ".", "external_ids", "ovn-monitor-all"))
			Eventually(setting).Should(ContainSubstring("true"))
			Expect(n1.VSCtl("get", "Open_vSwitch", ".", "external_ids")).To(ContainSubstring(`ovnlb-set-monitor-all="true"`))
		})

		It("is served on a plain underlay that is also a VPC's external Subnet", func() {
			Do(l.AddVPC("neighbour"))
			Must(plain.AddGateway("neighbour", n3))
			DeferCleanup(l.NBCtl, "lsp-del", plain.Name+"-neighbour", "--", "lrp-del", "neighbour-"+plain.Name)
			l.Await(plain.serves(plain.expose(n1, ""), plain.pods[0]))
		})

		It("keeps working as other Services come and go", func() {
			var checks []Check
			for i := range 3 {
				name := fmt.Sprint("own-", i)
				pods := l.GivenPods(Replicas(name, lab.PodSpec{Subnet: u2o.Name}, l.Nodes[i], l.Nodes[(i+1)%3])...)
				l.Given(balancer(name, name, "Local", ""))
				checks = append(checks, u2o.serves(u2o.announce(name, l.Nodes[i]), pods[0]))
				l.Await(checks[i])
				Verify(checks[:i]...)
			}
			Do(l.Delete(balancer("own-2", "own-2", "Local", "")))
			l.AwaitNoRows(ServiceOwner("own-2"))
			Do(l.Sync())
			Verify(checks[:2]...)
		})

		It("stays with the announcing node's draining backend until that stops serving", func() {
			pods := l.GivenPods(Replicas("drain", lab.PodSpec{Subnet: u2o.Name}, n1, n2)...)
			l.Given(balancer("drain", "drain", "Local", ""))
			a, clusterIPs := u2o.announce("drain", n1), Port80(Must(l.ClusterIPs("default", "drain")))
			l.Await(u2o.serves(a, pods[0]), From(overlay[0].Host, clusterIPs).Reaches(pods...))
			held := Must(l.Outside.Open(Port80(a.IPs)[0]))
			DeferCleanup(held.Close)

			Do(pods[0].Terminate())
			l.Await(From(overlay[0].Host, clusterIPs).Reaches(pods[1]))
			l.Await(u2o.serves(a, pods[0]), From(overlay[2].Host, Port80(a.IPs)).Reaches(pods[1]))
			Expect(held.Ask()).To(HaveField("Server", pods[0].Name))

			Do(pods[0].SetReady(false))
			l.Await(From(l.Outside, Port80(a.IPs)).IsDropped())
			Do(a.MoveTo(n2))
			l.Await(u2o.serves(a, pods[1]))
		})

		It("goes through the host under externalTrafficPolicy: Cluster, and can be switched either way", func() {
			a := tagged.expose(n1, "")
			l.Await(tagged.serves(a, tagged.pods[0]))
			l.Given(balancer(tagged.Name, tagged.Name, "Cluster", ""))
			l.Await(From(l.Outside, AllProtocols(a.IPs)).AnsweredBy(lab.HostName(n1)))
			l.AwaitAddresses(ServiceOwner(tagged.Name), Must(l.ClusterIPs("default", tagged.Name)), tagged.pods...)
			Do(a.MoveTo(n3))
			l.Await(From(l.Outside, AllProtocols(a.IPs)).AnsweredBy(lab.HostName(n3)))

			Do(a.MoveTo(n2))
			l.Given(balancer(tagged.Name, tagged.Name, "Local", ""))
			l.Await(tagged.serves(a, tagged.pods[1]))
		})
	})

	Context("on the bridge", func() {
		BeforeEach(steer)

		It("follows a patch port that comes late and changes its number, and a new U2O MAC", func() {
			l.Given(balancer("late", "late", "Local", ""))
			a := swapped.announce("late", n3)
			swapped.awaitGuards(a)
			pod := l.GivenPods(Replicas("late", lab.PodSpec{Subnet: swapped.Name}, n3)...)[0]
			l.Await(swapped.serves(a, pod))

			Must(n3.VSCtl("set", "Interface", swapped.PatchPort(), "ofport_request=4000"))
			Eventually(swapped.flowsFor).WithArguments(n3, a.IPs.V4()).Should(ContainElement(HaveSuffix("output:4000")))
			l.Await(swapped.serves(a, pod))

			Do(swapped.SetU2O(true))
			Eventually(swapped.flowsFor).WithArguments(n3, a.IPs.V4()).Should(ContainElement(ContainSubstring(swapped.RouterMAC.String())))
			l.Await(swapped.serves(a, pod))
		})

		It("keeps its flows under a real kube-ovn-daemon, which parses and rewrites them", func() {
			if !lab.HasKubeOVNDaemon() {
				Skip("needs a real kube-ovn-daemon (set " + lab.KubeOVNDaemonEnv + ")")
			}
			tagged.annotate(marker, "true")
			// n3 has only an overlay backend, and so has the flows that pass frames to the host.
			l.GivenPods(Replicas(tagged.Name, lab.PodSpec{}, n1, n2, n3)[2])
			var checks []Check
			for _, n := range []*network{u2o, tagged} {
				a := n.expose(n1, only(n.Outside))
				checks = append(checks, n.serves(a, n.pods[0]))
				l.Await(checks...)
				n.awaitGuards(a)
			}
			Eventually(n3.Flows).WithArguments(l.Provider(tagged.Provider).Bridge).Should(ContainElement(MatchRegexp("tp_dst=80 .*strip_vlan")))
			for _, node := range []*lab.Node{n1, n3} {
				expectFlowsKept(node, l.Provider(tagged.Provider).Bridge)
			}
			Verify(checks...)
		})

		It("is left to the host, with an Event, if the backends are elsewhere or the Subnet opts out", func() {
			l.Given(balancer("elsewhere", "overlay", "Local", ""))
			elsewhere, optedOut := u2o.announce("elsewhere", n1), tagged.expose(n1, "")
			l.Await(tagged.serves(optedOut, tagged.pods[0]))
			tagged.annotate("ovnlb.io/enabled", "false")
			l.Await(From(l.Outside, Port80(slices.Concat(elsewhere.IPs, optedOut.IPs))).AnsweredBy(lab.HostName(n1)))
			l.AwaitEvent(ServiceOwner("elsewhere"), "NotSteered", "no backend is in its Subnet u2o")
			l.AwaitEvent(ServiceOwner(tagged.Name), "NotSteered", "opted out")
		})
	})
})

// expectFlowsKept restarts a node's kube-ovn-daemon, which exits if it cannot parse a flow, and waits for it to rewrite the bridge.
func expectFlowsKept(node *lab.Node, bridge string) {
	GinkgoHelper()
	// Ours must not mend what it does.
	DeferCleanup(node.Daemon.Resume)
	Do(node.Daemon.Pause())
	before := Must(node.Flows(bridge))
	// It deletes flows with this cookie, which shows that it has been there.
	Must(node.OFCtl("add-flow", bridge, "cookie=0x1000,priority=10000,ip,nw_dst=203.0.113.250,actions=drop"))
	Do(node.KubeOVNDaemon.Restart())
	Eventually(node.OFCtl).WithArguments("dump-flows", bridge).WithTimeout(time.Minute).ShouldNot(ContainSubstring("203.0.113.250"))
	Expect(node.Flows(bridge)).To(ConsistOf(before))
}
