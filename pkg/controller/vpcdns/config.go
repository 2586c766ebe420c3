package vpcdns

import (
	"cmp"
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/validate/content"

	"github.com/ovnlb/ovnlb/pkg/cluster"
)

// ConfigMap is the name of Kube-OVN's settings for all VpcDns objects.
const ConfigMap = "vpc-dns-config"

// config is that ConfigMap's data.
type config struct {
	enabled bool
	// image, apiHost and apiPort may be empty.
	image, apiHost, apiPort string
	vips                    []netip.Addr
	// attachment and provider name the pods' second network, through which they reach the API server.
	attachment, provider string
}

func parseConfig(data map[string]string) (config, error) {
	value := func(key string) string { return strings.TrimSpace(data[key]) }
	c := config{
		image: value("coredns-image"), apiHost: value("k8s-service-host"), apiPort: value("k8s-service-port"),
		attachment: value("nad-name"), provider: value("nad-provider"),
	}
	var err error
	if c.enabled, err = strconv.ParseBool(cmp.Or(value("enable-vpc-dns"), "true")); err != nil {
		return c, fmt.Errorf("enable-vpc-dns: %.64q is not true or false", data["enable-vpc-dns"])
	}
	if !c.enabled {
		return c, nil
	}
	if c.vips, err = cluster.ParseVIPs(value("coredns-vip")); err != nil {
		return c, fmt.Errorf("coredns-vip: %w", err)
	}
	for _, key := range []string{"nad-name", "nad-provider"} {
		if len(content.IsDNS1123Subdomain(value(key))) > 0 {
			return c, fmt.Errorf("%s: %.64q is not a name", key, data[key])
		}
	}
	if _, err := strconv.ParseUint(cmp.Or(c.apiPort, "443"), 10, 16); err != nil {
		return c, fmt.Errorf("k8s-service-port: %.64q is not a port", c.apiPort)
	}
	return c, nil
}

func (c *config) vipText() string {
	var texts []string
	for _, vip := range c.vips {
		texts = append(texts, vip.String())
	}
	return strings.Join(texts, ",")
}
