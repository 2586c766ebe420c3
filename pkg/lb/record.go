package lb

import (
	"net/netip"
	"slices"
)

// Served is what an owner is known to serve: what was last decided for it, or what its rows or flows hold.
type Served struct {
	// UID is empty in rows of format 1, which are taken to be the present owner's.
	UID string
	// VPC is empty while it is not known.
	VPC string
	// Assumed means that no backend or annotation has confirmed the VPC yet.
	Assumed bool
	// NewerFormat is the format of rows that a later release wrote, and is otherwise empty.
	NewerFormat string
	// Addresses are sorted.
	Addresses []Address
	// Sources has an entry for each IP that source ranges restrict. The entry is empty if the ranges are not known.
	Sources map[netip.Addr][]netip.Prefix
}

// IsOf reports whether s is about the object with this UID, and not about an earlier one of its name.
func (s *Served) IsOf(uid string) bool { return s.UID == "" || s.UID == uid }

// Has reports whether an address is among the served ones.
func (s *Served) Has(address Address) bool {
	_, found := slices.BinarySearchFunc(s.Addresses, address, Address.Compare)
	return found
}

// Restrict notes the source ranges of an IP.
func (s *Served) Restrict(ip netip.Addr, sources []netip.Prefix) {
	if s.Sources == nil {
		s.Sources = map[netip.Addr][]netip.Prefix{}
	}
	s.Sources[ip] = sources
}
