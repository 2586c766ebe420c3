package daemon

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/ovnlb/ovnlb/pkg/serve"
)

type metrics struct {
	started           time.Time
	programming, sync prometheus.Histogram
	bundles           *prometheus.CounterVec
	repairs           prometheus.Counter
	flows, problems   prometheus.Gauge
}

func newMetrics(registry prometheus.Registerer, d *Daemon) *metrics {
	with := promauto.With(registry)
	m := &metrics{
		started: time.Now(),
		programming: serve.NewDuration(registry, "ovnlb_daemon_programming_duration_seconds",
			"Time from an EndpointSlice's trigger time until this node's bridges have the change."),
		sync:     serve.NewDuration(registry, "ovnlb_daemon_sync_duration_seconds", "Time to plan, compare and write the flows of all bridges."),
		bundles:  with.NewCounterVec(prometheus.CounterOpts{Name: "ovnlb_daemon_bundles_total", Help: "OpenFlow bundles by result: committed or failed."}, []string{"result"}),
		repairs:  with.NewCounter(prometheus.CounterOpts{Name: "ovnlb_daemon_repairs_total", Help: "Bundles that restored flows that something else had changed."}),
		flows:    with.NewGauge(prometheus.GaugeOpts{Name: "ovnlb_daemon_flows", Help: "Our flows on this node."}),
		problems: with.NewGauge(prometheus.GaugeOpts{Name: "ovnlb_daemon_problems", Help: "Things that keep a Subnet from being steered on this node; the log names them."}),
	}
	m.bundles.WithLabelValues("committed")
	m.bundles.WithLabelValues("failed")
	with.NewGaugeFunc(prometheus.GaugeOpts{Name: "ovnlb_daemon_queue_depth", Help: "Changes to Kubernetes objects that wait for a sync."}, func() float64 {
		d.mu.Lock()
		defer d.mu.Unlock()
		return float64(d.pending.changes)
	})
	serve.RegisterPeer(registry, "kubernetes", d.store.Current)
	serve.RegisterPeer(registry, d.ovsdb.Name, d.ovsdb.Check)
	return m
}
