package model_test

import (
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"time"

	"pgregory.net/rapid"

	"github.com/ovnlb/ovnlb/pkg/decide"
	"github.com/ovnlb/ovnlb/pkg/object"
	"github.com/ovnlb/ovnlb/pkg/plan"
	"github.com/ovnlb/ovnlb/test/model/sim"
)

// planner is a controller, the cluster and the OVN that it runs in, and what the model remembers of them.
type planner struct {
	*sim.Writer
	flags  flags
	makers []maker
	world  world
	ovn    ovn
	memory memory
}

func newWriter(f flags) *sim.Writer {
	options := object.Options{
		PreferLocal: f.PreferLocal, StrictInternalTrafficPolicy: f.Strict, ExternalIPs: f.ExternalIPs, DefaultVPC: defaultVPC, NodeSwitch: "join",
	}
	for _, text := range serviceRanges {
		options.ServiceRanges = append(options.ServiceRanges, netip.MustParsePrefix(text))
	}
	check := plan.CheckOptions{Interval: time.Second, Timeout: time.Second, SuccessCount: 1, FailureCount: 1}
	return sim.New(options, plan.Options{Mode: f.Mode, HashIPv6: !f.OldSchema, Check: check})
}

// drawPlanner returns a controller that has listed a cluster's objects, and has yet to sync.
func drawPlanner(t *rapid.T, f flags, makers []maker) *planner {
	p := &planner{Writer: newWriter(f), flags: f, makers: makers, world: drawWorld(t, makers), ovn: drawOVN(t, f)}
	p.Batch = pick(t, "batch", 1, 100, 2)
	p.Decided = func(d *decide.Decision) { checkMeanwhile(t, d) }
	p.Restart(p.world.parsed(p.world.keys()))
	p.Observe(p.ovn.seen(p.world))
	return p
}

func (w world) parsed(keys []string) []object.Object {
	var objects []object.Object
	for _, key := range keys {
		objects = append(objects, object.Convert(w[key]))
	}
	return objects
}

// checkMeanwhile holds a Meanwhile plan to its purpose, which is to spare northd a recompute.
func checkMeanwhile(t *rapid.T, d *decide.Decision) {
	if d.Meanwhile == nil {
		return
	}
	if !maps.Equal(d.Meanwhile.Variables, d.Stored.Variables) {
		t.Fatalf("the Meanwhile plan of %s changes variables", d.Balancer.Owner)
	}
	had, has := where(d.Stored.Rows, isProbeRow), where(d.Meanwhile.Rows, isProbeRow)
	if len(had)+len(has) > 0 && !reflect.DeepEqual(had, has) {
		t.Fatalf("the Meanwhile plan of %s changes probe rows", d.Balancer.Owner)
	}
}

func (p *planner) stored() plans {
	stored := plans{}
	for _, owner := range p.Database.Owners() {
		stored[owner] = p.Database.Stored(owner)
	}
	return stored
}

func describe(p plan.Plan) string {
	text := ""
	for _, row := range p.Rows {
		text += fmt.Sprintf("%.2000s\n", fmt.Sprintf("%+v", *row))
	}
	return text
}

// disturb makes a few events happen, as they would queue up during one sync.
func (p *planner) disturb(t *rapid.T) {
	for range rapid.IntRange(1, 3).Draw(t, "events") {
		p.happen(t)
	}
	p.Observe(p.ovn.seen(p.world))
}

func (p *planner) happen(t *rapid.T) {
	// The kind is drawn first, so that the many IP objects do not crowd out the few owners.
	kind := pick(t, "kind", "Service", "EndpointSlice", "SwitchLBRule", "Subnet", "IP", "Node", "Vip", "ServiceL2Status")
	makers := where(p.makers, func(m maker) bool { return m.kind() == kind })
	if len(makers) == 0 {
		makers = where(p.makers, func(m maker) bool { return m.kind() == "EndpointSlice" })
	}
	m := pick(t, "object", makers...)
	switch event := pick(t, "event", "put", "put", "put", "put", "delete", "put", "ovn", "delete", "ovn", "restart", "wipe"); {
	case event == "ovn":
		p.ovn = drawOVN(t, p.flags)
	case event == "restart":
		p.Restart(p.world.parsed(p.world.keys()))
	case event == "wipe":
		p.Wipe()
		p.memory = memory{}
	case event == "delete" && p.world[m.key] != nil:
		p.Delete(object.Convert(p.world[m.key]))
		delete(p.world, m.key)
	default:
		p.world[m.key] = m.draw(t)
		p.Put(object.Convert(p.world[m.key]))
	}
}

func must(t *rapid.T, err error) {
	if err != nil {
		t.Fatal(err)
	}
}
