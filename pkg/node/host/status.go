package host

import "github.com/ovnlb/ovnlb/pkg/lb"

// Status is what a node's kernel holds, as "ovnlb-daemon proxy status" prints it for kubectl ovnlb.
type Status struct {
	// HasTable is false if ovnlb's table is missing.
	HasTable bool `json:"hasTable"`
	// Frontends holds those of the addresses that were asked about.
	Frontends map[lb.Address]*Frontend `json:"frontends,omitempty"`
	// KubeProxyMode is set if a kube-proxy runs, and answers on its metrics port.
	KubeProxyMode string `json:"kubeProxyMode,omitempty"`
	// KubeProxySynced means that it has written its rules.
	KubeProxySynced bool `json:"kubeProxySynced,omitempty"`
	// KubeProxyRules names what kube-proxy has put in the kernel, apart from iptables.
	KubeProxyRules []string `json:"kubeProxyRules,omitempty"`
	// IPVSSources means that the node's new connections to a Service still get that Service's address as their source.
	IPVSSources bool `json:"ipvsSources,omitempty"`
	// IPVSConnections is above zero while IPVS forwards an established connection, or one has such a source.
	IPVSConnections int `json:"ipvsConnections,omitempty"`
	// DroppingChains names the chains that drop forwarded packets by default, and do not accept those with MarkBalanced.
	DroppingChains []string `json:"droppingChains,omitempty"`
}
