package model_test

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"pgregory.net/rapid"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/object"
	"github.com/ovnlb/ovnlb/pkg/plan"
	"github.com/ovnlb/ovnlb/pkg/source"
)

type plans map[lb.Owner]plan.Plan

// planner drives the pure layer as the controller does.
type planner struct {
	cluster *source.Cluster
	options plan.Options
	plans   plans
	// homes is the VPC that each owner's rows are in.
	homes   map[lb.Owner]string
	failing map[lb.Target]bool
}

func newPlanner(f flags) *planner {
	options := object.Options{
		PreferLocal: f.PreferLocal, StrictInternalTrafficPolicy: f.Strict, ExternalIPs: f.ExternalIPs, DefaultVPC: defaultVPC, NodeSwitch: "join",
	}
	for _, text := range serviceRanges {
		options.ServiceRanges = append(options.ServiceRanges, netip.MustParsePrefix(text))
	}
	p := &planner{cluster: source.NewCluster(options), plans: plans{}, homes: map[lb.Owner]string{}, options: plan.Options{
		Mode: plan.Template, HashIPv6: true, Check: plan.CheckOptions{Interval: time.Second, Timeout: time.Second, SuccessCount: 1, FailureCount: 1},
	}}
	if f.Native {
		p.options.Mode = plan.Native
	}
	p.cluster.SetHealth(lb.HealthLive, nil, nil)
	return p
}

// start lists the objects in the order of keys, and plans every owner.
func (p *planner) start(w world, keys []string) *planner {
	for _, key := range keys {
		p.cluster.Put(object.Convert(w[key]), nil)
	}
	p.replan(source.Impact{Everything: true})
	return p
}

// restarted is a new process over the same database.
func (p *planner) restarted(f flags, w world) *planner {
	fresh := newPlanner(f)
	fresh.homes = maps.Clone(p.homes)
	fresh.cluster.SetHealth(lb.HealthLive, p.failing, nil)
	return fresh.start(w, w.keys())
}

// replan plans the owners that an Impact names, and returns them.
func (p *planner) replan(impact source.Impact) []lb.Owner {
	owners := impact.Owners
	if impact.Everything {
		owners = slices.AppendSeq(owners, p.cluster.Owners())
	} else if impact.NodesChanged {
		owners = append(owners, p.cluster.NodeDependent()...)
	}
	slices.SortFunc(owners, lb.Owner.Compare)
	owners = slices.Compact(owners)
	for _, owner := range owners {
		balancer := p.cluster.Resolve(owner, func(o lb.Owner) string { return p.homes[o] })
		want := plan.Build(&balancer, p.cluster.Nodes(), p.options)
		if !want.Keep {
			p.homes[owner] = balancer.VPC
		}
		p.plans[owner] = want
		if len(want.Rows)+len(want.Problems) == 0 {
			delete(p.plans, owner)
		}
	}
	return owners
}

// disturb makes one event happen: an object is written or deleted, or health checks have new results.
func (p *planner) disturb(t *rapid.T, w world, makers []maker, impact *source.Impact) {
	m := makers[rapid.IntRange(0, len(makers)-1).Draw(t, "object")]
	switch event := pick(t, "event", "put", "put", "put", "delete", "health"); {
	case event == "health":
		p.failing = map[lb.Target]bool{}
		for _, backend := range some(t, "failing", 0, slices.Concat(overlayPods[:2], tenantPods[:2])) {
			addr := netip.AddrPortFrom(netip.MustParseAddr(backend.ips[0]), ruleTarget)
			p.failing[lb.Target{Port: backend.name + ".default", Address: lb.Address{AddrPort: addr, Protocol: lb.TCP}}] = true
		}
		p.cluster.SetHealth(lb.HealthLive, p.failing, impact)
	case event == "delete" && w[m.key] != nil:
		old := object.Convert(w[m.key])
		delete(w, m.key)
		p.cluster.Delete(old.Kind(), old.Key(), impact)
	default:
		w[m.key] = m.draw(t)
		p.cluster.Put(object.Convert(w[m.key]), impact)
	}
}

// step applies a few events, as they would queue up during one sync, and replans only what they name.
func (p *planner) step(t *rapid.T, w world, makers []maker) []lb.Owner {
	var impact source.Impact
	for range rapid.IntRange(1, 3).Draw(t, "events") {
		p.disturb(t, w, makers, &impact)
	}
	return p.replan(impact)
}
