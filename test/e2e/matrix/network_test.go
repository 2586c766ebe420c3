package matrix_test

import (
	"fmt"
	"slices"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/e2e/matrix/pairs"
	"github.com/ovnlb/ovnlb/test/lab"
)

// The documentation ranges are cut into /26s: one for cluster IPs, one for other VIPs, and eight for underlays.
const (
	serviceCIDR = "192.0.2.0/26,2001:db8:96::/112"
	// leftToKubeOVN is enough for an underlay's EIPs and Vips.
	leftToKubeOVN = 12
)

var underlayRanges = []string{
	"198.51.100.0/26", "198.51.100.64/26", "198.51.100.128/26", "198.51.100.192/26",
	"203.0.113.64/26", "203.0.113.128/26", "192.0.2.64/26", "192.0.2.128/26",
}

// overlayRanges hold every overlay Subnet but the join.
var overlayRanges = []string{"10.0.0.0/8", "fd00:10::/32"}

// network is what all batches share. n1 announces, and has two of each team's backends. n2 is in the same zone,
// has no backend, and serves the gateways. n3 is in another zone, and has one backend.
type network struct {
	sites map[siteKey]*site
	// overlay and servers are the default VPC's clients, and its Subnet for backends.
	overlay *clients
	servers *lab.Subnet
	// far is the host beyond a router, and farStranger its second pair of addresses.
	far         *lab.Host
	farStranger lab.Addrs
	gatewayNode *lab.Node
	teams       map[teamKey]*team
	// kubeOVN is the real kube-ovn-controller, or nil.
	kubeOVN *lab.Process
	// serial makes names and ports unique.
	serial int
}

type siteKey struct {
	underlay pairs.Underlay
	tagging  pairs.Tagging
}

// site is an underlay.
type site struct {
	*lab.Subnet
	clients *clients
	// stranger is the outside host's second pair of addresses.
	stranger lab.Addrs
	// tenant is set on a shared underlay.
	tenant *tenant
	// announced counts the addresses that have been taken from its pool.
	announced int
}

// tenant is a VPC with a gateway. All tenants have the same ranges.
type tenant struct {
	gateway       *lab.Gateway
	home, servers *lab.Subnet
	clients       *clients
	// eip is that of its RouterLBRules, and snat what its pods leave under.
	eip, snat lab.Addrs
}

// clients are the pods of a Subnet that call. near and stranger are on n1, and away is on n2. No setting lists the stranger.
type clients struct{ near, away, stranger *lab.Pod }

// otherSite is the underlay of the gateway by which a client in another VPC leaves. If it can, it is the case's own.
func otherSite(c pairs.Case) siteKey {
	switch {
	case c.Home() != pairs.InTenant:
		return siteKey{pairs.Shared, c.Tagging}
	case c.Tagging == pairs.Tagged:
		return siteKey{pairs.Shared, pairs.Untagged}
	}
	return siteKey{pairs.Shared, pairs.Tagged}
}

func (n *network) siteOf(c pairs.Case) *site { return n.sites[siteKey{c.Underlay, c.Tagging}] }

func (n *network) homeOf(c pairs.Case) *lab.Subnet {
	switch c.Home() {
	case pairs.InOverlay:
		return n.servers
	case pairs.InTenant:
		return n.siteOf(c).tenant.servers
	}
	return n.siteOf(c).Subnet
}

func (n *network) tenants() []*tenant {
	var tenants []*tenant
	for _, s := range n.sites {
		if s.tenant != nil {
			tenants = append(tenants, s.tenant)
		}
	}
	return tenants
}

func (n *network) next() int {
	n.serial++
	return n.serial
}

