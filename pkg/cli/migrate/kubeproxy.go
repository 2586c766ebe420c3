package migrate

import (
	"fmt"
	"slices"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/doctor"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/node/host"
)

// Proxies is the state of a move between kube-proxy and ovnlb's proxy. The Facts have the Hosts.
type Proxies struct {
	// KubeProxy is the name of its DaemonSet, or "" if it has none.
	KubeProxy string
	// Installed means that ovnlb's DaemonSet exists, and TablesRemoved that its pods have removed their tables.
	Installed, TablesRemoved bool
	// Unreached are the nodes whose own connection to the API server's Service is not answered.
	Unreached []string
	// CleanupPods are those that remove kube-proxy's rules.
	CleanupPods []string
	// AbandonIPVS goes on although connections are open through IPVS.
	AbandonIPVS bool
	// OnHosts is what each Service would be for ovnlb's proxy. It is read only before the first step.
	OnHosts []lb.Balancer
}

// OffKubeProxy is the migration to ovnlb's proxy. Its table comes before kube-proxy's rules, so it takes new
// connections as soon as it is written. Open ones keep their translation in conntrack.
func OffKubeProxy() Migration {
	back := func(*State) string { return "kubectl ovnlb migrate --kube-proxy --back" }
	done := func(*State) string {
		return "ovnlb serves the hosts. Keep kube-proxy's DaemonSet for as long as you may want to move back."
	}
	return Migration{Preflight: preflightOffKubeProxy, NextSteps: done, Steps: []Step{
		{Title: "Run ovnlb's proxy beside kube-proxy", Pending: lackingProxy, Instructions: howToReplace(true), Undo: back},
		{Title: "Stop kube-proxy", Pending: runningKubeProxy, Instructions: howToStopKubeProxy, Undo: back},
		{Title: "Keep new connections from depending on IPVS", Pending: NodesWithIPVSSources, Action: LeaveIPVS, Undo: back},
		{Title: "Let the connections through IPVS end", Pending: openThroughIPVS, Instructions: howToEndIPVS, Undo: back},
		{Title: "Remove the rules that kube-proxy has left", Pending: leftByKubeProxy, Action: CleanUpKubeProxy, Instructions: howToCleanUp, Undo: back},
		{Title: "See that every node reaches the API server's Service", Pending: lackingProxy, Undo: back},
	}}
}

// BackToKubeProxy is the migration from ovnlb's proxy.
func BackToKubeProxy() Migration {
	forward := func(*State) string { return "kubectl ovnlb migrate --kube-proxy" }
	restart := func(s *State) string {
		return "kubectl --namespace " + s.Namespace + " rollout undo daemonset/ovnlb-proxy"
	}
	done := func(*State) string { return "kube-proxy serves the hosts." }
	return Migration{Preflight: preflightToKubeProxy, NextSteps: done, Steps: []Step{
		{Title: "Run kube-proxy beside ovnlb's proxy", Pending: lackingKubeProxy, Instructions: howToStartKubeProxy, Undo: forward},
		{Title: "Stop ovnlb's proxy, and remove its table", Pending: remainingTables, Action: RemoveTables, Undo: restart},
		{Title: "Have kube-proxy open the health-check node ports", Action: PromptKubeProxy, Undo: restart},
		{Title: "Turn kubeProxyReplacement off", Pending: remainingProxy, Instructions: howToReplace(false), Undo: forward},
	}}
}

func lackingProxy(s *State) []string {
	lacking := s.NodesWhere(func(h doctor.Host) bool { return !h.ProxyReady || !h.HasTable })
	if len(lacking) > 0 {
		return labelled("a ready proxy on ", lacking)
	}
	return labelled("an answer from the Service kubernetes on ", s.Proxies.Unreached)
}

func labelled(prefix string, names []string) []string {
	var items []string
	for _, name := range names {
		items = append(items, prefix+name)
	}
	return items
}

func howToReplace(on bool) func(*State) string {
	return func(s *State) string {
		return fmt.Sprintf("helm upgrade ovnlb dist/chart --namespace %s --reset-then-reuse-values --set kubeProxyReplacement=%t", s.Namespace, on)
	}
}

func runningKubeProxy(s *State) []string {
	return labelled("kube-proxy on ", s.NodesWhere(func(h doctor.Host) bool { return h.KubeProxyRuns }))
}

// selectNoNode parks a DaemonSet, by a label that no node has. The value null takes that back.
func selectNoNode(daemonSet, value string) string {
	return fmt.Sprintf(`kubectl --namespace kube-system patch daemonset %s --patch '{"spec": {"template": {"spec": {"nodeSelector": {"ovnlb.io/kube-proxy": %s}}}}}'`, daemonSet, value)
}

func howToStopKubeProxy(s *State) string {
	if s.Proxies.KubeProxy == "" {
		return "Turn kube-proxy off where it is started, as with k3s' flag --disable-kube-proxy."
	}
	return selectNoNode(s.Proxies.KubeProxy, `"wanted"`) + "\nSee that nothing undoes this: kubeadm upgrade does, and so may whatever manages your add-ons."
}

