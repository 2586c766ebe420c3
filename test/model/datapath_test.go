package model_test

import (
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/ovn"
)

type plans map[lb.Owner]ovn.Plan

// datapath is one chassis' reading of the rows.
type datapath struct {
	build    build
	chassis  string
	bindings map[string]string
	flows    map[destination][]flow
	acls     ovn.ACLs
}

// flow is one key of a row, as far as this chassis can expand it.
type flow struct {
	owner lb.Owner
	row   *ovn.Row
	// list is the key's value as it is stored, and expanded as it is here.
	key, list, expanded string
}

func newDatapath(stored plans, b build, bindings map[string]string, chassis string) datapath {
	d := datapath{build: b, chassis: chassis, bindings: bindings, flows: map[destination][]flow{}, acls: ovn.ACLs{}}
	lookups := make([]map[ovn.Variable]string, 0, len(stored))
	for _, p := range stored {
		if len(p.Variables) > 0 {
			lookups = append(lookups, p.Variables)
		}
	}
	lookup := func(name string) (string, bool) {
		for _, variables := range lookups {
			if value, defined := variables[ovn.Variable{Chassis: chassis, Name: name}]; defined {
				return value, true
			}
		}
		return "", false
	}
	for owner, p := range stored {
		maps.Copy(d.acls, p.ACLs)
		for _, row := range p.Rows {
			protocol := corev1.Protocol(strings.ToUpper(row.Protocol.String()))
			for key, list := range row.VIPs {
				vip, expanded, exists := read(row, key, list, lookup)
				if exists {
					to := destination{vip, protocol}
					d.flows[to] = append(d.flows[to], flow{owner, row, key, list, expanded})
				}
			}
		}
	}
	return d
}

// read expands one key. It does not exist on a chassis that lacks any of its variables.
func read(row *ovn.Row, key, list string, lookup func(string) (string, bool)) (vip netip.AddrPort, backends string, exists bool) {
	if row.Options["template"] != "true" {
		vip, err := netip.ParseAddrPort(key)
		return vip, list, err == nil
	}
	// northd splits at the first colon, before any variable has a value.
	host, port, _ := strings.Cut(key, ":")
	if row.Options["address-family"] == "ipv6" {
		host = "[" + host + "]"
	}
	text, exists := expand(host+":"+port, lookup)
	if !exists {
		return vip, "", false
	}
	vip, err := netip.ParseAddrPort(text)
	backends, exists = expand(list, lookup)
	return vip, backends, exists && err == nil
}

// expand replaces each caret and the longest name after it, and drops spaces, as OVN's lexer does.
func expand(text string, lookup func(string) (string, bool)) (string, bool) {
	out, rest, found := strings.Cut(text, "^")
	for found {
		end := strings.IndexFunc(rest+"^", func(r rune) bool {
			return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '_' && r != '.'
		})
		value, defined := lookup(rest[:end])
		if !defined {
			return "", false
		}
		var literal string
		literal, rest, found = strings.Cut(rest[end:], "^")
		out += value + strings.ReplaceAll(literal, " ", "")
	}
	return out, true
}

// outcome is the fate of a new connection, and whether the client's next one would share it.
type outcome struct {
	verdict verdict
	sticky  bool
	// guarded means that an ACL drops the sources that no other lets pass.
	guarded bool
}

// connect follows a connection from a switch of the default VPC.
// What OVN would mishandle comes back as a verdict that the oracle never gives.
func (d datapath) connect(from string, to destination) outcome {
	out := d.choose(from, to)
	for acl, switches := range d.acls {
		isForIP := strings.Contains(acl.Match, ".dst == "+to.addr.Addr().String()+" ") && acl.Action == "drop"
		ports := regexp.MustCompile(strings.ToLower(string(to.protocol)) + `\.dst == \{(\d+,)*` + fmt.Sprint(to.addr.Port()) + `[,}]`)
		out.guarded = out.guarded || isForIP && ports.MatchString(acl.Match) && slices.Contains(switches, from) && out.verdict != untouched
	}
	return out
}

