package matrix_test

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ovnlb/ovnlb/test/lab"
)

// datagramGap is the time between the datagrams of all streams together. Each wakes three switches, and many more would keep two cores busy.
const datagramGap = 8 * time.Millisecond

// holdAll has every probe hold its connections.
func holdAll(stage string, probes []*probe) {
	streams := 0
	for _, p := range probes {
		if p.holds() && p.request.Protocol == lab.UDP {
			streams++
		}
	}
	judge(stage, probes, func(p *probe) error { return p.hold(time.Duration(streams) * datagramGap) })
}

func (p *probe) holds() bool { return !p.holdsNothing && len(p.promise().Backends) > 0 }

// hold opens what is to live through the event: a TCP connection to each backend that the caller gets, or a UDP stream.
func (p *probe) hold(interval time.Duration) error {
	if !p.holds() {
		return nil
	}
	if p.request.Protocol == lab.UDP {
		conn, err := p.host.Open(p.request.Within(lab.Stretch(time.Second)))
		if err != nil {
			return err
		}
		p.stream = startStream(conn, interval)
		return p.checkOpen()
	}
	promise := p.promise()
	want := len(promise.Backends)
	if promise.Sticky {
		want = 1
	}
	p.held = map[string]*lab.Conn{}
	for tries := 0; len(p.held) < want; tries++ {
		if tries == verdictConnections {
			return fmt.Errorf("want a connection to each of %v, got %d", promise.Backends, len(p.held))
		}
		if err := p.holdOne(); err != nil {
			return fmt.Errorf("want a connection to hold, got %w", err)
		}
	}
	return nil
}

// holdOne opens a connection, and keeps it if it is the first to its backend.
func (p *probe) holdOne() error {
	conn, err := p.host.Open(p.request.Within(lab.Stretch(verdictTimeout)))
	if err != nil {
		return err
	}
	result := conn.Ask()
	if result.Err != nil || p.held[result.Server] != nil {
		return errors.Join(result.Err, conn.Close())
	}
	p.held[result.Server] = conn
	return nil
}

// checkOpen judges what hold has opened.
func (p *probe) checkOpen() error {
	promise := p.promise()
	if p.stream != nil {
		return p.stream.follows(promise.Follows())
	}
	for backend, conn := range p.held {
		if !promise.KeepsTCP(backend, p.earlier) || p.mayBreak != nil && p.mayBreak(backend) {
			delete(p.held, backend)
			_ = conn.Close() // It may be broken.
			continue
		}
		if result := conn.Ask(); result.Server != backend {
			return fmt.Errorf("want the open connection to %s to go on, got %s", backend, result)
		}
	}
	return nil
}

func (p *probe) release() error {
	var errs []error
	for _, conn := range p.held {
		errs = append(errs, conn.Close())
	}
	if p.stream != nil {
		errs = append(errs, p.stream.close())
	}
	return errors.Join(errs...)
}

// stream is a UDP socket that keeps asking. Unlike lab.Stream, it shows when the answers stop.
type stream struct {
	conn    *lab.Conn
	latest  atomic.Pointer[lab.Result]
	closed  atomic.Bool
	running sync.WaitGroup
}

func startStream(conn *lab.Conn, interval time.Duration) *stream {
	s := &stream{conn: conn}
	s.running.Go(func() {
		ticker := time.NewTicker(interval)
		defer ticker.Stop()
		for ; !s.closed.Load(); <-ticker.C {
			s.latest.Store(new(conn.Ask()))
		}
	})
	return s
}

// follows waits, for the promised time, until one of the backends answers. If there are none, it waits until no pod does.
func (s *stream) follows(backends []string) error {
	// An answer from before the event would prove nothing.
	s.latest.Store(nil)
	return lab.Poll(promisedTime(), func() error {
		result := s.latest.Load()
		switch {
		case result == nil:
			return fmt.Errorf("want the open socket answered by %v, got nothing", backends)
		case slices.Contains(backends, result.Server), len(backends) == 0 && !fromPod(*result):
			return nil
		}
		return fmt.Errorf("want the open socket answered by %v, got %s", backends, result)
	})
}

func (s *stream) close() error {
	s.closed.Store(true)
	err := s.conn.Close()
	s.running.Wait()
	return err
}
