package model_test

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"pgregory.net/rapid"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/controller/rules"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/ovn"
	"github.com/ovnlb/ovnlb/test/driver"
)

// planner is a controller and two daemons, the cluster and the OVN that they run in, and what the model remembers of them.
type planner struct {
	*driver.Controller
	daemons []*driver.Daemon
	flags   flags
	makers  []maker
	world   world
	ovn     runningOVN
	memory  memory
	// wiped and restarted say what has happened since the last sync. Together they lose what refused owners had.
	wiped, restarted bool
}

func (f flags) options() (cluster.Options, lb.RenderOptions) {
	options := cluster.Options{
		PreferLocal: f.PreferLocal, StrictInternalTrafficPolicy: f.Strict, ExternalIPs: f.ExternalIPs, DefaultVPC: defaultVPC, NodeSwitch: "join",
	}
	for _, text := range serviceRanges {
		options.ServiceRanges = append(options.ServiceRanges, netip.MustParsePrefix(text))
	}
	options.CheckTiming = lb.Timing{Period: time.Second, Timeout: time.Second, SuccessThreshold: 1, FailureThreshold: 1}
	return options, lb.RenderOptions{Mode: f.Mode, Schema: lb.NewestSchema()}
}

// drawPlanner returns a controller that has listed a cluster's objects, and has yet to sync.
func drawPlanner(t *rapid.T, f flags, makers []maker) *planner {
	p := &planner{flags: f, makers: makers, world: drawWorld(t, makers), ovn: drawOVN(t, f)}
	p.start(t, p.world.keys())
	return p
}

// start runs the programs on an empty database, and has them list the objects in some order.
func (p *planner) start(t *rapid.T, order []string) {
	objects, rows := p.flags.options()
	p.Controller = server.Start(t, objects, rows)
	p.OnDecision = func(d *ovn.Decision) { checkInterim(t, d) }
	p.Fails = func(check lb.Check) bool {
		return check.Kind == lb.ProbeTCP && slices.Contains(p.ovn.Failing, lb.Target{Port: check.Port, Address: lb.Address{AddrPort: check.Backend}})
	}
	p.OnRuleWork = func(work rules.RuleWork) {
		puts, deletes := driver.Objects(work)
		for _, o := range deletes {
			p.delete(generatedKey(o))
		}
		for _, o := range puts {
			p.put(generatedKey(o), o)
		}
	}
	p.daemons = []*driver.Daemon{driver.NewDaemon(nodeName(0), objects), driver.NewDaemon(nodeName(1), objects)}
	p.restart(order)
	p.Observe(p.ovn.seen(p.world))
}

func generatedKey(o runtime.Object) string {
	parsed := cluster.Convert(o)
	return parsed.Kind().String() + "/" + parsed.Key().Name
}

func (p *planner) restart(order []string) {
	objects := p.world.parsed(order)
	p.Restart(objects)
	for _, d := range p.daemons {
		d.Restart(objects)
	}
}

func (p *planner) put(key string, o runtime.Object) {
	p.world[key] = o
	p.Put(cluster.Convert(o))
	for _, d := range p.daemons {
		d.Put(cluster.Convert(o))
	}
}

func (p *planner) delete(key string) {
	if p.world[key] == nil {
		return
	}
	gone := cluster.Convert(p.world[key])
	delete(p.world, key)
	p.Delete(gone)
	for _, d := range p.daemons {
		d.Delete(gone)
	}
}

func (w world) parsed(keys []string) []cluster.Object {
	var objects []cluster.Object
	for _, key := range keys {
		objects = append(objects, cluster.Convert(w[key]))
	}
	return objects
}

// checkInterim holds an interim plan to its purpose, which is to spare northd a recompute.
func checkInterim(t *rapid.T, d *ovn.Decision) {
	if d.Interim == nil {
		return
	}
	if !maps.Equal(d.Interim.Variables, d.Stored.Variables) {
		t.Fatalf("the interim plan of %s changes variables", d.Owner)
	}
}

func (p *planner) stored() plans {
	stored := plans{}
	for _, owner := range p.Session.Owners() {
		stored[owner] = p.Session.Stored(owner)
	}
	return stored
}

func describe(p ovn.Plan) string {
	text := ""
	for _, row := range p.Rows {
		text += fmt.Sprintf("%.2000s\n", fmt.Sprintf("%+v", *row))
	}
	return text
}

// interleave is disturb with a batch now and then between the events, so that the loop is caught in the middle of its work.
func (p *planner) interleave(t *rapid.T) {
	for range rapid.IntRange(1, 4).Draw(t, "events") {
		p.happen(t)
		p.Observe(p.ovn.seen(p.world))
		if oneIn(t, 2, "a batch") {
			p.Step()
		}
	}
}

// disturb makes a few events happen, as they would queue up during one sync.
func (p *planner) disturb(t *rapid.T) {
	for range rapid.IntRange(1, 3).Draw(t, "events") {
		p.happen(t)
	}
	if p.wiped && p.restarted {
		p.memory = memory{}
	}
	p.wiped, p.restarted = false, false
	p.Observe(p.ovn.seen(p.world))
}

func (p *planner) happen(t *rapid.T) {
	// The kind is drawn first, so that the many IP objects do not crowd out the few owners.
	kind := pick(t, "kind", "Service", "EndpointSlice", "SwitchLBRule", "Subnet", "IP", "Node", "ServiceL2Status")
	makers := where(p.makers, func(m maker) bool { return m.kind() == kind })
	if len(makers) == 0 {
		makers = where(p.makers, func(m maker) bool { return m.kind() == "EndpointSlice" })
	}
	m := pick(t, "object", makers...)
	switch event := pick(t, "event", "put", "put", "put", "put", "delete", "put", "ovn", "delete", "ovn", "restart", "wipe"); {
	case event == "ovn":
		p.ovn = drawOVN(t, p.flags)
	case event == "restart":
		p.restart(p.world.keys())
		p.restarted = true
	case event == "wipe":
		p.Wipe()
		p.wiped = true
	case event == "delete" && p.world[m.key] != nil:
		p.delete(m.key)
	default:
		p.put(m.key, m.draw(t))
	}
}

// same reports whether two Plans have the same rows, variables and ACLs.
func same(a, b ovn.Plan) bool {
	return maps.Equal(a.Variables, b.Variables) && maps.EqualFunc(a.ACLs, b.ACLs, slices.Equal) && slices.EqualFunc(a.Rows, b.Rows, func(x, y *ovn.Row) bool {
		attachedAlike := x.Group == y.Group && x.Switch == y.Switch && x.Router == y.Router && slices.Equal(x.Switches, y.Switches)
		return x.Name == y.Name && attachedAlike && len(ovn.ChangedColumns(x, y)) == 0
	})
}
