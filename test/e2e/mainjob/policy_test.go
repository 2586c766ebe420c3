package mainjob_test

import (
	"net/netip"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

const localPolicy = ", internalTrafficPolicy: Local"

func addHostNetworkBackends() []*lab.Pod {
	GinkgoHelper()
	labels, ports := map[string]string{"app": "agent"}, []lab.Port{{Protocol: lab.TCP, Number: 9100}}
	return l.GivenPods(
		lab.PodSpec{Name: "agent-1", Node: l.Nodes[0], Labels: labels, Ports: ports, HostNetwork: true},
		lab.PodSpec{Name: "agent-2", Node: l.Nodes[1], Labels: labels, Ports: ports, HostNetwork: true})
}

const agentSpec = "selector: {app: agent}, ports: [{port: 80, targetPort: 9100}]" + localPolicy

var _ = Describe("internalTrafficPolicy: Local", func() {
	for _, locality := range localities {
		Context("with --locality="+locality, func() {
			BeforeEach(func() {
				l.NeedLocalFirst(locality)
				preferLocal(locality)
			})

			It("reaches the node's own backends, and any where there is none", func() {
				for _, vip := range l.GivenService("local", "selector: {app: web}, "+allProtocols+localPolicy) {
					for _, protocol := range protocols {
						expectLocalFirst(lab.To(protocol, vip, 80), web)
					}
				}
			})

			It("follows a node's first backend as it comes and goes", func() {
				vip := l.GivenService("local", webHTTP+localPolicy).V4()
				expectServers(clients[2], http(vip), web...)
				newcomer := l.GivenPods(lab.PodSpec{Name: "web-3", Node: l.Nodes[2], Labels: map[string]string{"app": "web"}})[0]
				expectServers(clients[2], http(vip), newcomer)
				Expect(newcomer.Delete()).To(Succeed())
				expectServers(clients[2], http(vip), web...)
			})

			It("counts host-network backends as local", func() {
				agents := addHostNetworkBackends()
				for _, vip := range l.GivenService("agent", agentSpec) {
					expectLocalFirst(http(vip), agents)
				}
			})

			It("leaves another Service over the same pods evenly spread", func() {
				local, plain := l.GivenService("local", webHTTP+localPolicy), l.GivenService("plain", webHTTP)
				expectLocalFirst(http(local.V4()), web)
				awaitProgrammed(ServiceOwner("plain"), append(addressesOf(web), plain...)...)
				// These two have local backends, and so would show a preference.
				for _, client := range clients[:2] {
					counts := client.Sample(http(plain.V4()), 300).Counts()
					Expect(counts).To(HaveLen(len(web)))
					for _, pod := range web {
						// Six standard deviations either way.
						Expect(counts[pod.Name]).To(BeNumerically("~", 100, 55), "from %s: %v", client.Name, counts)
					}
				}
			})

			It("ends when the policy is set back to Cluster, and leaves no mapping or template", func() {
				vips := l.GivenService("reverted", webHTTP+localPolicy)
				expectLocalFirst(http(vips.V4()), web)

				l.Given(Service("reverted", webHTTP+", internalTrafficPolicy: Cluster"))
				for _, client := range clients {
					expectServers(client, http(vips.V4()), web...)
				}
				expectServers(clients[1], http(vips.V6()), web...)
				Expect(l.Rows(ServiceOwner("reverted"))).To(HaveEach(HaveField("IPPortMappings", BeEmpty())))
				Expect(l.Rows(ServiceOwner("reverted"))).To(HaveEach(HaveField("Options", Not(HaveKey("template")))))
			})
		})
	}

	It("survives one owner's keys going and another's coming while an ovn-controller is busy", func() {
		preferLocal(Template)
		expectLocalFirst(http(l.GivenService("before", webHTTP+localPolicy).V4()), web)
		rows := func() string {
			return Must(l.NBCtl("--bare", "--columns=_uuid", "find", "Chassis_Template_Var", "chassis="+l.Nodes[0].Chassis))
		}
		row := rows()

		busy := l.Nodes[0].OVNController
		DeferCleanup(busy.Resume)
		Expect(busy.Pause()).To(Succeed())
		Expect(l.Delete(Service("before", webHTTP))).To(Succeed())
		l.AwaitNoRows(ServiceOwner("before"))
		vip := l.GivenService("after", webHTTP+localPolicy).V4()
		Eventually(l.Rows).WithArguments(ServiceOwner("after")).Should(ContainElement(HaveField("Options", HaveKey("template"))))
		Must(l.NBCtl("--wait=sb", "sync"))
		Expect(busy.Resume()).To(Succeed())

		Expect(rows()).To(Equal(row), "ovn-controller can abort when its chassis' row is replaced")
		expectLocalFirst(http(vip), web)
	})

	Context("in native rows, on any OVN", func() {
		BeforeEach(func() { preferLocal(Native) })

		It("maps each backend to its port, until the policy is set back to Cluster", func() {
			l.GivenService("mapped", webHTTP+localPolicy)
			expectNativeRows(ServiceOwner("mapped"), portsOf(web))
			l.Given(Service("mapped", webHTTP+", internalTrafficPolicy: Cluster"))
			Eventually(l.Rows).WithArguments(ServiceOwner("mapped")).Should(HaveEach(And(
				HaveField("IPPortMappings", BeEmpty()), HaveField("Options", Not(HaveKeyWithValue("prefer_local_backend", "true"))))))
		})

		It("maps a host-network backend to its node's port", func() {
			ports := map[netip.Addr]string{}
			for _, agent := range addHostNetworkBackends() {
				for _, addr := range agent.IPs {
					ports[addr] = "node-" + agent.Node.Name
				}
			}
			l.GivenService("agent", agentSpec)
			expectNativeRows(ServiceOwner("agent"), ports)
		})
	})
})
