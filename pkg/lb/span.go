package lb

import (
	"net/netip"
	"strings"
)

// Span is an inclusive range of addresses of one family.
type Span struct{ First, Last netip.Addr }

// String is the form that a Subnet's excludeIps takes.
func (s Span) String() string {
	if s.First == s.Last {
		return s.First.String()
	}
	return s.First.String() + ".." + s.Last.String()
}

// Contains reports whether an address is in the Span.
func (s Span) Contains(ip netip.Addr) bool { return !ip.Less(s.First) && !s.Last.Less(ip) }

// SpanOf returns all the addresses of a prefix.
func SpanOf(prefix netip.Prefix) Span {
	last := prefix.Addr().AsSlice()
	for bit := prefix.Bits(); bit < 8*len(last); bit++ {
		last[bit/8] |= 0x80 >> (bit % 8)
	}
	end, _ := netip.AddrFromSlice(last)
	return Span{prefix.Addr(), end}
}

// ParseSpan reads a CIDR, an address, or two addresses with a separator between them.
func ParseSpan(text, separator string) (Span, bool) {
	if prefix, err := ParseRange(text); err == nil {
		return SpanOf(prefix), true
	}
	from, to, isRange := strings.Cut(text, separator)
	if !isRange {
		to = from
	}
	first, firstErr := netip.ParseAddr(strings.TrimSpace(from))
	last, lastErr := netip.ParseAddr(strings.TrimSpace(to))
	return Span{first, last}, firstErr == nil && lastErr == nil && first.Is4() == last.Is4() && !last.Less(first)
}
