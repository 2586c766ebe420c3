package ovn

import (
	"maps"
	"net/netip"
	"slices"
	"strconv"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

// A keyed row is a template whose backends are literal. Each of its keys is the VIP and port, followed by empty
// variables that exist only on the chassis that the list is for. Other chassis cannot expand the key, and so have no
// flow for it. Those variables depend only on the nodes, so an endpoint change rewrites only the row, which northd
// handles without a recompute.

// Past either of these, a Frontend's keys cost more than they save, since every chassis parses all of them.
const (
	// MaxKeysPerFrontend is never exceeded in a cluster of that many nodes or fewer.
	MaxKeysPerFrontend = 128
	// MaxRepeatedBackends counts the backends in the second and later copies of a list.
	MaxRepeatedBackends = 10_000
)

// These bound the keyed rows of one owner, which northd must take in one piece. Each key costs it two logical flows.
const (
	MaxKeysPerOwner     = 5_000
	MaxBackendsPerOwner = 100_000
)

// key is one entry of a template row.
type key struct {
	// suffix follows the VIP's port.
	suffix string
	// Either backends is set, or variable names the variable that holds them.
	backends []netip.AddrPort
	variable string
}

// division groups a cluster's chassis by the backends that they should get.
type division struct {
	// zones has one entry, with no variable, where zones do not matter.
	zones []zone
	// drops means that a chassis without a list of its own drops the traffic.
	drops bool
}

// zone is a set of chassis that share a list of backends, apart from the exceptions.
type zone struct {
	// suffix narrows a key to the zone.
	suffix   string
	backends []netip.AddrPort
	// all includes exceptions, and both are in the Topology's order.
	all, exceptions []lb.Chassis
}

func (p *planner) divide(f *frontend) division {
	shared, verdict := f.selector.For(lb.Node{})
	d := division{drops: verdict == lb.Drop}
	byZone := f.selector.DependsOnZone()
	position := map[string]int{}
	if byZone {
		for _, name := range slices.Sorted(maps.Keys(p.Topology.Zones)) {
			backends, _ := f.selector.For(lb.Node{Zone: name})
			variable := markerVariable(letterZone, name)
			position[name] = len(d.zones)
			d.zones = append(d.zones, zone{suffix: "^" + variable, backends: f.sharedList(variable, backends), all: p.Topology.Zones[name]})
		}
	} else {
		d.zones = []zone{{backends: f.sharedList("", shared), all: p.Topology.All}}
	}
	for _, chassis := range p.candidates(f) {
		z := &d.zones[position[chassis.Zone]]
		own, _ := f.selector.For(chassis.Node)
		// Under a hash, a node keeps its own list even while that has the same backends, since its slots differ.
		if f.slots != nil || !sameBackends(own, z.backends) {
			z.exceptions = append(z.exceptions, chassis)
		}
	}
	return d
}

// candidates returns the chassis whose backends may differ from their zone's, in the Topology's order.
func (p *planner) candidates(f *frontend) []lb.Chassis {
	nodes := f.selector.Distinct()
	found := make([]lb.Chassis, 0, len(nodes))
	for _, node := range nodes {
		if chassis, hasChassis := p.Topology.OfNode(node); hasChassis {
			found = append(found, chassis)
		}
	}
	slices.SortFunc(found, lb.Chassis.Compare)
	return found
}

// agreed returns the backends that every chassis should get, if they are the same.
func (d *division) agreed(f *frontend) ([]netip.AddrPort, bool) {
	backends, _ := f.selector.For(lb.Node{})
	for i, z := range d.zones {
		if len(z.exceptions) > 0 || i > 0 && !sameBackends(z.backends, backends) {
			return nil, false
		}
		backends = z.backends
	}
	return backends, true
}

// serveByKeys renders any locality on any OVN.
func (p *planner) serveByKeys(f *frontend) {
	d := p.divide(f)
	if backends, agreed := d.agreed(f); agreed {
		f.choice.Rendering, f.choice.Why = RenderPlain, WhyAgreed
		if d.drops {
			p.row(f, ShapeDrop).VIPs[f.vip()] = ""
		} else {
			p.servePlainly(f, backends)
		}
		return
	}
	// Each exception takes a key, so with many of them there is no need to build the keys to judge them.
	var keys []key
	exceptions := d.countExceptions()
	if exceptions <= MaxKeysPerFrontend {
		keys = d.literalKeys(f)
	}
	// With no exception, variables would save no key.
	if exceptions > MaxKeysPerFrontend || exceptions > 0 && !p.worthKeying(keys) {
		f.choice.Rendering, f.choice.Why = RenderLists, WhyWide
		keys = p.listKeys(f, &d)
	}
	p.addKeys(f, keys)
	if d.drops {
		// Of two flows with one match, ovn-controller takes the one that does not drop.
		p.row(f, ShapeDrop).VIPs[f.vip()] = ""
	}
}

// countExceptions returns how many chassis differ from their zone.
func (d *division) countExceptions() int {
	count := 0
	for _, z := range d.zones {
		count += len(z.exceptions)
	}
	return count
}

func (d *division) literalKeys(f *frontend) []key {
	var keys []key
	for _, z := range d.zones {
		keys = append(keys, ownKeys(f, z.exceptions)...)
		if len(z.backends) == 0 {
			continue
		}
		for _, suffix := range cover(z.all, z.exceptions) {
			keys = append(keys, key{suffix: z.suffix + suffix, backends: z.backends})
		}
	}
	return keys
}

// ownKeys returns a key for each of nodes that has backends to forward to.
func ownKeys(f *frontend, nodes []lb.Chassis) []key {
	var keys []key
	for _, chassis := range nodes {
		if backends, verdict := f.selector.For(chassis.Node); verdict == lb.Forward {
			keys = append(keys, key{suffix: "^" + markerVariable(letterNode, chassis.Name), backends: f.listOf(chassis, backends)})
		}
	}
	return keys
}

func (p *planner) worthKeying(keys []key) bool {
	if len(keys) > MaxKeysPerFrontend {
		return false
	}
	repeated := 0
	seen := map[*netip.AddrPort]bool{}
	for _, k := range keys {
		if seen[&k.backends[0]] {
			repeated += len(k.backends)
		}
		seen[&k.backends[0]] = true
	}
	return repeated <= MaxRepeatedBackends && p.affordable(keys)
}

// affordable reports whether keys stay within one Frontend's share of the owner's budget.
func (p *planner) affordable(keys []key) bool {
	entries := 0
	for _, k := range keys {
		entries += len(k.backends)
	}
	return len(keys)*len(p.Frontends) <= MaxKeysPerOwner && entries*len(p.Frontends) <= MaxBackendsPerOwner
}

func (p *planner) addKeys(f *frontend, keys []key) {
	vip := f.vip()
	if ip := f.Address.Addr(); ip.Is6() {
		vip = spellIPv6(ip) + ":" + strconv.Itoa(int(f.Address.Port()))
	}
	if f.choice.Rendering == RenderLists {
		p.noteVariable(f.Address, frontendVariable(p.Owner, f.Address, roleBackends))
	}

	joined := map[*netip.AddrPort]string{}
	for _, k := range keys {
		if k.variable != "" {
			p.row(f, ShapeLists).VIPs[vip+k.suffix] = "^" + k.variable
			continue
		}
		if joined[&k.backends[0]] == "" {
			joined[&k.backends[0]] = join(k.backends)
		}
		p.row(f, ShapeKeyed).VIPs[vip+k.suffix] = joined[&k.backends[0]]
	}
}

// noteVariable records one of the owner's own variables that an address's keys use.
func (p *planner) noteVariable(address lb.Address, variable string) {
	if p.variablesOf == nil {
		p.variablesOf = map[lb.Address][]string{}
	}
	p.variablesOf[address] = append(p.variablesOf[address], variable)
}

func (p *planner) setVariable(chassis lb.Chassis, name, value string) {
	if p.out.Variables == nil {
		p.out.Variables = make(map[Variable]string, len(p.Topology.All))
	}
	p.out.Variables[Variable{chassis.ChassisID, name}] = value
}
