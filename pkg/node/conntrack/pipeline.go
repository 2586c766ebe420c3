package conntrack

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Matches that select flows of the integration bridge.
const (
	// NewConnections selects the flows that choose a backend.
	NewConnections = "ct_state=+new+trk"
	// Ingress selects the flows that give each port its conntrack zone and its logical switch.
	Ingress = "table=0"
	// Outputs selects the flows that match an output port, some of which give a router its conntrack zone.
	// It names no table, since OVN renumbers those.
	Outputs = "reg15=0/0x80000000"
)

// Pipeline holds the flows and groups of the integration bridge that show which entries of a Table are stale.
// It parses ovs-ofctl's OpenFlow 1.5 output. Call AddIngress, AddFlow, Routers, AddOutput, Groups and AddGroup, in that order.
type Pipeline struct {
	table *Table
	// datapaths holds the logical switch of each port's zone, and the logical router of each DNAT zone.
	datapaths map[uint16]uint64
	routers   map[uint64]bool
	// destinations holds the addresses that the entries go to.
	destinations map[netip.AddrPort]bool
	choices      map[place][]choice
	backends     map[uint32]map[netip.AddrPort]bool
}

// place is a UDP address on one logical switch or router.
type place struct {
	datapath uint64
	to       netip.AddrPort
}

// choice is a flow for new connections to a place.
type choice struct {
	table, priority uint64
	// group holds the backends, if it is not zero.
	group uint32
	// none is set if the flow is known to choose no backend.
	none bool
}

// NewPipeline returns an empty Pipeline for a Table, which must not change afterwards.
func NewPipeline(table *Table) *Pipeline {
	p := &Pipeline{
		table: table, datapaths: map[uint16]uint64{}, routers: map[uint64]bool{}, destinations: map[netip.AddrPort]bool{},
		choices: map[place][]choice{}, backends: map[uint32]map[netip.AddrPort]bool{},
	}
	for route := range table.clients {
		p.destinations[route.To] = true
	}
	return p
}

var (
	portZoneAction   = regexp.MustCompile(`set_field:(0x[0-9a-f]+)(?:/0xffff)?->reg13\b`)
	routerZoneAction = regexp.MustCompile(`set_field:(0x[0-9a-f]+)(?:/0xffff)?->reg11\b`)
	datapathAction   = regexp.MustCompile(`set_field:(0x[0-9a-f]+)->metadata\b`)
	groupAction      = regexp.MustCompile(`\bgroup:(\d+)`)
	// inertAction is one that drops, refuses, sets a register, or tracks a connection without translating it.
	inertAction = regexp.MustCompile(`(?:drop|set_field:[^,]+->x{0,2}reg\d+|controller\([^()]*\)|ct\(table=\d+,zone=[^,()]+,nat\))(?:,|$)`)
)

func captured(pattern *regexp.Regexp, text string) uint64 {
	match := pattern.FindStringSubmatch(text)
	if match == nil {
		return 0
	}
	value, _ := strconv.ParseUint(match[1], 0, 64) // The patterns match only numbers.
	return value
}

// AddIngress parses one of the Ingress flows.
func (p *Pipeline) AddIngress(line string) {
	if zone := captured(portZoneAction, line); zone != 0 {
		p.datapaths[uint16(zone)] = captured(datapathAction, line)
	}
}

// AddFlow parses one of the NewConnections flows.
func (p *Pipeline) AddFlow(line string) {
	match, actions, _ := strings.Cut(line, " actions=")
	at, ok := parsePlace(match)
	if !ok || !p.destinations[at.to] {
		return
	}
	table := number(match, "table")
	p.choices[at] = append(p.choices[at], choice{
		table: table, priority: number(match, "priority"), group: uint32(captured(groupAction, actions)), none: choosesNone(table, actions),
	})
	// Only a router's flows leave related packets out.
	if strings.Contains(field(match, "ct_state"), "-rel") {
		p.routers[at.datapath] = true
	}
}

// choosesNone reports whether a flow's actions drop new connections, refuse them, or pass them to the next stage as they are.
func choosesNone(table uint64, actions string) bool {
	rest := inertAction.ReplaceAllString(actions, "")
	return rest == "" || rest == fmt.Sprintf("resubmit(,%d)", table+1)
}

// Routers returns, sorted, a match for the Outputs of each router that balances one of the destinations.
func (p *Pipeline) Routers() []string {
	var matches []string
	for _, router := range slices.Sorted(maps.Keys(p.routers)) {
		matches = append(matches, fmt.Sprintf("%s,metadata=%#x", Outputs, router))
	}
	return matches
}

