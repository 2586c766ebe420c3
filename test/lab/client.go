package lab

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
)

const (
	defaultTimeout = 3 * time.Second
	// resendInterval is TCP's first retransmission timeout, used for datagrams too.
	resendInterval = time.Second

	firstSourcePort = 20000
	sourcePorts     = 45000
	// maxHeldPorts is how many ports in a row may turn out to be in use.
	maxHeldPorts = 100
)

// Host is anything that has a network stack: a pod, a node, or a machine outside the cluster.
// Its methods are safe for concurrent use.
type Host struct {
	Name string
	// IPs is empty for Lab.Outside, which has addresses on each underlay.
	IPs Addrs

	lab *Lab
	ns  *namespace
}

func (l *Lab) newHost(name string) (h *Host, err error) {
	h = &Host{Name: name, lab: l}
	if l.hasDataplane() {
		h.ns, err = l.newNamespace(name)
	}
	return h, err
}

// Do runs f in the host's network namespace. Sockets and processes that f makes stay there; goroutines do not.
func (h *Host) Do(f func() error) error {
	if h.ns == nil {
		return fmt.Errorf("%s has no network in a lab that is only a control plane", h.Name)
	}
	return h.ns.do(f)
}

// Request says where to connect. Only To is needed.
type Request struct {
	// Protocol is TCP unless set.
	Protocol corev1.Protocol
	To       netip.AddrPort
	// From and FromPort fix the source.
	From     netip.Addr
	FromPort uint16
	// Timeout is 3 s unless set. Within it, what gets no answer is sent again each second.
	Timeout time.Duration

	// Size pads each request to so many bytes.
	Size int

	once bool
}

// To is a Request for an address and port.
func To(protocol corev1.Protocol, addr netip.Addr, port uint16) Request {
	return Request{Protocol: protocol, To: netip.AddrPortFrom(addr, port)}
}

// Within returns the request with another timeout.
func (r Request) Within(timeout time.Duration) Request {
	r.Timeout = timeout
	return r
}

// Once returns the request with no datagram sent again, so that an answer, however late, shows that none was lost.
func (r Request) Once() Request {
	r.once = true
	return r
}

// Outcome is how a request ended.
type Outcome string

const (
	Answered Outcome = "answered"
	// Refused is a TCP reset, an ICMP port unreachable or an SCTP abort.
	Refused  Outcome = "refused"
	TimedOut Outcome = "timeout"
	// Failed is any other error, such as no route.
	Failed Outcome = "failed"
)

// Result is what a client saw.
type Result struct {
	Outcome Outcome
	// Server is who answered, ServerPort where it listened, and Source the client's address as it saw it.
	Server     string
	ServerPort uint16
	Source     netip.Addr
	// Elapsed is over a second if a packet was lost.
	Elapsed time.Duration
	Err     error
}

func (r Result) String() string {
	if r.Outcome == Answered {
		return fmt.Sprintf("%s saw %s", r.Server, r.Source)
	}
	return fmt.Sprintf("%s (%v)", r.Outcome, r.Err)
}

func failure(err error, began time.Time) Result {
	result := Result{Outcome: Failed, Err: err, Elapsed: time.Since(began)}
	var netErr net.Error
	switch {
	case errors.Is(err, unix.ECONNREFUSED), errors.Is(err, unix.ECONNRESET):
		result.Outcome = Refused
	case errors.As(err, &netErr) && netErr.Timeout():
		result.Outcome = TimedOut
	}
	return result
}

// Connect makes one request on a new connection.
func (h *Host) Connect(request Request) Result {
	began := time.Now()
	conn, err := h.Open(request)
	if err != nil {
		return failure(err, began)
	}
	result := conn.Ask()
	result.Elapsed = time.Since(began)
	_ = conn.Close() // The result is what counts.
	return result
}

// Conn is a connection that stays open, or a datagram socket that keeps its source port.
type Conn struct {
	conn    net.Conn
	request Request
}

// lastSourcePort hands out ports in turn. The kernel's random ones would now and then
// meet an old conntrack entry, and so reach a backend that OVN no longer chooses.
var lastSourcePort atomic.Uint32

