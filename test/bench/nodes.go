package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/ovnlb/ovnlb/pkg/ovn/southbound"
	"github.com/ovnlb/ovnlb/test/lab"
)

// large is a cluster with many nodes and local owners. Rules are local first and Services
// local only, since one controller gives all Services of a policy the same locality.
type large struct {
	*fleet
	*settings
	controller *lab.Program
	south      *lookout
	flows      flowMonitor
	everyNode  bool
	// plain is a Service with no locality, and unchecked the one rule with no health checks.
	plain, unchecked *owner
	rules, locals    []*owner
}

func benchNodes(s *settings) {
	for _, build := range s.builds {
		for _, spread := range s.spreads {
			withFleet(buildNamed(build), s.nodes, func(f *fleet) {
				c := &large{fleet: f, settings: s, everyNode: spread == "every"}
				c.run()
			})
		}
	}
}

func (c *large) run() {
	spread := fmt.Sprintf("%d backends each", backendsPer)
	if c.everyNode {
		spread = "a backend on every node"
	}
	heading("OVN %s: %d Services, %d Nodes, %d local owners with %s", c.version(), c.services, c.fleet.nodes, c.localOwners, spread)
	front := c.newBulk(newApps(0, c.services), c.createOwners())
	defer front.close()
	c.settle()
	c.coldStart(front)
	c.nodeJoins()
	c.south = lookForBackends(southbound.Database, c.SBSocket)
	c.flows = monitorFlows(c.Lab, c.real)
	c.singleChanges()
	check(c.flows.Kill())
	figure("Peak memory: ovnlb, northd, southbound, ovn-controller", "%.0f, %.0f, %.0f, %.0f MiB",
		peakMiB(c.controller.Process), peakMiB(c.Northd), peakMiB(c.SB), peakMiB(c.real.OVNController))
	check(c.controller.Stop())
}

// createOwners returns their pods.
func (c *large) createOwners() []pod {
	all := &cast{fleet: c.fleet}
	c.plain = all.newOwner()
	if c.everyNode {
		all.shareEveryNode()
	}
	c.unchecked = all.newOwner()
	for range c.localOwners / 2 {
		c.rules, c.locals = append(c.rules, all.newOwner()), append(c.locals, all.newOwner())
	}
	if c.everyNode {
		// A variable keeps its old pod until the paced turn, so no update would name that pod if it came back.
		all.addSpares(c.unchecked, c.rounds())
		all.addSpares(c.locals[0], c.rounds())
		all.addSpares(c.rules[0], c.rounds())
	}
	c.addPodPorts(all.pods)
	c.createOwner(c.plain, corev1.ServiceInternalTrafficPolicyCluster)
	c.createRuleOwner(c.unchecked, false)
	inParallel(len(c.rules), func(i int) {
		c.createRuleOwner(c.rules[i], true)
		c.createOwner(c.locals[i], corev1.ServiceInternalTrafficPolicyLocal)
	})
	return all.pods
}

func (c *large) coldStart(front *bulk) {
	recomputes, began := c.recomputes(), time.Now()
	args := append(front.args(), "--enable-ovn-lb-prefer-local", "--strict-internal-traffic-policy")
	c.controller = must(c.StartController(lab.ProgramOptions{Args: args}))
	awaitDrained(c.controller, 0)
	awaitWritten(c.controller)
	c.settle()
	metrics := scrape(c.controller)
	figure("Cold start, until the node has everything", "%s, %v transactions, %d recomputes, %v variables of owners",
		short(time.Since(began)), metrics[committed], c.recomputes()-recomputes, metrics["ovnlb_template_variables"])
	figure("CPU so far: northd, southbound, ovn-controller", "%s, %s, %s",
		short(cpuTime(c.Northd)), short(cpuTime(c.SB)), short(cpuTime(c.real.OVNController)))
	figure("Rows of a local-first rule, and of a local-only Service", "%v, %v", c.rowNames(c.rules[0].id), c.rowNames(c.locals[0].id))
	for _, name := range slices.Sorted(maps.Keys(metrics)) {
		labels, found := strings.CutPrefix(name, "ovnlb_rendering")
		if found && strings.Contains(labels, "ipv4") {
			figure("Rendering", "%s", labels)
		}
	}
}

// series is what the endpoint changes of one owner cost.
type series struct {
	name          string
	owner         *owner
	south, group  samples
	recomputes    int
	northd, agent time.Duration
}

func (c *large) changeOnce(s *series) {
	backend := s.owner.swap()
	c.quiesce(2 * settleWindow)
	recomputes, northd, agent := c.recomputes(), cpuTime(c.Northd), cpuTime(c.real.OVNController)
	south, group := c.south.expect(backend), c.flows.expect(s.owner.vip, backend)
	slice := s.owner.slice()
	began := time.Now()
	c.updateSlice(slice)
	s.south = append(s.south, south().Sub(began))
	s.group = append(s.group, group().Sub(began))
	c.quiesce(2 * settleWindow)
	s.northd += cpuTime(c.Northd) - northd
	s.agent += cpuTime(c.real.OVNController) - agent
	s.recomputes += c.recomputes() - recomputes
}

// rounds is how many changes of each kind are timed.
func (c *large) rounds() int {
	return max(3, c.samples/10)
}

func (c *large) singleChanges() {
	rounds := c.rounds()
	plain := &series{name: "Plain", owner: c.plain}
	only := &series{name: "Local only", owner: c.locals[0]}
	first := &series{name: "Local first", owner: c.unchecked}
	checked := &series{name: "Local first, checked", owner: c.rules[0]}
	for range rounds {
		for _, s := range []*series{plain, only, first, checked} {
			c.changeOnce(s)
		}
	}
	for _, s := range []*series{plain, only, first, checked} {
		each, recomputes := time.Duration(rounds), float64(s.recomputes)/float64(rounds)
		figure(s.name+": to southbound", "%v", s.south)
		figure(s.name+": to the node's OpenFlow group", "%v", s.group)
		figure(s.name+": CPU of northd, ovn-controller", "%s, %s a change", short(s.northd/each), short(s.agent/each))
		if s != plain && c.everyNode {
			figure(s.name+": recomputes for each change", "%.2f", recomputes)
		} else {
			bound(s.name+": recomputes for each change", recomputes, 0, "")
		}
		if s != plain && !c.everyNode {
			bound(s.name+": to southbound, over plain", ratio(s.south.median(), plain.south.median()), 1.5, "x")
		}
	}
}

// nodeJoins includes the recomputes that the Chassis and the node's port cause without ovnlb.
func (c *large) nodeJoins() {
	before, recomputes, began := scrape(c.controller), c.recomputes(), time.Now()
	c.grow(c.fleet.nodes + 1)
	every(25*time.Millisecond, "the new node's variables", func() bool { return scrape(c.controller)[committed] > before[committed] })
	awaitWritten(c.controller)
	c.sync("sb")
	took, after := time.Since(began), scrape(c.controller)
	figure("One Node joins", "%s until its paced writes too are in southbound, %v transactions, %d recomputes",
		short(took), after[committed]-before[committed], c.recomputes()-recomputes)
	c.settle()
}
