package model_test

import (
	goruntime "runtime"
	"slices"
	"testing"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// The second half of the changes must leave nothing behind. The first lets maps and buffers reach their sizes.
func TestTheHeapLevelsOff(t *testing.T) {
	const services, changes, slack = 50, 20_000, 128 << 10
	objects, rows := flags{Mode: lb.ModeAuto}.options()
	c := server.Start(t, objects, rows)
	s := shape{Counts: map[dimension]int{manyPorts: 1, manySlices: 1, manyEndpoints: 2}, Backends: "pods"}
	for _, o := range s.network() {
		c.Put(cluster.Convert(o))
	}
	// Each change replaces the oldest Service by one with a new name, address and pods.
	var present [][]cluster.Object
	churn := func(from, to int) uint64 {
		for i := from; i < to; i++ {
			slice, pods := s.slice(i, 0)
			var added []cluster.Object
			for _, o := range append(pods, slice, s.service(i, i%7 == 0)) {
				added = append(added, cluster.Convert(o))
				c.Put(added[len(added)-1])
			}
			present = append(present, added)
			if len(present) > services {
				for _, o := range present[0] {
					c.Delete(o)
				}
				present = slices.Delete(present, 0, 1)
			}
			if i%(services/2) == 0 {
				c.Settle()
				clear(c.Decisions)
			}
		}
		var stats goruntime.MemStats
		goruntime.GC()
		goruntime.GC()
		goruntime.ReadMemStats(&stats)
		return stats.HeapAlloc
	}
	half, whole := churn(0, changes/2), churn(changes/2, changes)
	if whole > half+slack {
		t.Errorf("the heap grew from %d to %d bytes in %d changes", half, whole, changes/2)
	}
}
