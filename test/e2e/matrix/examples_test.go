package matrix_test

import (
	"net/netip"
	"path/filepath"
	"slices"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/e2e/matrix/pairs"
	"github.com/ovnlb/ovnlb/test/examples"
	"github.com/ovnlb/ovnlb/test/lab"
)

const examplesCase = "all examples together"

// billingIP is the VIP of the example with VMs.
var billingIP = netip.MustParseAddr("203.0.113.20")

// The examples have a lab of their own: they need a flag, and a range that the other cases' underlays take.
var _ = Describe("The case of", func() {
	if !selected(examplesCase) {
		return
	}
	It(examplesCase, func() {
		startLab(PreferLocal)
		probes := applyExamples()
		settle("once all were applied", probes)
		if lab.HasKubeOVN() {
			startKubeOVN(lab.ConntrackSkip{})
			// The lab has no KubeVirt, so that controller takes the VMs' ports for garbage.
			toPods := slices.DeleteFunc(slices.Clone(probes), func(p *probe) bool { return p.request.To.Addr() == billingIP })
			settle("after kube-ovn-controller started", toPods)
		}
		report(outcome{examplesCase, probes})
	})
})

// applyExamples applies every file to a cluster with one plain underlay, and returns what their comments promise.
func applyExamples() []*probe {
	underlay := Must(l.AddSubnet(lab.SubnetSpec{Name: "underlay", CIDR: "198.51.100.0/24", Provider: examples.ProviderName, EnableExternalLBAddress: true}))
	Must(l.AddSubnet(lab.SubnetSpec{Name: "tenant-net", VPC: "tenant", CIDR: "10.31.0.0/24"}))
	Must(underlay.AddGateway("tenant", n3))
	Do(l.AddNamespace(lab.MetalLBNamespace))
	for _, file := range Must(filepath.Glob(lab.RepoPath("yamls", "examples", "*.yaml"))) {
		Do(l.ApplyFile(file))
	}

	deployments := Must(l.Kubectl("get", "deployments", "--output=jsonpath={.items[*].metadata.name}"))
	Expect(deployments).To(Equal("cache edge nginx portal shop"), "a new example needs its probes here")
	run := func(name string, nodes ...*lab.Node) []*lab.Pod {
		return Must(l.RunDeployment("default", name, nodes...))
	}
	cache, nginx, portal, shop := run("cache", n1, n2), run("nginx", n1, n2), run("portal", n1, n2), run("shop", n1, n2, n3)
	edge, edgeIP := run("edge", n1, n2), Must(l.ClusterIPs("default", "edge")).V4()
	clients := Must(l.AddPods(lab.PodSpec{Name: "near", Node: n1}, lab.PodSpec{Name: "away", Node: n3},
		lab.PodSpec{Name: "neighbour", Node: n2, Subnet: underlay.Name}, lab.PodSpec{Name: "tenant", Node: n3, Subnet: "tenant-net"}))
	near, away, neighbour, tenant := clients[0], clients[1], clients[2], clients[3]

	billing := Must(l.AddPods(Replicas("billing", lab.PodSpec{VM: true}, n1, n2)...))
	// The first machine has nothing on the port of the check.
	Must(billing[1].ServeHTTP(8081))

	cacheIP, nginxIP := Must(l.ClusterIPs("default", "cache")).V4(), netip.MustParseAddr(examples.RuleVIP)
	shopIP, portalIP := underlay.Pool(0).V4(), netip.MustParseAddr("198.51.100.200")
	Must(underlay.Announce("default", "shop", lab.Addrs{shopIP}, n1))
	Do(underlay.SetEIP("portal", lab.Addrs{portalIP}))

	call := func(from *lab.Host, to netip.Addr, backends ...*lab.Pod) *probe {
		source := from.IPs
		if from == l.Outside {
			source = underlay.Outside
		}
		p := &probe{caller: from.Name + " to " + to.String(), host: from, request: lab.To(lab.TCP, to, 80)}
		p.expect(pairs.Promise{Backends: lab.Names(backends...), Sticky: to == nginxIP}, source.V4())
		return p
	}
	return []*probe{
		call(away.Host, edgeIP, edge...),
		call(near.Host, cacheIP, cache[0]), call(away.Host, cacheIP, cache...),
		call(near.Host, nginxIP, nginx[0]), call(away.Host, nginxIP, nginx...),
		call(near.Host, billingIP, billing[1]),
		call(l.Outside, shopIP, shop[0]), call(neighbour.Host, shopIP, shop[1]),
		call(l.Outside, portalIP, portal...), call(tenant.Host, portalIP, portal...),
	}
}
