package proxy

import (
	"context"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/node/host"
	"github.com/ovnlb/ovnlb/pkg/node/nft"
)

// ReadStatus asks the kernel, and not the running proxy. It reads the table's contents only if addresses has any.
func ReadStatus(ctx context.Context, addresses []lb.Address) (*host.Status, error) {
	others, err := nft.ReadOthers()
	if err != nil {
		return nil, err
	}
	status := &host.Status{KubeProxyRules: others.KubeProxy, DroppingChains: others.Dropping}
	if mode := askKubeProxy(ctx, "/proxyMode"); slices.Contains([]string{"iptables", "ipvs", "nftables"}, mode) {
		status.KubeProxyMode, status.KubeProxySynced = mode, hasSynced(askKubeProxy(ctx, "/metrics"))
	}
	if err := readIPVS(status); err != nil {
		return nil, err
	}
	if status.HasTable, err = nft.Exists(); err != nil || len(addresses) == 0 {
		return status, err
	}
	status.Frontends, err = nft.Read()
	maps.DeleteFunc(status.Frontends, func(address lb.Address, _ *host.Frontend) bool { return !slices.Contains(addresses, address) })
	return status, err
}

// askKubeProxy returns a page at kube-proxy's default metrics address, or "". That finds one that is built into k3s too.
func askKubeProxy(ctx context.Context, path string) string {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	request, _ := http.NewRequestWithContext(ctx, http.MethodGet, "http://127.0.0.1:10249"+path, nil) // The URL is valid.
	response, err := new(http.Transport).RoundTrip(request)
	if err != nil {
		return ""
	}
	defer response.Body.Close() //nolint:errcheck // It is only read.
	page, _ := io.ReadAll(io.LimitReader(response.Body, 4<<20))
	return string(page)
}

// hasSynced reports whether kube-proxy's metrics show a finished sync for each family for which one was asked.
func hasSynced(metrics string) bool {
	count := func(name string) (series int) {
		for line := range strings.Lines(metrics) {
			if strings.HasPrefix(line, name) && !strings.HasSuffix(line, " 0\n") {
				series++
			}
		}
		return series
	}
	synced := count("kubeproxy_sync_proxy_rules_last_timestamp_seconds")
	return synced > 0 && synced >= count("kubeproxy_sync_proxy_rules_last_queued_timestamp_seconds")
}
