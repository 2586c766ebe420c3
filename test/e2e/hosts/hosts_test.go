// Package hosts_test shows, with a real kube-proxy, what becomes of the traffic that ovnlb leaves to the host.
package hosts_test

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"testing"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

var (
	l      = &Lab{}
	n1, n2 *lab.Node
	// wire has U2O, plain has no router port, and closed lacks enableExternalLBAddress.
	wire, plain, closed *lab.Subnet
	// overlay and client are on n2, and the others on n1.
	overlay, client, onWire, onClosed *lab.Pod
	// far is a host beyond the underlays' gateway.
	far  *lab.Host
	used int
)

func TestMain(m *testing.M) {
	lab.Isolate()
	m.Run()
}

func TestHosts(t *testing.T) { Run(t, "Hosts") }

var _ = l.Register(lab.Options{}, func() {
	n1, n2 = l.Nodes[0], l.Nodes[1]
	add := func(i int, spec lab.SubnetSpec) *lab.Subnet {
		spec.Provider, spec.VLAN, spec.CIDR = "provider", 100*i, fmt.Sprintf("198.51.100.%d/26,2001:db8:10%d::/64", 64*i, i)
		return Must(l.AddSubnet(spec))
	}
	wire = add(0, lab.SubnetSpec{Name: "wire", U2O: true, EnableExternalLBAddress: true})
	plain = add(1, lab.SubnetSpec{Name: "plain", EnableExternalLBAddress: true})
	closed = add(2, lab.SubnetSpec{Name: "closed"})
	pod := func(name, subnet string, node *lab.Node) lab.PodSpec {
		return lab.PodSpec{Name: name, Subnet: subnet, Node: node, Labels: map[string]string{name: "yes"}}
	}
	specs := []lab.PodSpec{pod("overlay", "", n2), pod("client", "", n2), pod("wire", "wire", n1), pod("plain", "plain", n1), pod("closed", "closed", n1)}
	specs[0].Labels = map[string]string{"overlay": "yes", "wire-or-overlay": "yes", "plain-or-overlay": "yes"}
	specs[2].Labels["wire-or-overlay"], specs[3].Labels["plain-or-overlay"] = "yes", "yes"
	pods := Must(l.AddPods(specs...))
	overlay, client, onWire, onClosed = pods[0], pods[1], pods[2], pods[4]
	Do(overlay.LeaveByNode())
	Do(client.LeaveByNode())
	far = Must(l.AddFarHost())
	Do(l.StartKubeProxies(lab.NFTables))
	Do(l.StartDaemons(lab.ProgramOptions{}))
	l.Use()
})

// expose makes a LoadBalancer Service for the pods that have a label, and announces it on a Subnet.
func expose(name, label, policy string, subnet *lab.Subnet, from *lab.Node) Requests {
	GinkgoHelper()
	l.Given(Service(name, fmt.Sprintf(`type: LoadBalancer, externalTrafficPolicy: %s, selector: {%s: "yes"}, %s`, policy, label, HTTPPort)))
	used++
	a := Must(subnet.Announce("default", name, subnet.Pool(used%16), from))
	DeferCleanup(a.Withdraw)
	return Port80(a.IPs)
}

func from(host *lab.Host, requests Requests) Check { return From(host, requests).Briefly() }

var _ = Describe("kube-proxy serves", func() {
	It("the nodes' own traffic to a cluster IP, and node ports", func() {
		vips := l.GivenService("ported", `type: NodePort, selector: {overlay: "yes"}, `+HTTPPort)
		port := Must(strconv.Atoi(Must(l.Kubectl("get", "service", "ported", "-o=jsonpath={.spec.ports[0].nodePort}"))))
		l.Await(from(n1.Host, Port80(vips)).Reaches(overlay), from(l.Remote, Port80(n1.IPs).OnPort(uint16(port))).Reaches(overlay))
	})

	It("an underlay's ingress IP under externalTrafficPolicy: Cluster, from any node and to any backend", func() {
		l.Await(
			from(l.Outside, expose("to-underlay", "wire", "Cluster", wire, n2)).Reaches(onWire),
			from(l.Outside, expose("to-overlay", "overlay", "Cluster", plain, n1)).Reaches(overlay),
			from(l.Outside, expose("unsteered", "closed", "Cluster", closed, n1)).Reaches(onClosed))
	})

	It("a Local Service that is not steered, from its overlay pods, with the client's address", func() {
		l.Await(
			from(l.Outside, expose("elsewhere", "overlay", "Local", plain, n2)).Reaches(overlay).SeenAs(plain.Outside),
			from(l.Outside, expose("closed", "overlay", "Local", closed, n2)).Reaches(overlay).SeenAs(closed.Outside))
	})

	It("a steered address on a node that has only an overlay backend", func() {
		requests := expose("mixed", "plain-or-overlay", "Local", plain, n2)
		Eventually(n2.Flows).WithArguments(l.Provider("provider").Bridge).Should(ContainElement(ContainSubstring(requests[1].To.Addr().String() + ",")))
		l.Await(from(l.Outside, requests).Reaches(overlay).SeenAs(plain.Outside))
		Expect(l.Events("Service", "default", "mixed")).NotTo(ContainElement(HaveField("Reason", "NodeCannotServe")))
	})

	It("the source ranges of an ingress IP outside the underlays", func() {
		vips := IPs("203.0.113.80", "2001:db8:113::80")
		ranged := func(sources lab.Addrs) string {
			return Service("ranged", fmt.Sprintf(`type: LoadBalancer, selector: {overlay: "yes"}, loadBalancerSourceRanges: ["%s/32", "%s/128"], %s`,
				sources.V4(), sources.V6(), HTTPPort))
		}
		l.Given(ranged(client.IPs))
		Do(l.SetIngress("default", "ranged", vips...))
		l.Await(from(client.Host, Port80(vips)).Reaches(overlay))
		l.Given(ranged(onWire.IPs))
		l.Await(from(client.Host, Port80(vips)).IsDropped())
	})
})

