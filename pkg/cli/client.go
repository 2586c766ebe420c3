package cli

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ovnlb/ovnlb/pkg/cli/explain"
	"github.com/ovnlb/ovnlb/pkg/cluster"
)

// clientName is the parsed --from: a pod, a node or a host outside the cluster. It is zero without that flag.
type clientName struct {
	node string
	// host means the node itself, and not a pod on it.
	host    bool
	pod     cluster.Name
	outside bool
	source  netip.Addr
}

func parseClient(text, namespace string) (clientName, error) {
	parts := strings.Split(text, "/")
	kind := strings.ToLower(parts[0])
	isPod := kind == "pod" || kind == "pods" || kind == "po"
	source, notAddress := netip.ParseAddr(parts[len(parts)-1])
	switch {
	case text == "":
		return clientName{}, nil
	case slices.Contains(parts, ""):
	case kind == "outside" && len(parts) == 1:
		return clientName{outside: true}, nil
	case kind == "outside" && len(parts) == 2 && notAddress == nil:
		return clientName{outside: true, source: source.Unmap().WithZone("")}, nil
	case len(parts) == 2 && (kind == "node" || kind == "nodes" || kind == "no"):
		return clientName{node: parts[1]}, nil
	case len(parts) == 2 && kind == "host":
		return clientName{node: parts[1], host: true}, nil
	case len(parts) == 2 && isPod:
		return clientName{pod: cluster.Name{Namespace: namespace, Name: parts[1]}}, nil
	case len(parts) == 3 && isPod:
		return clientName{pod: cluster.Name{Namespace: parts[1], Name: parts[2]}}, nil
	}
	return clientName{}, fmt.Errorf("--from: expected node/NAME, host/NAME, pod/NAME, pod/NAMESPACE/NAME, outside or outside/ADDRESS, and got %q", text)
}

// client looks a client up. It returns nil if none is named.
func (s *snapshot) client(ctx context.Context, name clientName, vpc string) (*explain.Client, error) {
	switch {
	case name == clientName{}:
		return nil, nil
	case name.source.IsValid():
		return &explain.Client{Name: "outside/" + name.source.String(), Outside: true, Source: name.source}, nil
	case name.outside:
		return &explain.Client{Name: "outside", Outside: true}, nil
	}
	c := &explain.Client{Name: "node/" + name.node}
	if name.host {
		c.Name, c.HostNetwork = "host/"+name.node, true
	}
	if name.node == "" {
		pod, err := s.finder.Kube.CoreV1().Pods(name.pod.Namespace).Get(ctx, name.pod.Name, metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		c.Name, c.HostNetwork, name.node = "pod/"+name.pod.String(), pod.Spec.HostNetwork, pod.Spec.NodeName
		c.Port = s.portOf(name.pod, pod.Status.PodIP, vpc)
		if name.node == "" || c.Port == nil && !c.HostNetwork {
			return nil, fmt.Errorf("%s has no Kube-OVN port; is it running?", c.Name)
		}
	}
	if c.Port != nil {
		c.Subnet = c.Port.Subnet
	}
	node := cluster.Get[*cluster.Node](s.cluster, cluster.Name{Name: name.node})
	if node == nil {
		return nil, fmt.Errorf("node %s not found", name.node)
	}
	c.Node = node.Node
	return c, nil
}

// portOf chooses among a pod's ports: one in the VIP's VPC, and then the primary one. It returns nil if there is none.
func (s *planner) portOf(pod cluster.Name, primary, vpc string) *cluster.SwitchPort {
	var best *cluster.SwitchPort
	bestScore := -1
	for port := range cluster.All[*cluster.SwitchPort](s.cluster) {
		isPrimary := slices.Contains(texts(port.IPs), primary)
		// A VM's port has the VM's name, not that of its launcher pod.
		isVMs := isPrimary && cluster.MayLaunch(pod.Name, port.Pod)
		if pod.Name == "" || port.Namespace != pod.Namespace || port.Pod != pod.Name && !isVMs {
			continue
		}
		score := 0
		if s.vpcOf(port) == vpc {
			score += 2
		}
		if isPrimary {
			score++
		}
		if score > bestScore || score == bestScore && port.Subnet < best.Subnet {
			best, bestScore = port, score
		}
	}
	return best
}

// vpcOf returns "" for a port whose Subnet is not known.
func (s *planner) vpcOf(port *cluster.SwitchPort) string {
	if subnet := cluster.Get[*cluster.Subnet](s.cluster, cluster.Name{Name: port.Subnet}); subnet != nil {
		return s.cluster.VPCOf(subnet)
	}
	return ""
}
