package config

import (
	"github.com/spf13/pflag"

	"github.com/ovnlb/ovnlb/pkg/cluster"
)

// Balancing are the settings that the controller and the proxies must share, to give a client the same backends.
type Balancing struct {
	PreferLocal                 bool   `json:"preferLocal"`
	StrictInternalTrafficPolicy bool   `json:"strictInternalTrafficPolicy"`
	ServiceClusterIPRange       string `json:"serviceClusterIPRange"`
}

func defaultBalancing() Balancing { return Balancing{ServiceClusterIPRange: "10.96.0.0/12"} }

func (b *Balancing) flags(f *pflag.FlagSet) {
	f.BoolVar(&b.PreferLocal, "enable-ovn-lb-prefer-local", b.PreferLocal,
		"Send SwitchLBRules' and internalTrafficPolicy: Local Services' clients to their own node's backends, or to any if it has none.")
	f.BoolVar(&b.StrictInternalTrafficPolicy, "strict-internal-traffic-policy", b.StrictInternalTrafficPolicy,
		"Even with the flag above, drop an internalTrafficPolicy: Local Service's connections on a node with no backend.")
	f.StringVar(&b.ServiceClusterIPRange, "service-cluster-ip-range", b.ServiceClusterIPRange,
		"A comma `list` of ranges that no external IP may be in, besides the cluster's ServiceCIDRs.")
}

func (b *Balancing) check(m *mistakes) {
	_, err := parseRanges(b.ServiceClusterIPRange)
	m.add("service-cluster-ip-range", "serviceClusterIPRange", err)
}

// options takes valid settings.
func (b *Balancing) options(common *Common) cluster.Options {
	ranges, _ := parseRanges(b.ServiceClusterIPRange)
	return cluster.Options{
		PreferLocal: b.PreferLocal, StrictInternalTrafficPolicy: b.StrictInternalTrafficPolicy, ServiceRanges: ranges,
		DefaultVPC: common.ClusterRouter, NodeSwitch: common.NodeSwitch, SecondaryNetwork: common.NonPrimaryCNIMode,
	}
}
