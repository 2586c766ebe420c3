package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/doctor"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// site is where the pods go.
type site struct {
	// subnet is nil for the namespace's own.
	subnet *cluster.Subnet
	nodes  []string
	// underlay is nil if MetalLB has no pool on one.
	underlay *underlay
}

// underlay is a Subnet whose ingress IPs are steered, and a pool of them.
type underlay struct {
	subnet   *cluster.Subnet
	pool     cluster.Name
	families []corev1.IPFamily
	nodes    []string
}

func (r *run) chooseSite(ctx context.Context) (*site, error) {
	subnet, err := chooseSubnet(r.state, r.Subnet, r.VPC)
	if err != nil {
		return nil, err
	}
	list, err := r.finder.Kube.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	// Each run takes other nodes, so that a large cluster is covered over time.
	rand.Shuffle(len(list.Items), func(i, j int) { list.Items[i], list.Items[j] = list.Items[j], list.Items[i] })
	s := &site{subnet: subnet, underlay: chooseUnderlay(r.state, subnet, r.Namespace)}
	s.nodes, err = r.nodesFor(ctx, subnet, list.Items)
	if err != nil {
		return nil, err
	}
	if len(s.nodes) == 0 {
		return nil, errors.New("no node is ready for the pods")
	}
	r.report.Nodes = s.nodes
	r.Progress("Checking %d of %d nodes: %s", len(s.nodes), len(list.Items), doctor.Some(s.nodes))
	if s.underlay != nil {
		s.underlay.nodes, err = r.underlayNodes(ctx, s.underlay, list.Items)
	}
	return s, err
}

// underlayNodes samples first from the nodes that may announce the pool, since MetalLB needs a backend on one of them.
func (r *run) underlayNodes(ctx context.Context, u *underlay, all []corev1.Node) ([]string, error) {
	pools, err := r.finder.Pools(ctx)
	if err != nil {
		return nil, err
	}
	speakers, err := r.finder.Speakers(ctx)
	if err != nil {
		return nil, err
	}
	if at := slices.IndexFunc(pools, func(pool doctor.Pool) bool { return pool.Name == u.pool.String() }); at >= 0 {
		all = announcersFirst(all, speakers, &pools[at])
	}
	return r.nodesFor(ctx, u.subnet, all)
}

func announcersFirst(all []corev1.Node, speakers *doctor.Speakers, pool *doctor.Pool) []corev1.Node {
	var announcers, others []corev1.Node
	for _, node := range all {
		if speakers.MayAnnounce(pool, node.Labels) {
			announcers = append(announcers, node)
		} else {
			others = append(others, node)
		}
	}
	return append(announcers, others...)
}

func (r *run) nodesFor(ctx context.Context, subnet *cluster.Subnet, all []corev1.Node) ([]string, error) {
	if subnet == nil || subnet.Vlan == "" {
		return chooseNodes(all, r.Nodes, r.Sample, "")
	}
	provider, err := r.finder.ProviderOf(ctx, subnet.Vlan)
	if err != nil {
		return nil, err
	}
	return chooseNodes(all, r.Nodes, r.Sample, provider)
}

// chooseNodes returns, sorted, the nodes that are named, or else the first usable ones. It leaves out those that lack a provider network.
func chooseNodes(all []corev1.Node, named []string, sample int, provider string) ([]string, error) {
	for _, name := range named {
		if !slices.ContainsFunc(all, func(n corev1.Node) bool { return n.Name == name }) {
			return nil, fmt.Errorf("node %s not found", name)
		}
	}
	var chosen []string
	for i := range all {
		node := &all[i]
		wanted := slices.Contains(named, node.Name) || len(named) == 0 && len(chosen) < sample && isUsable(node)
		if wanted && node.Labels[provider+".provider-network.kubernetes.io/exclude"] != "true" {
			chosen = append(chosen, node.Name)
		}
	}
	slices.Sort(chosen)
	return chosen, nil
}

func isUsable(node *corev1.Node) bool {
	down := slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status != corev1.ConditionTrue
	})
	return !down && !node.Spec.Unschedulable && cmp.Or(node.Labels[corev1.LabelOSStable], "linux") == "linux"
}

