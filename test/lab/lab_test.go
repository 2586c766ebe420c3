package lab_test

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/vishvananda/netlink"
	corev1 "k8s.io/api/core/v1"

	"github.com/ovnlb/ovnlb/test/lab"
)

func TestMain(m *testing.M) {
	lab.Isolate()
	m.Run()
}

func start(t *testing.T, options lab.Options) *lab.Lab {
	t.Helper()
	RegisterTestingT(t)
	SetDefaultEventuallyTimeout(30 * time.Second)
	SetDefaultEventuallyPollingInterval(50 * time.Millisecond)
	began := time.Now()
	l, err := lab.Start(options)
	Expect(err).NotTo(HaveOccurred())
	t.Logf("started in %s; native locality %t, plain underlay %t", time.Since(began), l.NativeLocality, l.PlainUnderlay)
	t.Cleanup(func() {
		RegisterTestingT(t)
		if t.Failed() {
			Expect(l.DumpLogs(os.Stderr, 10)).To(Succeed())
		}
		Expect(l.Close()).To(Succeed())
	})
	return l
}

func must[T any](value T, err error) T {
	ExpectWithOffset(1, err).NotTo(HaveOccurred())
	return value
}

func expectReach(from *lab.Host, to lab.Addrs, server string) {
	for _, addr := range to {
		for _, protocol := range []corev1.Protocol{lab.TCP, lab.UDP, lab.SCTP} {
			result := from.Connect(lab.To(protocol, addr, 80))
			ExpectWithOffset(1, result.Server).To(Equal(server), "%s to %s over %s: %s", from.Name, addr, protocol, result)
		}
	}
}

