package conntrack

import (
	"cmp"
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
)

// Pipeline holds the flows and groups of the integration bridge that show which entries of a Table are stale.
// It parses ovs-ofctl's OpenFlow 1.5 output. Call AddIngress, AddFlow, Groups and AddGroup, in that order.
type Pipeline struct {
	table *Table
	// switches holds the logical switch of each port's zone.
	switches map[uint16]uint64
	// choices has a key for each place that an entry goes to.
	choices  map[place][]choice
	backends map[uint64]map[netip.AddrPort]bool
}

// place is a UDP address on one logical switch.
type place struct {
	datapath uint64
	to       netip.AddrPort
}

// choice is a flow for new connections to a place.
type choice struct {
	table, priority uint64
	// group is zero if the flow chooses no backend.
	group uint64
}

// NewPipeline returns an empty Pipeline for a Table, which must not change afterwards.
func NewPipeline(table *Table) *Pipeline {
	return &Pipeline{table: table, switches: map[uint16]uint64{}, backends: map[uint64]map[netip.AddrPort]bool{}}
}

var (
	zoneAction   = regexp.MustCompile(`set_field:(0x[0-9a-f]+)(?:/0xffff)?->reg13\b`)
	switchAction = regexp.MustCompile(`set_field:(0x[0-9a-f]+)->metadata\b`)
	groupAction  = regexp.MustCompile(`\bgroup:(\d+)`)
	natAction    = regexp.MustCompile(`nat\(dst=([^),]+)`)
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
	if zone := captured(zoneAction, line); zone != 0 {
		p.switches[uint16(zone)] = captured(switchAction, line)
	}
}

// AddFlow parses one of the NewConnections flows.
func (p *Pipeline) AddFlow(line string) {
	if p.choices == nil {
		p.choices = map[place][]choice{}
		for route := range p.table.clients {
			p.choices[p.placeOf(route)] = nil
		}
	}
	match, actions, _ := strings.Cut(line, " actions=")
	at, ok := parsePlace(match)
	if known, wanted := p.choices[at]; ok && wanted {
		p.choices[at] = append(known, choice{number(match, "table"), number(match, "priority"), captured(groupAction, actions)})
	}
}

func (p *Pipeline) placeOf(route Route) place { return place{p.switches[route.Zone], route.To} }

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
	if balancing := slices.IndexFunc(choices, func(c choice) bool { return c.group != 0 }); balancing >= 0 {
		table := choices[balancing].table
		choices = slices.DeleteFunc(slices.Clone(choices), func(c choice) bool { return c.table != table })
	}
	return slices.MaxFunc(choices, func(a, b choice) int { return cmp.Compare(a.priority, b.priority) }), true
}

// Groups returns, sorted, the numbers of the groups that hold the places' backends.
func (p *Pipeline) Groups() []uint64 {
	var groups []uint64
	for at := range p.choices {
		if c, _ := p.balancer(at); c.group != 0 {
			groups = append(groups, c.group)
			p.backends[c.group] = nil
		}
	}
	slices.Sort(groups)
	return slices.Compact(groups)
}

// AddGroup parses one line of "ovs-ofctl dump-groups".
func (p *Pipeline) AddGroup(line string) {
	group := number(line, "group_id")
	if _, wanted := p.backends[group]; !wanted {
		return
	}
	for _, match := range natAction.FindAllStringSubmatch(line, -1) {
		backend, err := netip.ParseAddrPort(match[1])
		if err != nil {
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
	case c.group == 0:
		// New connections are dropped, refused or passed on as they are.
		return route.Backend != route.To
	}
	// The backends are unknown if the group was deleted after the flows were read, or is too large to print.
	backends := p.backends[c.group]
	return backends != nil && !backends[route.Backend]
}
