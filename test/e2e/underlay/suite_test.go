// Package underlay_test shows with packets how MetalLB's addresses are served on underlay subnets.
package underlay_test

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

// network is an underlay subnet with a backend on n1 and one on n2, labelled with its name.
type network struct {
	*lab.Subnet
	pods []*lab.Pod
	// used counts the pool's addresses that have been handed out.
	used int
}

var (
	l          = &Lab{}
	n1, n2, n3 *lab.Node
	// overlay has a client on each node.
	overlay []*lab.Pod

	// u2o and tagged share a provider network, and so do swapped and gateway.
	u2o, tagged, swapped, gateway, plain, walled *network
)

func TestMain(m *testing.M) {
	lab.Isolate()
	m.Run()
}

func TestUnderlay(t *testing.T) { Run(t, "Underlays") }

var _ = l.Register(lab.Options{}, func() {
	n1, n2, n3 = l.Nodes[0], l.Nodes[1], l.Nodes[2]
	Do(l.StartDaemons(lab.ProgramOptions{}))
	Must(l.AddProvider(lab.ProviderSpec{Name: "swapped", ExchangeLinkName: true}))
	u2o = addNetwork(0, lab.SubnetSpec{Name: "u2o", Provider: "first", U2O: true})
	tagged = addNetwork(1, lab.SubnetSpec{Name: "tagged", Provider: "first", VLAN: 100, U2O: true})
	swapped = addNetwork(2, lab.SubnetSpec{Name: "swapped", Provider: "swapped", VLAN: 100, U2O: true})
	gateway = addNetwork(3, lab.SubnetSpec{Name: "gateway", Provider: "swapped", LogicalGateway: true})
	plain = addNetwork(4, lab.SubnetSpec{Name: "plain", Provider: "first", VLAN: 200})
	// A real speaker would not see an interface that comes later in time.
	walled = addNetwork(5, lab.SubnetSpec{Name: "walled", Provider: "first", VLAN: 300, U2O: true})

	networks := []*network{u2o, tagged, swapped, gateway, plain}
	specs := Replicas("overlay", lab.PodSpec{}, n1, n2, n3)
	for _, n := range networks {
		specs = append(specs, Replicas(n.Name, lab.PodSpec{Subnet: n.Name}, n1, n2)...)
	}
	pods := Must(l.AddPods(specs...))
	overlay = pods[:3]
	for i, n := range networks {
		n.pods = pods[3+2*i : 5+2*i : 5+2*i]
	}
	if lab.HasMetalLB() {
		Do(l.StartMetalLB())
	}
	if lab.HasKubeOVNDaemon() {
		// The lab validates a Subnet as it makes it, which leaves the controller no time to come first.
		steer()
		for _, n := range []*network{u2o, tagged, swapped, plain, walled} {
			Eventually(n.EnablesLB).Should(BeTrue())
		}
		Do(l.StartKubeOVNDaemons())
	}
})

// addNetwork makes the subnet with the i-th /26 of two documentation ranges. It has no pods.
func addNetwork(i int, spec lab.SubnetSpec) *network {
	GinkgoHelper()
	spec.CIDR = fmt.Sprintf("%s.%d/26,2001:db8:10%d::/64", []string{"198.51.100", "203.0.113"}[i/4], 64*(i%4), i)
	spec.EnableExternalLBAddress = true
	return &network{Subnet: Must(l.AddSubnet(spec))}
}

// steerIn leaves a controller running whose rows this OVN can carry out, or skips the spec.
func steerIn(mode string) {
	GinkgoHelper()
	l.NeedLocalFirst(mode)
	if mode == Auto {
		l.Use()
	} else {
		l.Use("--locality=" + mode)
	}
}

// steer leaves a controller running with its defaults.
func steer() {
	GinkgoHelper()
	steerIn(Auto)
}

// balancer is the manifest of a Service for an app's pods. more ends with a comma.
func balancer(name, app, policy, more string) string {
	return Service(name, fmt.Sprintf("type: LoadBalancer, externalTrafficPolicy: %s, selector: {app: %s}, %s%s", policy, app, more, AllPorts))
}

// announce gives a Service the pool's next addresses, for the length of the spec.
func (n *network) announce(name string, from *lab.Node) *lab.Announcement {
	GinkgoHelper()
	n.used++
	a := Must(n.Announce("default", name, n.Pool(n.used%16), from))
	DeferCleanup(func() error {
		a.NoStatus = false
		return a.Withdraw()
	})
	return a
}

// expose makes a Service, named after the network, for its own backends.
func (n *network) expose(from *lab.Node, more string) *lab.Announcement {
	GinkgoHelper()
	l.Given(balancer(n.Name, n.Name, "Local", more))
	return n.announce(n.Name, from)
}

// serves expects the outside host to reach these pods by every protocol, under its own address.
func (n *network) serves(a *lab.Announcement, pods ...*lab.Pod) Check {
	return From(l.Outside, AllProtocols(a.IPs)).Reaches(pods...).SeenAs(n.Outside)
}

// flowsFor returns a node's flows for an address.
func (n *network) flowsFor(node *lab.Node, vip netip.Addr) []string {
	GinkgoHelper()
	return slices.DeleteFunc(Must(node.Flows(l.Provider(n.Provider).Bridge)), func(flow string) bool {
		return !strings.Contains(flow, "_dst="+vip.String()+",")
	})
}

// awaitGuards waits until every node has flows for the addresses, which a node with no backend needs too.
func (n *network) awaitGuards(a *lab.Announcement) {
	GinkgoHelper()
	for _, node := range l.Nodes {
		for _, vip := range a.IPs {
			Eventually(n.flowsFor).WithArguments(node, vip).ShouldNot(BeEmpty(), "on %s", node.Name)
		}
	}
}

// annotate sets a Subnet's annotation for the length of the spec.
func (n *network) annotate(key, value string) {
	GinkgoHelper()
	Must(l.Kubectl("annotate", "subnet", n.Name, key+"="+value))
	DeferCleanup(func() { Must(l.Kubectl("annotate", "subnet", n.Name, key+"-")) })
}

// needPlayedMetalLB skips a spec that has MetalLB misbehave.
func needPlayedMetalLB() {
	if lab.HasMetalLB() {
		Skip("a real MetalLB keeps its statuses right")
	}
}
