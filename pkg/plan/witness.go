package plan

import (
	"maps"
	"net/netip"
	"slices"
)

// This file judges northd by rows that are not canaries, such as Kube-OVN's own before a migration.

// Locality is what northd does with prefer_local_backend.
type Locality uint8

// The values of Locality.
const (
	// LocalityUnknown means that no row has put it to the test.
	LocalityUnknown Locality = iota
	LocalityHonoured
	LocalityIgnored
)

// Witness is a VIP that must have a per-chassis flow once Port is bound.
type Witness struct {
	VIP  netip.Addr
	Port string
}

// Witnesses picks a few from rows. One is enough if its port is bound.
func Witnesses(rows []*Row) []Witness {
	const most = 16
	var found []Witness
	for _, row := range rows {
		if !row.PrefersLocal() || row.Group+row.Switch == "" {
			continue
		}
		for _, key := range slices.Sorted(maps.Keys(row.VIPs)) {
			vip, err := netip.ParseAddrPort(key)
			backends := ParseBackends(row.VIPs[key])
			at := slices.IndexFunc(backends, func(b netip.AddrPort) bool { return row.MappedPort(b.Addr()) != "" })
			if err != nil || at < 0 || row.MarkedPort(vip) != "" {
				continue
			}
			if found = append(found, Witness{vip.Addr(), row.MappedPort(backends[at].Addr())}); len(found) == most {
				return found
			}
		}
	}
	return found
}

// JudgeLocality goes by what northd wrote. flows has each VIP with a balancing
// flow, and whether one is tied to a chassis; bound has the ports on a chassis.
func JudgeLocality(witnesses []Witness, flows map[netip.Addr]bool, bound map[string]bool) Locality {
	for _, perChassis := range flows {
		if perChassis {
			return LocalityHonoured
		}
	}
	for _, w := range witnesses {
		// Without any flow for the VIP, northd is only behind.
		if _, compiled := flows[w.VIP]; compiled && bound[w.Port] {
			return LocalityIgnored
		}
	}
	return LocalityUnknown
}
