package controller

import (
	"context"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"k8s.io/klog/v2"

	"github.com/ovnlb/ovnlb/pkg/decide"
	"github.com/ovnlb/ovnlb/pkg/doctor"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/northbound"
	"github.com/ovnlb/ovnlb/pkg/plan"
	"github.com/ovnlb/ovnlb/pkg/source"
)

const examineInterval = 10 * time.Second

func newFindingsGauge(registry prometheus.Registerer) *prometheus.GaugeVec {
	gauge := promauto.With(registry).NewGaugeVec(prometheus.GaugeOpts{
		Name: "ovnlb_findings", Help: "Current problems of the installation, by the check of kubectl ovnlb doctor that shows them.",
	}, []string{"check"})
	for _, check := range doctor.ControllerChecks() {
		gauge.WithLabelValues(string(check))
	}
	return gauge
}

// examiner runs those of the doctor's checks that need only what the controller reads anyway.
type examiner struct {
	*Controller
	// told holds the check of each finding that has been logged, by its message.
	told map[string]doctor.Check
}

// examine warns of the installation's faults until ctx ends.
func (c *Controller) examine(ctx context.Context) {
	e := &examiner{Controller: c}
	defer e.count(nil)
	for delay := settleTime; ; delay = examineInterval {
		select {
		case <-ctx.Done():
			return
		case <-time.After(delay):
		}
		if session, _ := c.session.get(); session != nil {
			e.tell(e.findings(session))
		}
	}
}

func (e *examiner) findings(session *northbound.Session) []doctor.Finding {
	facts := doctor.Facts{GlobalOptions: session.GlobalOptions(), Foreign: session.Foreign()}
	world := decide.World{
		Read: e.store.Lend, Database: session, Observations: e.south, Abilities: e.south.Abilities(),
		Options: e.settings.PlanOptions(session.HashIPv6),
	}
	if e.settings.Locality == plan.Native && world.Abilities.PreferLocal.IPv4 == plan.Ignored {
		facts.Locality = plan.LocalityIgnored
	}
	var owners []lb.Owner
	e.store.Read(func(c *source.Cluster) { owners = doctor.Exposed(c) })
	for _, owner := range owners {
		facts.Balancers = append(facts.Balancers, world.Decide(owner).Balancer)
	}
	var found []doctor.Finding
	e.store.Read(func(c *source.Cluster) {
		facts.Cluster = c
		found = doctor.Examine(&facts)
	})
	// The problems of single objects have their Events.
	return slices.DeleteFunc(found, func(f doctor.Finding) bool { return !slices.Contains(doctor.ControllerChecks(), f.Check) })
}

// tell logs each finding when it appears, and each check when its last finding has gone.
func (e *examiner) tell(found []doctor.Finding) {
	now, failing := map[string]doctor.Check{}, map[doctor.Check]bool{}
	for _, f := range found {
		now[f.Message] = f.Check
		failing[f.Check] = true
		if e.told[f.Message] == "" {
			klog.InfoS("Installation problem", "check", f.Check, "severity", f.Severity, "message", f.Message, "fix", f.Fix)
		}
	}
	for _, check := range e.told {
		if !failing[check] {
			failing[check] = true
			klog.InfoS("Installation problem gone", "check", check)
		}
	}
	e.told = now
	e.count(found)
}

func (e *examiner) count(found []doctor.Finding) {
	counts := map[doctor.Check]float64{}
	for _, f := range found {
		counts[f.Check]++
	}
	for _, check := range doctor.ControllerChecks() {
		e.metrics.findings.WithLabelValues(string(check)).Set(counts[check])
	}
}
