package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/ovn"
	"github.com/ovnlb/ovnlb/pkg/ovn/northbound"
	"github.com/ovnlb/ovnlb/pkg/ovn/southbound"
	"github.com/ovnlb/ovnlb/test/lab"
)

// keptForRefused bounds the heap that refused Services may hold: about what the endpoints of one accepted Service take.
const keptForRefused = 8

// tenantWorkloads go from ten times a usual Service, through the limits, to far past them.
func tenantWorkloads(nodes int) []workload {
	all := []workload{
		{name: "tenfold", ports: 10, endpoints: 10 * backendsPer, copies: 10, usual: true},
		{name: "endpoints", ports: mostPorts(lb.MaxEndpoints), endpoints: lb.MaxEndpoints},
	}
	return append(append(all, costliest(nodes)...),
		workload{name: "shared-ips", ports: 2500, externalIPs: 1000, copies: 2, endpoints: backendsPer, refused: true},
		workload{name: "too-many-endpoints", ports: 1, endpoints: 30 * lb.MaxEndpoints},
		workload{name: "too-many-hints", ports: lb.MaxFrontends, endpoints: 100, hints: nodeHints},
		workload{name: "small-slices", ports: 1, endpoints: lb.MaxEndpoints, slices: lb.MaxEndpoints},
		workload{name: "middling", ports: 150, copies: 100, endpoints: backendsPer},
		workload{name: "wide-rivals", ports: 1, externalIPs: lb.MaxFrontends - 1, copies: 50, endpoints: backendsPer},
		workload{name: "many-rivals", ports: 1, externalIPs: 1, copies: 3000, endpoints: backendsPer},
		// This needs a variable, and so has northd recompute all that the others have left.
		workload{name: "one-variable", ports: 1, endpoints: 2 * ovn.MaxKeysPerFrontend, local: true, strict: true, spread: ovn.MaxKeysPerFrontend + 1},
	)
}

// tenancy is a cluster in which one tenant writes what it likes, while a bystander's Service keeps changing.
type tenancy struct {
	*fleet
	controller, daemon *lab.Program
	north, south       *lookout
	bystander          *owner
	// usual is how long the bystander's changes take when nothing else happens.
	usual delays
}

// delays are the times of the bystander's changes.
type delays struct{ north, south samples }

func benchTenants(s *settings) {
	for _, build := range s.builds {
		benchTenantsOn(buildNamed(build), s)
	}
}

func benchTenantsOn(build lab.Build, s *settings) {
	withFleet(build, s.nodes, func(f *fleet) {
		heading("OVN %s: one tenant's objects among %d Services on %d Nodes", f.version(), s.services, f.nodes)
		// The rows shape measures the node, which here would only take a core from the others.
		check(f.real.OVNController.Kill())
		all := &cast{fleet: f}
		t := &tenancy{fleet: f, bystander: all.newOwner()}
		f.createOwner(t.bystander, corev1.ServiceInternalTrafficPolicyCluster)
		front := f.newBulk(newApps(0, s.services), all.pods)
		defer front.close()

		t.daemon = must(f.real.StartDaemon(lab.ProgramOptions{Args: front.args()}))
		check(t.daemon.WaitReady())
		t.north, t.south = lookForBackends(northbound.Database, f.NBSocket), lookForBackends(southbound.Database, f.SBSocket)

		var localFirst, others []workload
		for _, w := range s.choose(tenantWorkloads(f.nodes)) {
			if w.local && !w.strict {
				localFirst = append(localFirst, w)
			} else {
				others = append(others, w)
			}
		}
		t.sufferAll(localFirst, s.headroom, append(front.args(), "--enable-ovn-lb-prefer-local"))
		t.sufferAll(others, s.headroom, front.args())
		figure("Peak memory of the daemon", "%.0f MiB", peakMiB(t.daemon.Process))
	})
}

// sufferAll runs some workloads under one controller, which may grow by headroom MiB.
func (t *tenancy) sufferAll(workloads []workload, headroom float64, args []string) {
	if len(workloads) == 0 {
		return
	}
	t.controller = must(t.StartController(lab.ProgramOptions{Args: args}))
	awaitDrained(t.controller, 0)
	t.awaitIdle()
	t.usual = delays{}
	for range 9 {
		t.changeBystander(&t.usual)
	}
	figure("The bystander's change to southbound, undisturbed", "%v", t.usual.south)

	start := peakMiB(t.controller.Process)
	figure("Peak memory at the start: controller, daemon", "%.0f, %.0f MiB", start, peakMiB(t.daemon.Process))
	uncap := capMemory(t.controller.Process, start+headroom)
	for _, w := range workloads {
		t.suffer(w)
	}
	bound("Peak memory of the controller, over that at the start", peakMiB(t.controller.Process)-start, headroom, " MiB")
	t.recomputeByHand()
	uncap()
	check(t.controller.Stop())
}

