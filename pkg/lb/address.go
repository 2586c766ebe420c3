package lb

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"strings"
)

// Protocol is a transport protocol that OVN can balance.
type Protocol uint8

// The protocols.
const (
	TCP Protocol = iota
	UDP
	SCTP
)

// String is the protocol as OVN and OpenFlow spell it.
func (p Protocol) String() string { return [...]string{"tcp", "udp", "sctp"}[p] }

// Upper is the protocol as Kubernetes spells it.
func (p Protocol) Upper() string { return [...]string{"TCP", "UDP", "SCTP"}[p] }

// Number is the protocol as an IP header has it.
func (p Protocol) Number() uint8 { return [...]uint8{6, 17, 132}[p] }

// ParseProtocol accepts any case and surrounding spaces. Empty means TCP.
func ParseProtocol(text string) (Protocol, error) {
	switch strings.ToUpper(strings.TrimSpace(text)) {
	case "", "TCP":
		return TCP, nil
	case "UDP":
		return UDP, nil
	case "SCTP":
		return SCTP, nil
	}
	return 0, fmt.Errorf("%.64q is not TCP, UDP or SCTP", text)
}

// Address is an IP address, a port and a protocol.
type Address struct {
	netip.AddrPort
	Protocol Protocol
}

func (a Address) String() string { return a.AddrPort.String() + "/" + a.Protocol.Upper() }

// MarshalText keeps the protocol, which the embedded method would drop.
func (a Address) MarshalText() ([]byte, error) { return []byte(a.String()), nil }

// UnmarshalText is the inverse of MarshalText.
func (a *Address) UnmarshalText(text []byte) (err error) {
	address, protocol, _ := strings.Cut(string(text), "/")
	if a.AddrPort, err = netip.ParseAddrPort(address); err != nil {
		return err
	}
	a.Protocol, err = ParseProtocol(protocol)
	return err
}

// Compare orders addresses by IP, port and protocol.
func (a Address) Compare(b Address) int {
	return cmp.Or(a.AddrPort.Compare(b.AddrPort), cmp.Compare(a.Protocol, b.Protocol))
}

// NodePortLike returns the Address that stands for a port on any of a node's addresses of the family of ip.
func NodePortLike(ip netip.Addr, port uint16, protocol Protocol) Address {
	unspecified := netip.IPv6Unspecified()
	if ip.Is4() {
		unspecified = netip.IPv4Unspecified()
	}
	return Address{netip.AddrPortFrom(unspecified, port), protocol}
}

// IsNodePort reports whether NodePortLike made the Address.
func (a Address) IsNodePort() bool { return a.Addr().IsUnspecified() }

// ParseIP reads a unicast address that can be a VIP or a backend.
func ParseIP(text string) (netip.Addr, error) {
	ip, err := netip.ParseAddr(strings.TrimSpace(text))
	if err != nil || ip.Zone() != "" {
		return netip.Addr{}, fmt.Errorf("%.64q is not an IP address", text)
	}
	ip = ip.Unmap()
	if ip.IsUnspecified() || ip.IsLoopback() || ip.IsMulticast() || ip == netip.AddrFrom4([4]byte{255, 255, 255, 255}) {
		return netip.Addr{}, fmt.Errorf("%s is not a unicast address that a pod can reach", ip)
	}
	return ip, nil
}

// ParseRange reads a CIDR and clears its host bits.
func ParseRange(text string) (netip.Prefix, error) {
	prefix, err := netip.ParsePrefix(strings.TrimSpace(text))
	if err != nil || prefix.Addr().Is4In6() {
		return netip.Prefix{}, fmt.Errorf("%.64q is not a CIDR", text)
	}
	return prefix.Masked(), nil
}

// Contains reports whether any of the ranges holds ip.
func Contains(ranges []netip.Prefix, ip netip.Addr) bool {
	for _, r := range ranges {
		if r.Contains(ip) {
			return true
		}
	}
	return false
}

// MAC is an Ethernet address. The zero value means unknown.
type MAC [6]byte

// ParseMAC reads the colon-separated form.
func ParseMAC(text string) (MAC, error) {
	text = strings.TrimSpace(text)
	parsed, err := net.ParseMAC(text)
	if err != nil || len(parsed) != len(MAC{}) || !strings.Contains(text, ":") {
		return MAC{}, fmt.Errorf("%.64q is not a MAC address", text)
	}
	return MAC(parsed), nil
}

func (m MAC) String() string {
	return fmt.Sprintf("%02x:%02x:%02x:%02x:%02x:%02x", m[0], m[1], m[2], m[3], m[4], m[5])
}
