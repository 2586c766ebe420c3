package serve

import (
	"cmp"
	"runtime/debug"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// version is set by the linker in a release.
var version string

// Version returns the release, or failing that what the Go tool recorded.
func Version() string {
	if info, ok := debug.ReadBuildInfo(); version == "" && ok && info.Main.Version != "(devel)" && info.Main.Version != "" {
		return info.Main.Version
	}
	return cmp.Or(version, "devel")
}

// NewRegistry returns a registry with the metrics that both programs have.
func NewRegistry() *prometheus.Registry {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	promauto.With(registry).NewGauge(prometheus.GaugeOpts{
		Name: "ovnlb_build_info", Help: "Always 1; the label is the program's version.", ConstLabels: prometheus.Labels{"version": Version()},
	}).Set(1)
	return registry
}

// RegisterPeer exports the state of a connection.
func RegisterPeer(registry prometheus.Registerer, peer string, check func() error) {
	promauto.With(registry).NewGaugeFunc(prometheus.GaugeOpts{
		Name: "ovnlb_connected", Help: "1 while the peer is connected and its data is loaded.", ConstLabels: prometheus.Labels{"peer": peer},
	}, func() float64 {
		if check() != nil {
			return 0
		}
		return 1
	})
}

// NewDuration returns a histogram of seconds, from half a millisecond to about a minute.
func NewDuration(registry prometheus.Registerer, name, help string) prometheus.Histogram {
	return promauto.With(registry).NewHistogram(prometheus.HistogramOpts{Name: name, Help: help, Buckets: prometheus.ExponentialBuckets(0.0005, 2, 18)})
}
