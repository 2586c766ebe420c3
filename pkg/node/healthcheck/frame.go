package healthcheck

import (
	"encoding/binary"
	"net/netip"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

// sourceLinkLocal is the address of sourceMAC in neighbour discovery.
var sourceLinkLocal = netip.MustParseAddr("fe80::6f:76ff:fe6e:6c62")

// encoder builds frames. Each is valid until the next.
type encoder struct{ buffer gopacket.SerializeBuffer }

// transport is a layer whose checksum covers the IP header.
type transport interface {
	gopacket.SerializableLayer
	SetNetworkLayerForChecksum(gopacket.NetworkLayer) error
}

func (e *encoder) frame(to lb.MAC, kind layers.EthernetType, inner ...gopacket.SerializableLayer) []byte {
	all := append([]gopacket.SerializableLayer{&layers.Ethernet{SrcMAC: sourceMAC[:], DstMAC: to[:], EthernetType: kind}}, inner...)
	// That fails only for an address of the wrong length, and a Check's two are of one family.
	_ = gopacket.SerializeLayers(e.buffer, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}, all...)
	return e.buffer.Bytes()
}

// packet has the hop limit that neighbour discovery demands.
func (e *encoder) packet(check *lb.Check, from netip.Addr, protocol layers.IPProtocol, header transport, payload gopacket.SerializableLayer) []byte {
	source, destination := from.AsSlice(), check.Backend.Addr().AsSlice()
	if from.Is4() {
		ip := &layers.IPv4{Version: 4, TTL: 255, Flags: layers.IPv4DontFragment, Protocol: protocol, SrcIP: source, DstIP: destination}
		_ = header.SetNetworkLayerForChecksum(ip) // It fails only for a layer that is not IP.
		return e.frame(check.MAC, layers.EthernetTypeIPv4, ip, header, payload)
	}
	ip := &layers.IPv6{Version: 6, HopLimit: 255, NextHeader: protocol, SrcIP: source, DstIP: destination}
	_ = header.SetNetworkLayerForChecksum(ip)
	return e.frame(check.MAC, layers.EthernetTypeIPv6, ip, header, payload)
}

func (e *encoder) segment(check *lb.Check, sourcePort uint16, header layers.TCP, data string) []byte {
	header.SrcPort, header.DstPort = layers.TCPPort(sourcePort), layers.TCPPort(check.Backend.Port())
	return e.packet(check, check.Source, layers.IPProtocolTCP, &header, gopacket.Payload(data))
}

func (e *encoder) datagram(check *lb.Check, sourcePort uint16) []byte {
	header := &layers.UDP{SrcPort: layers.UDPPort(sourcePort), DstPort: layers.UDPPort(check.Backend.Port())}
	return e.packet(check, check.Source, layers.IPProtocolUDP, header, gopacket.Payload(nil))
}

// solicitation asks for the backend's MAC. It does not come from the gateway's address, since the backend would then
// take our MAC for the gateway's.
func (e *encoder) solicitation(check *lb.Check) []byte {
	target := check.Backend.Addr().AsSlice()
	if check.Source.Is4() {
		return e.frame(check.MAC, layers.EthernetTypeARP, &layers.ARP{
			AddrType: layers.LinkTypeEthernet, Protocol: layers.EthernetTypeIPv4, Operation: layers.ARPRequest,
			SourceHwAddress: sourceMAC[:], SourceProtAddress: make([]byte, 4), DstHwAddress: make([]byte, 6), DstProtAddress: target,
		})
	}
	header := &layers.ICMPv6{TypeCode: layers.CreateICMPv6TypeCode(layers.ICMPv6TypeNeighborSolicitation, 0)}
	return e.packet(check, sourceLinkLocal, layers.IPProtocolICMPv6, header, &layers.ICMPv6NeighborSolicitation{
		TargetAddress: target, Options: layers.ICMPv6Options{{Type: layers.ICMPv6OptSourceAddress, Data: sourceMAC[:]}},
	})
}

// answerKind says what a frame from a backend is.
type answerKind uint8

const (
	noAnswer answerKind = iota
	segmentAnswer
	datagramAnswer
	unreachableAnswer
	// advertisement gives the MAC of an address, and question asks for it.
	advertisement
	question
)

