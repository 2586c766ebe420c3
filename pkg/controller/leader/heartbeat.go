package leader

import (
	"context"
	"crypto/sha256"
	"fmt"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/ovnlb/ovnlb/pkg/ovn/northbound"
	"github.com/ovnlb/ovnlb/pkg/ovsdb"
	"github.com/ovnlb/ovnlb/pkg/program/config"
)

const (
	heartbeatInterval = 250 * time.Millisecond
	// heartbeatsLate is how many heartbeats a leader must miss for a standby to start polling the Lease.
	heartbeatsLate = 2
	// heartbeatsDead is how many it must miss to be taken for dead.
	heartbeatsDead = 6
	// heartbeatsOfGrace are not counted as missed after a lost connection, since the leader must reconnect too.
	heartbeatsOfGrace = 12
)

// heartbeat shows a standby that the leader is alive, without the API server and without a transaction.
//
// Each replica has an OVSDB lock of its own on the northbound leader, and sends a heartbeat by stealing and releasing
// it. A standby holds the leader's lock in between, so the server notifies it of each heartbeat. Only the first standby
// in the lock's queue is notified; the others count no missed heartbeats until they are first.
type heartbeat struct {
	client *ovsdb.Client
	self   string

	mu sync.Mutex
	// leader is the replica to listen to, or "".
	leader string
	// watching is the replica whose lock this one is first in the queue for, or "".
	watching string
	// missedInARow counts this replica's own heartbeats since the watched replica's last one. The server answered each
	// of them, so a pause of the server or of this process does not count against the leader.
	missedInARow int
}

// locker is the part of a connection that a heartbeat uses.
type locker interface {
	Lock(ctx context.Context, name string, changed func(held bool)) error
	Steal(ctx context.Context, name string) error
	Unlock(ctx context.Context, name string) error
}

// newHeartbeat uses a connection of its own, so that no heartbeat waits behind a dump or a large transaction.
func newHeartbeat(settings *config.OVN, self string) *heartbeat {
	client := settings.Client(northbound.Database, settings.NorthboundAddress)
	client.LeaderOnly = true
	return &heartbeat{client: client, self: self}
}

func lockName(replica string) string {
	sum := sha256.Sum256([]byte(replica))
	return fmt.Sprintf("ovnlb_%x", sum[:16])
}

// run sends and receives heartbeats until ctx ends. A standby sends them too: it may already hold the Lease while the
// API server's reply is still on its way.
func (h *heartbeat) run(ctx context.Context) {
	h.client.Follow(ctx, func(conn *ovsdb.Conn) error {
		return h.keep(conn.Context(), conn)
	}, func(err error) {
		h.disconnected()
		klog.V(1).InfoS("The heartbeat has no connection", "err", err)
	})
}

// keep sends and receives heartbeats on one connection, until that fails.
func (h *heartbeat) keep(ctx context.Context, conn locker) error {
	own, queued := lockName(h.self), ""
	for {
		if leader := h.currentLeader(); leader != queued {
			if err := h.requeue(ctx, conn, queued, leader); err != nil {
				return err
			}
			queued = leader
		}
		if err := conn.Steal(ctx, own); err != nil {
			return err
		}
		if err := conn.Unlock(ctx, own); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(heartbeatInterval):
		}
		h.countHeartbeat()
	}
}

// requeue leaves the queue for one replica's lock, and joins that for another's. Either may be "".
func (h *heartbeat) requeue(ctx context.Context, conn locker, from, to string) error {
	if from != "" {
		if err := conn.Unlock(ctx, lockName(from)); err != nil {
			return err
		}
	}
	h.mu.Lock()
	h.watching = ""
	h.mu.Unlock()
	if to == "" {
		return nil
	}
	return conn.Lock(ctx, lockName(to), func(held bool) {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.watching = to
		if held {
			// We also get the lock when the leader is gone, so keep the reconnect grace period.
			h.missedInARow = min(h.missedInARow, 0)
		} else {
			h.missedInARow = 0
		}
	})
}

func (h *heartbeat) countHeartbeat() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.missedInARow++
}

func (h *heartbeat) disconnected() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.watching, h.missedInARow = "", -heartbeatsOfGrace
}

func (h *heartbeat) currentLeader() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.leader
}

// listenTo sets the leader whose heartbeats are counted. A replica never listens to itself.
func (h *heartbeat) listenTo(leader string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.leader = ""
	if leader != h.self {
		h.leader = leader
	}
}

// missed returns how many heartbeats in a row the leader is known to have missed.
func (h *heartbeat) missed() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.leader == "" || h.leader != h.watching {
		return 0
	}
	return max(h.missedInARow, 0)
}
