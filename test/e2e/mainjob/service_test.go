package mainjob_test

import (
	"fmt"
	"net/netip"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

const (
	webHTTP      = "selector: {app: web}, ports: [{port: 80}]"
	allProtocols = "ports: [{name: t, port: 80}, {name: u, port: 80, protocol: UDP}, {name: s, port: 80, protocol: SCTP}]"
)

var protocols = []corev1.Protocol{lab.TCP, lab.UDP, lab.SCTP}

var _ = Describe("A Service", func() {
	BeforeEach(func() { useController() })

	It("is balanced over TCP, UDP and SCTP in both families, and keeps the client's address", func() {
		for i, vip := range l.GivenService("all", "selector: {app: web}, "+allProtocols) {
			for _, protocol := range protocols {
				sample := expectServers(clients[0], lab.To(protocol, vip, 80), web...)
				Expect(sample.Sources()).To(ConsistOf(clients[0].IPs[i]))
			}
		}
	})

	DescribeTable("of one family gets only that family's backends", func(family string, index int) {
		name := fmt.Sprint("family-", index)
		l.Given(fmt.Sprintf("{apiVersion: v1, kind: Service, metadata: {name: %s}, spec: {ipFamilies: [%s], %s}}", name, family, webHTTP))
		vip := Must(l.ClusterIPs("default", name))[0]
		expectServers(clients[2], http(vip), web...)
		at := func(ip netip.Addr) string { return netip.AddrPortFrom(ip, 80).String() }
		rows := Must(l.Rows(ServiceOwner(name)))
		Expect(rows).To(HaveExactElements(HaveField("VIPs", HaveLen(1))))
		Expect(strings.Split(rows[0].VIPs[at(vip)], ",")).To(ConsistOf(at(web[0].IPs[index]), at(web[1].IPs[index]), at(web[2].IPs[index])))
	}, Entry("IPv4", "IPv4", 0), Entry("IPv6", "IPv6", 1))

	It("has rows of its own, marked, in a group that is on every switch but join", func() {
		awaitProgrammed(ServiceOwner("marked"), l.GivenService("marked", webHTTP)...)
		groups := Must(l.NBList("Load_Balancer_Group", "name=ovnlb_"+lab.DefaultVPC))
		Expect(groups).To(HaveLen(1))
		for _, row := range Must(l.Rows(ServiceOwner("marked"))) {
			Expect(row.ExternalIDs).To(HaveKeyWithValue("ovnlb.io/format", "3"))
			Expect(row.ExternalIDs).NotTo(HaveKey("vendor"))
			Expect(groups[0].Set("load_balancer")).To(ContainElement(row.UUID))
		}
		Expect(l.NBCtl("get", "Logical_Switch", lab.DefaultSubnet, "load_balancer_group")).To(ContainSubstring(groups[0].Text("_uuid")))
		Expect(l.NBCtl("get", "Logical_Switch", lab.JoinSubnet, "load_balancer_group")).To(Equal("[]"))
	})

	It("reaches clients on a subnet that is made after it", func() {
		vips := l.GivenService("early", webHTTP)
		awaitProgrammed(ServiceOwner("early"), vips...)
		DeferCleanup(Must(l.AddSubnet(lab.SubnetSpec{Name: "late", CIDR: "10.20.0.0/24"})).Delete)
		expectServers(l.GivenPods(lab.PodSpec{Name: "late", Node: l.Nodes[2], Subnet: "late"})[0], http(vips.V4()), web...)
	})

	It("resolves a named target port in each pod", func() {
		labels := map[string]string{"app": "named"}
		pods := l.GivenPods(
			lab.PodSpec{Name: "old", Node: l.Nodes[0], Labels: labels, Ports: []lab.Port{{Name: "api", Protocol: lab.TCP, Number: 8000}}},
			lab.PodSpec{Name: "new", Node: l.Nodes[1], Labels: labels, Ports: []lab.Port{{Name: "api", Protocol: lab.TCP, Number: 9000}}})
		for _, vip := range l.GivenService("named", "selector: {app: named}, ports: [{port: 80, targetPort: api}]") {
			for _, result := range expectServers(clients[2], http(vip), pods...) {
				Expect(result.ServerPort).To(Equal(map[string]uint16{"old": 8000, "new": 9000}[result.Server]))
			}
		}
	})

	It("follows hand-written Endpoints", func() {
		vips := l.GivenService("manual", "ports: [{port: 80}]")
		for _, pods := range [][]*lab.Pod{web[:1], web[1:]} {
			addresses := ""
			for _, addr := range addressesOf(pods) {
				addresses += fmt.Sprintf("{ip: %q}, ", addr)
			}
			l.Given(fmt.Sprintf("{apiVersion: v1, kind: Endpoints, metadata: {name: manual}, subsets: [{addresses: [%s], ports: [{port: 8080}]}]}", addresses))
			for _, vip := range vips {
				Expect(expectServers(clients[2], http(vip), pods...)).To(HaveEach(HaveField("ServerPort", uint16(8080))))
			}
		}
	})

	It("holds each client to one backend under ClientIP affinity, until that is turned off", func() {
		vips := l.GivenService("sticky", webHTTP+", sessionAffinity: ClientIP")
		awaitProgrammed(ServiceOwner("sticky"), append(addressesOf(web), vips...)...)
		for _, vip := range vips {
			for _, client := range clients {
				// OVN learns the choice from a first connection, which it may leave unanswered.
				expectOutcome(client, http(vip), lab.Answered)
				Expect(l.Sync()).To(Succeed())
				Expect(client.Sample(http(vip), connections).Servers()).To(HaveExactElements(BeElementOf(lab.Names(web...))))
			}
		}
		l.Given(Service("sticky", webHTTP+", sessionAffinity: None"))
		expectServers(clients[0], http(vips.V4()), web...)
	})

	It("follows its pods as they come, turn unready and go", func() {
		labels := map[string]string{"app": "churn"}
		vip := l.GivenService("churn", "selector: {app: churn}, ports: [{port: 80}]").V4()
		expectOutcome(clients[0], http(vip), lab.Refused)

		pods := l.GivenPods(lab.PodSpec{Name: "first", Node: l.Nodes[1], Labels: labels}, lab.PodSpec{Name: "second", Node: l.Nodes[2], Labels: labels, Unready: true})
		expectServers(clients[0], http(vip), pods[0])
		Expect(pods[1].SetReady(true)).To(Succeed())
		expectServers(clients[0], http(vip), pods...)
		Expect(pods[0].SetReady(false)).To(Succeed())
		expectServers(clients[0], http(vip), pods[1])
		Expect(pods[1].Delete()).To(Succeed())
		expectOutcome(clients[0], http(vip), lab.Refused)
	})

	It("loses a port, a protocol and a family when its spec does, and all its rows when it is deleted", func() {
		owner := ServiceOwner("edited")
		vips := l.GivenService("edited", "selector: {app: web}, "+allProtocols)
		expectServers(clients[0], lab.To(lab.UDP, vips.V6(), 80), web...)

		edited := "{apiVersion: v1, kind: Service, metadata: {name: edited}, spec: {ipFamilyPolicy: SingleStack, selector: {app: web}, ports: [{port: 81, targetPort: 80}]}}"
		l.Given(edited)
		expectServers(clients[0], lab.To(lab.TCP, vips.V4(), 81), web...)
		Eventually(l.Rows).WithArguments(owner).Should(HaveExactElements(And(
			HaveField("Protocol", "tcp"),
			HaveField("VIPs", And(HaveLen(1), HaveKey(netip.AddrPortFrom(vips.V4(), 81).String()))))))
		expectOutcome(clients[0], http(vips.V4()), lab.TimedOut)

		Expect(l.Delete(edited)).To(Succeed())
		l.AwaitNoRows(owner)
		expectOutcome(clients[0], lab.To(lab.TCP, vips.V4(), 81), lab.TimedOut)
	})

	It("is removed after a restart if it was deleted meanwhile, while others' rows stay", func() {
		awaitProgrammed(ServiceOwner("gone"), l.GivenService("gone", webHTTP)...)
		Must(l.NBCtl("lb-add", "foreign", "203.0.113.200:80", "10.16.9.9:80", "--", "ls-lb-add", lab.DefaultSubnet, "foreign"))
		DeferCleanup(func() { Must(l.NBCtl("lb-del", "foreign")) })

		stopController()
		Expect(l.Delete(Service("gone", webHTTP))).To(Succeed())
		useController()
		l.AwaitNoRows(ServiceOwner("gone"))
		Expect(l.NBCtl("ls-lb-list", lab.DefaultSubnet)).To(MatchRegexp(`foreign +tcp +203.0.113.200:80 +10.16.9.9:80`))
	})
})
