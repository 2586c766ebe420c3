// Package features_test shows the rest of what Kube-OVN's balancer offers: RouterLBRules, VpcDns,
// Kube-OVN as a secondary network, NAT gateways, and addresses that are routed to the nodes.
package features_test

import (
	"testing"

	. "github.com/onsi/ginkgo/v2"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

// tenant is a custom VPC with a gateway on the external Subnet, two backends on n1 and n2, and a client on n3.
type tenant struct {
	*lab.Subnet
	gateway *lab.Gateway
	web     []*lab.Pod
	client  *lab.Pod
}

var (
	l          = &Lab{}
	n1, n2, n3 *lab.Node
	external   *lab.Subnet
	red, blue  tenant
	// singleStack has an IPv4 VPC and an IPv6 one.
	singleStack []tenant
	// wire is an underlay whose ingress IPs are routed to the nodes.
	wire *lab.Subnet
	// realKubeOVN is set once a real kube-ovn-controller runs.
	realKubeOVN bool
)

// lateCRDs come only once a controller runs, which must then need no restart.
var lateCRDs = []string{"RouterLBRule", "OvnEip", "OvnDnatRule"}

func TestMain(m *testing.M) {
	lab.Isolate()
	m.Run()
}

func TestFeatures(t *testing.T) { Run(t, "Features") }

var _ = l.Register(lab.Options{WithoutCRDs: lateCRDs, DummyDatapath: true}, func() {
	n1, n2, n3 = l.Nodes[0], l.Nodes[1], l.Nodes[2]
	l.Use()
	Do(l.StartDaemons(lab.ProgramOptions{}))
	Do(l.InstallCRDs(lateCRDs...))
	external = Must(l.AddSubnet(lab.SubnetSpec{Name: "external", Provider: "provider", CIDR: "198.51.100.0/25,2001:db8:100::/64"}))
	// A real kube-ovn-controller would race the lab for a new Subnet's U2O address.
	wire = Must(l.AddSubnet(lab.SubnetSpec{
		Name: "wire", Provider: "provider", VLAN: 200, CIDR: "198.51.100.192/26,2001:db8:102::/64", U2O: true, EnableExternalLBAddress: true,
	}))
	const ipv4, ipv6 = "10.30.0.0/24", "fd00:10:30::/64"
	red, blue = addTenant("red", ipv4+","+ipv6), addTenant("blue", ipv4+","+ipv6)
	singleStack = []tenant{addTenant("four", ipv4), addTenant("six", ipv6)}

	eip := givenEIP("first")
	l.Given(routerRule("first", "first", red, httpPorts))
	l.Await(fromOutside(eip).Reaches(red.web...))
	Do(l.Delete(routerRule("first", "first", red, httpPorts)))
	Do(l.DeleteEIP("first"))

	if lab.HasKubeOVN() {
		// The lab's hand-made ports are not its own, so it must not collect them.
		DeferCleanup(Must(l.StartKubeOVN("--enable-lb=false", "--gc-interval=0")).Stop)
		realKubeOVN = true
	}
})

func addTenant(vpc, cidr string) tenant {
	t := tenant{Subnet: Must(l.AddSubnet(lab.SubnetSpec{Name: vpc + "-net", VPC: vpc, CIDR: cidr}))}
	t.gateway = Must(external.AddGateway(vpc, n1))
	specs := append(Replicas(vpc+"-web", lab.PodSpec{Subnet: t.Name}, n1, n2), lab.PodSpec{Name: vpc + "-client", Subnet: t.Name, Node: n3})
	pods := Must(l.AddPods(specs...))
	t.web, t.client = pods[:2], pods[2]
	return t
}

func both(ips lab.Addrs) Requests { return Port80(ips, lab.TCP, lab.UDP) }

func fromOutside(ips lab.Addrs) Check { return From(l.Outside, both(ips).As(external.Outside)) }

// tool runs kubectl ovnlb.
func tool(args ...string) (string, error) {
	args = append(args, "--ovnlb-namespace=kube-public", "--ovn-nb-addr="+l.NBAddr, "--ovn-sb-addr="+l.SBAddr)
	return l.Run(Must(lab.Binary("kubectl-ovnlb")), args...)
}
