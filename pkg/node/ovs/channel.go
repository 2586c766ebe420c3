package ovs

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"time"
)

// These are from OpenFlow 1.4, and from Open vSwitch's extensions to it.
const (
	version14 = 5

	typeHello        = 0
	typeError        = 1
	typeEchoRequest  = 2
	typeEchoReply    = 3
	typeExperimenter = 4
	typeSetConfig    = 9
	typePacketIn     = 10
	typePacketOut    = 13

	headerSize      = 8
	vendorNicira    = 0x2320
	setControllerID = 20
	noBuffer        = 0xffffffff
	portController  = 0xfffffffd
	wholePacket     = 0xffff
	fieldInPort     = 0x80000004

	actionExperimenter = 0xffff
	actionController   = 20
	reasonAction       = 1
)

// These describe the frame of Batch.Loopback.
const (
	loopbackSize          = 20
	experimentalEtherType = 0x88b5
)

// Channel is an OpenFlow connection that sends frames out of a bridge's ports, and receives those that flows send to
// its controller ID. Any goroutine may Send, and one may Receive.
type Channel struct {
	conn   net.Conn
	reader *bufio.Reader
	body   []byte
}

// Batch is messages for a Channel.
type Batch struct{ data []byte }

func (b *Batch) header(kind byte, id uint32, bodySize int) {
	b.data = append(b.data, version14, kind)
	b.data = binary.BigEndian.AppendUint16(b.data, uint16(headerSize+bodySize))
	b.words(id)
}

func (b *Batch) words(words ...uint32) {
	for _, word := range words {
		b.data = binary.BigEndian.AppendUint32(b.data, word)
	}
}

// Frame adds a frame that leaves by a port, past all flows.
func (b *Batch) Frame(port int, frame []byte) {
	const fixedSize, outputSize = 16, 16
	b.header(typePacketOut, 0, fixedSize+outputSize+len(frame))
	b.words(noBuffer, portController, outputSize<<16, 0)
	// The one action is "output", whose type is zero.
	b.words(outputSize, uint32(port), 0, 0)
	b.data = append(b.data, frame...)
}

// Reset empties the Batch.
func (b *Batch) Reset() { b.data = b.data[:0] }

// Loopback adds a numbered frame that comes back to a controller ID. Like every frame that a flow sends there, it
// passes the datapath's queue of upcalls, which an OpenFlow echo request would not.
func (b *Batch) Loopback(controllerID uint16, serial uint32) {
	const fixedSize, actionSize = 16, 16
	b.header(typePacketOut, 0, fixedSize+actionSize+loopbackSize)
	b.words(noBuffer, portController, actionSize<<16, 0)
	b.words(actionExperimenter<<16|actionSize, vendorNicira, actionController<<16|wholePacket, uint32(controllerID)<<16|reasonAction<<8)
	// The frame is two MACs of zeros, a type, two bytes of padding, and the number.
	b.words(0, 0, 0, experimentalEtherType<<16, serial)
}

// Dial opens a Channel, which is closed when ctx ends.
func (f Flows) Dial(ctx context.Context, bridge string, controllerID uint16) (*Channel, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", strings.TrimPrefix(f.target(bridge), "unix:"))
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() }) // Nothing that was written needs to arrive.
	var greeting Batch
	greeting.header(typeHello, 0, 0)
	greeting.header(typeExperimenter, 0, 16)
	greeting.words(vendorNicira, setControllerID, 0, uint32(controllerID))
	// The management socket sends no frames until it is told how much of each to send.
	greeting.header(typeSetConfig, 0, 4)
	greeting.words(wholePacket)
	c := &Channel{conn: conn, reader: bufio.NewReaderSize(conn, 64<<10)}
	return c, c.Send(&greeting)
}

// Send writes a Batch and empties it.
func (c *Channel) Send(b *Batch) error {
	if len(b.data) == 0 {
		return nil
	}
	if err := c.conn.SetWriteDeadline(time.Now().Add(commandTimeout)); err != nil {
		return err
	}
	_, err := c.conn.Write(b.data)
	b.Reset()
	return err
}

// Receiver takes what arrives on a Channel. It may add its answers to the Batch.
type Receiver interface {
	// Frame must not keep the frame.
	Frame(port int, frame []byte, answers *Batch)
	// LoopedBack takes the number of a frame from Batch.Loopback.
	LoopedBack(serial uint32)
}

// Receive runs until the connection ends.
func (c *Channel) Receive(to Receiver) error {
	var answers Batch
	header := make([]byte, headerSize)
	for {
		if err := c.read(header); err != nil {
			return err
		}
		switch header[1] {
		case typePacketIn:
			deliver(c.body, to, &answers)
		case typeEchoRequest:
			answers.header(typeEchoReply, binary.BigEndian.Uint32(header[4:]), len(c.body))
			answers.data = append(answers.data, c.body...)
		case typeError:
			return fmt.Errorf("the switch refused a message, with the error %.4x", c.body)
		}
		// Answers wait while more has been read already, so that a burst costs one write.
		if c.reader.Buffered() > 0 && len(answers.data) < c.reader.Size() {
			continue
		}
		if err := c.Send(&answers); err != nil {
			return err
		}
	}
}

func deliver(packetIn []byte, to Receiver, answers *Batch) {
	port, frame, valid := parsePacketIn(packetIn)
	switch {
	case !valid:
	case uint32(port) != portController:
		to.Frame(port, frame, answers)
	case len(frame) >= loopbackSize:
		to.LoopedBack(binary.BigEndian.Uint32(frame[loopbackSize-4:]))
	}
}

func (c *Channel) read(header []byte) error {
	if _, err := io.ReadFull(c.reader, header); err != nil {
		return err
	}
	size := int(binary.BigEndian.Uint16(header[2:])) - headerSize
	if size < 0 {
		return errors.New("the switch sent a message that is shorter than its header")
	}
	c.body = slices.Grow(c.body[:0], size)[:size]
	_, err := io.ReadFull(c.reader, c.body)
	return err
}

// parsePacketIn relies on Open vSwitch putting the input port first in the match.
func parsePacketIn(body []byte) (port int, frame []byte, valid bool) {
	const matchAt, paddingAfter = 16, 2
	if len(body) < matchAt+12 || binary.BigEndian.Uint32(body[matchAt+4:]) != fieldInPort {
		return 0, nil, false
	}
	matchSize := int(binary.BigEndian.Uint16(body[matchAt+2:]))
	frameAt := matchAt + (matchSize+7)/8*8 + paddingAfter
	if frameAt > len(body) {
		return 0, nil, false
	}
	return int(binary.BigEndian.Uint32(body[matchAt+8:])), body[frameAt:], true
}