// buildNetwork makes the underlays that the cases need, with their VPCs and clients.
func buildNetwork(cases []pairs.Case) *network {
	n := &network{sites: map[siteKey]*site{}, teams: map[teamKey]*team{}, gatewayNode: n2}
	n.servers = addSubnet(lab.SubnetSpec{Name: "servers", CIDR: "10.17.0.0/24,fd00:10:17::/64"})
	for _, c := range cases {
		n.addSite(siteKey{c.Underlay, c.Tagging})
		if c.Client == pairs.OtherVPC {
			n.addSite(otherSite(c))
		}
	}
	n.far = Must(l.AddFarHost())
	n.farStranger = Must(lab.AddFarAddress(n.far))
	n.addClients()
	if lab.HasKubeOVN() {
		n.kubeOVN = startKubeOVN(lab.ConntrackSkip{})
	}
	for _, s := range n.sites {
		if t := s.tenant; t != nil {
			t.eip = Must(s.AddEIP(t.home.VPC))
			t.snat = Must(t.gateway.AddSNAT(t.home, t.servers))
		}
	}
	return n
}

func addSubnet(spec lab.SubnetSpec) *lab.Subnet {
	if lab.HasKubeOVN() {
		spec.LeftToKubeOVN = leftToKubeOVN
	}
	return Must(l.AddSubnet(spec))
}

// addSite gives each kind of underlay a provider network, which its untagged and its tagged Subnet share.
func (n *network) addSite(key siteKey) {
	if n.sites[key] != nil {
		return
	}
	kind := slices.Index(pairs.Underlays, key.underlay)
	index := 2*kind + slices.Index(pairs.Taggings, key.tagging)
	provider := map[pairs.Underlay]string{pairs.Plain: "plain", pairs.U2O: "u2o", pairs.LogicalGateway: "logical", pairs.Shared: "shared"}[key.underlay]
	spec := lab.SubnetSpec{
		Name: provider, Provider: provider, CIDR: fmt.Sprintf("%s,2001:db8:10%d::/64", underlayRanges[index], index),
		U2O: key.underlay == pairs.U2O, LogicalGateway: key.underlay == pairs.LogicalGateway, EnableExternalLBAddress: true,
	}
	vpc := "red"
	if key.tagging == pairs.Tagged {
		spec.Name, spec.VLAN, vpc = provider+"-vlan", 100+kind, "blue"
	}
	s := &site{Subnet: addSubnet(spec)}
	s.stranger = Must(s.AddOutsideAddress())
	n.sites[key] = s
	if key.underlay != pairs.Shared {
		return
	}
	s.tenant = &tenant{
		home:    addSubnet(lab.SubnetSpec{Name: vpc + "-clients", VPC: vpc, CIDR: "10.30.0.0/24,fd00:10:30::/64"}),
		servers: addSubnet(lab.SubnetSpec{Name: vpc + "-servers", VPC: vpc, CIDR: "10.31.0.0/24,fd00:10:31::/64"}),
	}
	s.tenant.gateway = Must(s.AddGateway(vpc, n.gatewayNode))
	Do(s.tenant.gateway.RouteOut())
}

func (n *network) addClients() {
	var (
		specs  []lab.PodSpec
		groups []*clients
	)
	in := func(subnet string) *clients {
		specs = append(specs,
			lab.PodSpec{Name: subnet + "-near", Subnet: subnet, Node: n1},
			lab.PodSpec{Name: subnet + "-away", Subnet: subnet, Node: n2},
			lab.PodSpec{Name: subnet + "-stranger", Subnet: subnet, Node: n1})
		groups = append(groups, &clients{})
		return groups[len(groups)-1]
	}
	n.overlay = in(lab.DefaultSubnet)
	for _, s := range n.sites {
		s.clients = in(s.Name)
	}
	for _, t := range n.tenants() {
		t.clients = in(t.home.Name)
	}
	pods := Must(l.AddPods(specs...))
	for i, group := range groups {
		*group = clients{near: pods[3*i], away: pods[3*i+1], stranger: pods[3*i+2]}
	}
}

// moveGateways moves every tenant's gateway.
func (n *network) moveGateways(to *lab.Node) {
	if n.gatewayNode != to {
		n.gatewayNode = to
		Do(each(n.tenants(), func(t *tenant) error { return t.gateway.MoveTo(to) }))
	}
}
