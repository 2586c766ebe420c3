package agent

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/ovnlb/ovnlb/pkg/program/agent/probe"
)

// Connect makes all the connections at once, and returns the results of each request.
func Connect(ctx context.Context, requests []probe.Request) [][]probe.Result {
	results := make([][]probe.Result, len(requests))
	var group sync.WaitGroup
	for i, request := range requests {
		results[i] = make([]probe.Result, max(request.Count, 0))
		for j := range results[i] {
			group.Go(func() { results[i][j] = connect(ctx, request) })
		}
	}
	group.Wait()
	return results
}

// RandomPort returns a port of Linux's ephemeral range.
func RandomPort() uint16 { return 32768 + rand.N[uint16](28000) }

func connect(ctx context.Context, request probe.Request) probe.Result {
	conn, port, err := dial(ctx, request)
	if err != nil {
		return failure(port, err)
	}
	defer conn.Close() //nolint:errcheck // The result is known by then.
	var reply string
	if request.UDP {
		reply, err = askUDP(conn, request.To.Port())
	} else {
		reply, err = askTCP(conn.(*net.TCPConn))
	}
	switch {
	case err == nil:
		name, seenAs := parseAnswer(reply)
		return probe.Result{Outcome: probe.Answered, SourcePort: port, Backend: name, SeenAs: seenAs}
	case request.UDP:
		return failure(port, err)
	case errors.Is(err, os.ErrDeadlineExceeded):
		return probe.Result{Outcome: probe.Hung, SourcePort: port}
	}
	// The server has closed or reset the connection, so it runs.
	return probe.Result{Outcome: probe.Answered, SourcePort: port}
}

// dial chooses the source port itself, since a connection that fails can only be found in conntrack by that.
func dial(ctx context.Context, request probe.Request) (conn net.Conn, port uint16, err error) {
	for range 10 {
		port = cmp.Or(request.SourcePort, RandomPort())
		source := netip.AddrPortFrom(request.Source, port)
		network, dialer := "tcp", net.Dialer{Timeout: probe.Timeout, LocalAddr: net.TCPAddrFromAddrPort(source)}
		if request.UDP {
			network, dialer.LocalAddr = "udp", net.UDPAddrFromAddrPort(source)
		}
		conn, err = dialer.DialContext(ctx, network, request.To.String())
		if !errors.Is(err, syscall.EADDRINUSE) {
			break
		}
	}
	return conn, port, err
}

// askTCP sends no data, which a server of an unknown protocol might act on. It only ends its own half of the
// connection. A server that runs then greets or closes, while the kernel of one that hangs does neither.
func askTCP(conn *net.TCPConn) (string, error) {
	if err := conn.CloseWrite(); err != nil {
		return "", err
	}
	return read(conn, probe.Timeout)
}

// rootQuery asks a DNS server for the root's name servers.
const rootQuery = "\x00\x01\x00\x00\x00\x01\x00\x00\x00\x00\x00\x00" + "\x00\x00\x02\x00\x01"

// askUDP sends a line end each second, or to DNS's port a query.
func askUDP(conn net.Conn, port uint16) (reply string, err error) {
	datagram := "\n"
	if port == 53 {
		datagram = rootQuery
	}
	for range probe.Timeout / time.Second {
		if _, err = conn.Write([]byte(datagram)); err != nil {
			return "", err
		}
		reply, err = read(conn, time.Second)
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			break
		}
	}
	return reply, err
}

func read(conn net.Conn, timeout time.Duration) (string, error) {
	if err := conn.SetReadDeadline(time.Now().Add(timeout)); err != nil {
		return "", err
	}
	buffer := make([]byte, 512)
	n, err := conn.Read(buffer)
	return string(buffer[:n]), err
}

func failure(port uint16, err error) probe.Result {
	if errors.Is(err, syscall.ECONNREFUSED) {
		return probe.Result{Outcome: probe.Refused, SourcePort: port}
	}
	if network, ok := errors.AsType[net.Error](err); ok && network.Timeout() {
		return probe.Result{Outcome: probe.TimedOut, SourcePort: port}
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		err = errno
	}
	if errors.Is(err, syscall.ENETUNREACH) || errors.Is(err, syscall.EADDRNOTAVAIL) || errors.Is(err, syscall.EAFNOSUPPORT) {
		return probe.Result{Outcome: probe.NoRoute, SourcePort: port, Error: err.Error()}
	}
	return probe.Result{Outcome: probe.Failed, SourcePort: port, Error: err.Error()}
}
