package lab

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
)

// Protocols, under shorter names.
const (
	TCP  = corev1.ProtocolTCP
	UDP  = corev1.ProtocolUDP
	SCTP = corev1.ProtocolSCTP
)

// Port is a port that a server listens on.
type Port struct {
	Name     string
	Protocol corev1.Protocol
	Number   uint16
}

// DefaultPorts are the ports of a pod that names none.
var DefaultPorts = []Port{{"http", TCP, 80}, {"alt", TCP, 8080}, {"udp", UDP, 80}, {"sctp", SCTP, 80}}

// DownloadSize is how much a server sends for Conn.Download.
const DownloadSize = 100_000

const downloadRequest = "download"

// Server answers each request with its host's name, the source address that it saw, and its own port.
type Server struct {
	host  *Host
	addrs []netip.Addr
	ports []Port

	mu sync.Mutex
	// sockets is nil while the server is closed.
	sockets map[io.Closer]struct{}
	heard   map[netip.Addr]int
}

// Serve listens on some of the host's addresses. Pods do so by themselves.
func (h *Host) Serve(addrs []netip.Addr, ports ...Port) (*Server, error) {
	s := &Server{host: h, addrs: addrs, ports: ports, heard: map[netip.Addr]int{}}
	h.lab.onClose(s.Close)
	return s, s.open()
}

func (s *Server) open() error {
	s.mu.Lock()
	wasOpen := s.sockets != nil
	if !wasOpen {
		s.sockets = map[io.Closer]struct{}{}
	}
	s.mu.Unlock()
	if wasOpen {
		return nil
	}
	// Each address has its own sockets, so that a datagram's reply comes from where it was sent.
	return s.host.Do(func() error {
		for _, addr := range s.addrs {
			for _, port := range s.ports {
				if err := s.listen(port.Protocol, netip.AddrPortFrom(addr, port.Number)); err != nil {
					return fmt.Errorf("serving on %s: %w", s.host.Name, err)
				}
			}
		}
		return nil
	})
}

func (s *Server) listen(protocol corev1.Protocol, at netip.AddrPort) error {
	switch {
	case protocol == TCP, protocol == SCTP && InKernel():
		var config net.ListenConfig
		if protocol == SCTP {
			config.Control = becomeSCTP
		}
		listener, err := config.Listen(context.Background(), network(TCP, at.Addr()), at.String())
		if err == nil {
			s.run(listener, func() { s.acceptTCP(listener, at.Port()) })
		}
		return err
	case protocol == UDP:
		conn, err := net.ListenUDP(network(UDP, at.Addr()), net.UDPAddrFromAddrPort(at))
		if err == nil {
			s.run(conn, func() { s.answerUDP(conn, at.Port()) })
		}
		return err
	case protocol == SCTP:
		conn, err := net.ListenIP(network(SCTP, at.Addr()), &net.IPAddr{IP: at.Addr().AsSlice()})
		if err == nil {
			s.run(conn, func() { s.answerSCTP(conn, at.Port()) })
		}
		return err
	}
	return fmt.Errorf("unknown protocol %q", protocol)
}

// run serves a socket in the background, until serve returns or the server closes.
func (s *Server) run(socket io.Closer, serve func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.sockets == nil {
		_ = socket.Close() // Nothing was written to it.
		return
	}
	s.sockets[socket] = struct{}{}
	go func() {
		serve()
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.sockets, socket)
		_ = socket.Close() // The server may have closed it already.
	}()
}

// Close closes the listeners and their connections.
func (s *Server) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	var errs []error
	for socket := range s.sockets {
		errs = append(errs, socket.Close())
	}
	s.sockets = nil
	return errors.Join(errs...)
}

// Heard returns how many requests have come from an address, whether or not the answers got back.
func (s *Server) Heard(from netip.Addr) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.heard[from]
}

func (s *Server) reply(from netip.Addr, port uint16) []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.heard[from.Unmap()]++
	return fmt.Appendf(nil, "%s %s %d\n", s.host.Name, from.Unmap(), port)
}

func (s *Server) acceptTCP(listener net.Listener, port uint16) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		s.run(conn, func() {
			from := addrPortOf(conn.RemoteAddr()).Addr()
			for requests := bufio.NewScanner(conn); requests.Scan(); {
				reply := s.reply(from, port)
				if requests.Text() == downloadRequest {
					reply = make([]byte, DownloadSize)
				}
				if _, err := conn.Write(reply); err != nil {
					return
				}
			}
		})
	}
}

func (s *Server) answerUDP(conn *net.UDPConn, port uint16) {
	buffer := make([]byte, lanMTU)
	for {
		_, from, err := conn.ReadFromUDPAddrPort(buffer)
		if err != nil {
			return
		}
		// A reply that cannot be sent shows as the client's timeout.
		_, _ = conn.WriteToUDPAddrPort(s.reply(from.Addr(), port), from)
	}
}

// network names the family, since the net package probes for IPv6 only once, in whichever namespace.
func network(protocol corev1.Protocol, addr netip.Addr) string {
	if protocol == SCTP {
		return ipField(addr) + ":132"
	}
	return strings.ToLower(string(protocol)) + ipField(addr)[2:]
}

func addrPortOf(addr net.Addr) netip.AddrPort {
	switch addr := addr.(type) {
	case *net.TCPAddr:
		return addr.AddrPort()
	case *net.UDPAddr:
		return addr.AddrPort()
	}
	return netip.AddrPort{}
}
