package main

import (
	"fmt"
	"time"

	"github.com/ovnlb/ovnlb/test/lab"
)

const coldStarts = 3

// rig is a lab with a real API server, and the apps in it.
type rig struct {
	api
	*settings
	north, south *observer
	direct       *direct
	apps         []app
	// spare has its backends but no Service.
	spare app
	// isMixed gives some of the apps affinity, and some source ranges.
	isMixed bool
	// serial makes each replaced backend new.
	serial int
}

func newRig(s *settings, l *lab.Lab) *rig {
	r := &rig{api: newAPI(l), settings: s, north: observeNorth(l), south: observeSouth(l), direct: newDirect(l), spare: newApp(0)}
	r.createBackends(r.spare)
	return r
}

func (r *rig) grow(to int) {
	more := newApps(len(r.apps)+1, to+1)
	for i := 0; r.isMixed && i < len(more); i++ {
		more[i] = more[i].mixed(len(r.apps) + 1 + i)
	}
	r.createApps(more)
	r.apps = append(r.apps, more...)
}

// replace changes one backend of an app, in the rig only, and returns the backend.
func (r *rig) replace(i int) (backend string) {
	r.serial++
	r.apps[i], backend = r.apps[i].replaced(r.serial)
	return backend
}

func (r *rig) start() (*lab.Program, time.Time) {
	quiesce(r.Lab, 300*time.Millisecond)
	began := time.Now()
	return must(r.StartController(lab.ProgramOptions{Args: []string{"--enable-pprof"}})), began
}

func benchServices(s *settings) {
	withLab(lab.Options{ControlPlaneOnly: true, ServiceCIDR: serviceCIDR}, func(l *lab.Lab) {
		addMixedUnderlay(l)
		r := newRig(s, l)
		r.isMixed = true
		must(r.ServiceAccountKubeconfig("ovnlb-controller"))
		small, _ := r.measure(s.services / 10)
		large, pairs := r.measure(s.services)
		bound("Endpoint change to northbound, over that at a tenth", ratio(large.median(), small.median()), 1.5, "x")
		r.underLoad()
		if s.chart != "" {
			drawChart(s.chart, fmt.Sprintf("%d Services: medians against the floor", s.services), pairs)
		}
	})
}

// measure returns an endpoint change's times to northbound, and the pairs for the chart.
func (r *rig) measure(services int) (samples, []comparison) {
	r.grow(services)
	heading("%d Services, a tenth with affinity and a tenth with source ranges, %d backends and IP objects each, real API server", services, backendsPer)
	var cold, restarts, list, insert samples
	peak := 0.0
	for range coldStarts {
		r.direct.wipe(r.Lab)
		controller, began := r.start()
		cold = append(cold, r.north.awaitAll(r.apps).Sub(began))
		awaitDrained(controller, 0)
		peak = max(peak, peakMiB(controller.Process))
		check(controller.Stop())

		controller, began = r.start()
		awaitDrained(controller, 0)
		restarts = append(restarts, time.Since(began))
		check(controller.Stop())

		rows := encode(append(insertions(r.apps), r.direct.copyDirectRows()...)...)
		r.direct.wipe(r.Lab)
		list = append(list, r.listAll())
		quiesce(r.Lab, 300*time.Millisecond)
		began = time.Now()
		r.direct.send(rows)
		insert = append(insert, r.north.awaitAll(r.apps).Sub(began))
	}
	floor := list.median() + insert.median()
	figure("Floor: list Services, slices and IP objects", "%v", list)
	figure("Floor: insert the rows", "%v", insert)
	figure("Cold start, until northbound has every VIP", "%v", cold)
	bound("Cold start over its floor", ratio(cold.median(), floor), 1.5, "x")
	bound("Peak memory in a cold start", peak, 130, " MiB")
	figure("Restart on a converged cluster", "%v", restarts)
	bound("Restart over a cold start", ratio(restarts.median(), cold.median()), 1, "x")

	// Two rounds, so that a drift in the machine's speed falls on both sides.
	var ours, floors changes
	transactions := 0.0
	for range 2 {
		quiesce(r.Lab, 300*time.Millisecond)
		r.changeDirectly(&floors, r.samples/2)
		controller, _ := r.start()
		awaitDrained(controller, 0)
		if n := scrape(controller)[committed]; n > 1 { // The API server's own Service has no row yet.
			check(fmt.Errorf("a controller wrote %v transactions over the floor's rows, so they are not the same rows", n))
		}
		before := scrape(controller)[committed]
		r.north.takeWidest()
		r.changeThroughAPI(&ours, r.samples/2)
		transactions += scrape(controller)[committed] - before
		check(controller.Stop())
	}
	pairs := []comparison{{"Cold start", cold.median(), floor}}
	for kind, name := range changeNames {
		figure(name+": floor, the API write", "%v", floors[kind].api)
		figure(name+": floor, that and a direct write to southbound", "%v", floors[kind].south)
		figure(name+": to northbound", "%v", ours[kind].north)
		figure(name+": to southbound", "%v", ours[kind].south)
		bound(name+": to southbound, over its floor", ratio(ours[kind].south.median(), floors[kind].south.median()), 1.3, "x")
		pairs = append(pairs, comparison{name, ours[kind].south.median(), floors[kind].south.median()})
	}
	bound("Transactions for each change", transactions/float64(len(changeNames)*len(ours[0].north)), 1, "")
	bound("Most rows in one transaction", float64(r.north.takeWidest()), 1, "")
	r.changeFeatures()
	return ours[endpointChange].north, pairs
}
