package explain

import (
	"net/netip"
	"strconv"
	"strings"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/ovn"
)

// variables are the sets of template variables that a chassis has: an owner's own, and those of others.
type variables []map[ovn.Variable]string

func (sets variables) lookup(chassis, name string) (string, bool) {
	for _, set := range sets {
		if value, found := set[ovn.Variable{Chassis: chassis, Name: name}]; found {
			return value, true
		}
	}
	return "", false
}

// expand replaces each ^name and drops spaces, as ovn-controller does. It fails on a chassis that lacks one of the variables.
func (sets variables) expand(chassis, text string) (string, bool) {
	expanded, rest, more := strings.Cut(text, "^")
	for more {
		var part string
		part, rest, more = strings.Cut(rest, "^")
		literal := strings.TrimLeftFunc(part, inName)
		value, found := sets.lookup(chassis, strings.TrimSuffix(part, literal))
		if !found {
			return "", false
		}
		expanded += value + strings.ReplaceAll(literal, " ", "")
	}
	return expanded, true
}

func inName(r rune) bool {
	return r == '_' || r == '.' || '0' <= r && r <= '9' || 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z'
}

// vipOn returns what a key of a template row matches on a chassis. northd splits the key
// at its first colon, before anything is expanded, and matches only the row's family.
func (sets variables) vipOn(chassis string, row *ovn.Row, key string) (netip.AddrPort, bool) {
	host, port, _ := strings.Cut(key, ":")
	port, portFound := sets.expand(chassis, port)
	host, hostFound := sets.expand(chassis, host)
	if !portFound || !hostFound {
		return netip.AddrPort{}, false
	}
	ip, ipErr := netip.ParseAddr(host)
	number, portErr := strconv.ParseUint(port, 10, 16)
	isIPv6 := row.Options["address-family"] == string(ovn.IPv6)
	return netip.AddrPortFrom(ip, uint16(number)), ipErr == nil && portErr == nil && ip.Is6() == isIPv6
}

// templateEntries have no flow on a chassis that lacks a variable of their key or of their backends.
func templateEntries(row *ovn.Row, sets variables, vip netip.AddrPort) []entry {
	var entries []entry
	// Many nodes share a list, which may be long.
	flows := map[string]flow{}
	for key, list := range row.VIPs {
		if !mayMatch(key, vip) {
			continue
		}
		entries = append(entries, func(node lb.Node) flow {
			if matched, found := sets.vipOn(node.ChassisID, row, key); !found || matched != vip {
				return flow{}
			}
			backends, found := sets.expand(node.ChassisID, list)
			if !found {
				return flow{}
			}
			if _, parsed := flows[backends]; !parsed {
				flows[backends] = flowOf(row, backends)
			}
			return flows[backends]
		})
	}
	return entries
}

// mayMatch rules a key out by the literal text that its port begins with, which saves expanding it for every node.
func mayMatch(key string, vip netip.AddrPort) bool {
	_, port, _ := strings.Cut(key, ":")
	literal, _, _ := strings.Cut(port, "^")
	return strings.HasPrefix(strconv.Itoa(int(vip.Port())), literal)
}
