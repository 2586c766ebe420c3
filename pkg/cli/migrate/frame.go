package migrate

import (
	"encoding/binary"
	"net/netip"
	"slices"
)

// SYN returns the Ethernet frame that opens a TCP connection from a source port of an Entry. tag is zero for no VLAN tag.
func (e Entry) SYN(tag, sourcePort uint16, to netip.AddrPort) []byte {
	const tcp, tcpLength, hopLimit = 6, 20, 64
	be := binary.BigEndian
	addresses := slices.Concat(e.Source.AsSlice(), to.Addr().AsSlice())
	// After the ports come the sequence and acknowledgement numbers, the length, the flags, the window, the checksum and the urgent pointer.
	segment := slices.Concat(be.AppendUint16(be.AppendUint16(nil, sourcePort), to.Port()), []byte{0, 0, 0, 1, 0, 0, 0, 0, 0x50, 0x02, 0xff, 0xff, 0, 0, 0, 0})
	// The pseudo-headers of the two families have the same sum.
	be.PutUint16(segment[16:], checksum(slices.Concat(addresses, []byte{0, tcp, 0, tcpLength}, segment)))

	frame := slices.Concat(e.To[:], e.From[:])
	if tag != 0 {
		frame = be.AppendUint16(append(frame, 0x81, 0x00), tag)
	}
	if to.Addr().Is6() {
		return slices.Concat(frame, []byte{0x86, 0xdd, 0x60, 0, 0, 0, 0, tcpLength, tcp, hopLimit}, addresses, segment)
	}
	header := slices.Concat([]byte{0x45, 0, 0, 20 + tcpLength, 0, 0, 0x40, 0, hopLimit, tcp, 0, 0}, addresses)
	be.PutUint16(header[10:], checksum(header))
	return slices.Concat(frame, []byte{0x08, 0x00}, header, segment)
}

// checksum is that of RFC 1071, for an even number of bytes.
func checksum(data []byte) uint16 {
	var sum uint32
	for word := range slices.Chunk(data, 2) {
		sum += uint32(binary.BigEndian.Uint16(word))
		sum = sum&0xffff + sum>>16
	}
	return ^uint16(sum)
}