// TestDataplane checks the lab without ovnlb, so that a suite's failure can be laid at ovnlb's door.
func TestDataplane(t *testing.T) {
	l := start(t, lab.Options{})
	pods := must(l.AddPods(lab.PodSpec{Name: "client", Node: l.Nodes[0]}, lab.PodSpec{Name: "web", Node: l.Nodes[1]}))
	client, web := pods[0], pods[1]
	run := func(name string, test func()) {
		t.Run(name, func(t *testing.T) {
			RegisterTestingT(t)
			test()
		})
	}

	run("pods, nodes and the remote host reach each other", func() {
		expectReach(client.Host, web.IPs, "web")
		expectReach(l.Nodes[2].Host, web.IPs, "web")
		onHost := must(l.AddPod(lab.PodSpec{Name: "on-host", Node: l.Nodes[2], HostNetwork: true, Ports: lab.DefaultPorts}))
		expectReach(client.Host, onHost.IPs, "on-host")
		Expect(onHost.Delete()).To(Succeed())
		must(l.Remote.Serve(l.Remote.IPs, lab.DefaultPorts...))
		expectReach(web.Host, l.Remote.IPs, "remote")
		Expect(client.Connect(lab.To(lab.TCP, web.IPs.V4(), 81)).Outcome).To(Equal(lab.Refused))
		Expect(client.Connect(lab.To(lab.UDP, web.IPs.V6(), 81)).Outcome).To(Equal(lab.Refused))
		Expect(client.Connect(lab.To(lab.TCP, netip.MustParseAddr("203.0.113.9"), 80).Within(200 * time.Millisecond)).Outcome).To(Equal(lab.TimedOut))
	})

	run("a new connection passes over the port of an open one", func() {
		request := lab.To(lab.TCP, web.IPs.V4(), 80)
		held := must(client.Open(request))
		lab.RepeatSourcePort()
		Expect(client.Connect(request).Err).To(Succeed())
		Expect(held.Close()).To(Succeed())
	})

	run("a hand-written load balancer carries packets", func() {
		vips := lab.Addrs{netip.MustParseAddr("203.0.113.1"), netip.MustParseAddr("2001:db8:113::1")}
		for _, protocol := range []string{"tcp", "udp", "sctp"} {
			for i, vip := range vips {
				must(l.NBCtl("lb-add", protocol, netip.AddrPortFrom(vip, 80).String(), netip.AddrPortFrom(web.IPs[i], 80).String(), protocol))
			}
			must(l.NBCtl("ls-lb-add", lab.DefaultSubnet, protocol))
		}
		Expect(l.Sync()).To(Succeed())
		expectReach(client.Host, vips, "web")
		Expect(must(l.Rows(""))).To(HaveLen(3))
	})

	run("underlays reach the outside host, and announcements move", func() {
		must(l.AddProvider(lab.ProviderSpec{Name: "swapped", ExchangeLinkName: true}))
		Expect(l.Apply(`{apiVersion: v1, kind: Service, metadata: {name: lb}, spec: {type: LoadBalancer, ports: [
			{name: t, port: 80}, {name: u, port: 80, protocol: UDP}, {name: s, port: 80, protocol: SCTP}]}}`)).To(Succeed())
		for i, spec := range []lab.SubnetSpec{{Provider: "plain"}, {Provider: "swapped", VLAN: 7, U2O: true}, {Provider: "plain", VLAN: 8, LogicalGateway: true}} {
			spec.Name, spec.CIDR = fmt.Sprint("underlay", i), fmt.Sprintf("198.51.100.%d/26,2001:db8:100:%d::/64", 64*i, i)
			subnet := must(l.AddSubnet(spec))
			pod := must(l.AddPod(lab.PodSpec{Name: spec.Name, Node: l.Nodes[1], Subnet: spec.Name}))
			must(subnet.AddOutsideAddress())
			expectReach(l.Outside, pod.IPs, pod.Name)
			Expect(l.Outside.Connect(lab.To(lab.TCP, pod.IPs.V6(), 80)).Source).To(Equal(subnet.Outside.V6()))
			if subnet.RouterMAC != nil {
				expectReach(client.Host, pod.IPs, pod.Name)
			}
			announcement := must(subnet.Announce("default", "lb", subnet.Pool(0), l.Nodes[0]))
			expectReach(l.Outside, announcement.IPs, "host/node-1")
			Expect(announcement.MoveTo(l.Nodes[2])).To(Succeed())
			Expect(l.Nodes[2].RecreateBridge(l.Provider(spec.Provider))).To(Succeed())
			expectReach(l.Outside, announcement.IPs, "host/node-3")
			Expect(errorsOf(announcement.Withdraw(), pod.Delete(), subnet.Delete())).To(BeEmpty())
		}
	})

	run("VPCs overlap, and Multus ports work", func() {
		must(l.AddSubnet(lab.SubnetSpec{Name: "blue-net", VPC: "blue", CIDR: "10.16.0.0/24"}))
		must(l.AddSubnet(lab.SubnetSpec{Name: "extra", VPC: "blue", CIDR: "10.17.0.0/24,fd00:10:17::/64", CNIProvider: "extra.default.ovn"}))
		blue := must(l.AddPods(
			lab.PodSpec{Name: "twin", Namespace: "blue", Node: l.Nodes[1], Subnet: "blue-net", IPs: web.IPs[:1]},
			lab.PodSpec{Name: "client", Namespace: "blue", Node: l.Nodes[0], Subnet: "blue-net"},
			lab.PodSpec{Name: "multus", Node: l.Nodes[2], Attachments: []string{"extra"}}))
		expectReach(blue[1].Host, web.IPs[:1], "twin")
		expectReach(blue[1].Host, blue[2].Interfaces[1].IPs[:1], "multus")
		Expect(blue[2].Interfaces[1].Port).To(Equal("multus.default.extra.default.ovn"))
	})

	run("a VM keeps its connection when it migrates to a new node", func() {
		vm := must(l.AddPod(lab.PodSpec{Name: "vm", Node: l.Nodes[1], VM: true}))
		conn := must(client.Open(lab.To(lab.TCP, vm.IPs.V4(), 80)))
		node := must(l.AddNode("node-4", "zone-b"))
		Expect(vm.Migrate(node)).To(Succeed())
		Expect(conn.Ask().Server).To(Equal("vm"))
		Expect(node.ChangeChassis()).To(Succeed())
		Eventually(func() string { return client.Connect(lab.To(lab.TCP, vm.IPs.V4(), 80)).Server }).Should(Equal("vm"))
		Expect(errorsOf(conn.Close(), vm.Delete(), node.Delete(), l.Sync())).To(BeEmpty())
	})

	run("traffic returns after a switch restarts or is recreated", func() {
		Expect(errorsOf(l.Nodes[1].VSwitchd.Restart(), l.Subnet(lab.DefaultSubnet).RecreateSwitch())).To(BeEmpty())
		Eventually(func() string {
			return client.Connect(lab.To(lab.TCP, web.IPs.V4(), 80).Within(200 * time.Millisecond)).Server
		}).Should(Equal("web"))
	})
}

