package daemon

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/ovnlb/ovnlb/pkg/node/healthcheck"
	"github.com/ovnlb/ovnlb/pkg/program/serve"
)

type metrics struct {
	started           time.Time
	programming, sync prometheus.Histogram
	bundles           *prometheus.CounterVec
	repairs, dumps    prometheus.Counter
	flows, problems   prometheus.Gauge

	integrationFlows                  prometheus.Gauge
	integrationFailures, restoredPins prometheus.Counter

	probes *prometheus.CounterVec

	flushRounds, flushFailures, staleRoutes prometheus.Counter

	connections, ownerConnections *prometheus.CounterVec
}

func newMetrics(registry prometheus.Registerer, d *Daemon) *metrics {
	with := promauto.With(registry)
	counter := func(name, help string) prometheus.Counter {
		return with.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	gauge := func(name, help string) prometheus.Gauge {
		return with.NewGauge(prometheus.GaugeOpts{Name: name, Help: help})
	}
	m := &metrics{
		started: time.Now(),
		programming: serve.NewDuration(registry, "ovnlb_daemon_programming_duration_seconds",
			"Time from an EndpointSlice's trigger time until this node's bridges have the change."),
		sync: serve.NewDuration(registry, "ovnlb_daemon_sync_duration_seconds", "Time to plan, compare and write the flows that a change concerns."),
		bundles: with.NewCounterVec(prometheus.CounterOpts{
			Name: "ovnlb_daemon_bundles_total", Help: "OpenFlow bundles by result: committed or failed.",
		}, []string{"result"}),
		repairs:  counter("ovnlb_daemon_repairs_total", "Bundles that restored flows that something else had changed."),
		dumps:    counter("ovnlb_daemon_dumps_total", "Times that flows were read back from a provider bridge."),
		flows:    gauge("ovnlb_daemon_flows", "Our flows on this node's provider bridges."),
		problems: gauge("ovnlb_daemon_problems", "Things that keep a Subnet from being steered on this node; the log names them."),

		integrationFlows:    gauge("ovnlb_daemon_integration_flows", "Our flows on this node's integration bridge."),
		integrationFailures: counter("ovnlb_daemon_integration_failures_total", "Syncs of the integration bridge that failed; the log says why."),
		restoredPins:        counter("ovnlb_daemon_restored_pins_total", "Clients' affinity flows that were put back after ovn-controller had wiped them."),

		probes: with.NewCounterVec(prometheus.CounterOpts{
			Name: "ovnlb_daemon_probes_total", Help: "Probes of this node's backends by result: success, failure or unsent.",
		}, []string{"result"}),

		flushRounds: counter("ovnlb_daemon_udp_sweeps_total", "Comparisons of conntrack with OVN's flows."),
		flushFailures: counter("ovnlb_daemon_udp_sweep_failures_total",
			"Comparisons that could not be finished; the log says why."),
		staleRoutes: counter("ovnlb_daemon_udp_flushes_total", "Times that a port's UDP flows to a VIP were taken off a stale backend."),

		connections: with.NewCounterVec(prometheus.CounterOpts{
			Name: "ovnlb_daemon_connections_total", Help: "New connections that this node balanced, by where the backend is: local, remote or unknown.",
		}, []string{"backend"}),
		ownerConnections: with.NewCounterVec(prometheus.CounterOpts{
			Name: "ovnlb_daemon_owner_connections_total", Help: "New connections that this node balanced for each owner in --owner-metrics.",
		}, []string{"owner"}),
	}
	for _, place := range []string{localBackend, remoteBackend, unknownBackend} {
		m.connections.WithLabelValues(place)
	}
	for _, result := range []healthcheck.Result{healthcheck.Success, healthcheck.Failure, healthcheck.Unsent} {
		m.probes.WithLabelValues(string(result))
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
