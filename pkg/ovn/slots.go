package ovn

import (
	"cmp"
	"net/netip"
	"strings"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

// Open vSwitch hashes a client to a position in a list, not to a backend. So where affinity rests on the hash, a list
// is a row of slots that keep their places: a backend that leaves gives its slots to the others, and no other slot changes.

// With so many slots, those of a backend that leaves can be shared out with every share within a quarter of the mean.
const (
	minSlots      = 24
	slotsPerEntry = 4
)

// slotter puts the lists of one Frontend in the order of their stored slots. A nil slotter leaves lists as they are.
type slotter struct {
	stored *Plan
	// lists holds the stored literal lists, by the variable of the node or the zone that they are for, or else by "".
	lists map[string]string
	// variable names the variable that may hold a node's list.
	variable string
	// most is the Frontend's budget for slots.
	most int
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
		most: lb.MaxAffinityEntries / len(p.Frontends),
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
	return assignSlots(ParseBackends(stored), backends, s.most)
}

// shared orders the list of a zone, given by its variable, or that of all nodes for "".
func (s *slotter) shared(zone string, backends []netip.AddrPort) []netip.AddrPort {
	if s == nil {
		return backends
	}
	return assignSlots(ParseBackends(cmp.Or(s.lists[zone], s.lists[""])), backends, s.most)
}

// assignSlots gives each of entries an equal share of the slots, to within one for each backend, and changes as few of
// before as it can. A backend with a weight has several entries. most is the budget for spare slots.
func assignSlots(before, entries []netip.AddrPort, most int) []netip.AddrPort {
	if len(entries) <= 1 {
		return entries
	}
	shares := make(map[netip.AddrPort]share, len(entries))
	for _, backend := range entries {
		shares[backend] = share{due: shares[backend].due + 1}
	}
	slots := resizeSlots(before, shares, max(len(entries), min(most, max(minSlots, slotsPerEntry*len(entries)))))
	spare := len(slots)
	for backend, s := range shares {
		s.due = s.due * len(slots) / len(entries)
		shares[backend], spare = s, spare-s.due
	}
	take := func(backend netip.AddrPort) bool {
		s, wanted := shares[backend]
		if !wanted || s.taken > s.due || s.taken == s.due && spare == 0 {
			return false
		}
		if s.taken == s.due {
			spare--
		}
		s.taken++
		shares[backend] = s
		return true
	}
	var free []int
	for i, backend := range slots {
		if !take(backend) {
			free = append(free, i)
		}
	}
	for len(free) > 0 {
		for _, backend := range entries {
			if len(free) > 0 && take(backend) {
				slots[free[0]], free = backend, free[1:]
			}
		}
	}
	return slots
}

// share counts a backend's slots.
type share struct{ due, taken int }

// resizeSlots returns a copy of before, with empty slots at its end if it has fewer than least.
func resizeSlots(before []netip.AddrPort, wanted map[netip.AddrPort]share, least int) []netip.AddrPort {
	size := len(before)
	// Dropping the last slot moves only that slot's clients.
	for ; size > least; size-- {
		if _, stays := wanted[before[size-1]]; stays {
			break
		}
	}
	slots := make([]netip.AddrPort, max(size, least))
	copy(slots, before)
	return slots
}