func TestNoFlowCacheLosesNothingWhileRoutesChange(t *testing.T) {
	l := start(t, lab.Options{NoFlowCache: true})
	pods := must(l.AddPods(lab.PodSpec{Name: "client", Node: l.Nodes[0]}, lab.PodSpec{Name: "web", Node: l.Nodes[1]}))
	request := lab.To(lab.UDP, pods[1].IPs.V4(), 80).Once()
	route := &netlink.Route{Dst: must(netlink.ParseIPNet("10.99.0.0/24")), Gw: l.Subnet(lab.JoinSubnet).Gateway.V4().AsSlice()}
	for range 300 {
		Expect(l.Nodes[0].Do(func() error { return errors.Join(netlink.RouteAdd(route), netlink.RouteDel(route)) })).To(Succeed())
		Expect(pods[0].Connect(request).Err).To(Succeed())
	}
}

// TestControlPlane also shows that a process can have one lab after another.
func TestControlPlane(t *testing.T) {
	l := start(t, lab.Options{ControlPlaneOnly: true, Raft: true, TLS: true, WithoutCRDs: []string{"ServiceL2Status"}})
	overTLS := []string{"--db=" + l.NBAddr, "-p", l.TLSDir + "/key", "-c", l.TLSDir + "/cert", "-C", l.TLSDir + "/cacert", "ls-list"}
	Expect(l.NBCtl(overTLS...)).To(ContainSubstring(lab.DefaultSubnet))

	leader := must(l.NBLeader())
	Expect(l.NB[leader].Kill()).To(Succeed())
	Expect(l.NBLeader()).NotTo(Equal(leader))

	Expect(l.Apply(`{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {selector: {app: web}, ports: [{port: 80}]}}`)).To(Succeed())
	pod := must(l.AddPod(lab.PodSpec{Name: "web", Node: l.Nodes[0], Labels: map[string]string{"app": "web"}}))
	Expect(pod.Terminate()).To(Succeed())
	Eventually(l.Kubectl).WithArguments("get", "endpointslices", "-o=jsonpath={..conditions}").
		Should(Equal(`{"ready":false,"serving":true,"terminating":true}`))

	for _, source := range []string{"ovnlb-controller", "ipallocator-repair-controller"} {
		Expect(l.Apply(fmt.Sprintf(`{apiVersion: v1, kind: Event, metadata: {name: %s}, source: {component: %[1]s},
			involvedObject: {kind: Service, namespace: default, name: web}}`, source))).To(Succeed())
	}
	Expect(l.Events("Service", "default", "web")).To(ConsistOf(HaveField("Name", "ovnlb-controller")))

	Expect(l.Apply(`{apiVersion: kubeovn.io/v1, kind: Vip, metadata: {name: probe}, spec: {subnet: ovn-default}}`)).To(Succeed())
	Eventually(l.Kubectl).WithArguments("get", "vip", "probe", "-o=jsonpath={.status.v4ip}").Should(HavePrefix("10.16.0."))
	Expect(strings.Fields(must(l.Kubectl("get", "ips", "-o=name")))).To(ContainElements("ip.kubeovn.io/web.default", "ip.kubeovn.io/node-node-1"))
}

func errorsOf(errs ...error) []error {
	var failed []error
	for _, err := range errs {
		if err != nil {
			failed = append(failed, err)
		}
	}
	return failed
}
