// Package driver runs the controller's real loop one batch at a time, on a real northbound database, and the
// daemon's real planner. A test supplies the objects and what the southbound database says. It sends no packet.
package driver

import (
	"context"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/cluster/kube"
	"github.com/ovnlb/ovnlb/pkg/controller"
	"github.com/ovnlb/ovnlb/pkg/controller/rules"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/ovn"
	"github.com/ovnlb/ovnlb/pkg/ovn/northbound"
	"github.com/ovnlb/ovnlb/pkg/ovn/southbound"
	"github.com/ovnlb/ovnlb/pkg/ovsdb"
	"github.com/ovnlb/ovnlb/pkg/resolve"
)

// maxSteps is how many batches one Sync may take before the rows count as never settling.
const maxSteps = 1000

// T is what a Controller needs of a test. Both testing and rapid have one.
type T interface {
	Context() context.Context
	Cleanup(func())
	Fatalf(format string, args ...any)
}

// Controller is a controller.Loop and all around it.
type Controller struct {
	Cluster *cluster.State
	Session *northbound.Session
	// Clock stands still until the test moves it.
	Clock *clocktesting.FakeClock
	// Decisions holds the last Decision that was written for each owner.
	Decisions map[lb.Owner]ovn.Decision
	// OnDecision, if it is set, sees every Decision before it is written.
	OnDecision func(*ovn.Decision)
	// OnRuleWork, if it is set, plays the API server: it is given the writes that a rule's generated objects need.
	OnRuleWork func(rules.RuleWork)
	// Fails, if it is set, says which health checks the daemons find failing. All others pass.
	Fails func(lb.Check) bool

	t       T
	server  Server
	options cluster.Options
	rows    lb.RenderOptions
	south   *southboundView
	conn    *ovsdb.Conn
	loop    *controller.Loop
	// checks holds each rule's, and nodeChecks the objects that were made of them.
	checks     map[lb.Owner]map[lb.Check]string
	nodeChecks []cluster.Object
}

// Start empties the database, and returns a Controller that has no objects.
func (s Server) Start(t T, objects cluster.Options, rows lb.RenderOptions) *Controller {
	c := &Controller{t: t, server: s, options: objects, rows: rows, south: &southboundView{}, Clock: clocktesting.NewFakeClock(time.Unix(0, 0))}
	c.Restart(nil)
	t.Cleanup(c.stop)
	c.empty("Load_Balancer", "Chassis_Template_Var", "Logical_Switch", "Logical_Router", "Load_Balancer_Group")
	return c
}

func (c *Controller) must(err error) {
	if err != nil {
		c.t.Fatalf("the northbound database: %v", err)
	}
}

func (c *Controller) stop() {
	if c.loop != nil {
		c.loop.Close()
		c.conn.Close()
	}
}

// Restart replaces the loop by a new one, which has listed some objects and knows nothing else.
func (c *Controller) Restart(objects []cluster.Object) {
	c.stop()
	var loop atomic.Pointer[controller.Loop]
	var err error
	c.Session, c.conn, err = c.server.Open(c.t.Context(), func(touched northbound.Touched) {
		if running := loop.Load(); running != nil {
			running.NoteNorthbound(touched)
		}
	})
	c.must(err)
	c.Cluster, c.Decisions = cluster.NewState(c.options), map[lb.Owner]ovn.Decision{}
	c.loop = controller.NewLoop(controller.LoopConfig{
		Store: kube.NewStore(c.Cluster, nil), Database: c.Session, Southbound: c.south, Options: c.rows,
		Reporter: reporter{c}, Addresses: &resolve.AddressIndex{}, Clock: c.Clock,
	})
	loop.Store(c.loop)
	c.checks = map[lb.Owner]map[lb.Check]string{}
	for _, o := range slices.Concat(objects, c.nodeChecks) {
		c.Put(o)
	}
}

// Put adds or replaces an object, as a watch does.
func (c *Controller) Put(o cluster.Object) {
	if subnet, isSubnet := o.(*cluster.Subnet); isSubnet {
		c.playKubeOVN(subnet)
	}
	c.loop.Store.Update(kube.Cause{}, func(objects *cluster.State, impact *cluster.Impact) { objects.Put(o, impact) })
}

// Delete removes an object.
func (c *Controller) Delete(o cluster.Object) {
	c.loop.Store.Update(kube.Cause{}, func(objects *cluster.State, impact *cluster.Impact) { objects.Delete(o.Kind(), o.Key(), impact) })
}

// Observe takes in what the southbound database says now. The caller must not change its maps afterwards.
func (c *Controller) Observe(observed lb.Observed, features ovn.Features) {
	before := *c.south
	*c.south = southboundView{observed, features, before.registered}
	changed := southbound.Changed{Features: features != before.features || observed.Southbound != before.Southbound}
	for _, side := range []lb.Observed{before.Observed, observed} {
		for port := range side.Bindings {
			if before.Binding(port) != observed.Binding(port) {
				changed.Ports = append(changed.Ports, port)
			}
		}
	}
	c.loop.NoteSouthbound(changed)
}

