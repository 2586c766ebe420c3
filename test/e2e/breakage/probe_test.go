package breakage_test

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"net/url"
	"os/exec"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gexec"
	"github.com/vishvananda/netlink"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

// relayAddress is where the outside host, which has no route to the API server, reaches it.
const relayAddress = "127.0.0.1:6443"

func relayAPI() {
	var listener net.Listener
	Do(l.Outside.Do(func() (err error) {
		listener, err = net.Listen("tcp4", relayAddress)
		return err
	}))
	DeferCleanup(listener.Close)
	api := Must(url.Parse(l.Config.Host)).Host
	pass := func(to, from net.Conn) {
		_, _ = io.Copy(to, from) // Either end may close first.
		_ = to.Close()
	}
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			if far, err := net.Dial("tcp4", api); err == nil {
				go pass(near, far)
				go pass(far, near)
			}
		}
	}()
}

// start runs the tool on a host, or for nil beside the control plane.
func start(on *lab.Host, args ...string) (session *gexec.Session) {
	GinkgoHelper()
	cmd := exec.Command(Must(lab.Binary("kubectl-ovnlb")), args...)
	cmd.Env = l.Env()
	if on == nil {
		return Must(gexec.Start(cmd, GinkgoWriter, GinkgoWriter))
	}
	if on == l.Outside {
		cmd.Args = append(cmd.Args, "--server=https://"+relayAddress, "--tls-server-name="+Must(url.Parse(l.Config.Host)).Hostname())
	}
	Do(on.Do(func() (err error) {
		session, err = gexec.Start(cmd, GinkgoWriter, GinkgoWriter)
		return err
	}))
	return session
}

// toolOn is tool, on a host.
func toolOn(host *lab.Host, args ...string) string {
	GinkgoHelper()
	session := start(host, args...).Wait(Patience)
	return fmt.Sprintf("%s%sexit %d", session.Err.Contents(), session.Out.Contents(), session.ExitCode())
}

func givenFirewall(host *lab.Host, rule string) {
	GinkgoHelper()
	Do(host.NFT(fmt.Sprintf("table inet wall { chain c { type filter hook input priority 0; %s; }; }", rule)))
	DeferCleanup(host.NFT, "delete table inet wall")
}

// waysOfPackets leave the configuration sound.
func waysOfPackets() []way {
	return []way{
		{name: "the backend has a firewall", probe: true, cause: `reaches the backend \S+ on node-1, and no answer is seen`, apply: func(*trial) {
			givenFirewall(web.Host, "tcp dport 80 drop")
		}},
		{name: "the backend's firewall rejects", probe: true, cause: "is refused", apply: func(*trial) {
			givenFirewall(web.Host, "tcp dport 80 reject with tcp reset")
		}},
		{name: "the server hangs", probe: true, cause: `is accepted by the kernel of the backend \S+, but its program neither`, apply: func(t *trial) {
			Do(web.StopServing())
			DeferCleanup(web.ResumeServing)
			Do(web.Do(func() error {
				listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(t.like(web.IPs), 80)))
				if err == nil {
					DeferCleanup(listener.Close)
				}
				return err
			}))
		}},
	}
}

func dropDefaultRoutes(pod *lab.Pod) {
	GinkgoHelper()
	Do(pod.Do(func() error {
		routes, err := netlink.RouteList(nil, netlink.FAMILY_ALL)
		for _, route := range routes {
			if route.Gw != nil && err == nil {
				err = netlink.RouteDel(&route)
			}
		}
		return err
	}))
}

