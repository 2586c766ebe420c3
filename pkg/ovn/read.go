package ovn

import (
	"iter"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

// ParseBackends reads a value of a row's vips, and skips what does not parse.
func ParseBackends(list string) []netip.AddrPort {
	var backends []netip.AddrPort
	if list != "" {
		backends = slices.Grow(backends, strings.Count(list, ",")+1)
	}
	for text := range strings.SplitSeq(list, ",") {
		if backend, err := netip.ParseAddrPort(strings.TrimSpace(text)); err == nil {
			backends = append(backends, backend)
		}
	}
	return backends
}

// PrefersLocal reports whether the row asks northd for local backends first.
func (r *Row) PrefersLocal() bool { return r.Options[optionPreferLocal] == "true" }

// IsDistributed reports whether the row asks each chassis to keep only its own backends.
func (r *Row) IsDistributed() bool { return r.Options[optionDistributed] == "true" }

// IsTemplate reports whether the row's keys and backends may refer to variables.
func (r *Row) IsTemplate() bool { return r.Options[optionTemplate] == "true" }

// MappedPort returns the logical port that the row has for a backend, or "".
func (r *Row) MappedPort(backend netip.Addr) string {
	port, _, _ := strings.Cut(r.Mappings[bracketed(backend)], ":")
	return port
}

// MarkedPort returns the port of the one node that balances a VIP, or "" if every node does.
func (r *Row) MarkedPort(vip netip.AddrPort) string { return r.ExternalIDs[keyMarker+vip.String()] }

// Uses reports whether the row refers to a template variable.
func (r *Row) Uses(variable string) bool {
	for name := range r.variables() {
		if name == variable {
			return true
		}
	}
	return false
}

// VariablesInUse returns the names of the template variables that the Plan's rows refer to.
func (p *Plan) VariablesInUse() map[string]bool {
	used := map[string]bool{}
	for _, row := range p.Rows {
		for name := range row.variables() {
			used[name] = true
		}
	}
	return used
}

// variables yields the name in each of the row's references to a template variable.
func (r *Row) variables() iter.Seq[string] {
	return func(yield func(string) bool) {
		for key, backends := range r.VIPs {
			if name, isVariable := strings.CutPrefix(backends, "^"); isVariable && !yield(name) {
				return
			}
			_, references, _ := strings.Cut(key, "^")
			for reference := range strings.SplitSeq(references, "^") {
				name := reference[:strings.IndexAny(reference+":", ": ")]
				if name != "" && !yield(name) {
					return
				}
			}
		}
	}
}

// addressOf returns the Address of one of the row's keys. It is invalid for a key that is not ours.
func (r *Row) addressOf(key string) lb.Address {
	vip, _ := KeyAddress(key)
	return lb.Address{AddrPort: vip, Protocol: r.Protocol}
}

// KeyAddress returns the VIP and port of a key of one of our rows, whatever its Shape and format version.
func KeyAddress(key string) (netip.AddrPort, bool) {
	variable, inVariable := strings.CutPrefix(key, "^")
	if !inVariable {
		literal, _, _ := strings.Cut(key, "^")
		vip, err := netip.ParseAddrPort(literal)
		return vip, err == nil
	}
	variable, rest, _ := strings.Cut(variable, ":")
	portText, _, _ := strings.Cut(rest, "^")
	ip, known := addressIn(variable)
	port, err := strconv.ParseUint(portText, 10, 16)
	return netip.AddrPortFrom(ip, uint16(port)), known && err == nil
}

// Addresses returns, sorted, what an owner's rows balance.
func Addresses(rows []*Row) []lb.Address {
	var addresses []lb.Address
	for _, row := range servingRows(rows) {
		for key := range row.VIPs {
			if vip, ok := KeyAddress(key); ok {
				addresses = append(addresses, lb.Address{AddrPort: vip, Protocol: row.Protocol})
			}
		}
	}
	slices.SortFunc(addresses, lb.Address.Compare)
	return slices.Compact(addresses)
}

// BackendIPs returns the addresses to which an owner's rows and variables send traffic.
func (p *Plan) BackendIPs() map[netip.Addr]bool {
	lists := map[string]bool{}
	for _, row := range servingRows(p.Rows) {
		for _, list := range row.VIPs {
			lists[list] = true
		}
	}
	for _, list := range p.Variables {
		lists[list] = true
	}
	ips := map[netip.Addr]bool{}
	for list := range lists {
		for _, backend := range ParseBackends(list) {
			ips[backend.Addr()] = true
		}
	}
	return ips
}
