// Package examples applies the manifests in yamls/examples to a lab, and shows with real connections who answers each client.
package examples

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/ovnlb/ovnlb/test/lab"
)

// These repeat what the manifests say.
const (
	namespace    = "default"
	RuleVIP      = "203.0.113.10"
	ProviderName = "provider"
	underlayName = "underlay"
	underlayCIDR = "198.51.100.0/24"
	portalEIP    = "198.51.100.200"
)

var errLocality = errors.New("locality does not hold")

// Play needs a controller with --enable-ovn-lb-prefer-local, and the daemons. It goes on after an example whose locality fails, so that the whole picture is printed.
func Play(l *lab.Lab) error {
	var specs []lab.PodSpec
	for i, node := range l.Nodes {
		specs = append(specs, lab.PodSpec{Name: fmt.Sprintf("client-%d", i+1), Node: node})
	}
	clients, err := l.AddPods(specs...)
	if err != nil {
		return err
	}
	return errors.Join(switchLBRule(l, clients), internalTrafficPolicy(l, clients), metalLB(l), routerLBRule(l), healthCheck(l, clients[2]))
}

func deploy(l *lab.Lab, file, deployment string, nodes ...*lab.Node) ([]*lab.Pod, error) {
	if err := l.ApplyFile(lab.RepoPath("yamls", "examples", file)); err != nil {
		return nil, err
	}
	return l.RunDeployment(namespace, deployment, nodes...)
}

func switchLBRule(l *lab.Lab, clients []*lab.Pod) error {
	fmt.Printf("\n1. yamls/examples/switch-lb-rule.yaml: VIP %s, ClientIP affinity, pods on node-1 and node-2\n", RuleVIP)
	backends, err := deploy(l, "switch-lb-rule.yaml", "nginx", l.Nodes[0], l.Nodes[1])
	if err != nil {
		return err
	}
	// A client that came before its node's backend would stay with the other.
	if err := awaitBackends(l, "SwitchLBRule/nginx", backends); err != nil {
		return err
	}
	return show("SwitchLBRule", localFirst(clients, backends, netip.MustParseAddr(RuleVIP), true)...)
}

// awaitBackends waits until every node has rows with all of an owner's backends.
func awaitBackends(l *lab.Lab, owner string, backends []*lab.Pod) error {
	err := lab.Poll(lab.Stretch(settleTime), func() error {
		rows, err := l.Rows(owner)
		for _, pod := range backends {
			if !strings.Contains(fmt.Sprint(rows), pod.IPs.V4().String()+":") {
				return errors.Join(err, fmt.Errorf("the rows of %s lack %s", owner, pod.Name))
			}
		}
		return nil
	})
	return errors.Join(err, l.Sync())
}

func internalTrafficPolicy(l *lab.Lab, clients []*lab.Pod) error {
	backends, err := deploy(l, "internal-traffic-policy.yaml", "cache", l.Nodes[0], l.Nodes[1])
	if err != nil {
		return err
	}
	ips, err := l.ClusterIPs(namespace, "cache")
	if err != nil {
		return err
	}
	fmt.Printf("\n2. yamls/examples/internal-traffic-policy.yaml: cluster IP %s, pods on node-1 and node-2\n", ips.V4())
	return show("internalTrafficPolicy", localFirst(clients, backends, ips.V4(), false)...)
}

func localFirst(clients, backends []*lab.Pod, vip netip.Addr, sticky bool) []check {
	var checks []check
	for _, client := range clients {
		c := check{
			label: client.Name + " on " + client.Node.Name, from: client.Host, to: vip, source: client.IPs.V4(),
			want: namesOn(client.Node, backends), meaning: "local",
		}
		if len(c.want) == 0 {
			c.want, c.sticky, c.meaning = lab.Names(backends...), sticky, "none is local, so any"
			if sticky {
				c.meaning += ", and it sticks"
			}
		}
		checks = append(checks, c)
	}
	return checks
}

func metalLB(l *lab.Lab) error {
	subnet, err := l.AddSubnet(lab.SubnetSpec{
		Name: underlayName, CIDR: underlayCIDR, Provider: ProviderName, EnableExternalLBAddress: true,
	})
	if err != nil {
		return err
	}
	fmt.Printf("\n3. yamls/examples/metallb-underlay.yaml: ingress IP %s, a pod on each node\n", subnet.Pool(0))
	if err := l.AddNamespace(lab.MetalLBNamespace); err != nil {
		return err
	}
	backends, err := deploy(l, "metallb-underlay.yaml", "shop", l.Nodes...)
	if err != nil {
		return err
	}
	announcement, err := subnet.Announce(namespace, "shop", subnet.Pool(0), l.Nodes[0])
	if err != nil {
		return err
	}
	var errs []error
	for _, node := range l.Nodes {
		if err := announcement.MoveTo(node); err != nil {
			return err
		}
		errs = append(errs, show("MetalLB", check{
			label: "outside, via " + node.Name, from: l.Outside, to: announcement.IPs.V4(), source: subnet.Outside.V4(),
			want: namesOn(node, backends), meaning: "on the announcing node",
		}))
	}
	return errors.Join(errs...)
}

// routerLBRule uses the underlay that metalLB made.
func routerLBRule(l *lab.Lab) error {
	fmt.Printf("\n4. yamls/examples/router-lb-rule.yaml: EIP %s, pods of the VPC tenant on node-1 and node-2\n", portalEIP)
	underlay, eip := l.Subnet(underlayName), netip.MustParseAddr(portalEIP)
	if underlay == nil {
		return errors.New("the underlay is missing")
	}
	if _, err := l.AddSubnet(lab.SubnetSpec{Name: "tenant-net", VPC: "tenant", CIDR: "10.31.0.0/24"}); err != nil {
		return err
	}
	if _, err := underlay.AddGateway("tenant", l.Nodes[2]); err != nil {
		return err
	}
	backends, err := deploy(l, "router-lb-rule.yaml", "portal", l.Nodes[0], l.Nodes[1])
	if err != nil {
		return err
	}
	if err := underlay.SetEIP("portal", lab.Addrs{eip}); err != nil {
		return err
	}
	return show("RouterLBRule", check{
		label: "outside, via node-3", from: l.Outside, to: eip, source: underlay.Outside.V4(),
		want: lab.Names(backends...), meaning: "through the VPC's gateway",
	})
}

func namesOn(node *lab.Node, pods []*lab.Pod) []string {
	return lab.Names(slices.DeleteFunc(slices.Clone(pods), func(p *lab.Pod) bool { return p.Node != node })...)
}