var _ = Describe("explain", func() {
	It("is tested where there is no ncat, and where nsenter is refused", func() {
		inCNI := []string{"--namespace=kube-system", "exec", "kube-ovn-cni-node-1", "--"}
		Expect(l.Kubectl(append(inCNI, "ncat", "--version")...)).Error().To(MatchError(ContainSubstring("No such file")))
		Expect(l.Kubectl(append(inCNI, "nsenter", "--net=/run/netns/web.default", "cat", "/proc/net/tcp")...)).Error().To(MatchError(ContainSubstring("not permitted")))
	})

	It("probes from its own machine only if that is outside the cluster", func() {
		t := newTrial(way{outside: true, probe: true}, 0)
		l.Await(t.packets().Reaches(shop))
		args := []string{"explain", "svc/" + t.name, "--from=outside", "--probe"}
		Eventually(func() string { return toolOn(l.Outside, args...) }).Should(HavePrefix("Connections are answered"))
		Expect(toolOn(client.Node.Host, args...)).To(MatchRegexp(`this machine is in the cluster.*\nexit 2$`))
		Expect(tool(args...)).To(MatchRegexp(`no connection was made: this machine has no route(?s:.*)exit 2$`))
	})

	It("follows a RouterLBRule through its gateway and back", func() {
		external := Must(l.AddSubnet(lab.SubnetSpec{Name: "external", Provider: "provider", VLAN: 300, CIDR: "203.0.113.192/26,2001:db8:103::/64"}))
		Must(l.AddSubnet(lab.SubnetSpec{Name: "routed-net", CIDR: "10.32.0.0/24,fd00:10:32::/64", VPC: "routed"}))
		gateway := Must(external.AddGateway("routed", l.Nodes[2]))
		pod := l.GivenPods(lab.PodSpec{Name: "routed", Node: l.Nodes[0], Subnet: "routed-net", Labels: map[string]string{"app": "routed"}})[0]
		eip := Must(external.AddEIP("routed"))
		l.Given(`{apiVersion: kubeovn.io/v1, kind: RouterLBRule, metadata: {name: routed, annotations: {` + unchecked + `}},
			spec: {ovnEip: routed, vpc: routed, selector: ["app:routed"], ` + HTTPPort + `}}`)
		l.Await(From(l.Outside, Requests{lab.To(lab.TCP, eip.V4(), 80), lab.To(lab.TCP, eip.V6(), 80)}).Reaches(pod))
		for _, source := range external.Outside {
			Expect(toolOn(l.Outside, "explain", "rlr/routed", "--from=outside/"+source.String(), "--probe")).
				To(And(HavePrefix("Connections are answered.\nProbed "), ContainSubstring("by this machine: 1 of 1"), Not(ContainSubstring("Not checked")), HaveSuffix("exit 0")))
		}

		By("asking for a client beyond the gateway's Subnet")
		far := []string{"explain", "rlr/routed", "--from=outside/2001:db8:ffff::9"}
		Expect(tool(far...)).To(MatchRegexp(`^Broken: the VPC's router has no route for the answers of (?s:.*)staticRoutes(?s:.*)exit 1$`))
		Do(gateway.RouteOut())
		Do(l.Sync())
		Expect(tool(far...)).To(HavePrefix("The configuration is sound"))
		Expect(tool(append(far, "--probe")...)).To(MatchRegexp(`this machine does not have the address .*\nexit 2$`))

		By("taking the backend's default routes away")
		dropDefaultRoutes(pod)
		Expect(l.Outside.Connect(lab.To(lab.TCP, eip.V4(), 80).Within(Glance)).Outcome).To(Equal(lab.TimedOut))
		for _, args := range [][]string{far, {"explain", "rlr/routed"}, {"explain", eip.V4().String(), "--from=outside"}} {
			Expect(tool(args...)).To(MatchRegexp(`^Broken: the backend \S+ in pod routed has no default route(?s:.*)exit 1$`))
		}

		By("leaving the gateway without a node")
		Must(l.NBCtl("--wait=hv", "lrp-set-gateway-chassis", "routed-external", "absent", "--", "lrp-del-gateway-chassis", "routed-external", l.Nodes[2].Chassis))
		Eventually(tool).WithArguments("explain", "rlr/routed").Should(HavePrefix("Broken: no node is the gateway of VPC routed"))
	})
})