var _ = Describe("kube-proxy cannot serve, and an Event names the node for,", func() {
	It("a Local Service of underlay pods that is not steered", func() {
		// The same pod is served under the other policy, so kube-proxy has caught up.
		requests := expose("direct", "closed", "Local", closed, n1)
		l.Await(from(l.Outside, expose("control", "closed", "Cluster", closed, n1)).Reaches(onClosed))
		Verify(from(l.Outside, requests).Misses(onClosed))
		l.AwaitEvent(ServiceOwner("direct"), "NodeCannotServe", "node node-1, where it is left to the host, and a backend in the underlay Subnet closed")
	})

	It("clients inside a U2O Subnet, from an overlay pod, though it serves those beyond", func() {
		requests := expose("routed", "wire-or-overlay", "Local", wire, n2)
		Do(wire.RouteBeyond(n2))
		l.Await(from(far, requests).Reaches(overlay).SeenAs(far.IPs))
		Verify(from(l.Outside, requests).Misses(overlay))
		l.AwaitEvent(ServiceOwner("routed"), "NodeCannotServe", "node node-2, where it is left to the host, and OVN's router takes the answers")
	})
})

var _ = Describe("A U2O Subnet with IPv6 and enableExternalLBAddress", func() {
	// subnet is as a user writes it, and as kube-ovn-controller has yet to see it.
	subnet := func(name, spec string) string {
		return fmt.Sprintf("{apiVersion: kubeovn.io/v1, kind: Subnet, metadata: {name: %s}, spec: {vlan: %s, u2oInterconnection: true, %s}}", name, wire.VlanName(), spec)
	}
	enableLB := func(name string) (string, error) {
		return l.Kubectl("get", "subnet", name, "-o=jsonpath={.spec.enableLb}")
	}
	doctor := func() string {
		// Its status is 1 either way, since the lab has no pods for ovnlb.
		out, _ := l.Run(Must(lab.Binary("kubectl-ovnlb")), "doctor", "--ovnlb-namespace=kube-public", "--ovn-nb-addr="+l.NBAddr, "--ovn-sb-addr="+l.SBAddr)
		return out
	}

	It("cannot be stamped with enableLb: false, and gets true, which no other Subnet does", func() {
		stamp := func(name string) (string, error) {
			return l.Kubectl("patch", "subnet", name, "--dry-run=server", "--type=merge", `--patch={"spec": {"enableLb": false}}`)
		}
		const steered = `cidrBlock: "2001:db8:105::/64", enableExternalLBAddress: true`
		others := map[string]string{
			"ipv4":      subnet("ipv4", "cidrBlock: 203.0.113.0/26, enableExternalLBAddress: true"),
			"unsteered": subnet("unsteered", `cidrBlock: "2001:db8:104::/64"`),
			"tenants":   subnet("tenants", steered+", vpc: red"),
			"gateway":   subnet("gateway", steered+", logicalGateway: true"),
			"foreign":   subnet("foreign", steered+", provider: macvlan.default"),
			"opted-out": subnet(`opted-out, annotations: {ovnlb.io/enabled: "False"}`, steered),
		}
		DeferCleanup(l.Use)
		l.StopController()
		l.Given(append(slices.Collect(maps.Values(others)), subnet("early", steered))...)
		Eventually(func() error { _, err := stamp("early"); return err }).Should(MatchError(ContainSubstring("ovnlb-controller sets it")))

		l.Use()
		Eventually(enableLB).WithArguments("early").Should(Equal("true"))
		l.Given(subnet("new", steered))
		Eventually(enableLB).WithArguments("new").Should(Equal("true"))
		Expect(l.Events("Subnet", "default", "early")).To(BeEmpty())
		for name := range others {
			Expect(enableLB(name)).To(BeEmpty(), name)
			Must(stamp(name))
		}
	})

	It("keeps enableLb: false while Kube-OVN balances, and then gets true, with an Event since the nodes have seen it", func() {
		const theirs = "cluster-tcp-loadbalancer"
		DeferCleanup(l.Use)
		l.StopController()
		DeferCleanup(l.NBCtl, "--if-exists", "lb-del", theirs)
		Must(l.NBCtl("lb-add", theirs, "203.0.113.77:80", "10.16.0.200:80", "--", "ls-lb-add", lab.DefaultSubnet, theirs))
		stamped := Must(l.AddSubnet(lab.SubnetSpec{
			Name: "stamped", Provider: "provider", VLAN: 300, CIDR: "198.51.100.192/26,2001:db8:103::/64", U2O: true, EnableExternalLBAddress: true,
		}))
		l.Use()
		Eventually(l.NBCtl).WithArguments("get", "Logical_Switch", stamped.Name, "load_balancer_group").ShouldNot(Equal("[]"))
		Expect(doctor()).To(MatchRegexp(`error +u2o-route: the U2O Subnet stamped `))
		Expect(stamped.EnablesLB()).To(BeFalse())

		Must(l.NBCtl("lb-del", theirs))
		l.AwaitEvent("Subnet/stamped", "SubnetMisrouted", "on-link route on node node-1, node-2, node-3")
		Expect(stamped.EnablesLB()).To(BeTrue())
		Expect(doctor()).To(MatchRegexp(`ok +u2o-route`))
	})
})
