package locality_test

import (
	"fmt"
	"net/netip"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/ovnlb/ovnlb/pkg/ovn"
	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

// givenUnderlay makes a U2O Subnet, and runs the daemons, for the length of the spec.
func givenUnderlay() *lab.Subnet {
	GinkgoHelper()
	subnet := Must(l.AddSubnet(lab.SubnetSpec{
		Name: "underlay", Provider: "provider", CIDR: "198.51.100.128/25,2001:db8:101::/64", U2O: true, EnableExternalLBAddress: true,
	}))
	DeferCleanup(subnet.Delete)
	Do(l.StartDaemons(lab.ProgramOptions{}))
	for _, node := range l.Nodes {
		DeferCleanup(node.Daemon.Stop)
	}
	return subnet
}

// expose makes a LoadBalancer Service for an app, and announces it from n1.
func expose(subnet *lab.Subnet, app string) *lab.Announcement {
	GinkgoHelper()
	DeferCleanup(l.AwaitNoRows, ServiceOwner(app))
	l.Given(Service(app, fmt.Sprintf("type: LoadBalancer, externalTrafficPolicy: Local, selector: {app: %s}, %s", app, ports)))
	announcement := Must(subnet.Announce("default", app, subnet.Pool(0), n1))
	DeferCleanup(announcement.Withdraw)
	return announcement
}

// unplug makes a node release a pod's port, while Kubernetes goes on saying that the pod is ready.
// The function that it returns binds the port again.
func unplug(pod *lab.Pod) (plug func()) {
	GinkgoHelper()
	port := pod.Interfaces[0].Port
	link := Must(pod.Node.VSCtl("--bare", "--columns=name", "find", "Interface", "external_ids:iface-id="+port))
	plug = func() {
		Must(pod.Node.VSCtl("set", "Interface", link, "external_ids:iface-id="+port))
		Must(l.NBCtl("wait-until", "Logical_Switch_Port", port, "up=true"))
	}
	DeferCleanup(plug)
	Must(pod.Node.VSCtl("remove", "Interface", link, "external_ids", "iface-id"))
	Must(l.NBCtl("wait-until", "Logical_Switch_Port", port, "up=false"))
	return plug
}

// podAndVM describes two backends on n1. With one on each node, rows that group them by their old node would still look right.
func podAndVM(subnet string) []lab.PodSpec {
	specs := Replicas("mobile", lab.PodSpec{Subnet: subnet}, n1, n1)
	specs[1].VM = true
	return specs
}

// expectMoveFollowed moves the VM of podAndVM to n2, and wants every path right within the promise.
func expectMoveFollowed(what string, all owners, pods []*lab.Pod, more ...path) {
	GinkgoHelper()
	vm := pods[1]
	expectPrompt(what, func() time.Duration {
		if vm.Node != n1 {
			Do(vm.Migrate(n1))
		}
		l.Await(all.checks(pods...)...)
		Do(vm.Migrate(n2))
		return send(Glance, append(all.paths(pods...), more...)).wrongFor(time.Now())
	})
	Verify(all.checks(pods...)...)
}

var _ = Describe("Locality follows", func() {
	for _, mode := range []string{"auto", Template} {
		Context("with --locality="+mode, func() {
			var want choice
			BeforeEach(func() {
				if mode == Template {
					want = anyOVN
					use("--locality=" + mode)
				} else {
					want = fitting(abilities)
					use()
				}
			})

			It("a VM that leaves another backend's node and keeps its port", func() {
				subnet := givenUnderlay()
				pods := l.GivenPods(podAndVM(subnet.Name)...)
				movable := owners{firstRule, onlyService, nodeService}
				movable.given("mobile")
				outside := Port80(expose(subnet, "mobile").IPs)
				l.Await(From(l.Outside, outside).Reaches(pods...))
				expectMoveFollowed("a move, with --locality="+mode, movable, pods, path{from: l.Outside, requests: outside, allowed: lab.Names(pods[0])})
				movable.awaitRendered(want)
			})

			It("a port that binds after its rows were written", func() {
				local := owners{firstRule, onlyService}
				local.given("web")
				late := web[2]
				expectPrompt("a late port, with --locality="+mode, func() time.Duration {
					Do(late.SetReady(false))
					local.awaitBackends(web[:2]...)
					plug := unplug(late)
					Do(late.SetReady(true))
					local.awaitBackends(web...)
					plug()
					return send(Glance, local.paths(web...)).wrongFor(time.Now())
				})
				local.awaitRendered(want)
			})
		})
	}

	It("a VM of a Service that has backends on so many nodes that each gets its list in a variable", func() {
		use("--locality=" + Template)
		var manifests, endpoints []string
		for i := range ovn.MaxKeysPerFrontend + 1 {
			name := fmt.Sprint("far-", i)
			manifests = append(manifests, absentNode(name))
			endpoints = append(endpoints, Endpoint(netip.AddrFrom4([4]byte{10, 16, 200, byte(1 + i)}), "nodeName: "+name))
		}
		l.Given(append(manifests, Slice("far", "only", 80, endpoints...))...)
		pods := l.GivenPods(podAndVM(lab.DefaultSubnet)...)
		only := owners{onlyService}
		only.given("mobile")
		// The far backends have only the TCP port, so UDP's row stays keyed.
		Eventually(stored).WithArguments(onlyService).Should(HaveKeyWithValue(ipv4, listed+keyed))
		expectMoveFollowed("a move, with a variable of backends", only, pods)
	})
})

// absentNode is the manifest of a Node whose chassis, of the same name, never connects.
func absentNode(name string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: Node, metadata: {name: %s, annotations: {ovn.kubernetes.io/chassis: %[1]s}}}", name)
}