// Register replaces the chassis that the southbound database has. They must be sorted.
func (c *Controller) Register(registered []lb.Registration) {
	c.south.registered = registered
	c.loop.NoteSouthbound(southbound.Changed{Chassis: true})
}

// Step syncs one batch, and reports whether there was one.
func (c *Controller) Step() bool {
	if c.loop.Step(c.t.Context()) {
		return true
	}
	c.playDaemons()
	return c.loop.Step(c.t.Context())
}

// playDaemons gives every check its verdict.
func (c *Controller) playDaemons() {
	byNode := map[string]*cluster.NodeCheck{}
	for _, checks := range c.checks {
		for check, node := range checks {
			if byNode[node] == nil {
				byNode[node] = &cluster.NodeCheck{Node: node, Checks: map[lb.Check]lb.Health{}, Reported: true}
			}
			byNode[node].Checks[check] = lb.Health{Result: lb.Passing}
			if c.Fails != nil && c.Fails(check) {
				byNode[node].Checks[check] = lb.Health{Result: lb.Failed}
			}
		}
	}
	c.nodeChecks = nil
	for _, object := range byNode {
		c.nodeChecks = append(c.nodeChecks, object)
	}
	c.loop.Store.Update(kube.Cause{}, func(objects *cluster.State, impact *cluster.Impact) {
		objects.Replace(cluster.KindNodeCheck, c.nodeChecks, impact)
	})
}

// Sync writes all that does not wait for the pacer.
func (c *Controller) Sync() {
	for steps := 0; c.Step(); steps++ {
		if steps == maxSteps {
			c.t.Fatalf("the rows never settle")
		}
	}
}

// Settle is Sync, and then writes what waits for the pacer too. It reports whether anything did wait.
func (c *Controller) Settle() (waited bool) {
	for range maxSteps {
		c.Sync()
		// The pacer's own timer may just have released its owners, so another Step must find nothing either.
		if !c.loop.ReleasePaced() && !c.Step() {
			return waited
		}
		waited = true
	}
	c.t.Fatalf("some owners wait for the pacer again and again")
	return true
}

// Inputs returns what the next Decision would depend on.
func (c *Controller) Inputs() ovn.Inputs {
	resolver := resolve.Resolver{Read: resolve.Unlocked(c.Cluster), Addresses: c.loop.Addresses, Observations: c.south, RouterMAC: c.Session.RouterMAC, Now: c.Clock.Now()}
	return ovn.Inputs{Resolver: resolver, Database: c.Session, Features: c.south.features, Options: c.rows}
}

// Owners returns, sorted, every owner that exists or has something stored.
func (c *Controller) Owners() []lb.Owner {
	owners := slices.AppendSeq(c.Session.Owners(), c.Cluster.Owners())
	slices.SortFunc(owners, lb.Owner.Compare)
	return slices.Compact(owners)
}

type southboundView struct {
	lb.Observed
	features   ovn.Features
	registered []lb.Registration
}

func (s *southboundView) Registered() []lb.Registration {
	if s.Southbound != lb.SouthboundLive {
		return nil
	}
	return s.registered
}

func (s *southboundView) Features() ovn.Features { return s.features }
func (*southboundView) Holds(string) bool        { return true }

// reporter hands the loop's reports to the test.
type reporter struct{ c *Controller }

func (r reporter) Decided(d *ovn.Decision) {
	r.c.checks[d.Owner] = d.Checks
	if len(d.Checks) == 0 {
		delete(r.c.checks, d.Owner)
	}
	if r.c.OnDecision != nil {
		r.c.OnDecision(d)
	}
}

func (r reporter) Synced(d *ovn.Decision, failure error) {
	r.c.must(failure)
	r.c.Decisions[d.Owner] = *d
	if r.c.OnRuleWork != nil && d.Owner.Kind.IsRule() {
		r.c.OnRuleWork(rules.ForRule(r.c.Cluster, &d.Result))
	}
}

func (r reporter) Owners() []lb.Owner            { return slices.Collect(maps.Keys(r.c.Decisions)) }
func (reporter) AllRulesDecided()                {}
func (reporter) Recheck()                        {}
func (reporter) SetRouterMACs(map[string]lb.MAC) {}

// Objects returns what an API server would store for a rule's writes, and what it would delete.
func Objects(work rules.RuleWork) (puts, deletes []runtime.Object) {
	for _, stale := range work.Stale {
		deletes = append(deletes, stale, &cluster.EndpointsObject{ObjectMeta: stale.ObjectMeta})
	}
	if work.Service != nil {
		puts = append(puts, work.Service)
	}
	if work.Endpoints != nil {
		puts = append(puts, work.Endpoints)
	}
	return puts, deletes
}
