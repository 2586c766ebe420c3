package lab

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Many kernels have no SCTP, so outside a guest the lab speaks the first half of its handshake (RFC 9260)
// over raw sockets: an INIT, and an INIT ACK whose state cookie is the server's reply.
const (
	chunkInit    = 1
	chunkInitAck = 2
	chunkAbort   = 6

	stateCookieParameter = 7

	sctpHeaderSize = 12
	// initSize covers the chunk's header and fixed fields.
	initSize = 20
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

type sctpPacket struct {
	source, destination          uint16
	verificationTag, initiateTag uint32
	chunk                        byte
	cookie                       []byte
}

func (p sctpPacket) marshal() []byte {
	be := binary.BigEndian
	size := initSize
	if p.cookie != nil {
		size += 4 + len(p.cookie)
	}
	b := be.AppendUint16(be.AppendUint16(nil, p.source), p.destination)
	b = be.AppendUint32(be.AppendUint32(b, p.verificationTag), 0)
	b = be.AppendUint32(be.AppendUint16(append(b, p.chunk, 0), uint16(size)), p.initiateTag)
	// A window of 64 KiB, one stream each way, and the first sequence number.
	b = append(b, 0, 1, 0, 0, 0, 1, 0, 1, 0, 0, 0, 1)
	if p.cookie != nil {
		b = append(be.AppendUint16(be.AppendUint16(b, stateCookieParameter), uint16(4+len(p.cookie))), p.cookie...)
		b = append(b, make([]byte, -len(b)&3)...)
	}
	binary.LittleEndian.PutUint32(b[8:], crc32.Checksum(b, castagnoli))
	return b
}

// parseSCTP checks the checksum as a real stack would, so a translation that spoils it shows.
func parseSCTP(b []byte) (p sctpPacket, ok bool) {
	if len(b) < sctpHeaderSize+4 {
		return p, false
	}
	if binary.LittleEndian.Uint32(b[8:]) != crc32.Checksum(slices.Concat(b[:8], make([]byte, 4), b[sctpHeaderSize:]), castagnoli) {
		return p, false
	}
	be, chunk := binary.BigEndian, b[sctpHeaderSize:]
	p = sctpPacket{source: be.Uint16(b), destination: be.Uint16(b[2:]), verificationTag: be.Uint32(b[4:]), chunk: chunk[0]}
	size := min(int(be.Uint16(chunk[2:])), len(chunk))
	if size >= initSize {
		p.initiateTag = be.Uint32(chunk[4:])
	}
	if size > initSize+4 {
		p.cookie = chunk[initSize+4 : size]
	}
	return p, true
}

func (s *Server) answerSCTP(conn *net.IPConn, port uint16) {
	buffer := make([]byte, lanMTU)
	for {
		n, from, err := conn.ReadFromIP(buffer)
		if err != nil {
			return
		}
		init, ok := parseSCTP(buffer[:n])
		if !ok || init.chunk != chunkInit || init.destination != port {
			continue
		}
		source, _ := netip.AddrFromSlice(from.IP)
		ack := sctpPacket{
			source: port, destination: init.source, verificationTag: init.initiateTag, initiateTag: 1,
			chunk: chunkInitAck, cookie: s.reply(source, port),
		}
		// A reply that cannot be sent shows as the client's timeout.
		_, _ = conn.WriteToIP(ack.marshal(), from)
	}
}

// sctpClient makes a connected raw socket look like a datagram one: a write sends an INIT, and a read returns the cookie.
type sctpClient struct {
	*net.IPConn
	init sctpPacket
}

func dialSCTP(from, to netip.AddrPort) (net.Conn, error) {
	var local *net.IPAddr
	if from.Addr().IsValid() {
		local = &net.IPAddr{IP: from.Addr().AsSlice()}
	}
	conn, err := net.DialIP(network(SCTP, to.Addr()), local, &net.IPAddr{IP: to.Addr().AsSlice()})
	if err != nil {
		return nil, err
	}
	return &sctpClient{conn, sctpPacket{source: from.Port(), destination: to.Port(), initiateTag: rand.Uint32() | 1, chunk: chunkInit}}, nil
}

func (c *sctpClient) Write(request []byte) (int, error) {
	_, err := c.IPConn.Write(c.init.marshal())
	return len(request), err
}

// Read ends by the socket's deadline.
func (c *sctpClient) Read(reply []byte) (int, error) {
	buffer := make([]byte, lanMTU)
	for {
		n, _, err := c.ReadFromIP(buffer)
		if err != nil {
			return 0, err
		}
		p, ok := parseSCTP(buffer[:n])
		switch {
		case !ok || p.source != c.init.destination || p.destination != c.init.source:
		case p.chunk == chunkAbort:
			return 0, unix.ECONNREFUSED
		case p.chunk == chunkInitAck && p.verificationTag == c.init.initiateTag:
			return copy(reply, p.cookie), nil
		}
	}
}

// becomeSCTP swaps a TCP socket that is not in use yet for one of the kernel's SCTP, which the net package cannot make.
func becomeSCTP(network, address string, raw syscall.RawConn) error {
	family := map[string]int{"tcp4": unix.AF_INET, "tcp6": unix.AF_INET6}[network]
	sctp, swapErr := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, unix.IPPROTO_SCTP)
	if swapErr != nil {
		return swapErr
	}
	err := raw.Control(func(fd uintptr) { swapErr = unix.Dup3(sctp, int(fd), unix.O_CLOEXEC) })
	return errors.Join(err, swapErr, unix.Close(sctp), reuseAddress(network, address, raw))
}

// stretchSCTP keeps a slow guest from repeating an INIT that is only late. The second INIT ACK would have another
// verification tag, after which conntrack no longer translates the association, and the peer aborts it.
func stretchSCTP() error {
	if !Emulated() {
		return nil
	}
	return sysctl("sctp/rto_initial", fmt.Sprint(Stretch(2*time.Second).Milliseconds()))
}

// singleHomed fills in the source address that the route to a peer has. An SCTP socket that is bound to none offers the
// peer all its addresses. The peer's heartbeats to those pass any NAT by, and the client answers them with an ABORT.
func singleHomed(from, to netip.AddrPort) (netip.AddrPort, error) {
	if from.Addr().IsValid() {
		return from, nil
	}
	routed, err := net.DialUDP(network(UDP, to.Addr()), nil, net.UDPAddrFromAddrPort(to))
	if err != nil {
		return from, err
	}
	source := routed.LocalAddr().(*net.UDPAddr).AddrPort().Addr()
	return netip.AddrPortFrom(source, from.Port()), routed.Close()
}
