// Package conntrack finds the stale UDP conntrack entries, which keep a client from reaching a
// current backend. It compares them with what ovn-controller has programmed on the node, so it is
// right for every rendering and VPC, and never acts before OVN has applied a change. It is pure.
package conntrack

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// Route identifies the conntrack entries that have the same zone, destination and backend.
type Route struct {
	Zone uint16
	// To is where the clients send, and Backend where that is delivered. They are equal without a translation.
	To, Backend netip.AddrPort
}

// fewClients is how many entries of a Route are flushed one by one. More are
// flushed with one command, for which ovs-vswitchd scans the whole conntrack table.
const fewClients = 8

// maxRoutes bounds the memory of a Table, at about 10 MiB.
const maxRoutes = 50_000

// Table is the UDP entries of a node, by Route.
type Table struct {
	// Wanted says which destinations are of interest. If it is nil, all are.
	Wanted map[netip.Addr]bool
	// Overflowed means that some Routes were left out.
	Overflowed bool
	// clients holds at most fewClients+1 for each Route, which is enough to choose how to flush it.
	clients map[Route][]netip.AddrPort
}

// Add parses one line of "dpctl/dump-conntrack". It ignores any that is not a UDP entry in one of OVN's zones.
func (t *Table) Add(line string) {
	route, client, ok := parseEntry(line)
	if !ok || t.Wanted != nil && !t.Wanted[route.To.Addr()] {
		return
	}
	if t.clients == nil {
		t.clients = map[Route][]netip.AddrPort{}
	}
	switch known := t.clients[route]; {
	case known == nil && len(t.clients) >= maxRoutes:
		t.Overflowed = true
	case len(known) <= fewClients:
		t.clients[route] = append(known, client)
	}
}

// parseEntry reads a line of the form udp,orig=(src=A,dst=B,sport=1,dport=2),reply=(...),zone=3.
func parseEntry(line string) (route Route, client netip.AddrPort, ok bool) {
	rest, isUDP := strings.CutPrefix(line, "udp,orig=(")
	if !isUDP {
		return Route{}, netip.AddrPort{}, false
	}
	original, rest, _ := strings.Cut(rest, "),reply=(")
	reply, rest, _ := strings.Cut(rest, ")")
	route = Route{Zone: uint16(number(rest, "zone")), To: endpoint(original, "dst", "dport"), Backend: endpoint(reply, "src", "sport")}
	client = endpoint(original, "src", "sport")
	return route, client, route.Zone != 0 && route.To.IsValid() && route.Backend.IsValid() && client.IsValid()
}

func endpoint(tuple, ipKey, portKey string) netip.AddrPort {
	ip, _ := netip.ParseAddr(field(tuple, ipKey)) // A failure gives an invalid address, which the caller checks.
	return netip.AddrPortFrom(ip.WithZone(""), uint16(number(tuple, portKey)))
}

func isSeparator(r rune) bool { return r == ',' || r == ' ' }

// field returns the value of key in a list of key=value, or "".
func field(list, key string) string {
	for item := range strings.FieldsFuncSeq(list, isSeparator) {
		if name, value, _ := strings.Cut(item, "="); name == key {
			return value
		}
	}
	return ""
}

// number returns zero for a field that is missing or is no number.
func number(list, key string) uint64 {
	value, _ := strconv.ParseUint(field(list, key), 0, 64)
	return value
}

// Destinations returns, sorted, the IPs to which the entries go.
func (t *Table) Destinations() []netip.Addr {
	var ips []netip.Addr
	for route := range t.clients {
		ips = append(ips, route.To.Addr())
	}
	slices.SortFunc(ips, netip.Addr.Compare)
	return slices.Compact(ips)
}

// FlushArguments returns the arguments of each "dpctl/flush-conntrack" that it takes to delete a Route's entries.
func (t *Table) FlushArguments(route Route) [][]string {
	zone := fmt.Sprint("zone=", route.Zone)
	original := "ct_nw_proto=17," + tuple("dst", route.To)
	if len(t.clients[route]) > fewClients {
		return [][]string{{zone, original, tuple("src", route.Backend)}}
	}
	var commands [][]string
	for _, client := range t.clients[route] {
		commands = append(commands, []string{zone, original + "," + tuple("src", client)})
	}
	return commands
}

func tuple(side string, at netip.AddrPort) string {
	family := "nw"
	if at.Addr().Is6() {
		family = "ipv6"
	}
	return fmt.Sprintf("ct_%s_%s=%s,ct_tp_%[2]s=%[4]d", family, side, at.Addr(), at.Port())
}
