package check

import (
	"context"
	"fmt"
	"net/netip"

	corev1 "k8s.io/api/core/v1"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/program/agent/probe"
)

// hosts is the pods of ovnlb's proxy on the chosen nodes, and two Services with node ports. Those pods are on the
// hosts' network and have the agent, so the check needs no privileged pod of its own.
type hosts struct {
	proxies        []corev1.Pod
	cluster, local *corev1.Service
}

// startHosts returns nil where kube-proxy serves the hosts.
func (r *run) startHosts(ctx context.Context, s *site, f *fleet) (*hosts, error) {
	if !r.state.Options().KubeProxyReplacement {
		return nil, nil
	}
	h := &hosts{}
	if s.subnet != nil && r.state.VPCOf(s.subnet) != r.state.Options().DefaultVPC {
		return h, skip("hosts serve only the default VPC")
	}
	pods, err := r.finder.ProxyPods(ctx)
	if err != nil {
		return h, err
	}
	for i := range f.clients {
		node := f.clients[i].Spec.NodeName
		if pods[node] == nil {
			return h, fmt.Errorf("no proxy runs on %s", node)
		}
		h.proxies = append(h.proxies, *pods[node])
	}
	if h.cluster, err = r.createNodePort(ctx, "node-port", corev1.ServiceExternalTrafficPolicyCluster); err != nil {
		return h, err
	}
	h.local, err = r.createNodePort(ctx, "node-port-local", corev1.ServiceExternalTrafficPolicyLocal)
	return h, err
}

func (r *run) createNodePort(ctx context.Context, suffix string, policy corev1.ServiceExternalTrafficPolicy) (*corev1.Service, error) {
	service := r.newService(suffix, corev1.ProtocolTCP, r.selector(backend))
	service.Spec.Type, service.Spec.ExternalTrafficPolicy = corev1.ServiceTypeNodePort, policy
	return r.createService(ctx, service)
}

// checkHosts runs the cases of ovnlb's proxy. failure is what startHosts returned.
func (r *run) checkHosts(ctx context.Context, f *fleet, h *hosts, failure error) {
	if h == nil {
		return
	}
	for _, family := range f.families {
		run := func(name, saw string, try func() error) {
			r.record(ctx, name, family, func() (string, error) {
				if failure != nil {
					return "", failure
				}
				return saw, try()
			})
		}
		run("host-to-service", "each host reaches the backends by a cluster IP", func() error {
			to := netip.AddrPortFrom(addressOf(f.plain.Spec.ClusterIPs, family), vipPort)
			return r.await(ctx, r.deadline, f.throughHosts(h.proxies), probe.Request{To: to, Count: connections}, f.everyBackend)
		})
		run("node-port", "pods reach the backends through each node", func() error {
			return r.awaitNodePorts(ctx, f.throughHosts(f.clients), h.cluster, family, func(string) judge { return f.everyBackend })
		})
		run("node-port-local", "other nodes reach only each node's own backend", func() error {
			return r.awaitNodePorts(ctx, f.throughHosts(h.proxies), h.local, family, func(node string) judge { return onlyOn(node, h.proxies) })
		})
	}
}

// throughHosts returns the fleet with other clients, whose addresses a host may hide.
func (f *fleet) throughHosts(clients []corev1.Pod) *fleet {
	return &fleet{clients: clients, backends: f.backends, masqueraded: true}
}

// awaitNodePorts has all clients connect to a Service's port on each of their nodes.
func (r *run) awaitNodePorts(ctx context.Context, f *fleet, service *corev1.Service, family corev1.IPFamily, judgeFor func(node string) judge) error {
	for i := range f.clients {
		node := f.clients[i].Spec.NodeName
		ip := r.addressOfNode(node, family)
		if !ip.IsValid() {
			return skip(fmt.Sprintf("the node %s has no such address", node))
		}
		request := probe.Request{To: netip.AddrPortFrom(ip, uint16(service.Spec.Ports[0].NodePort)), Count: connections}
		if err := r.await(ctx, r.deadline, f, request, judgeFor(node)); err != nil {
			return err
		}
	}
	return nil
}

func (r *run) addressOfNode(name string, family corev1.IPFamily) netip.Addr {
	for _, ip := range cluster.Get[*cluster.Node](r.state, cluster.Name{Name: name}).IPs {
		if cluster.Family(ip) == family {
			return ip
		}
	}
	return netip.Addr{}
}

// onlyOn wants the clients on other nodes to reach only the backends on one.
func onlyOn(node string, clients []corev1.Pod) judge {
	return func(reached [][]*corev1.Pod) error {
		for i, pods := range reached {
			for _, pod := range pods {
				if from := clients[i].Spec.NodeName; from != node && pod.Spec.NodeName != node {
					return fmt.Errorf("%s reaches a backend on %s through %s, although the policy is Local", from, pod.Spec.NodeName, node)
				}
			}
		}
		return nil
	}
}