// Open connects without asking anything.
func (h *Host) Open(request Request) (conn *Conn, err error) {
	request.Protocol, request.Timeout = cmp.Or(request.Protocol, TCP), cmp.Or(request.Timeout, Stretch(defaultTimeout))
	if request.FromPort != 0 {
		return h.dial(request)
	}
	// Once the ports have gone round, one may still be held by an open connection to the same place, or by a node's program.
	for range maxHeldPorts {
		request.FromPort = uint16(firstSourcePort + lastSourcePort.Add(1)%sourcePorts)
		if conn, err = h.dial(request); !errors.Is(err, unix.EADDRNOTAVAIL) && !errors.Is(err, unix.EADDRINUSE) {
			break
		}
	}
	return conn, err
}

func (h *Host) dial(request Request) (*Conn, error) {
	from := netip.AddrPortFrom(request.From, request.FromPort)
	c := &Conn{request: request}
	err := h.Do(func() (err error) {
		dialer := net.Dialer{Timeout: request.Timeout, KeepAlive: -1, Control: reuseAddress, LocalAddr: net.TCPAddrFromAddrPort(from)}
		protocol := request.Protocol
		switch {
		case protocol == SCTP && InKernel():
			if from, err = singleHomed(from, request.To); err != nil {
				return err
			}
			protocol, dialer.Control, dialer.LocalAddr = TCP, becomeSCTP, net.TCPAddrFromAddrPort(from)
		case protocol == SCTP:
			c.conn, err = dialSCTP(from, request.To)
			return err
		case protocol == UDP:
			dialer.LocalAddr = net.UDPAddrFromAddrPort(from)
		}
		c.conn, err = dialer.Dial(network(protocol, request.To.Addr()), request.To.String())
		return err
	})
	if err != nil {
		return nil, err
	}
	return c, nil
}

func reuseAddress(_, _ string, raw syscall.RawConn) error {
	var setErr error
	err := raw.Control(func(fd uintptr) { setErr = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEADDR, 1) })
	return errors.Join(err, setErr)
}

// Ask sends one request and waits for its answer.
func (c *Conn) Ask() Result {
	began := time.Now()
	deadline := began.Add(c.request.Timeout)
	for {
		until := deadline
		if resend := time.Now().Add(resendInterval); !c.isStream() && !c.request.once && resend.Before(deadline) {
			until = resend
		}
		result, err := c.exchange(until)
		if err == nil {
			result.Elapsed = time.Since(began)
			return result
		}
		if !errors.Is(err, os.ErrDeadlineExceeded) || until.Equal(deadline) {
			return failure(err, began)
		}
	}
}

func (c *Conn) isStream() bool {
	_, stream := c.conn.(*net.TCPConn)
	return stream
}

// Download asks for DownloadSize bytes on a TCP connection, and returns how many came within the request's timeout.
func (c *Conn) Download() (int64, error) {
	if err := c.conn.SetDeadline(time.Now().Add(c.request.Timeout)); err != nil {
		return 0, err
	}
	if _, err := fmt.Fprintln(c.conn, downloadRequest); err != nil {
		return 0, err
	}
	return io.CopyN(io.Discard, c.conn, DownloadSize)
}

func (c *Conn) exchange(deadline time.Time) (Result, error) {
	if err := c.conn.SetDeadline(deadline); err != nil {
		return Result{}, err
	}
	if _, err := fmt.Fprintf(c.conn, "%-*s\n", max(0, c.request.Size-1), "who"); err != nil {
		return Result{}, err
	}
	buffer := make([]byte, 512)
	n, err := c.conn.Read(buffer)
	if err != nil {
		return Result{}, err
	}
	result := Result{Outcome: Answered}
	var source string
	if _, err := fmt.Sscan(string(buffer[:n]), &result.Server, &source, &result.ServerPort); err != nil {
		return Result{}, fmt.Errorf("reading the answer %q: %w", buffer[:n], err)
	}
	result.Source, err = netip.ParseAddr(source)
	return result, err
}

// Retransmissions returns how many segments a TCP connection has sent again, those of its handshake included.
func (c *Conn) Retransmissions() (int, error) {
	raw, err := c.conn.(*net.TCPConn).SyscallConn()
	if err != nil {
		return 0, err
	}
	info := &unix.TCPInfo{}
	controlErr := raw.Control(func(fd uintptr) { info, err = unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO) })
	return int(info.Total_retrans), errors.Join(controlErr, err)
}

// From returns the connection's own address.
func (c *Conn) From() netip.AddrPort { return addrPortOf(c.conn.LocalAddr()) }

// Close resets a TCP connection, which leaves its port free at once.
func (c *Conn) Close() error {
	if tcp, ok := c.conn.(*net.TCPConn); ok {
		return errors.Join(tcp.SetLinger(0), tcp.Close())
	}
	return c.conn.Close()
}
