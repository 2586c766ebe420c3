package config

import (
	"errors"
	"strings"

	"github.com/spf13/pflag"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/node/host"
)

// Proxy are the settings of "ovnlb-daemon proxy".
type Proxy struct {
	Common
	Balancing
	NodeName           string `json:"nodeName"`
	NodePortAddresses  string `json:"nodePortAddresses"`
	HealthzBindAddress string `json:"healthzBindAddress"`
}

// DefaultProxy returns the defaults, with what getenv adds to them.
func DefaultProxy(getenv func(string) string) *Proxy {
	return &Proxy{Common: defaultCommon(), Balancing: defaultBalancing(), NodeName: getenv("NODE_NAME"), HealthzBindAddress: ":10256"}
}

func (*Proxy) program() program {
	return program{"ovnlb-daemon proxy", "ProxyConfiguration", "ovnlb-daemon proxy takes kube-proxy's place: it serves node ports, and the host's own connections, by one nftables table.\n" +
		"The table stays when it exits; \"ovnlb-daemon proxy cleanup\" removes it."}
}

func (p *Proxy) groups() []group {
	return []group{
		newGroup("Cluster", p.clusterFlags),
		newGroup("Load balancing", p.flags),
		newGroup("Node", func(f *pflag.FlagSet) {
			nodeNameFlag(f, &p.NodeName)
			f.StringVar(&p.NodePortAddresses, "nodeport-addresses", p.NodePortAddresses,
				"The node's addresses that have node ports: a comma `list` of CIDRs, and of primary for those in the Node's status. The default is all but the loopback's.")
			f.StringVar(&p.HealthzBindAddress, "healthz-bind-address", p.HealthzBindAddress, "Answer cloud load balancers on this `host:port`, as kube-proxy does. Empty turns it off.")
		}),
		p.servingGroup(),
	}
}

func (p *Proxy) validate() []error {
	var m mistakes
	p.Common.check(&m)
	p.Balancing.check(&m)
	m.nodeName(p.NodeName)
	m.hostPort("healthz-bind-address", "healthzBindAddress", p.HealthzBindAddress)
	_, err := parseNodePortAddresses(p.NodePortAddresses)
	m.add("nodeport-addresses", "nodePortAddresses", err)
	m.unless(!p.NonPrimaryCNIMode, "non-primary-cni-mode", "nonPrimaryCNIMode", "the proxy needs Kube-OVN to be the pods' primary network")
	return m
}

// NodePorts returns the valid NodePortAddresses.
func (p *Proxy) NodePorts() host.NodePortAddresses {
	addresses, _ := parseNodePortAddresses(p.NodePortAddresses)
	return addresses
}

func parseNodePortAddresses(list string) (addresses host.NodePortAddresses, err error) {
	for item := range strings.SplitSeq(list, ",") {
		switch item = strings.TrimSpace(item); item {
		case "":
		case "primary":
			addresses.Primary = true
		default:
			prefix, itemErr := lb.ParseRange(item)
			addresses.Ranges, err = append(addresses.Ranges, prefix), errors.Join(err, itemErr)
		}
	}
	return addresses, err
}

// ClusterOptions returns the part of valid settings that package cluster needs.
func (p *Proxy) ClusterOptions() cluster.Options { return p.options(&p.Common) }
