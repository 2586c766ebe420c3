package controller

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/ovn/northbound"
	"github.com/ovnlb/ovnlb/pkg/ovsdb"
	"github.com/ovnlb/ovnlb/pkg/program/serve"
)

type metrics struct {
	started                        time.Time
	programming, sync, transaction prometheus.Histogram
	transactions                   *prometheus.CounterVec
	repairs                        prometheus.Counter
	checkedBackends                *prometheus.GaugeVec
	problems, findings             *prometheus.GaugeVec
	leader                         prometheus.Gauge

	lagging prometheus.Gauge
	// unmarked is set by each commit, and cleared when nb_cfg is raised for it.
	unmarked atomic.Bool
}

// newMetrics registers nothing if the registry is nil.
func newMetrics(registry prometheus.Registerer) *metrics {
	with := promauto.With(registry)
	m := &metrics{
		started: time.Now(),
		programming: serve.NewDuration(registry, "ovnlb_programming_duration_seconds",
			"Time from an EndpointSlice's trigger time until the northbound database has the change."),
		sync:        serve.NewDuration(registry, "ovnlb_sync_duration_seconds", "Time to plan, compare and write one batch of owners."),
		transaction: serve.NewDuration(registry, "ovnlb_transaction_duration_seconds", "Time of one northbound transaction."),
		transactions: with.NewCounterVec(prometheus.CounterOpts{
			Name: "ovnlb_transactions_total", Help: "Northbound transactions by result: committed, refused, fenced or lost.",
		}, []string{"result"}),
		repairs:  with.NewCounter(prometheus.CounterOpts{Name: "ovnlb_repairs_total", Help: "Writes that undid someone else's change to the northbound database."}),
		problems: with.NewGaugeVec(prometheus.GaugeOpts{Name: "ovnlb_problems", Help: "Current problems of Services and rules, by the reason of their Events."}, []string{"reason"}),
		checkedBackends: with.NewGaugeVec(prometheus.GaugeOpts{
			Name: "ovnlb_checked_backends", Help: "Backends' ports of the rules that ask for health checks, by verdict: passing, failing, pending or unchecked.",
		}, []string{"verdict"}),
		findings: newFindingsGauge(registry),
		leader:   with.NewGauge(prometheus.GaugeOpts{Name: "ovnlb_leader", Help: "1 on the replica that leads."}),
		lagging:  with.NewGauge(prometheus.GaugeOpts{Name: "ovnlb_lagging_nodes", Help: "Nodes that have not applied OVN's latest changes; kubectl ovnlb doctor names them."}),
	}
	for _, result := range []string{"committed", "refused", "fenced", "lost"} {
		m.transactions.WithLabelValues(result)
	}
	for _, result := range lb.CheckResults() {
		m.checkedBackends.WithLabelValues(string(result))
	}
	for _, reason := range lb.Reasons() {
		m.problems.WithLabelValues(string(reason))
	}
	return m
}

// registerGauges adds the metrics that are read from the Controller when they are asked for.
func (c *Controller) registerGauges(registry prometheus.Registerer) {
	with := promauto.With(registry)
	gauge := func(name, help string, value func() int) {
		with.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 { return float64(value()) })
	}
	count := func() (rows, variables int) {
		if session, _ := c.session.get(); session != nil {
			return session.Counts()
		}
		return 0, 0
	}
	gauge("ovnlb_rows", "Our Load_Balancer rows in the northbound database.", func() int { rows, _ := count(); return rows })
	gauge("ovnlb_template_variables", "Our template variables, summed over the chassis.", func() int { _, variables := count(); return variables })
	gauge("ovnlb_queue_depth", "Owners that wait for a sync.", func() int {
		if loop := c.loop.Load(); loop != nil {
			return loop.queue.depth()
		}
		return 0
	})
	pacing := func() (held int, cost time.Duration) {
		if loop := c.loop.Load(); loop != nil {
			return loop.pacer.state()
		}
		return 0, 0
	}
	duration := func(name, help string, value func() time.Duration) {
		with.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 { return value().Seconds() })
	}
	gauge("ovnlb_paced_owners", "Owners with a write that waits, because it makes northd recompute everything.", func() int {
		held, _ := pacing()
		return held
	})
	duration("ovnlb_recompute_seconds", "What a recompute of northd is thought to cost, which sets the pace of such writes.", func() time.Duration {
		_, cost := pacing()
		return cost
	})
	duration("ovnlb_lock_held_longest_seconds", "The longest time for which the cluster's objects were locked while leading.", c.store.LongestHold)
	serve.RegisterPeer(registry, "kubernetes", c.store.Current)
	serve.RegisterPeer(registry, c.northbound.Name, c.northbound.Check)
	if c.settings.OVN.SouthboundAddress != "" {
		serve.RegisterPeer(registry, c.southbound.Name, c.southbound.Check)
	}
}

func (m *metrics) observeTransaction(took time.Duration, err error) {
	result := "lost"
	if _, refused := errors.AsType[*ovsdb.RefusedError](err); refused {
		result = "refused"
	} else if errors.Is(err, northbound.ErrFenced) {
		result = "fenced"
	} else if err == nil {
		result = "committed"
		m.unmarked.Store(true)
	}
	m.transactions.WithLabelValues(result).Inc()
	m.transaction.Observe(took.Seconds())
}
