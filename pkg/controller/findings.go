package controller

import (
	"context"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"k8s.io/klog/v2"

	"github.com/ovnlb/ovnlb/pkg/doctor"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/northbound"
	"github.com/ovnlb/ovnlb/pkg/plan"
	"github.com/ovnlb/ovnlb/pkg/source"
	"github.com/ovnlb/ovnlb/pkg/southbound"
)

const (
	examineInterval = 10 * time.Second
	// Judging northd makes the southbound server scan every logical flow, so it
	// is done seldom once there is a verdict, and less and less often until then.
	verdictLife = 10 * time.Minute
)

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

	locality, lastSeen doctor.Locality
	judgeAt            time.Time
	judgeDelay         time.Duration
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
			e.judgeNorthd(ctx, session)
			e.tell(e.findings(session))
		}
	}
}

func (e *examiner) findings(session *northbound.Session) []doctor.Finding {
	facts := doctor.Facts{GlobalOptions: session.GlobalOptions(), Foreign: session.Foreign(), Locality: e.locality}
	var owners []lb.Owner
	e.store.Read(func(c *source.Cluster) { owners = doctor.Exposed(c) })
	// One at a time, so that the writer never waits long for the store.
	for _, owner := range owners {
		e.store.Read(func(c *source.Cluster) { facts.Balancers = append(facts.Balancers, c.Resolve(owner, session.Home)) })
	}
	var found []doctor.Finding
	e.store.Read(func(c *source.Cluster) {
		facts.Cluster = c
		found = doctor.Examine(&facts)
	})
	// The problems of single objects have their Events.
	return slices.DeleteFunc(found, func(f doctor.Finding) bool { return !slices.Contains(doctor.ControllerChecks(), f.Check) })
}

func (e *examiner) judgeNorthd(ctx context.Context, session *northbound.Session) {
	client := e.settings.OVN.Client(southbound.Database, e.settings.OVN.SouthboundAddress)
	if client == nil || e.settings.Locality != plan.Native || time.Now().Before(e.judgeAt) {
		return
	}
	var owners []lb.Owner
	e.store.Read(func(c *source.Cluster) { owners = c.NodeDependent() })
	var rows []*plan.Row
	for _, owner := range owners {
		rows = append(rows, session.Stored(owner).Rows...)
	}
	witnesses := doctor.Witnesses(rows)
	if len(witnesses) == 0 {
		e.locality, e.lastSeen = doctor.LocalityUnknown, doctor.LocalityUnknown
		return
	}
	seen := doctor.LocalityUnknown
	// A connection of its own keeps a long scan from holding up health check results.
	conn, err := client.Connect(ctx)
	if err == nil {
		seen, err = southbound.Locality(ctx, conn, witnesses)
		conn.Close()
	}
	if err != nil {
		klog.V(1).InfoS("Cannot tell whether northd honours prefer_local_backend", "err", err)
	}
	e.judgeDelay = min(2*e.judgeDelay+examineInterval/2, verdictLife)
	// A port that has only just been bound has no flow yet, so a bad verdict takes two looks.
	if seen == doctor.LocalityHonoured || seen == doctor.LocalityIgnored && e.lastSeen == seen {
		e.locality, e.judgeDelay = seen, verdictLife
	}
	e.lastSeen, e.judgeAt = seen, time.Now().Add(e.judgeDelay)
}

// tell logs each finding when it appears, and each check when its last finding has gone.
func (e *examiner) tell(found []doctor.Finding) {
	now, failing := map[string]doctor.Check{}, map[doctor.Check]bool{}
	for _, f := range found {
		if now[f.Message], failing[f.Check] = f.Check, true; e.told[f.Message] == "" {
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