func (d datapath) choose(from string, to destination) outcome {
	var marked, forwarding, dropping []flow
	for _, f := range d.flows[to] {
		switch {
		case f.row.Group != "ovnlb_"+defaultVPC && f.row.Switch != from && !slices.Contains(f.row.Switches, from):
		case f.row.Options["distributed"] == "true" && len(f.row.Mappings) == 0 && d.build == newest:
			dropping = append(dropping, f)
		// ovn-controller cannot parse the flow of such a list.
		case strings.HasPrefix(f.list, ","):
		case f.marker() != "" && d.build.prefersLocal() && d.build != markless:
			marked = append(marked, f)
		case f.list == "" && f.row.Options["reject"] != "true":
			dropping = append(dropping, f)
		default:
			forwarding = append(forwarding, f)
		}
	}
	switch {
	case len(marked) > 1 || len(forwarding) > 1:
		return outcome{verdict: "two flows match"}
	// The marker's flows outrank all others, and every node but the marked one passes the VIP by.
	case len(marked) == 1 && d.bindings[marked[0].marker()] != d.chassis:
		return outcome{verdict: untouched}
	case len(marked) == 1:
		return d.balance(marked[0], to)
	// Of two flows with one match, ovn-controller takes the one that does not drop.
	case len(forwarding) == 1:
		return d.balance(forwarding[0], to)
	case len(dropping) > 0:
		return outcome{verdict: dropped}
	}
	return outcome{verdict: untouched}
}

func (f flow) marker() string { return f.row.ExternalIDs["kube-ovn.io/local-external-vip/"+f.key] }

func (d datapath) balance(f flow, to destination) outcome {
	options := f.row.Options
	switch {
	case f.list == "":
		return outcome{verdict: rejected}
	case f.expanded == "":
		return outcome{verdict: "passes untranslated"}
	case f.row.HasChecks:
		return outcome{verdict: "has a health check, which can crash northd"}
	}
	backends := strings.Split(f.expanded, ",")
	local := where(backends, func(backend string) bool {
		port, _, _ := strings.Cut(f.row.Mappings[backend[:strings.LastIndex(backend, ":")]], ":")
		return port != "" && d.bindings[port] == d.chassis
	})
	switch {
	// A template has no local flows, and affinity flows outrank them.
	case options["template"] == "true" || options["affinity_timeout"] != "":
	case options["distributed"] == "true" && d.build == newest:
		if len(local) == 0 {
			return outcome{verdict: dropped}
		}
		backends = local
	case options["prefer_local_backend"] == "true" && d.build.prefersLocal():
		if d.build == garbling && to.addr.Addr().Is6() {
			return outcome{verdict: "garbled"}
		}
		if len(local) > 0 {
			backends = local
		}
	}
	if len(f.row.SelectionFields) > 0 {
		// Under a hash, a backend can have several slots.
		backends = slices.Compact(slices.Sorted(slices.Values(backends)))
	}
	return outcome{verdict: anyOf(backends), sticky: sticks(f.row, to.addr.Addr())}
}

func sticks(row *ovn.Row, vip netip.Addr) bool {
	if slices.Contains(row.SelectionFields, "tp_src") {
		return false
	}
	if vip.Is6() {
		return slices.Contains(row.SelectionFields, "ipv6_src")
	}
	return slices.Contains(row.SelectionFields, "ip_src")
}

// lists reports whether an owner's rows or variables name a backend's address.
func lists(p ovn.Plan, ip string) bool {
	has := func(list string) bool {
		return strings.Contains(","+list, ","+ip+":") || strings.Contains(list, "["+ip+"]")
	}
	for _, row := range p.Rows {
		for _, list := range row.VIPs {
			if has(list) {
				return true
			}
		}
	}
	for _, list := range p.Variables {
		if has(list) {
			return true
		}
	}
	return false
}
