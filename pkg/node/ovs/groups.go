package ovs

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/ovnlb/ovnlb/pkg/node/traffic"
)

// Groups are read in OpenFlow 1.5 itself. That is several times cheaper than through ovs-ofctl, which matters for a
// reading that is repeated all the time, and ovs-ofctl cannot print a group that is larger than one message.
const (
	version15 = 6

	typeMultipartRequest = 18
	typeMultipartReply   = 19
	typeBarrierRequest   = 20
	typeBarrierReply     = 21

	multipartGroupStats = 6
	multipartGroupDesc  = 7
	allGroups           = 0xfffffffc

	multipartHeaderSize = 16
	// lengthWrap is where a length overflows. Open vSwitch sends a larger group whole, alone in a message whose lengths have wrapped.
	lengthWrap = 1 << 16
	// transactionID is that of all our requests.
	transactionID = 0x6f766e6c
	// requestsAtOnce fit in the socket's buffer, so that sending them never waits for us to read.
	requestsAtOnce = 256
)

var (
	wire         = binary.BigEndian
	errMalformed = errors.New("the reply is malformed")
)

// EachGroupStats calls visit with the counters of some groups of a bridge, or of all for nil. It reuses their Packets.
func (f Flows) EachGroupStats(ctx context.Context, bridge string, groups []uint32, visit func(traffic.GroupStats)) error {
	const bucketsAt, bucketSize = 40, 16
	if groups == nil {
		groups = []uint32{allGroups}
	}
	var packets []uint64
	return f.askGroups(ctx, bridge, multipartGroupStats, groups, func(entry []byte) error {
		if len(entry) < bucketsAt || (len(entry)-bucketsAt)%bucketSize != 0 {
			return errMalformed
		}
		packets = packets[:0]
		for at := bucketsAt; at < len(entry); at += bucketSize {
			packets = append(packets, wire.Uint64(entry[at:]))
		}
		age := time.Duration(wire.Uint32(entry[32:]))*time.Second + time.Duration(wire.Uint32(entry[36:]))
		visit(traffic.GroupStats{ID: wire.Uint32(entry[4:]), Age: age, Packets: packets})
		return nil
	})
}

// GroupBackends returns the address that each bucket translates to, for those of the groups that exist.
// It asks for each by number: ovs-vswitchd aborts if one reply has to describe an oversized group and then another.
func (f Flows) GroupBackends(ctx context.Context, bridge string, groups []uint32) (map[uint32][]netip.AddrPort, error) {
	all := map[uint32][]netip.AddrPort{}
	return all, f.askGroups(ctx, bridge, multipartGroupDesc, groups, func(entry []byte) (err error) {
		all[wire.Uint32(entry[4:])], err = parseBuckets(entry)
		return err
	})
}

func parseBuckets(entry []byte) ([]netip.AddrPort, error) {
	const bucketsAt, actionsAt = 16, 8
	if len(entry) < bucketsAt || len(entry) < bucketsAt+int(wire.Uint16(entry[8:])) {
		return nil, errMalformed
	}
	buckets, length := entry[bucketsAt:], int(wire.Uint16(entry[8:]))
	length += (len(buckets) - length) / lengthWrap * lengthWrap
	var backends []netip.AddrPort
	err := eachItem(buckets[:length], func(bucket []byte) error {
		backends = append(backends, parseNAT(bucket[actionsAt:]))
		return nil
	})
	return slices.Clone(backends), err
}

