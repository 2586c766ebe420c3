package controller

import (
	"maps"
	"slices"
	"sync"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

// conflicts gathers the addresses that other owners may now win or lose. It is safe for concurrent use. The loop takes
// them all before each batch, so a burst of edits requeues the owners that want one address only once.
type conflicts struct {
	mu        sync.Mutex
	addresses map[lb.Address]bool
}

func (c *conflicts) add(addresses []lb.Address) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, address := range addresses {
		if c.addresses == nil {
			c.addresses = map[lb.Address]bool{}
		}
		c.addresses[address] = true
	}
}

func (c *conflicts) take() []lb.Address {
	c.mu.Lock()
	defer c.mu.Unlock()
	taken := slices.Collect(maps.Keys(c.addresses))
	c.addresses = nil
	return taken
}

// wakeConflicts queues every owner that claims or serves one of the gathered addresses.
func (l *Loop) wakeConflicts() {
	if addresses := l.conflicts.take(); len(addresses) > 0 {
		l.queue.add(task{lane: bulk, cause: causeConflict}, l.resolver().Wanting(addresses)...)
	}
}
