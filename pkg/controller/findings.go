package controller

import (
	"context"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"k8s.io/klog/v2"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/controller/events"
	"github.com/ovnlb/ovnlb/pkg/doctor"
	"github.com/ovnlb/ovnlb/pkg/ovn/northbound"
	"github.com/ovnlb/ovnlb/pkg/resolve"
)

const examineInterval = 10 * time.Second

// ownersPerInterval lengthens the interval in a large cluster, so that an idle controller stays idle.
const ownersPerInterval = 500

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
	// logged holds the check of each finding that has been logged, by its message.
	logged map[string]doctor.Check
	// owners is how many the last examination had to resolve.
	owners int
}

// examine warns of the installation's faults until ctx ends.
func (c *Controller) examine(ctx context.Context, addresses *resolve.AddressIndex) {
	e := &examiner{Controller: c}
	defer e.count(nil)
	for delay := events.SettleTime; ; delay = examineInterval * time.Duration(1+e.owners/ownersPerInterval) {
		select {
		case <-ctx.Done():
			return
		case <-time.After(delay):
		}
		if session, _ := c.session.get(); session != nil {
			e.log(e.findings(session, addresses))
		}
	}
}

func (e *examiner) findings(session *northbound.Session, addresses *resolve.AddressIndex) []doctor.Finding {
	facts := doctor.Facts{
		GlobalOptions: session.GlobalOptions(), Foreign: session.Foreign(), Newer: doctor.NewerFormats(session.Owners(), addresses.Served),
		Mode: e.settings.Locality, Features: e.south.Features(),
	}
	gatherFacts(&facts, resolve.Resolver{Read: e.store.View, Addresses: addresses, Observations: e.south})
	e.owners = len(facts.Balancers)
	// The problems of individual objects are left out, because they are already reported as Events.
	checks := doctor.ControllerChecks()
	return slices.DeleteFunc(doctor.Examine(&facts), func(f doctor.Finding) bool { return !slices.Contains(checks, f.Check) })
}

// gatherFacts gives facts a cluster.State of their own, so that the checks hold no lock. The store is locked once to
// list the objects, and then for one owner at a time.
func gatherFacts(facts *doctor.Facts, resolver resolve.Resolver) {
	var options cluster.Options
	var objects []cluster.Object
	var exposed []cluster.Request
	resolver.Read(func(index cluster.Index) {
		options = index.Options()
		objects = slices.AppendSeq(slices.Collect(index.Each(cluster.KindSubnet)), index.Each(cluster.KindNode))
		for request := range cluster.Requests(index) {
			if doctor.IsExposed(&request) {
				exposed = append(exposed, request)
			}
		}
	})

	facts.Cluster = cluster.NewState(options)
	for _, o := range objects {
		facts.Cluster.Put(o, nil)
	}
	for i := range exposed {
		request := &exposed[i]
		if s := request.Service; s != nil {
			// Without its ports, a Service claims nothing, and costs nothing to index.
			facts.Cluster.Put(&cluster.Service{Identity: s.Identity, VIPs: s.VIPs}, nil)
		}
		// The checks need an owner's VPC, addresses and problems, and none of its rows.
		balancer := resolver.Resolve(request.Owner, resolve.Stored{}).Balancer
		for j := range balancer.Frontends {
			balancer.Frontends[j].Endpoints = nil
		}
		facts.Balancers = append(facts.Balancers, balancer)
	}
}

// log logs each finding when it appears, and each check when its last finding has gone.
func (e *examiner) log(found []doctor.Finding) {
	now, failing := map[string]doctor.Check{}, map[doctor.Check]bool{}
	for _, f := range found {
		now[f.Message] = f.Check
		failing[f.Check] = true
		if e.logged[f.Message] == "" {
			klog.InfoS("Installation problem", "check", f.Check, "severity", f.Severity, "message", f.Message, "fix", f.Fix)
		}
	}
	for _, check := range e.logged {
		if !failing[check] {
			failing[check] = true
			klog.InfoS("Installation problem gone", "check", check)
		}
	}
	e.logged = now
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
