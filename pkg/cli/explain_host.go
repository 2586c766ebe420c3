package cli

import (
	"context"
	"net/netip"
	"slices"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/ovnlb/ovnlb/pkg/cli/explain"
	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/resolve"
)

// proxyPods returns the pods of ovnlb's proxy by node, or nil where kube-proxy serves the hosts.
func (s *snapshot) proxyPods(ctx context.Context) map[string]*corev1.Pod {
	pods, err := s.finder.ProxyPods(ctx)
	replaces := s.controller.Settings.KubeProxyReplacement
	if err != nil && replaces {
		s.finder.Notef("the hosts are not checked: %v", err)
	}
	if len(pods) == 0 && !replaces {
		return nil
	}
	return pods
}

// resolveOnHost repeats the decision of a node's proxy.
func (s *planner) resolveOnHost(owner lb.Owner, node string) lb.Balancer {
	resolver := s.inputs.Resolver
	resolver.Host, resolver.Observations = node, lb.Observed{}
	return resolver.Resolve(owner, resolve.Stored{}).Balancer
}

// nodePortOwner returns the Service that has a port on a node's address, and that node. It returns zeros if none has.
func (s *planner) nodePortOwner(address netip.AddrPort) (owner lb.Owner, node string) {
	node = s.cluster.NodeAt(address.Addr())
	for service := range cluster.All[*cluster.Service](s.cluster) {
		for _, port := range service.NodePorts {
			if node != "" && port == address.Port() {
				return service.Owner(), node
			}
		}
	}
	return lb.Owner{}, ""
}

func isExposed(request cluster.Request) bool {
	beyondPods := func(vip cluster.VIP) bool { return vip.Origin == lb.IngressIP || vip.Origin == lb.ExternalIP }
	return request.Service != nil && (len(request.Service.NodePorts) > 0 || slices.ContainsFunc(request.VIPs, beyondPods))
}

// explainHosts adds to a report what the nodes' tables do.
func (s *snapshot) explainHosts(ctx context.Context, reader *explain.Reader, q explain.Question, r *explain.Report) {
	queries := reader.HostQueries(q, r)
	var nodes []lb.Node
	var group errgroup.Group
	group.SetLimit(4)
	for _, h := range queries {
		h.Balancer = s.resolveOnHost(q.Balancer.Owner, h.Node.Name)
		nodes = append(nodes, h.Node)
		if pod, addresses := s.proxies[h.Node.Name], h.Addresses(q, r); pod != nil {
			group.Go(func() error {
				h.Status, h.Err = s.finder.HostStatus(ctx, pod, addresses...)
				return nil
			})
		}
	}
	_ = group.Wait() // Each query stores its own error.
	hosts, err := s.finder.Hosts(ctx, nodes)
	if err != nil {
		s.finder.Notef("a node's firewall was not read: %v", err)
	}
	for _, h := range queries {
		h.Host = hosts[h.Node.Name]
	}
	reader.ExplainHosts(q, queries, r)
}