// AddOutput parses one of the Outputs flows.
func (p *Pipeline) AddOutput(line string) {
	match, actions, _ := strings.Cut(line, " actions=")
	router, zone := number(match, "metadata"), captured(routerZoneAction, actions)
	// A flow that passes the packet to another datapath loads the zones of that one.
	if p.routers[router] && zone != 0 && !datapathAction.MatchString(actions) {
		p.datapaths[uint16(zone)] = router
	}
}

func (p *Pipeline) placeOf(route Route) place { return place{p.datapaths[route.Zone], route.To} }

// Changed returns the VIP in a line of "ovs-ofctl monitor", if the flow may affect how a UDP address is balanced.
func Changed(line string) (netip.Addr, bool) {
	match, _, _ := strings.Cut(line, " actions=")
	at, ok := parsePlace(match)
	return at.to.Addr(), ok
}

// parsePlace accepts only a match for all new connections to one UDP address. So it
// ignores affinity flows, which also match a backend, and flows of any unknown form.
func parsePlace(match string) (place, bool) {
	var at place
	var ip netip.Addr
	var protocol, port uint64
	for item := range strings.FieldsFuncSeq(match, isSeparator) {
		switch key, value, _ := strings.Cut(item, "="); key {
		case "metadata":
			at.datapath = number(item, key)
		case "nw_dst", "ipv6_dst":
			ip, _ = netip.ParseAddr(value) // A prefix does not parse, and is not a VIP.
		case "udp", "udp6":
			protocol = udp
		case "tp_dst":
			port = number(item, key)
		case "reg1":
			// From OVN 26.03 on, this register holds the protocol and then the port.
			both, _ := strconv.ParseUint(strings.TrimSuffix(value, "/0xffffff"), 0, 24)
			protocol, port = both>>16, both&0xffff
		case "ip", "ipv6", "ct_state", "table", "priority", "cookie", "event", "reason":
		case "duration", "n_packets", "n_bytes", "idle_age", "hard_age", "reset_counts":
		default:
			return place{}, false
		}
	}
	at.to = netip.AddrPortFrom(ip, uint16(port))
	return at, protocol == udp && port != 0 && ip.IsValid() && at.datapath != 0
}

const udp = 17

// balancer returns the flow that a new connection to a place hits in the load balancer's table.
func (p *Pipeline) balancer(at place) (choice, bool) {
	choices := p.choices[at]
	if len(choices) == 0 {
		return choice{}, false
	}
	// An ACL can have the same match, in another table.
	balancing := slices.IndexFunc(choices, func(c choice) bool { return c.group != 0 })
	if balancing < 0 {
		balancing = slices.IndexFunc(choices, func(c choice) bool { return !c.none })
	}
	if balancing >= 0 {
		table := choices[balancing].table
		choices = slices.DeleteFunc(slices.Clone(choices), func(c choice) bool { return c.table != table })
	}
	return slices.MaxFunc(choices, func(a, b choice) int { return cmp.Compare(a.priority, b.priority) }), true
}

// Groups returns, sorted, the numbers of the groups that hold the places' backends.
func (p *Pipeline) Groups() []uint32 {
	var groups []uint32
	for route := range p.table.clients {
		if c, _ := p.balancer(p.placeOf(route)); c.group != 0 {
			groups = append(groups, c.group)
		}
	}
	slices.Sort(groups)
	return slices.Compact(groups)
}

// AddGroup takes the address that each bucket of one of the Groups translates to, or zero.
func (p *Pipeline) AddGroup(group uint32, backends []netip.AddrPort) {
	for _, backend := range backends {
		if !backend.IsValid() {
			continue
		}
		if p.backends[group] == nil {
			p.backends[group] = map[netip.AddrPort]bool{}
		}
		p.backends[group][backend] = true
	}
}

// Stale returns the Routes whose backend a new connection would not get. If that is uncertain, a Route is not stale.
func (p *Pipeline) Stale() []Route {
	var stale []Route
	for route := range p.table.clients {
		if p.isStale(route) {
			stale = append(stale, route)
		}
	}
	return stale
}

func (p *Pipeline) isStale(route Route) bool {
	c, balanced := p.balancer(p.placeOf(route))
	switch {
	case !balanced:
		return false
	case c.none:
		return route.Backend != route.To
	}
	// The backends are unknown if the flow has no group, or that was deleted after the flows were read.
	backends := p.backends[c.group]
	return backends != nil && !backends[route.Backend]
}
