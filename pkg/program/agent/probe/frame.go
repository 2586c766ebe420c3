package probe

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

// ExternalMAC stands for a host or a gateway on the underlay.
var ExternalMAC = lb.MAC{0x02, 0, 0, 0, 0, 0x01}

// Frame returns a TCP SYN or a UDP datagram. A VLAN of zero is no tag.
func Frame(fromMAC, toMAC lb.MAC, vlan uint16, from netip.AddrPort, to lb.Address) []byte {
	frame := slices.Concat(toMAC[:], fromMAC[:])
	if vlan != 0 {
		frame = slices.Concat(frame, word(0x8100), word(vlan))
	}
	const ttl = 64
	addresses := slices.Concat(from.Addr().AsSlice(), to.Addr().AsSlice())
	protocol, payload := segment(addresses, from.Port(), to)
	if to.Addr().Is6() {
		return slices.Concat(frame, word(0x86dd), []byte{0x60, 0, 0, 0}, word(uint16(len(payload))), []byte{protocol, ttl}, addresses, payload)
	}
	header := slices.Concat([]byte{0x45, 0}, word(uint16(20+len(payload))), []byte{0, 0, 0x40, 0, ttl, protocol, 0, 0}, addresses)
	copy(header[10:], word(checksum(header)))
	return slices.Concat(frame, word(0x0800), header, payload)
}

// segment returns the IP protocol's number and what follows the IP header.
func segment(addresses []byte, sourcePort uint16, to lb.Address) (protocol byte, data []byte) {
	const syn = 0x02
	protocol, checksumAt, rest := byte(6), 16, []byte{0, 0, 0, 1, 0, 0, 0, 0, 5 << 4, syn, 0xff, 0xff, 0, 0, 0, 0}
	if to.Protocol == lb.UDP {
		protocol, checksumAt, rest = 17, 6, []byte{0, 10, 0, 0, '\r', '\n'}
	}
	data = slices.Concat(word(sourcePort), word(to.Port()), rest)
	// The pseudo-headers of the two families differ only in zeros and in order, so their sums are alike.
	sum := checksum(slices.Concat(addresses, []byte{0, protocol}, word(uint16(len(data))), data))
	if sum == 0 {
		sum = 0xffff // In UDP, zero means that there is no checksum.
	}
	copy(data[checksumAt:], word(sum))
	return protocol, data
}

func word(n uint16) []byte { return binary.BigEndian.AppendUint16(nil, n) }

// checksum takes an even number of bytes.
func checksum(data []byte) uint16 {
	var sum uint32
	for pair := range slices.Chunk(data, 2) {
		sum += uint32(binary.BigEndian.Uint16(pair))
		sum = sum&0xffff + sum>>16
	}
	return ^uint16(sum)
}
