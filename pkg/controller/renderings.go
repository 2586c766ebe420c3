package controller

import (
	"slices"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"k8s.io/klog/v2"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/ovn"
)

// renderings reports, in the log and in a metric, how each kind of locality is rendered and why.
type renderings struct {
	mode  lb.Mode
	gauge *prometheus.GaugeVec

	mu     sync.Mutex
	logged []ovn.Choice
}

func newRenderings(registry prometheus.Registerer, mode lb.Mode) *renderings {
	return &renderings{mode: mode, gauge: promauto.With(registry).NewGaugeVec(prometheus.GaugeOpts{
		Name: "ovnlb_rendering", Help: "1 for the rendering that each kind of locality has in each family, with the reason.",
	}, []string{"behaviour", "family", "rendering", "reason"})}
}

func (r *renderings) log(features ovn.Features) {
	r.mu.Lock()
	defer r.mu.Unlock()
	choices := ovn.Choices(r.mode, features)
	for _, choice := range choices {
		if !slices.Contains(r.logged, choice) {
			r.gauge.WithLabelValues(labelsOf(choice)...).Set(1)
			klog.InfoS("Rendering chosen", "behaviour", choice.Behaviour, "family", choice.Family,
				"rendering", choice.Rendering, "reason", choice.Why, "because", choice.Because())
		}
	}
	for _, old := range r.logged {
		if !slices.Contains(choices, old) {
			r.gauge.DeleteLabelValues(labelsOf(old)...)
		}
	}
	r.logged = choices
}

func labelsOf(c ovn.Choice) []string {
	return []string{string(c.Behaviour), string(c.Family), string(c.Rendering), string(c.Why)}
}
