package doctor

// Host is what serves one node's own network stack.
type Host struct {
	// ProxyReady means that ovnlb's proxy is, and HasTable that the kernel has its table.
	ProxyReady, HasTable bool
	// KubeProxyRuns comes with its Mode where that is known. KubeProxySynced means that it has written its rules.
	KubeProxyRuns, KubeProxySynced bool
	KubeProxyMode                  string
	// KubeProxyRules names what kube-proxy has in the kernel, whether or not it runs.
	KubeProxyRules []string
	// These are as in host.Status.
	IPVSSources     bool
	IPVSConnections int
	// Dropping names the chains that would drop what ovnlb's proxy forwards.
	Dropping []string
}

// ProxyChecks are the checks that apply only where ovnlb replaces kube-proxy.
func ProxyChecks() []Check { return []Check{NodeProxy, TwoProxies, ForwardPolicy} }

// FixForwardPolicy lets the connections through that the proxy has translated.
const FixForwardPolicy = "Add this to the node's firewall, for ip6tables too: iptables -I FORWARD -m connmark --mark 0x10/0x10 -j ACCEPT. " +
	"In a chain of nftables: ct mark & 0x10 != 0 accept."

// NodesWhere returns the nodes whose Host meets a condition.
func (f *Facts) NodesWhere(condition func(Host) bool) []string {
	var nodes []string
	for _, node := range f.Cluster.Nodes() {
		if host, known := f.Hosts[node.Name]; known && condition(host) {
			nodes = append(nodes, node.Name)
		}
	}
	return nodes
}

func (e *examiner) proxies() {
	report := func(check Check, severity Severity, fix, format string, condition func(Host) bool) {
		if nodes := e.NodesWhere(condition); len(nodes) > 0 {
			e.add(check, severity, fix, format, Some(nodes)).Nodes = nodes
		}
	}
	report(NodeProxy, Error, "Check the node selector and tolerations of the DaemonSet ovnlb-proxy, and the log of its pod there.",
		"no proxy is ready on node %s, so its node ports and its own connections to Services do not follow the cluster",
		func(h Host) bool { return !h.ProxyReady })
	report(TwoProxies, Warning, "kubectl ovnlb migrate --kube-proxy leads the move off it.",
		"kube-proxy runs beside ovnlb's proxy on node %s, and they compete for the health-check ports",
		func(h Host) bool { return h.ProxyReady && h.KubeProxyRuns })
	report(TwoProxies, Error, "kubectl ovnlb migrate --kube-proxy removes them.",
		"kube-proxy has left its rules on node %s, and they still send deleted Services' traffic to old backends",
		func(h Host) bool { return h.ProxyReady && !h.KubeProxyRuns && len(h.KubeProxyRules) > 0 })

	dropping := map[string][]string{}
	for node, host := range e.Hosts {
		for _, chain := range host.Dropping {
			dropping[chain] = append(dropping[chain], node)
		}
	}
	for chain, nodes := range dropping {
		e.add(ForwardPolicy, Error, FixForwardPolicy,
			"the policy of %s is to drop on node %s, so its node ports do not reach backends outside the overlay", chain, Some(nodes)).Nodes = nodes
	}
}
