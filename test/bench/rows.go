package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/ovn"
	"github.com/ovnlb/ovnlb/test/lab"
)

func mostEndpoints(ports int) int {
	return min(lb.MaxEndpoints, lb.MaxEntries/ports-lb.FrontendEntries)
}

func mostPorts(endpoints int) int { return lb.MaxEntries / (endpoints + lb.FrontendEntries) }

// costliest returns, for each shape of row, the largest Services that the limits admit on that many nodes.
func costliest(nodes int) []workload {
	ports := min(lb.MaxFrontends, lb.MaxVariables/nodes)
	endpoints := mostEndpoints(ports)
	keyedPorts := min(ports, ovn.MaxKeysPerOwner/ovn.MaxKeysPerFrontend)
	// Under local first, a node with an endpoint also takes about five keys to leave it out of the others' list.
	keyedNodes := min(ovn.MaxKeysPerFrontend/6, ovn.MaxBackendsPerOwner/ovn.MaxKeysPerOwner)
	all := []workload{
		{name: "plain", ports: lb.MaxFrontends, endpoints: mostEndpoints(lb.MaxFrontends)},
		{name: "affinity", ports: lb.MaxAffinityEntries / 1000, endpoints: 1000, affinity: true},
		{name: "hashed", ports: mostPorts(1000), endpoints: 1000, affinity: true},
		// The real node gets the longest list: under local first it has no endpoint, and under local only the most.
		{name: "first-keyed", ports: keyedPorts, endpoints: keyedNodes, local: true, spread: keyedNodes},
		// This has too many keys, and so falls back to lists.
		{name: "first-past-keys", ports: 4 * keyedPorts, endpoints: keyedNodes, local: true, spread: keyedNodes},
		{name: "first-variable", ports: ports, endpoints: endpoints, local: true, spread: ovn.MaxKeysPerFrontend, crowded: 1},
		{name: "first-everywhere", ports: ports, endpoints: endpoints, local: true},
		// These are the largest that keep prefer_local_backend, on an OVN that has it.
		{name: "native-flows", ports: ports, endpoints: lb.MaxNativeFlows / ports, local: true},
		{name: "native-wide", ports: max(1, lb.MaxNativePairs/nodes/nodes), endpoints: nodes, local: true},
		{name: "native-deep", ports: 1, endpoints: int(math.Sqrt(lb.MaxNativePairs)), local: true, spread: 1, crowded: 2},
		{name: "only-keyed", ports: keyedPorts, endpoints: endpoints, local: true, strict: true, spread: ovn.MaxKeysPerFrontend - 1},
		{name: "only-past-keys", ports: 4 * keyedPorts, endpoints: endpoints, local: true, strict: true, spread: ovn.MaxKeysPerFrontend - 1},
		{name: "only-variable", ports: ports, endpoints: endpoints, local: true, strict: true, spread: ovn.MaxKeysPerFrontend + 1},
		{name: "only-deep", ports: mostPorts(lb.MaxEndpoints), endpoints: lb.MaxEndpoints, local: true, strict: true, spread: 1},
		{name: "zone-hints", ports: ports, endpoints: min(endpoints, lb.MaxListedEntries/ports/(zones+1)), hints: zoneHints},
		{name: "node-hints", ports: ports, endpoints: min(endpoints, lb.MaxListedEntries/ports/(zones+2)), hints: nodeHints},
	}
	for i := range all {
		all[i].ipv6 = true
	}
	return all
}

// mostProbed returns the rules that have the most health checks, without locality and with it.
func mostProbed(nodes int) []workload {
	ports := min(lb.MaxFrontends, lb.MaxVariables/nodes)
	return []workload{
		{name: "probe", ports: lb.MaxFrontends, endpoints: lb.MaxProbes / lb.MaxFrontends},
		{name: "probe-first", ports: ports, endpoints: lb.MaxProbes / ports, local: true},
	}
}

// benchRows measures what one accepted owner costs OVN, in a cluster that has many nodes and no other owner.
func benchRows(s *settings) {
	for _, build := range s.builds {
		withFleet(buildNamed(build), s.nodes, func(c *fleet) {
			heading("OVN %s: the costliest owner of each shape on %d Nodes, over an empty cluster", c.version(), c.nodes)
			for _, w := range s.choose(costliest(c.nodes)) {
				c.createSlices(w)
				c.costOfOwner(w, w.id(), func() { c.createServices(w) }, func() { c.deleteService(w.name) })
			}
			all := &cast{fleet: c}
			for _, w := range s.choose(mostProbed(c.nodes)) {
				c.costOfProbes(w, all)
			}
		})
	}
}

// costOfProbes needs a rule, since Services have no health checks.
func (c *fleet) costOfProbes(w workload, all *cast) {
	earlier := len(all.pods)
	for i := range w.endpoints {
		all.newPod(1 + i%(c.nodes-1))
	}
	pods := all.pods[earlier:]
	c.addPodPorts(pods)
	inParallel(len(pods), func(i int) { c.createCustom("ips", pods[i].ipObject()) })
	var ports []any
	for i := range w.ports {
		ports = append(ports, object{"name": portName(i), "port": int64(1 + i), "targetPort": int64(targetPort(i))})
	}
	generated := w
	generated.name, generated.pods = "slr-"+w.name, pods
	c.createSlices(generated)
	create := func() {
		c.createRule(w.name, offset("203.0.113.1", 0), true, ports)
	}
	c.costOfOwner(w, "SwitchLBRule/"+w.name, create, func() {
		check(c.Dynamic.Resource(apis.KubeOVN.WithResource("switch-lb-rules")).Delete(context.Background(), w.name, metav1.DeleteOptions{}))
	})
}

// costOfOwner restarts OVN's programs first, because they keep memory that they have once had.
func (c *fleet) costOfOwner(w workload, id string, create, remove func()) {
	local := fmt.Sprintf("--enable-ovn-lb-prefer-local=%t", w.local)
	strict := fmt.Sprintf("--strict-internal-traffic-policy=%t", w.strict)
	controller := must(c.StartController(lab.ProgramOptions{Args: []string{local, strict}}))
	awaitDrained(controller, 0)
	awaitWritten(controller)
	c.sync("sb")
	agent := c.real.OVNController
	check(errors.Join(c.Northd.Restart(), agent.Restart()))
	c.settle()
	northd, node, began := peakMiB(c.Northd), peakMiB(agent), time.Now()

	create()
	every(200*time.Millisecond, "the rows", func() bool {
		if scrape(controller)[refusals] > 0 {
			check(fmt.Errorf("%v is within the limits, and was refused", w))
		}
		return len(c.rowNames(id)) > 0
	})
	c.settle()
	awaitWritten(controller)
	c.settle()
	rows := c.rowNames(id)
	// Only local only has a row that drops or is distributed, so this shows that the shape is the one that was asked for.
	localOnly := slices.Contains(rows, "tcp/drop") || slices.Contains(rows, "tcp/distributed")
	if localOnly != w.strict {
		check(fmt.Errorf("%v has the wrong locality: its rows are %v", w, rows))
	}
	figure(w.String(), "%v in %s; ovnlb's peak %.0f MiB", rows, short(time.Since(began)), peakMiB(controller.Process))
	bound("  northd", peakMiB(c.Northd)-northd, 512, " MiB")
	bound("  ovn-controller", peakMiB(agent)-node, 512, " MiB")

	check(agent.Kill())
	remove()
	every(200*time.Millisecond, "the rows to go", func() bool { return len(c.rowNames(id)) == 0 })
	awaitWritten(controller)
	check(controller.Stop())
}
