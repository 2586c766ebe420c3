package ovn

import (
	"slices"
	"strings"
)

// Open vSwitch spreads a list over at most 256 slots, which its datapath chooses from by itself. Up to maxSlotted entries,
// each gets four slots or more, and so its share to within a quarter. A longer list is hashed for each connection
// instead, which is even at any length, and takes each new connection through ovs-vswitchd.
const maxSlotted = 64

// evenOut has a row hash each connection if one of its lists is too long for slots. Affinity has set a hash of its own.
func (p *planner) evenOut(row *Row) {
	if row.SelectionFields != nil || row.Options["reject"] == "" || !p.hasLongList(row) {
		return
	}
	row.SelectionFields = []string{"ip_src", "tp_src"}
	if p.HashIPv6 {
		row.SelectionFields = []string{"ip_src", "ipv6_src", "tp_src"}
	}
}

func (p *planner) hasLongList(row *Row) bool {
	for _, list := range row.VIPs {
		variable, inVariable := strings.CutPrefix(list, "^")
		if inVariable && p.longVariables[variable] || isLong(list) {
			return true
		}
	}
	return false
}

func isLong(list string) bool { return strings.Count(list, ",") >= maxSlotted }

// HashesClients reports whether the row gives all connections of a client the same backend.
func (r *Row) HashesClients() bool {
	return len(r.SelectionFields) > 0 && !slices.Contains(r.SelectionFields, "tp_src")
}