// answer is a frame from a backend.
type answer struct {
	kind answerKind
	// backend has only an IP in an advertisement or a question, and it is the one that they are about.
	backend    netip.AddrPort
	sourcePort uint16
	segment    *layers.TCP
}

// decoder reads frames, which are a tenant's and so may be anything. Each answer is valid until the next.
type decoder struct {
	parser   *gopacket.DecodingLayerParser
	decoded  []gopacket.LayerType
	ethernet layers.Ethernet
	arp      layers.ARP
	ipv4     layers.IPv4
	ipv6     layers.IPv6
	tcp      layers.TCP
	udp      layers.UDP
	icmpv4   layers.ICMPv4
	icmpv6   layers.ICMPv6
}

func newDecoder() *decoder {
	d := &decoder{}
	d.parser = gopacket.NewDecodingLayerParser(layers.LayerTypeEthernet, &d.ethernet, &d.arp, &d.ipv4, &d.ipv6, &d.tcp, &d.udp, &d.icmpv4, &d.icmpv6)
	d.parser.IgnoreUnsupported = true
	return d
}

func (d *decoder) decode(frame []byte) answer {
	if d.parser.DecodeLayers(frame, &d.decoded) != nil || len(d.decoded) < 2 || len(d.decoded) > 3 {
		return answer{}
	}
	from := ipOf(d.ipv4.SrcIP)
	if d.decoded[1] == layers.LayerTypeIPv6 {
		from = ipOf(d.ipv6.SrcIP)
	}
	switch d.decoded[len(d.decoded)-1] {
	case layers.LayerTypeTCP:
		return answer{segmentAnswer, netip.AddrPortFrom(from, uint16(d.tcp.SrcPort)), uint16(d.tcp.DstPort), &d.tcp}
	case layers.LayerTypeUDP:
		return answer{kind: datagramAnswer, backend: netip.AddrPortFrom(from, uint16(d.udp.SrcPort)), sourcePort: uint16(d.udp.DstPort)}
	case layers.LayerTypeARP:
		if d.arp.Operation == layers.ARPRequest {
			return about(question, d.arp.DstProtAddress)
		}
		return about(advertisement, d.arp.SourceProtAddress)
	case layers.LayerTypeICMPv4:
		if quoted := d.icmpv4.Payload; d.icmpv4.TypeCode.Type() == layers.ICMPv4TypeDestinationUnreachable && len(quoted) > 0 {
			return unreachable(from, quoted, 9, 4*int(quoted[0]&0xf))
		}
	case layers.LayerTypeICMPv6:
		return d.decodeICMPv6(from)
	}
	return answer{}
}

func (d *decoder) decodeICMPv6(from netip.Addr) answer {
	const reserved, addressSize, headerSize = 4, 16, 40
	if len(d.icmpv6.Payload) < reserved+addressSize {
		return answer{}
	}
	switch body := d.icmpv6.Payload[reserved:]; d.icmpv6.TypeCode.Type() {
	case layers.ICMPv6TypeNeighborSolicitation:
		return about(question, body[:addressSize])
	case layers.ICMPv6TypeNeighborAdvertisement:
		return about(advertisement, body[:addressSize])
	case layers.ICMPv6TypeDestinationUnreachable:
		return unreachable(from, body, 6, headerSize)
	}
	return answer{}
}

// unreachable reads the ports of the datagram that an ICMP error quotes.
func unreachable(from netip.Addr, quoted []byte, protocolAt, portsAt int) answer {
	if len(quoted) < max(protocolAt+1, portsAt+4) || layers.IPProtocol(quoted[protocolAt]) != layers.IPProtocolUDP {
		return answer{}
	}
	ours, theirs := binary.BigEndian.Uint16(quoted[portsAt:]), binary.BigEndian.Uint16(quoted[portsAt+2:])
	return answer{kind: unreachableAnswer, backend: netip.AddrPortFrom(from, theirs), sourcePort: ours}
}

func about(kind answerKind, ip []byte) answer {
	return answer{kind: kind, backend: netip.AddrPortFrom(ipOf(ip), 0)}
}

func ipOf(bytes []byte) netip.Addr {
	ip, _ := netip.AddrFromSlice(bytes) // An address of another length stays invalid, and matches no check.
	return ip
}
