package leader

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

const someLeader = "leader"

// lockServer is a database in which the test plays the leader.
type lockServer struct {
	mu sync.Mutex
	// notFirst says that another standby is first in the queue.
	notFirst bool
	stall    time.Duration
	queued   map[string]func(held bool)
}

func (s *lockServer) Lock(_ context.Context, name string, changed func(bool)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.queued[name] = changed
	if !s.notFirst {
		changed(true)
	}
	return nil
}

func (s *lockServer) Steal(context.Context, string) error {
	s.mu.Lock()
	stall := s.stall
	s.stall = 0
	s.mu.Unlock()
	time.Sleep(stall)
	return nil
}

func (s *lockServer) Unlock(_ context.Context, name string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.queued, name)
	return nil
}

func (s *lockServer) notify(held ...bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, each := range held {
		s.queued[lockName(someLeader)](each)
	}
}

func TestHeartbeatCountsAsMissedOnlyWhatItWouldHaveReceived(t *testing.T) {
	const silence = 8
	send := func(_ *heartbeat, s *lockServer) { s.notify(false, true) }
	for name, c := range map[string]struct {
		identity              string
		notFirst, reconnected bool
		stall                 time.Duration
		// midway runs after the first half of the silence.
		midway func(*heartbeat, *lockServer)
		want   int
	}{
		"a silent leader":                 {identity: someLeader, want: silence},
		"a heartbeat":                     {identity: someLeader, midway: send, want: silence / 2},
		"this replica":                    {identity: "self"},
		"a stalled database":              {identity: someLeader, stall: (silence - 1) * heartbeatInterval, want: 1},
		"a new connection":                {identity: someLeader, reconnected: true},
		"a heartbeat on a new connection": {identity: someLeader, reconnected: true, midway: send, want: silence / 2},
		"second in the queue":             {identity: someLeader, notFirst: true},
		"moving up in the queue": {
			identity: someLeader, notFirst: true, midway: func(_ *heartbeat, s *lockServer) { s.notify(true) }, want: silence / 2,
		},
		"a new leader": {
			identity: someLeader, midway: func(h *heartbeat, _ *lockServer) { h.listenTo("next") }, want: silence/2 - 1,
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server := &lockServer{notFirst: c.notFirst, stall: c.stall, queued: map[string]func(bool){}}
				h := &heartbeat{self: "self"}
				h.listenTo(c.identity)
				if c.reconnected {
					h.disconnected()
				}
				go h.keep(t.Context(), server) //nolint:errcheck // It ends with the test.
				time.Sleep(silence/2*heartbeatInterval + heartbeatInterval/2)
				if c.midway != nil {
					c.midway(h, server)
				}
				time.Sleep(silence / 2 * heartbeatInterval)
				if got := h.missed(); got != c.want {
					t.Errorf("got %d missed heartbeats, want %d", got, c.want)
				}
			})
		})
	}
}
