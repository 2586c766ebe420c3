package main

import (
	"fmt"
	"sync"

	"github.com/ovnlb/ovnlb/test/lab"
)

// benchHeap keeps replacing the backends of a small cluster, where even a slow leak would show.
func benchHeap(s *settings) {
	const rounds, changesPerRound = 4, 5_000
	heading("The heap over %d changes to %d Services", rounds*changesPerRound, workers)
	withLab(lab.Options{ControlPlaneOnly: true, ServiceCIDR: serviceCIDR}, func(l *lab.Lab) {
		r := newRig(s, l)
		r.grow(workers)
		controller, _ := r.start()
		var mu sync.Mutex
		var heaps []float64
		for round := range rounds {
			inParallel(workers, func(i int) {
				for range changesPerRound / workers {
					mu.Lock()
					r.replace(i)
					mu.Unlock()
					r.updateSlice(r.apps[i].slice())
				}
			})
			r.north.awaitAll(r.apps)
			heaps = append(heaps, liveHeapMiB(controller))
			r.saveProfile(controller, "heap?gc=1", fmt.Sprint("heap-", round))
		}
		figure("Live heap after each quarter", "%.2f MiB", heaps)
		bound("Growth in the second half", heaps[rounds-1]-heaps[rounds/2-1], 0.25, " MiB")
	})
}
