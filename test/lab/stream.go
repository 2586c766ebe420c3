package lab

import (
	"errors"
	"net"
	"strings"
	"sync"
	"time"
)

// longestStream bounds a Stream that nobody closes.
const longestStream = 10 * time.Minute

// Stream is a UDP socket that never stops sending, and so keeps its conntrack entries alive.
type Stream struct {
	conn    net.Conn
	running sync.WaitGroup

	mu     sync.Mutex
	sent   int
	server string
}

// Stream sends a request at an interval, from one port, until the Stream is closed.
func (h *Host) Stream(request Request, interval time.Duration) (*Stream, error) {
	conn, err := h.Open(request)
	if err != nil {
		return nil, err
	}
	s := &Stream{conn: conn.conn}
	s.running.Go(func() { s.send(interval) })
	s.running.Go(s.receive)
	time.AfterFunc(longestStream, func() { _ = s.Close() }) // It has usually been closed by then.
	return s, nil
}

func (s *Stream) send(interval time.Duration) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for range ticker.C {
		// Any other error only reports an ICMP message about an earlier datagram.
		if _, err := s.conn.Write([]byte("who\n")); errors.Is(err, net.ErrClosed) {
			return
		}
		s.mu.Lock()
		s.sent++
		s.mu.Unlock()
	}
}

func (s *Stream) receive() {
	buffer := make([]byte, 512)
	for {
		n, err := s.conn.Read(buffer)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err == nil {
			s.mu.Lock()
			s.server, _, _ = strings.Cut(string(buffer[:n]), " ")
			s.mu.Unlock()
		}
	}
}

// Sent returns the number of datagrams so far.
func (s *Stream) Sent() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sent
}

// Server returns who gave the latest answer, or "".
func (s *Stream) Server() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.server
}

func (s *Stream) String() string {
	return s.conn.LocalAddr().String() + " to " + s.conn.RemoteAddr().String()
}

// Close ends the Stream. It may be called twice.
func (s *Stream) Close() error {
	err := s.conn.Close()
	s.running.Wait()
	if errors.Is(err, net.ErrClosed) {
		return nil
	}
	return err
}