// parseNAT returns the address in actions that begin with ct(nat(dst=IP:PORT)), as OVN's do, and zero for any others.
func parseNAT(actions []byte) netip.AddrPort {
	const (
		// These are Nicira's vendor number, and then an action's subtype.
		conntrack, nat = "\x00\x00\x23\x20\x00\x23", "\x00\x00\x23\x20\x00\x24"
		natAt, rangeAt = 24, 40
		// These are the bits that say which parts of a range follow.
		ipv4, ipv6, port = 1, 4, 16
	)
	if len(actions) < rangeAt || string(actions[4:10]) != conntrack || string(actions[natAt+4:natAt+10]) != nat {
		return netip.AddrPort{}
	}
	parts, address := wire.Uint16(actions[rangeAt-2:]), actions[rangeAt:]
	switch {
	case parts == ipv4|port && len(address) >= 6:
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte(address)), wire.Uint16(address[4:]))
	case parts == ipv6|port && len(address) >= 18:
		return netip.AddrPortFrom(netip.AddrFrom16([16]byte(address)), wire.Uint16(address[16:]))
	}
	return netip.AddrPort{}
}

// eachItem walks a list whose items begin with their length.
func eachItem(list []byte, visit func(item []byte) error) error {
	const shortest = 8
	for len(list) > 0 {
		if len(list) < shortest {
			return errMalformed
		}
		length := int(wire.Uint16(list))
		if length < shortest || length > len(list) {
			return errMalformed
		}
		if err := visit(list[:length]); err != nil {
			return err
		}
		list = list[length:]
	}
	return nil
}

// askGroups sends a request for each group, and calls visit with each entry of the replies.
func (f Flows) askGroups(ctx context.Context, bridge string, kind uint16, groups []uint32, visit func(entry []byte) error) error {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	conn, err := new(net.Dialer).DialContext(ctx, "unix", strings.TrimPrefix(f.target(bridge), "unix:"))
	if err != nil {
		return err
	}
	// An error from Close does not matter: the replies say whether the requests arrived.
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	requests, replies := appendMessage(nil, typeHello, nil), bufio.NewReader(conn)
	for batch := range slices.Chunk(groups, requestsAtOnce) {
		for _, group := range batch {
			var body [16]byte
			wire.PutUint16(body[:], kind)
			wire.PutUint32(body[8:], group)
			requests = appendMessage(requests, typeMultipartRequest, body[:])
		}
		_, err := conn.Write(appendMessage(requests, typeBarrierRequest, nil))
		if err == nil {
			err = readReplies(replies, visit)
		}
		if err != nil {
			return fmt.Errorf("read the groups of %s: %w", bridge, err)
		}
		requests = requests[:0]
	}
	return nil
}

func appendMessage(to []byte, kind byte, body []byte) []byte {
	to = wire.AppendUint16(append(to, version15, kind), uint16(headerSize+len(body)))
	return append(wire.AppendUint32(to, transactionID), body...)
}

// readReplies reads up to the barrier's reply, and holds one message at a time.
func readReplies(from *bufio.Reader, visit func(entry []byte) error) (err error) {
	var message []byte
	for err == nil {
		message, err = readMessage(from, message[:0])
		switch {
		case err != nil || message[1] == typeBarrierReply:
			return err
		case message[1] == typeError:
			return fmt.Errorf("the switch answered with the error %.4x", message[headerSize:])
		case message[1] != typeMultipartReply || len(message) < multipartHeaderSize:
		case len(message) > math.MaxUint16:
			err = visit(message[multipartHeaderSize:])
		default:
			err = eachItem(message[multipartHeaderSize:], visit)
		}
	}
	return err
}

// readMessage finds the end of a multipart reply, whose length may have wrapped, by the header that follows it.
func readMessage(from *bufio.Reader, message []byte) ([]byte, error) {
	header, err := from.Peek(headerSize)
	if err != nil {
		return nil, err
	}
	kind, length := header[1], int(wire.Uint16(header[2:]))
	if length < headerSize {
		length += lengthWrap
	}
	for ; ; length = lengthWrap {
		start := len(message)
		message = slices.Grow(message, length)[:start+length]
		if _, err := io.ReadFull(from, message[start:]); err != nil || kind != typeMultipartReply {
			return message, err
		}
		next, err := from.Peek(headerSize)
		if err != nil || next[0] == version15 && wire.Uint32(next[4:]) == transactionID {
			return message, err
		}
	}
}
