package plan

import (
	"net/netip"
	"strings"
)

// ParseBackends reads a value of a row's vips, and skips what does not parse.
func ParseBackends(list string) []netip.AddrPort {
	var backends []netip.AddrPort
	for text := range strings.SplitSeq(list, ",") {
		if backend, err := netip.ParseAddrPort(strings.TrimSpace(text)); err == nil {
			backends = append(backends, backend)
		}
	}
	return backends
}

// PrefersLocal reports whether the row asks northd for local backends first.
func (r *Row) PrefersLocal() bool { return r.Options["prefer_local_backend"] == "true" }

// MappedPort returns the logical port that the row has for a backend, or "".
func (r *Row) MappedPort(backend netip.Addr) string {
	port, _, _ := strings.Cut(r.Mappings[bracketed(backend)], ":")
	return port
}

// MarkedPort returns the port of the one node that balances a VIP, or "" if every node does.
func (r *Row) MarkedPort(vip netip.AddrPort) string { return r.ExternalIDs[keyMarker+vip.String()] }

// Uses reports whether the row refers to a template variable.
func (r *Row) Uses(variable string) bool {
	for vip, backends := range r.VIPs {
		if backends == "^"+variable || strings.HasPrefix(vip, "^"+variable+":") {
			return true
		}
	}
	return false
}
