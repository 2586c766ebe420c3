package main

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ovnlb/ovnlb/test/lab"
)

// underLoad puts one controller through everything, so that its peak memory covers it all.
func (r *rig) underLoad() {
	heading("%d Services under load", len(r.apps))
	if r.profiles != "" {
		r.direct.wipe(r.Lab)
		controller, _ := r.start()
		r.saveProfile(controller, "profile?seconds=5", "cold-start-cpu")
		r.saveProfile(controller, "heap?gc=1", "heap")
		check(controller.Stop())
	}
	r.direct.wipe(r.Lab)
	controller, began := r.start()
	r.north.await(func() bool {
		return slices.ContainsFunc(r.apps, func(a app) bool { return r.north.vips[a.key()].backends != "" })
	})
	waiting := 0
	r.north.await(func() bool {
		waiting = slices.IndexFunc(r.apps, func(a app) bool { return r.north.vips[a.key()].backends == "" })
		return true
	})
	changed := time.Now()
	took := r.changeOne(max(0, waiting))
	finished := r.north.awaitAll(r.apps)
	figure("A change made during a cold start", "%s; the rest of the cold start took %s", short(took), short(finished.Sub(changed)))
	awaitDrained(controller, 0)

	r.duringResync(controller)
	r.reconnect(controller, finished.Sub(began))
	r.noOps(controller)
	r.stormOf(controller)

	quiesce(r.Lab, 300*time.Millisecond)
	before := cpuTime(controller.Process)
	<-time.After(r.idle) // The wait is the measurement.
	bound("Idle, share of a core", 100*ratio(cpuTime(controller.Process)-before, r.idle), 1, "%")
	bound("Peak memory through all of the above", peakMiB(controller.Process), 130, " MiB")
	check(controller.Stop())
}

// duringResync changes a Subnet, which makes the controller plan every owner again.
func (r *rig) duringResync(controller *lab.Program) {
	var took, resync samples
	for i := range 5 {
		quiesce(r.Lab, 300*time.Millisecond)
		before, began := scrape(controller)[syncs], time.Now()
		must(r.AddSubnet(lab.SubnetSpec{Name: fmt.Sprintf("extra-%d", i), CIDR: fmt.Sprintf("10.250.%d.0/24", i), CNIProvider: "other.cni"}))
		every(time.Millisecond, "the resync to begin", func() bool { return scrape(controller)[syncs] > before })
		took = append(took, r.changeOne(i))
		awaitDrained(controller, before)
		resync = append(resync, time.Since(began))
	}
	figure("A change made during a full resync", "%v", took)
	figure("Adding the Subnet and that resync", "%v", resync)
}

// reconnect closes the TCP listener's connections. Only the controller uses it.
func (r *rig) reconnect(controller *lab.Program, cold time.Duration) {
	const remote = "ptcp:6641:127.0.0.1"
	quiesce(r.Lab, 300*time.Millisecond)
	before := scrape(controller)
	began := time.Now()
	must(r.AppCtl(r.NB[0], "ovsdb-server/remove-remote", remote))
	must(r.AppCtl(r.NB[0], "ovsdb-server/add-remote", remote))
	awaitDrained(controller, before[syncs]+1)
	took := time.Since(began)
	figure("Database reconnect", "%s, %v transactions", short(took), scrape(controller)[committed]-before[committed])
	bound("Reconnect over a cold start", ratio(took, cold), 1, "x")
}

// noOps ends with a real change of each kind of object that is watched apart, to know that all were seen.
func (r *rig) noOps(controller *lab.Program) {
	const each = 300
	ctx := context.Background()
	before := scrape(controller)[committed]
	inParallel(each, func(i int) {
		a := r.apps[i%len(r.apps)]
		patch := fmt.Appendf(nil, `{"metadata":{"annotations":{"example.com/touched":"%d"}}}`, i)
		must(r.kube.CoreV1().Services(namespace).Patch(ctx, a.name, types.MergePatchType, patch, metav1.PatchOptions{}))
		slice := a.slice()
		slices.Reverse(slice.Endpoints)
		r.updateSlice(slice)
		patch = fmt.Appendf(nil, `{"status":{"conditions":[{"type":"Ready","status":"True","lastHeartbeatTime":%q}]}}`, time.Unix(int64(i), 0).UTC().Format(time.RFC3339))
		must(r.kube.CoreV1().Nodes().PatchStatus(ctx, r.Nodes[i%len(r.Nodes)].Name, patch))
	})
	r.changeOne(0)
	r.createService(r.spare.service())
	r.north.awaitAll([]app{r.spare})
	quiesce(r.Lab, 300*time.Millisecond)
	bound(fmt.Sprintf("Transactions for %d each of annotations, reorders, heartbeats", each), scrape(controller)[committed]-before-2, 0, "")
}

// stormOf changes endpoints as fast as the API server takes them. The backlog
// is the Services whose last accepted write is not in northbound yet.
func (r *rig) stormOf(controller *lab.Program) {
	var mu sync.Mutex
	unseen := map[string]string{}
	backlog := func() int {
		mu.Lock()
		defer mu.Unlock()
		for vip, backend := range unseen {
			if r.north.vips[vip].has(backend) {
				delete(unseen, vip)
			}
		}
		return len(unseen)
	}
	var backlogs []int
	writes, before, end := r.serial, scrape(controller)[committed], time.Now().Add(r.storm)
	inParallel(workers, func(worker int) {
		switch worker {
		case 0:
			every(250*time.Millisecond, "the storm to end", func() bool {
				r.north.await(func() bool { backlogs = append(backlogs, backlog()); return true })
				return time.Now().After(end)
			})
			return
		case 1:
			r.saveProfile(controller, "profile?seconds=5", "storm-cpu")
		}
		for i := worker; time.Now().Before(end); i += workers {
			if i >= len(r.apps) {
				i = worker
			}
			mu.Lock()
			backend := r.replace(i)
			mu.Unlock()
			r.updateSlice(r.apps[i].slice())
			mu.Lock()
			unseen[r.apps[i].key()] = backend
			mu.Unlock()
		}
	})
	r.north.await(func() bool { return backlog() == 0 })
	drained := time.Since(end)
	writes, half := r.serial-writes, len(backlogs)/2
	figure(fmt.Sprintf("Storm of %s", r.storm), "%d changes (%.0f a second) in %v transactions", writes, float64(writes)/r.storm.Seconds(), scrape(controller)[committed]-before)
	median := func(values []int) int { return slices.Sorted(slices.Values(values))[len(values)/2] }
	figure("Backlog in its first and second half", "median %d and %d, most %d and %d",
		median(backlogs[:half]), median(backlogs[half:]), slices.Max(backlogs[:half]), slices.Max(backlogs[half:]))
	bound("Backlog empty after the storm", drained.Seconds(), 1, " s")
}
