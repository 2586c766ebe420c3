package config

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/api/validate/content"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/program/serve"
)

var errRequired = errors.New("is required")

// Common are the settings of both programs.
type Common struct {
	Kubeconfig        string `json:"kubeconfig"`
	ClusterRouter     string `json:"clusterRouter"`
	NodeSwitch        string `json:"nodeSwitch"`
	NonPrimaryCNIMode bool   `json:"nonPrimaryCNIMode"`
	ListenAddress     string `json:"listenAddress"`
	EnableMetrics     bool   `json:"enableMetrics"`
	EnablePprof       bool   `json:"enablePprof"`
}

func defaultCommon() Common {
	return Common{ClusterRouter: "ovn-cluster", NodeSwitch: "join", EnableMetrics: true}
}

func (c *Common) clusterFlags(f *pflag.FlagSet) {
	f.StringVar(&c.Kubeconfig, "kubeconfig", c.Kubeconfig, "The kubeconfig `file`. In a pod, the ServiceAccount is used without it.")
	f.StringVar(&c.ClusterRouter, "cluster-router", c.ClusterRouter, "The `name` of the default VPC.")
	f.StringVar(&c.NodeSwitch, "node-switch", c.NodeSwitch, "The `name` of the join switch, which gets no load balancers.")
	c.SecondaryNetworkFlag(f)
}

// SecondaryNetworkFlag defines the flag that kubectl ovnlb has too.
func (c *Common) SecondaryNetworkFlag(f *pflag.FlagSet) {
	f.BoolVar(&c.NonPrimaryCNIMode, "non-primary-cni-mode", c.NonPrimaryCNIMode, "Kube-OVN is a secondary network: use the pods' Kube-OVN addresses as backends.")
}

func (c *Common) servingGroup() group {
	return newGroup("Serving", func(f *pflag.FlagSet) {
		f.StringVar(&c.ListenAddress, "listen-address", c.ListenAddress, "Serve /healthz, /readyz and /metrics on this `host:port`. Nothing is served without it.")
		f.BoolVar(&c.EnableMetrics, "enable-metrics", c.EnableMetrics, "Serve /metrics.")
		f.BoolVar(&c.EnablePprof, "enable-pprof", c.EnablePprof, "Serve /debug/pprof/.")
	})
}

// Serving returns the settings of the HTTP server.
func (c *Common) Serving() serve.Options {
	return serve.Options{Address: c.ListenAddress, Metrics: c.EnableMetrics, Pprof: c.EnablePprof}
}

// mistakes collects errors that name both the flag and the key of a setting.
type mistakes []error

func (m *mistakes) add(flag, key string, err error) {
	if err == nil {
		return
	}
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		for _, each := range joined.Unwrap() {
			m.add(flag, key, each)
		}
		return
	}
	*m = append(*m, fmt.Errorf("--%s (%s): %w", flag, key, err))
}

func (m *mistakes) unless(ok bool, flag, key, format string, args ...any) {
	if !ok {
		m.add(flag, key, fmt.Errorf(format, args...))
	}
}

func (m *mistakes) name(flag, key, value string) {
	m.unless(len(content.IsDNS1123Subdomain(value)) == 0, flag, key, "%q is not a Kubernetes name", value)
}

// hostPort accepts an empty value.
func (m *mistakes) hostPort(flag, key, value string) {
	_, port, err := net.SplitHostPort(value)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	m.unless(err == nil || value == "", flag, key, "%q is not HOST:PORT", value)
}

func nodeNameFlag(f *pflag.FlagSet, name *string) {
	f.StringVar(name, "node-name", *name, "The `name` of this Node. NODE_NAME sets the default.")
}

func (m *mistakes) nodeName(name string) {
	if name == "" {
		m.add("node-name", "nodeName", errRequired)
	} else {
		m.name("node-name", "nodeName", name)
	}
}

func (c *Common) check(m *mistakes) {
	if c.Kubeconfig != "" {
		_, err := os.Stat(c.Kubeconfig)
		m.add("kubeconfig", "kubeconfig", err)
	}
	m.name("cluster-router", "clusterRouter", c.ClusterRouter)
	m.name("node-switch", "nodeSwitch", c.NodeSwitch)
	m.hostPort("listen-address", "listenAddress", c.ListenAddress)
	m.unless(!c.EnablePprof || c.ListenAddress != "", "enable-pprof", "enablePprof", "needs --listen-address")
}

func parseRanges(list string) (ranges []netip.Prefix, err error) {
	if strings.TrimSpace(list) == "" {
		return nil, nil
	}
	for item := range strings.SplitSeq(list, ",") {
		prefix, itemErr := lb.ParseRange(item)
		ranges, err = append(ranges, prefix), errors.Join(err, itemErr)
	}
	return ranges, err
}
