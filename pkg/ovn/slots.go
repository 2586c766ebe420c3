package ovn

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

// Open vSwitch hashes a client to a position in a list, not to a backend. So where affinity rests on the hash, a list
// is a row of slots that keep their places: a backend that leaves gives its slots to the others, and no other slot changes.

// minSlots is how many slots a few backends share, so that those of one that leaves can be shared out evenly.
const minSlots = 24

// slotter puts the lists of one Frontend in the order of their stored slots. A nil slotter leaves lists as they are.
type slotter struct {
	stored *Plan
	// lists holds the stored literal lists, by the variable of the node or the zone that they are for, or else by "".
	lists map[string]string
	// variable names the variable that may hold a node's list.
	variable string
	least    int
}

// newSlotter returns nil unless the owner's affinity rests on the hash.
func (p *planner) newSlotter(address lb.Address) *slotter {
	if !p.hashesClients() {
		return nil
	}
	if p.storedLists == nil {
		p.storedLists = listsByAddress(p.before.Rows)
	}
	return &slotter{
		stored: p.before, lists: p.storedLists[address], variable: frontendVariable(p.Owner, address, roleBackends),
		least: min(minSlots, lb.MaxAffinityEntries/len(p.Frontends)),
	}
}

func listsByAddress(rows []*Row) map[lb.Address]map[string]string {
	lists := map[lb.Address]map[string]string{}
	for _, row := range servingRows(rows) {
		if row.Options["reject"] == "" {
			continue // The row chooses no backend.
		}
		for key, list := range row.VIPs {
			address := row.addressOf(key)
			if lists[address] == nil {
				lists[address] = map[string]string{}
			}
			if !strings.HasPrefix(list, "^") {
				lists[address][audienceOf(key)] = list
			}
		}
	}
	return lists
}

// audienceOf returns the variable that narrows a key to one node, or else to one zone, or else "".
func audienceOf(key string) string {
	audience := ""
	for name := range strings.SplitSeq(key, "^") {
		switch {
		case strings.HasPrefix(name, variablePrefix+letterNode):
			return name
		case strings.HasPrefix(name, variablePrefix+letterZone):
			audience = name
		}
	}
	return audience
}

// ofNode orders the list that a chassis has for itself.
func (s *slotter) ofNode(chassis lb.Chassis, backends []netip.AddrPort) []netip.AddrPort {
	if s == nil {
		return backends
	}
	stored := cmp.Or(s.lists[markerVariable(letterNode, chassis.Name)], s.stored.Variables[Variable{chassis.ChassisID, s.variable}])
	return assignSlots(ParseBackends(stored), backends, s.least)
}

// shared orders the list of a zone, given by its variable, or that of all nodes for "".
func (s *slotter) shared(zone string, backends []netip.AddrPort) []netip.AddrPort {
	if s == nil {
		return backends
	}
	return assignSlots(ParseBackends(cmp.Or(s.lists[zone], s.lists[""])), backends, s.least)
}

// assignSlots gives each of backends an equal share of the slots, to within one, and changes as few of before as it can.
func assignSlots(before, backends []netip.AddrPort, least int) []netip.AddrPort {
	if len(backends) <= 1 {
		return backends
	}
	counts := make(map[netip.AddrPort]int, len(backends))
	for _, backend := range backends {
		counts[backend] = 0
	}
	slots := resizeSlots(before, counts, least)
	share, spare := len(slots)/len(backends), len(slots)%len(backends)
	take := func(backend netip.AddrPort) bool {
		count, wanted := counts[backend]
		if !wanted || count > share || count == share && spare == 0 {
			return false
		}
		if count == share {
			spare--
		}
		counts[backend]++
		return true
	}
	var free []int
	for i, backend := range slots {
		if !take(backend) {
			free = append(free, i)
		}
	}
	for len(free) > 0 {
		for _, backend := range backends {
			if len(free) > 0 && take(backend) {
				slots[free[0]], free = backend, free[1:]
			}
		}
	}
	return slots
}

// resizeSlots returns a copy of before, with empty slots at its end if the wanted backends need more.
func resizeSlots(before []netip.AddrPort, wanted map[netip.AddrPort]int, least int) []netip.AddrPort {
	hasLeft := func(backend netip.AddrPort) bool {
		_, stays := wanted[backend]
		return !stays
	}
	size := len(before)
	// Dropping the last slot moves only that slot's clients.
	for size > least && hasLeft(before[size-1]) {
		size--
	}
	// A new slot takes clients from every other one, which is harmless only while those all have one backend.
	if staying := slices.DeleteFunc(slices.Clone(before), hasLeft); len(slices.Compact(staying)) <= 1 {
		size = max(size, least)
	}
	slots := make([]netip.AddrPort, max(size, len(wanted)))
	copy(slots, before)
	return slots
}
