package proxy

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/ovnlb/ovnlb/pkg/cluster/kube"
	"github.com/ovnlb/ovnlb/pkg/program/serve"
)

type metrics struct {
	started             time.Time
	programming, sync   prometheus.Histogram
	writes              *prometheus.CounterVec
	repairs, staleFlows prometheus.Counter
	frontends           prometheus.Gauge
}

func newMetrics(registry prometheus.Registerer, store *kube.Store) *metrics {
	with := promauto.With(registry)
	m := &metrics{
		started: time.Now(),
		programming: serve.NewDuration(registry, "ovnlb_proxy_programming_duration_seconds",
			"Time from an EndpointSlice's trigger time until this node's table has the change."),
		sync: serve.NewDuration(registry, "ovnlb_proxy_sync_duration_seconds", "Time to plan and write what a change concerns."),
		writes: with.NewCounterVec(prometheus.CounterOpts{
			Name: "ovnlb_proxy_writes_total", Help: "nftables transactions by result: committed or failed.",
		}, []string{"result"}),
		repairs:    with.NewCounter(prometheus.CounterOpts{Name: "ovnlb_proxy_repairs_total", Help: "Times that the table was written anew because another program had changed it."}),
		staleFlows: with.NewCounter(prometheus.CounterOpts{Name: "ovnlb_proxy_udp_flushes_total", Help: "UDP flows that were taken off a stale backend."}),
		frontends:  with.NewGauge(prometheus.GaugeOpts{Name: "ovnlb_proxy_frontends", Help: "Addresses and node ports in this node's table."}),
	}
	m.writes.WithLabelValues("committed")
	m.writes.WithLabelValues("failed")
	serve.RegisterPeer(registry, "kubernetes", store.Current)
	return m
}

// counted counts a transaction if it has succeeded, and returns its error.
func (m *metrics) counted(err error) error {
	if err == nil {
		m.writes.WithLabelValues("committed").Inc()
	}
	return err
}

func (m *metrics) synced(frontends int, began, triggered time.Time) {
	m.frontends.Set(float64(frontends))
	m.sync.Observe(time.Since(began).Seconds())
	if triggered.After(m.started) {
		m.programming.Observe(max(0, time.Since(triggered).Seconds()))
	}
}
