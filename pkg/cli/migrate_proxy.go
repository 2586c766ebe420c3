package cli

import (
	"context"
	"errors"
	"net/netip"
	"sync"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/ovnlb/ovnlb/pkg/cli/live"
	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/doctor"
	"github.com/ovnlb/ovnlb/pkg/program/agent/probe"
)

// proxyObjects are what the actions of a move between the proxies work on. A DaemonSet that does not exist is nil.
type proxyObjects struct {
	kubeProxy, proxy *appsv1.DaemonSet
	cleanupPods      []corev1.Pod
}

// readProxies reads what a move between kube-proxy and ovnlb's proxy depends on. force goes on without a node that cannot be asked.
func (o *observation) readProxies(ctx context.Context, force bool) error {
	var errs [4]error
	o.kubeProxy, errs[0] = o.finder.KubeProxy(ctx)
	o.proxy, errs[1] = o.finder.Proxy(ctx)
	o.cleanupPods, errs[2] = o.finder.CleanupPods(ctx)
	o.Hosts, errs[3] = o.finder.Hosts(ctx, o.cluster.Nodes())
	if force && o.Hosts != nil {
		errs[3] = nil
	}
	if err := errors.Join(errs[:]...); err != nil {
		return err
	}
	o.Findings = doctor.Examine(o.Facts)
	p := &o.Proxies
	p.AbandonIPVS, p.Installed = force, o.proxy != nil
	p.TablesRemoved = p.Installed && live.HasCleanedUp(o.proxy, o.absent)
	if o.kubeProxy != nil {
		p.KubeProxy = o.kubeProxy.Name
	}
	for i := range o.cleanupPods {
		p.CleanupPods = append(p.CleanupPods, o.cleanupPods[i].Name)
	}
	return nil
}

// readUnreached has each proxy's pod, which is on its host's network, connect to the API server's Service.
func (o *observation) readUnreached(ctx context.Context) error {
	service := cluster.Get[*cluster.Service](o.cluster, cluster.APIServerService())
	pods, err := o.finder.ProxyPods(ctx)
	if err != nil || service == nil || len(service.VIPs) == 0 || len(service.Ports) == 0 {
		return err
	}
	request := probe.Request{To: netip.AddrPortFrom(service.VIPs[0].IP, service.Ports[0].Number), Count: 1}
	var mu sync.Mutex
	var group errgroup.Group
	group.SetLimit(16)
	for _, node := range o.NodesWhere(func(h doctor.Host) bool { return h.ProxyReady }) {
		group.Go(func() error {
			if pods[node] != nil {
				results, err := o.finder.ConnectFromAgent(ctx, pods[node], request)
				if err != nil || results[0][0].Outcome == probe.Answered {
					return err
				}
			}
			mu.Lock()
			defer mu.Unlock()
			o.Proxies.Unreached = append(o.Proxies.Unreached, node)
			return nil
		})
	}
	return group.Wait()
}

// readOnHosts resolves every Service as the proxy of one node would.
func (o *observation) readOnHosts() {
	for _, node := range o.cluster.Nodes()[:min(1, len(o.cluster.Nodes()))] {
		for service := range cluster.All[*cluster.Service](o.cluster) {
			o.Proxies.OnHosts = append(o.Proxies.OnHosts, o.resolveOnHost(service.Owner(), node.Name))
		}
	}
}