func subnetsByName(state *cluster.State) []*cluster.Subnet {
	return slices.SortedFunc(cluster.All[*cluster.Subnet](state), func(a, b *cluster.Subnet) int { return cmp.Compare(a.Name, b.Name) })
}

// chooseSubnet returns the Subnet that is named, or one of a VPC's, an overlay if there is one. It returns nil if neither is named.
func chooseSubnet(state *cluster.State, name, vpc string) (*cluster.Subnet, error) {
	if name == "" && vpc == "" {
		return nil, nil
	}
	found := slices.DeleteFunc(subnetsByName(state), func(s *cluster.Subnet) bool {
		balanced := s.HasSwitch && !s.OptedOut && s.Name != state.Options().NodeSwitch
		return !balanced || s.Name != name && state.VPCOf(s) != vpc
	})
	switch {
	case len(found) > 0:
		return found[max(0, slices.IndexFunc(found, func(s *cluster.Subnet) bool { return s.Vlan == "" }))], nil
	case name != "":
		return nil, fmt.Errorf("there is no Subnet %s that ovnlb balances", name)
	}
	return nil, fmt.Errorf("VPC %s has no Subnet that ovnlb balances", vpc)
}

// chooseUnderlay prefers the pods' own Subnet, and keeps to its VPC. near may be nil.
func chooseUnderlay(state *cluster.State, near *cluster.Subnet, namespace string) *underlay {
	subnets := subnetsByName(state)
	if near != nil {
		subnets = slices.Insert(subnets, 0, near)
	}
	pools := slices.SortedFunc(cluster.All[*cluster.Pool](state), func(a, b *cluster.Pool) int { return cmp.Compare(a.Name.Name, b.Name.Name) })
	pools = slices.DeleteFunc(pools, func(pool *cluster.Pool) bool { return !pool.IsOpenTo(namespace) })
	for _, subnet := range subnets {
		if !subnet.Steerable() || near != nil && state.VPCOf(subnet) != state.VPCOf(near) {
			continue
		}
		for _, pool := range pools {
			if families := familiesOn(subnet, pool); len(families) > 0 {
				return &underlay{subnet: subnet, pool: pool.Name, families: families}
			}
		}
	}
	return nil
}

// familiesOn returns the families in which a pool's addresses arrive on a Subnet.
func familiesOn(subnet *cluster.Subnet, pool *cluster.Pool) []corev1.IPFamily {
	var families []corev1.IPFamily
	for _, own := range subnet.Ranges {
		arrives := func(span lb.Span) bool {
			return own.Contains(span.First) || pool.Subnet == subnet.Name && span.First.Is4() == own.Addr().Is4()
		}
		if slices.ContainsFunc(pool.Spans, arrives) {
			families = append(families, cluster.Family(own.Addr()))
		}
	}
	return families
}

// freeVIP returns an address that is reserved for documentation, and that nothing in the cluster has.
func freeVIP(state *cluster.State, family corev1.IPFamily) (netip.Addr, error) {
	taken := map[netip.Addr]bool{}
	for request := range cluster.Requests(state) {
		for _, vip := range request.VIPs {
			taken[vip.IP] = true
		}
	}
	ranges := []string{"203.0.113.0", "198.51.100.0", "192.0.2.0"}
	if family == corev1.IPv6Protocol {
		ranges = []string{"2001:db8:113::", "3fff::"}
	}
	for _, first := range ranges {
		bytes := netip.MustParseAddr(first).AsSlice()
		// The order is random, so that two checks at once hardly ever choose alike.
		for _, last := range rand.Perm(250) {
			bytes[len(bytes)-1] = byte(last + 1)
			ip, _ := netip.AddrFromSlice(bytes)
			if !taken[ip] && len(state.SubnetsAt(ip)) == 0 && state.NodeAt(ip) == "" {
				return ip, nil
			}
		}
	}
	return netip.Addr{}, skip("the cluster uses every address that is reserved for documentation, so the rule has no VIP")
}
