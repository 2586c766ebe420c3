package main

import (
	"fmt"
	"runtime"
	"slices"
	"time"

	"github.com/ovnlb/ovnlb/test/lab"
)

const fedChanges = 15

// fedRun is a controller's cold start on a feed.
type fedRun struct {
	*feeder
	lab   *lab.Lab
	north *observer
	cold  time.Duration
	peak  float64
}

// withFeed cold-starts a controller on a feed in a new lab, and then runs f.
func withFeed(s *settings, in feed, f func(*fedRun)) {
	withLab(lab.Options{ControlPlaneOnly: true}, func(l *lab.Lab) {
		check(l.ControllerManager.Kill())
		must(l.ServiceAccountKubeconfig("ovnlb-controller"))
		switches := []string{"--may-exist", "ls-add", lab.DefaultSubnet}
		for name := range in.subnets {
			switches = append(switches, "--", "--may-exist", "ls-add", name)
		}
		must(l.NBCtl(append([]string{"--"}, switches...)...))
		run := &fedRun{feeder: newFeeder(in), lab: l, north: observeNorth(l)}
		defer run.Close()
		defer run.CloseClientConnections()
		runtime.GC()
		quiesce(l, 300*time.Millisecond)
		began := time.Now()
		controller := must(l.StartController(lab.ProgramOptions{Args: run.args(l)}))
		run.cold = run.north.awaitAll(in.apps).Sub(began)
		awaitDrained(controller, 0)
		run.peak = peakMiB(controller.Process)
		figure("Cold start, until northbound has every VIP", "%s, of which the controller's CPU %s", short(run.cold), short(cpuTime(controller.Process)))
		figure("Peak memory", "%.0f MiB", run.peak)
		s.saveProfile(controller, "heap?gc=1", fmt.Sprintf("fed-%d-heap", len(in.apps)))
		f(run)
		check(controller.Stop())
	})
}

// successorsOf returns pods that can stand in for an app's first. They belong among a feed's
// idle pods: where VPCs share a range, a backend waits for its IP object.
func successorsOf(a app) []pod {
	pods := make([]pod, fedChanges)
	for i := range pods {
		pods[i] = a.pods[0]
		pods[i].name, pods[i].ip = fmt.Sprintf("%s-next-%d", a.name, i), offset("10.128.0.0", i)
	}
	return pods
}

// timeChanges replaces the first backend of an app with each of its successors.
func (r *fedRun) timeChanges(a app) samples {
	var took samples
	a.pods = slices.Clone(a.pods)
	for _, next := range successorsOf(a) {
		a.pods[0] = next
		slice, backend := &a.splitSlices()[0], next.ip.String()+":8080"
		quiesce(r.lab, 5*settleWindow)
		began := time.Now()
		r.events <- slice
		took = append(took, r.north.awaitBackend(a.key(), backend).Sub(began))
	}
	return took
}

func benchScale(s *settings) {
	var cold [2]samples
	var peak [2]float64
	// The sizes take turns, so that a drift in the machine's speed falls on both.
	for range coldStarts {
		for i, services := range []int{s.services, 10 * s.services} {
			heading("%d Services, fed in without the API server", services)
			apps := newApps(0, services)
			in := feed{apps: apps, idle: successorsOf(apps[0]), subnets: map[string]string{lab.DefaultSubnet: lab.DefaultVPC}}
			withFeed(s, in, func(r *fedRun) {
				figure("Endpoint change to northbound", "%v", r.timeChanges(apps[0]))
				cold[i], peak[i] = append(cold[i], r.cold), max(peak[i], r.peak)
			})
		}
	}
	heading("Ten times the Services")
	figure(fmt.Sprintf("Cold start at %d", s.services), "%v", cold[0])
	figure(fmt.Sprintf("Cold start at %d", 10*s.services), "%v", cold[1])
	bound("Time at ten times the Services", ratio(cold[1].median(), cold[0].median()), 12, "x")
	bound("Memory at ten times the Services", peak[1]/peak[0], 12, "x")
}

// benchWide gives every VPC the same pod addresses, which is the hard case for finding a backend's port.
func benchWide(s *settings) {
	const vpcs, endpoints = 100, 5000
	ips := 15 * s.services
	heading("%d Services in %d VPCs, one more with %d endpoints, %d IP objects; fed in", s.services, vpcs, endpoints, ips)
	in := feed{subnets: map[string]string{lab.DefaultSubnet: lab.DefaultVPC}}
	for i := range s.services {
		a, subnet := newApp(i), fmt.Sprintf("subnet-%d", i%vpcs)
		in.subnets[subnet] = fmt.Sprintf("vpc-%d", i%vpcs)
		for k := range a.pods {
			a.pods[k].subnet, a.pods[k].ip = subnet, offset("10.16.1.0", i/vpcs*backendsPer+k)
		}
		in.apps = append(in.apps, a)
	}
	big := app{name: "big", vip: offset("198.18.0.0", 100)}
	for i := range max(endpoints, ips-backendsPer*s.services) {
		p := pod{fmt.Sprintf("pod-%d", i), "node-1", lab.DefaultSubnet, offset("10.32.0.0", i)}
		if i < endpoints {
			big.pods = append(big.pods, p)
		} else {
			in.idle = append(in.idle, p)
		}
	}
	in.apps = append(in.apps, big)
	in.idle = slices.Concat(in.idle, successorsOf(in.apps[0]), successorsOf(big))
	withFeed(s, in, func(r *fedRun) {
		figure("Endpoint change to northbound, a small Service", "%v", r.timeChanges(in.apps[0]))
		figure("Endpoint change to northbound, the large Service", "%v", r.timeChanges(big))
	})
}
