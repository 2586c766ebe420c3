package live

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ovnlb/ovnlb/pkg/doctor"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/node/host"
)

const proxyLabels = "app.kubernetes.io/name=ovnlb,app.kubernetes.io/component=proxy"

// ProxyPods returns the running pods of ovnlb's proxy, by node.
func (f *Finder) ProxyPods(ctx context.Context) (map[string]*corev1.Pod, error) {
	return f.podsByNode(ctx, f.Namespace, proxyLabels)
}

func (f *Finder) podsByNode(ctx context.Context, namespace, labels string) (map[string]*corev1.Pod, error) {
	list, err := f.Kube.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{LabelSelector: labels, FieldSelector: "status.phase=Running"})
	if err != nil {
		return nil, err
	}
	pods := map[string]*corev1.Pod{}
	for i := range list.Items {
		pods[list.Items[i].Spec.NodeName] = &list.Items[i]
	}
	return pods, nil
}

// IsReady reports whether a pod, which may be nil, is ready.
func IsReady(pod *corev1.Pod) bool {
	return pod != nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// HostStatus asks a proxy's pod what its node's kernel holds, for some addresses.
func (f *Finder) HostStatus(ctx context.Context, proxy *corev1.Pod, addresses ...lb.Address) (*host.Status, error) {
	command := []string{"ovnlb-daemon", "proxy", "status"}
	for _, address := range addresses {
		command = append(command, address.String())
	}
	out, err := f.run(ctx, proxy, "proxy", command)
	if err != nil {
		return nil, err
	}
	status := &host.Status{}
	if err := json.Unmarshal([]byte(out), status); err != nil {
		return nil, fmt.Errorf("the pod %s said %.200q", proxy.Name, out)
	}
	return status, nil
}

// LeaveIPVS has the proxies of some nodes keep new connections from depending on kube-proxy's IPVS mode.
func (f *Finder) LeaveIPVS(ctx context.Context, nodes []string) error {
	proxies, err := f.ProxyPods(ctx)
	if err != nil {
		return err
	}
	var errs []error
	for _, node := range nodes {
		if proxy := proxies[node]; proxy != nil {
			_, err := f.run(ctx, proxy, "proxy", []string{"ovnlb-daemon", "proxy", "leave-ipvs"})
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

// Hosts inspects the nodes. A node that could not be asked is left out, and the error says why.
func (f *Finder) Hosts(ctx context.Context, nodes []lb.Node) (map[string]doctor.Host, error) {
	proxies, proxiesErr := f.ProxyPods(ctx)
	kubeProxies, kubeProxiesErr := f.podsByNode(ctx, metav1.NamespaceSystem, kubeProxyLabels)
	if err := errors.Join(proxiesErr, kubeProxiesErr); err != nil {
		return nil, err
	}
	hosts := map[string]doctor.Host{}
	var mu sync.Mutex
	var group errgroup.Group
	group.SetLimit(16)
	for _, node := range nodes {
		group.Go(func() error {
			h := doctor.Host{ProxyReady: IsReady(proxies[node.Name]), KubeProxyRuns: kubeProxies[node.Name] != nil}
			if err := errors.Join(f.readIPTables(ctx, node.Name, &h), f.readStatus(ctx, proxies[node.Name], &h)); err != nil {
				return fmt.Errorf("node %s: %w", node.Name, err)
			}
			mu.Lock()
			defer mu.Unlock()
			hosts[node.Name] = h
			return nil
		})
	}
	err := group.Wait()
	return hosts, err
}

func (f *Finder) readStatus(ctx context.Context, proxy *corev1.Pod, h *doctor.Host) error {
	if proxy == nil {
		return nil
	}
	status, err := f.HostStatus(ctx, proxy)
	if err != nil && !h.ProxyReady {
		return nil // Its container may not run, and it is reported as not ready in any case.
	}
	if err != nil {
		return err
	}
	h.HasTable, h.IPVSSources, h.IPVSConnections = status.HasTable, status.IPVSSources, status.IPVSConnections
	h.KubeProxyRuns = h.KubeProxyRuns || status.KubeProxyMode != ""
	h.KubeProxyMode, h.KubeProxySynced = status.KubeProxyMode, status.KubeProxySynced
	h.KubeProxyRules = append(h.KubeProxyRules, status.KubeProxyRules...)
	h.Dropping = append(h.Dropping, status.DroppingChains...)
	return nil
}

// iptablesScript prints two chains of each family, with the program's name before each line. A node may lack IPv6.
const iptablesScript = `show() { { "$1" --wait -S FORWARD && "$1" --wait -t nat -S OUTPUT; } | sed "s/^/$1 /"; }
show iptables
show ip6tables 2>/dev/null || true`

// readIPTables asks kube-ovn-cni, whose iptables is of the same kind as the node's, and which runs before any proxy of ours.
func (f *Finder) readIPTables(ctx context.Context, node string, h *doctor.Host) error {
	out, err := f.RunOnNode(ctx, node, bash(iptablesScript)...)
	for _, program := range []string{"iptables", "ip6tables"} {
		has := func(prefix, text string) bool {
			return slices.ContainsFunc(strings.Split(out, "\n"), func(line string) bool {
				return strings.HasPrefix(line, program+" "+prefix) && strings.Contains(line, text)
			})
		}
		if has("-P FORWARD", "DROP") && !has("-A FORWARD", "-m connmark --mark 0x10/0x10") {
			h.Dropping = append(h.Dropping, program+"' chain FORWARD")
		}
		if has("-A OUTPUT", "-j KUBE-SERVICES") {
			h.KubeProxyRules = append(h.KubeProxyRules, program+"' chain KUBE-SERVICES")
		}
	}
	return err
}