func howToStartKubeProxy(s *State) string {
	if s.Proxies.KubeProxy == "" {
		return "Install kube-proxy, as with: kubeadm init phase addon kube-proxy"
	}
	return selectNoNode(s.Proxies.KubeProxy, "null")
}

// NodesWithIPVSSources returns those whose own new connections would break when kube-proxy's IPVS addresses go.
func NodesWithIPVSSources(s *State) []string {
	return s.NodesWhere(func(h doctor.Host) bool { return h.IPVSSources })
}

func openThroughIPVS(s *State) []string {
	return labelled("open connections on ", s.NodesWhere(func(h doctor.Host) bool { return h.IPVSConnections > 0 && !s.Proxies.AbandonIPVS }))
}

func howToEndIPVS(*State) string {
	return "The next step would reset them. On a node, ipvsadm --list --connection shows them, and ss --tcp those from a Service's address. " +
		"Restart their clients, or go on with --force."
}

// NodesToClean returns those on which kube-proxy has left rules.
func NodesToClean(s *State) []string {
	return s.NodesWhere(func(h doctor.Host) bool { return len(h.KubeProxyRules) > 0 && !h.KubeProxyRuns })
}

func leftByKubeProxy(s *State) []string {
	return slices.Concat(labelled("its rules on ", NodesToClean(s)), labelled("the end of pod ", s.Proxies.CleanupPods))
}

func howToCleanUp(s *State) string {
	if s.Proxies.KubeProxy == "" {
		return "There is no DaemonSet to take its image from. On each of those nodes, run kube-proxy --cleanup, or reboot."
	}
	return ""
}

// lackingKubeProxy returns nothing once the tables are gone, since only ovnlb's pods can say whether kube-proxy has synced.
func lackingKubeProxy(s *State) []string {
	return labelled("kube-proxy's rules on ", s.NodesWhere(func(h doctor.Host) bool { return h.HasTable && !h.KubeProxySynced }))
}

func remainingTables(s *State) []string {
	if !s.Proxies.Installed || s.Proxies.TablesRemoved {
		return nil
	}
	return []string{"DaemonSet ovnlb-proxy"}
}

// HasHealthPorts reports whether any Service has a health-check node port.
func HasHealthPorts(s *State) bool {
	for service := range cluster.All[*cluster.Service](s.Cluster) {
		if service.HealthPort != 0 {
			return true
		}
	}
	return false
}

func remainingProxy(s *State) []string {
	if !s.Proxies.Installed {
		return nil
	}
	return []string{"the value kubeProxyReplacement=false"}
}

func preflightOffKubeProxy(s *State) Preflight {
	var p Preflight
	for _, f := range s.Findings {
		if f.Check == doctor.ForwardPolicy {
			p.Blockers = append(p.Blockers, describe(f))
		}
	}
	if s.Cluster.Options().SecondaryNetwork {
		p.Blockers = append(p.Blockers, "Kube-OVN is a secondary network here, and ovnlb's proxy serves only its addresses. Keep kube-proxy.")
	}
	for i := range s.Proxies.OnHosts {
		p.addHostLosses(s, &s.Proxies.OnHosts[i])
	}
	p.Changes = append(p.Changes,
		"Node ports answer on all of a node's addresses but 127.0.0.1. The value proxy.nodePortAddresses narrows that, as kube-proxy's nftables mode does with primary.",
		"Under externalTrafficPolicy: Local, a pod that calls another node's port gets only that node's backends. Let pods call the cluster IP.",
		"After a node's next boot, nothing raises net.netfilter.nf_conntrack_max for it. Set that on the nodes if you rely on kube-proxy's value.",
		"kube-proxy's metrics on port 10249 end. The ovnlb_proxy_ ones take their place.")
	return p
}

// addHostLosses names what kube-proxy serves of a Service, and ovnlb's proxy would not.
func (p *Preflight) addHostLosses(s *State, b *lb.Balancer) {
	request, _ := cluster.RequestOf(s.Cluster, b.Owner)
	exposed := len(request.Service.NodePorts) > 0 || request.Service.Has(lb.IngressIP) || request.Service.Has(lb.ExternalIP)
	switch {
	case b.Refused:
		p.Blockers = append(p.Blockers, fmt.Sprintf("%s is refused, so no host would serve it. kubectl ovnlb explain says why.", b.Owner))
	case b.VPC != "" && !host.Serves(s.Cluster, b) && exposed:
		p.Changes = append(p.Changes, fmt.Sprintf("%s is in VPC %s, so no host will serve it. A RouterLBRule can expose it.", b.Owner, b.VPC))
	case host.Serves(s.Cluster, b):
		for _, out := range b.LeftOut {
			if s.Cluster.NodeAt(out.IP) == "" {
				p.Changes = append(p.Changes, fmt.Sprintf("%s: %s. Give it another address.", b.Owner, out.Why))
			}
		}
	}
}

func preflightToKubeProxy(*State) Preflight {
	return Preflight{Changes: []string{
		"Hosts no longer reach the VIPs of SwitchLBRules, and their connections ignore weights. Connect from pods.",
		"Under externalTrafficPolicy: Local, node ports no longer reach underlay pods, nor answer other nodes. Use Cluster for those Services.",
	}}
}