// recomputeByHand gives the floor for any write of a variable, in the cluster as the workloads have left it.
func (t *tenancy) recomputeByHand() {
	var d delays
	for range 3 {
		t.disturb(&d, func() {
			must(t.NBCtl("set", "Chassis_Template_Var", t.real.Chassis, fmt.Sprintf("variables:bench=%d", time.Now().UnixNano())))
		})
		t.awaitIdle()
	}
	figure("The bystander's longest delay when someone else writes a variable", "%.2f s", (slices.Max(d.south) - t.usual.south.median()).Seconds())
}

func (t *tenancy) changeBystander(into *delays) {
	backend := t.bystander.swap()
	north, south := t.north.expect(backend), t.south.expect(backend)
	t.updateSlice(t.bystander.slice())
	// The clock starts once the API server has the change: its own queue is not ovnlb's doing.
	began := time.Now()
	into.north = append(into.north, max(0, north().Sub(began)))
	into.south = append(into.south, max(0, south().Sub(began)))
}

func (t *tenancy) awaitIdle() {
	quiesce(t.Lab, 100*time.Millisecond, t.controller.Process, t.daemon.Process)
	awaitWritten(t.controller)
	t.sync("sb")
}

// disturb makes an edit, and changes the bystander again and again until all is done with it.
func (t *tenancy) disturb(into *delays, edit func()) {
	stop := repeat(100*time.Millisecond, func() { t.changeBystander(into) })
	defer stop()
	edit()
	// A change that follows the edit through the same watches shows that the edit has been seen.
	stop()
	t.changeBystander(into)
	t.changeBystander(into)
	every(100*time.Millisecond, "the edit to be written", func() bool {
		t.changeBystander(into)
		return isWritten(t.controller)
	})
	t.changeBystander(into)
}

// suffer creates a workload, changes one endpoint, replaces all those of a slice, changes a Service, and deletes that Service. The rest stays.
func (t *tenancy) suffer(w workload) {
	var d delays
	refused := scrape(t.controller)[refusals]
	controller, daemon := liveHeapMiB(t.controller), liveHeapMiB(t.daemon)
	t.disturb(&d, func() { t.createSlices(w) })
	created := time.Now()
	t.disturb(&d, func() { t.createServices(w) })
	writing := time.Since(created)
	t.awaitIdle()
	rows := t.rowNames(w.id())
	if got := scrape(t.controller)[refusals] > refused; got != w.refused || w.refused == (len(rows) > 0) {
		check(fmt.Errorf("%v: refused is %t, want %t; its rows are %v", w, got, w.refused, rows))
	}
	controller, daemon = liveHeapMiB(t.controller)-controller, liveHeapMiB(t.daemon)-daemon

	t.disturb(&d, func() {
		slice := t.sliceOf(w, 0)
		slice.Endpoints[0].Conditions.Ready = new(false)
		t.updateSlice(slice)
	})
	t.disturb(&d, func() {
		replaced := w
		replaced.generation++
		t.updateSlice(t.sliceOf(replaced, 0))
	})
	t.disturb(&d, func() {
		patch := []byte(`[{"op": "replace", "path": "/spec/ports/0/port", "value": 9999}]`)
		must(t.kube.CoreV1().Services(namespace).Patch(context.Background(), w.name, types.JSONPatchType, patch, metav1.PatchOptions{}))
	})
	t.disturb(&d, func() { t.deleteService(w.name) })
	t.awaitIdle()

	figure(w.String(), "rows %v, written in %s; the controller's peak so far %.0f MiB", rows, short(writing), peakMiB(t.controller.Process))
	bound("  Longest hold of the lock so far", 1000*metric(t.controller, "ovnlb_lock_held_longest_seconds"), 100, " ms")
	bound("  Longest delay of the bystander, to northbound", (slices.Max(d.north) - t.usual.north.median()).Seconds(), 1, " s")
	southbound := 5.0
	if w.usual {
		southbound = 0.25
	}
	bound("  The same, to southbound", (slices.Max(d.south) - t.usual.south.median()).Seconds(), southbound, " s")
	if w.refused {
		bound("  Heap that the controller keeps for it", controller, keptForRefused, " MiB")
		bound("  Heap that the daemon keeps for it", daemon, keptForRefused, " MiB")
	} else {
		figure("  Heap kept for it: controller, daemon", "%.1f, %.1f MiB", controller, daemon)
	}
}
