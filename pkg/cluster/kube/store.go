package kube

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/ovnlb/ovnlb/pkg/cluster"
)

// Cause is the event behind a change. After a list its Name is empty.
type Cause struct {
	Kind cluster.Kind
	Name cluster.Name
	// Triggered is an EndpointSlice's trigger time, or zero.
	Triggered time.Time
	// Other describes an event that is not about an object.
	Other string
}

func (c Cause) String() string {
	switch {
	case c.Other != "":
		return c.Other
	case c.Name.Name == "":
		return c.Kind.String() + " list read"
	case c.Name.Namespace == "":
		return c.Kind.String() + " " + c.Name.Name + " changed"
	}
	return c.Kind.String() + " " + c.Name.String() + " changed"
}

// Store guards a cluster.State with a lock. Watches write it, and sync loops read it.
type Store struct {
	// options are the State's. They never change, and need no lock.
	options cluster.Options

	mu          sync.Mutex
	cluster     *cluster.State
	unsynced    []cluster.Kind
	synced      chan struct{}
	failures    map[cluster.Kind]error
	listener    Listener
	longestHold time.Duration
	// nextList holds the channels that NextList gave out.
	nextList map[cluster.Kind]chan struct{}
}

// Listener is called with what a change affected. It runs with the Store locked, and must only enqueue.
type Listener func(*cluster.State, *cluster.Impact, Cause)

// NewStore returns a Store that is synced once each of kinds has been listed.
func NewStore(state *cluster.State, kinds []cluster.Kind) *Store {
	return &Store{
		cluster: state, unsynced: slices.Clone(kinds), synced: make(chan struct{}), failures: map[cluster.Kind]error{},
		options: state.Options(), nextList: map[cluster.Kind]chan struct{}{},
	}
}

// Listen replaces the Listener, which may be nil.
func (s *Store) Listen(listener Listener) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.listener = listener
}

// Read runs f with the State locked. Objects may be kept afterwards: they never change.
func (s *Store) Read(f func(*cluster.State)) {
	s.mu.Lock()
	defer s.unlock(time.Now())
	f(s.cluster)
}

// View is Read for callers that only look objects up. It is a resolve.Reader.
func (s *Store) View(f func(cluster.Index)) {
	s.Read(func(c *cluster.State) { f(c) })
}

func (s *Store) unlock(locked time.Time) {
	// There is no Listener until the first lists are in, and until then the lock delays no sync.
	if s.listener != nil {
		s.longestHold = max(s.longestHold, time.Since(locked))
	}
	s.mu.Unlock()
}

// LongestHold returns the longest time for which the State was locked while there was a Listener.
func (s *Store) LongestHold() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.longestHold
}

// Update runs f with the State locked, and passes what it affected to the Listener.
func (s *Store) Update(cause Cause, f func(*cluster.State, *cluster.Impact)) {
	s.mu.Lock()
	defer s.unlock(time.Now())
	var impact *cluster.Impact
	if s.listener != nil {
		impact = &cluster.Impact{}
	}
	f(s.cluster, impact)
	if impact != nil && !impact.IsEmpty() {
		s.listener(s.cluster, impact, cause)
	}
}

// chunkTime is how long a list keeps the lock before others get it.
const chunkTime = 5 * time.Millisecond

// inChunks applies each of many items, in as many Updates as it takes to keep them short.
func inChunks[T any](s *Store, cause Cause, items []T, apply func(*cluster.State, T, *cluster.Impact)) {
	for len(items) > 0 {
		s.Update(cause, func(c *cluster.State, impact *cluster.Impact) {
			began := time.Now()
			for len(items) > 0 {
				apply(c, items[0], impact)
				items = items[1:]
				if time.Since(began) >= chunkTime {
					return
				}
			}
		})
	}
}

// Synced is closed once every kind has been listed. Until then the State is partial, and acting on it would
// delete what is still wanted.
func (s *Store) Synced() <-chan struct{} { return s.synced }

// NextList is closed when a kind is next listed.
func (s *Store) NextList(kind cluster.Kind) <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.nextList[kind] == nil {
		s.nextList[kind] = make(chan struct{})
	}
	return s.nextList[kind]
}

// Current returns nil if every kind has been listed and is being watched.
func (s *Store) Current() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for kind, err := range s.failures {
		return fmt.Errorf("cannot read %s objects from the API server: %w", kind, err)
	}
	if len(s.unsynced) > 0 {
		return fmt.Errorf("caches not synced: %v", s.unsynced)
	}
	return nil
}

// replace makes objects the only ones of their kind. It does nothing for a watch
// that has been stopped, whose list may arrive after its successor's.
func (s *Store) replace(ctx context.Context, kind cluster.Kind, objects []cluster.Object) {
	var old []cluster.Object
	s.Read(func(c *cluster.State) {
		old = slices.AppendSeq(make([]cluster.Object, 0, c.Count(kind)), c.Each(kind))
	})
	inChunks(s, Cause{Kind: kind}, cluster.Batches(old, objects), func(c *cluster.State, batch cluster.Batch, impact *cluster.Impact) {
		if ctx.Err() == nil {
			c.Apply(batch, impact)
		}
	})
	s.Update(Cause{Kind: kind}, func(_ *cluster.State, impact *cluster.Impact) {
		if ctx.Err() == nil {
			impact.Listed(kind)
			s.markListed(kind)
		}
	})
	s.setReachable(ctx, kind, nil)
}

func (s *Store) markListed(kind cluster.Kind) {
	if listed := s.nextList[kind]; listed != nil {
		close(listed)
		delete(s.nextList, kind)
	}
	at := slices.Index(s.unsynced, kind)
	if at < 0 {
		return
	}
	s.unsynced = slices.Delete(s.unsynced, at, at+1)
	if len(s.unsynced) == 0 {
		close(s.synced)
	}
}

// Forget empties a kind that is no longer watched.
func (s *Store) Forget(ctx context.Context, kind cluster.Kind) { s.replace(ctx, kind, nil) }

// setReachable logs when the first watch fails and when the last one recovers.
func (s *Store) setReachable(ctx context.Context, kind cluster.Kind, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	failing := len(s.failures) > 0
	switch {
	case ctx.Err() != nil:
	case err != nil:
		s.failures[kind] = err
		if !failing {
			klog.ErrorS(err, "Cannot read from the API server; retrying", "kind", kind)
		}
	case failing:
		delete(s.failures, kind)
		if len(s.failures) == 0 {
			klog.InfoS("Reading from the API server again")
		}
	}
}
