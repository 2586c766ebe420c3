package lab

import (
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"strings"
)

// Ranges and names that every lab has.
const (
	// ServiceCIDR is the default of Options.ServiceCIDR.
	ServiceCIDR = "192.0.2.0/24,2001:db8:96::/112"
	// LargeServiceCIDR has room for 131,000 Services. Its IPv4 half is the range reserved for benchmarks.
	LargeServiceCIDR = "198.18.0.0/15,2001:db8:96::/108"
	// UnderlayCIDR is free for a test's first underlay subnet.
	UnderlayCIDR = "198.51.100.0/24,2001:db8:100::/64"

	DefaultVPC    = "ovn-cluster"
	DefaultSubnet = "ovn-default"
	JoinSubnet    = "join"

	defaultCIDR = "10.16.0.0/16,fd00:10:16::/64"
	joinCIDR    = "100.64.0.0/16,fd00:100:64::/64"
)

var (
	// apiServerAddr is reached over a cable of each node's own, so that it outlives the node's switch.
	apiServerAddr = netip.MustParseAddr("172.17.0.1")
	// managementNetwork holds the addresses of those cables.
	managementNetwork = netip.MustParsePrefix("172.17.0.0/16")
	nodeNetwork       = ranges{netip.MustParsePrefix("172.18.0.0/16"), netip.MustParsePrefix("fd00:172:18::/64")}

	anyIPv4 = netip.MustParsePrefix("0.0.0.0/0")
	anyIPv6 = netip.MustParsePrefix("::/0")
)

// Addrs holds at most one address of each family, IPv4 first.
type Addrs []netip.Addr

// V4 returns the IPv4 address, or the zero Addr.
func (a Addrs) V4() netip.Addr { return a.like(netip.IPv4Unspecified()) }

// V6 returns the IPv6 address, or the zero Addr.
func (a Addrs) V6() netip.Addr { return a.like(netip.IPv6Unspecified()) }

// String joins the addresses with commas, as Kube-OVN does.
func (a Addrs) String() string { return strings.Join(texts(a), ",") }

func (a Addrs) like(other netip.Addr) netip.Addr {
	for _, addr := range a {
		if addr.Is4() == other.Is4() {
			return addr
		}
	}
	return netip.Addr{}
}

// ranges holds at most one prefix of each family.
type ranges []netip.Prefix

func parseRanges(list string) (ranges, error) {
	var r ranges
	for item := range strings.SplitSeq(list, ",") {
		prefix, err := netip.ParsePrefix(item)
		if err != nil {
			return nil, err
		}
		r = append(r, prefix.Masked())
	}
	return r, nil
}

// at returns the address that lies offset places into each range.
func (r ranges) at(offset int) Addrs {
	var addrs Addrs
	for _, prefix := range r {
		raw := prefix.Addr().AsSlice()
		low := raw[len(raw)-4:]
		binary.BigEndian.PutUint32(low, binary.BigEndian.Uint32(low)+uint32(offset))
		addr, _ := netip.AddrFromSlice(raw)
		addrs = append(addrs, addr)
	}
	return addrs
}

// withLength gives each address the prefix length of its range.
func (r ranges) withLength(addrs Addrs) []netip.Prefix {
	var prefixes []netip.Prefix
	for _, prefix := range r {
		if addr := addrs.like(prefix.Addr()); addr.IsValid() {
			prefixes = append(prefixes, netip.PrefixFrom(addr, prefix.Bits()))
		}
	}
	return prefixes
}

// size is the number of addresses in the smallest range, capped at what a lab could use.
func (r ranges) size() int {
	bits := 20
	for _, prefix := range r {
		bits = min(bits, prefix.Addr().BitLen()-prefix.Bits())
	}
	return 1 << bits
}

func hostPrefix(addr netip.Addr) netip.Prefix { return netip.PrefixFrom(addr, addr.BitLen()) }

// ipField is the name of an address's family in OVN's match language.
func ipField(addr netip.Addr) string {
	if addr.Is4() {
		return "ip4"
	}
	return "ip6"
}

func (l *Lab) newMAC() net.HardwareAddr {
	return binary.BigEndian.AppendUint32([]byte{0x0a, 0}, uint32(l.nextID()))
}

func texts[T fmt.Stringer](items []T) []string {
	out := make([]string, len(items))
	for i, item := range items {
		out[i] = item.String()
	}
	return out
}

// textOrEmpty leaves a field blank where Addr.String would say "invalid IP".
func textOrEmpty(addr netip.Addr) string {
	if !addr.IsValid() {
		return ""
	}
	return addr.String()
}
