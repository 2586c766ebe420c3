package host

import (
	"cmp"
	"hash/crc32"
	"net/netip"
	"slices"
	"time"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

// Element is one entry of a Set. The Set's Role says which fields it has.
type Element struct {
	Set Set
	// Frontend is zero in a Set of ranges.
	Frontend lb.Address
	// Network is the first address of a range.
	Network netip.Addr
	// Index is a position in a list, or among the Members an ID.
	Index uint32
	// A map's value is a Backend or its ID.
	Backend netip.AddrPort
	ID      uint32
	UID     string
}

// Elements returns all that the table holds for a Frontend, which may be nil.
func (f *Frontend) Elements() []Element {
	if f == nil {
		return nil
	}
	scope := Scope{IPv6: f.Address.Addr().Is6(), NodePort: f.Address.IsNodePort()}
	elements := []Element{{Set: Set{Scope: scope, Role: Frontends}, Frontend: f.Address, UID: f.UID}}
	mark := func(role Role, applies bool) {
		if applies {
			elements = append(elements, Element{Set: Set{Scope: scope, Role: role}, Frontend: f.Address})
		}
	}
	mark(Rejected, f.Rejected)
	mark(OutsideLocal, f.OutsideLocal)
	mark(Remote, f.Remote)
	mark(Restricted, f.Restricted)
	for _, source := range f.Sources {
		elements = append(elements, Element{Set: Set{Scope: scope, Role: Sources, Size: source.Bits()}, Frontend: f.Address, Network: source.Addr()})
	}
	elements = f.appendList(elements, Set{Scope: scope}, f.Backends)
	return f.appendList(elements, Set{Scope: scope, Local: true}, f.LocalBackends)
}

// appendList adds the elements of one list of backends, in Sets of the same Scope and side as base.
func (f *Frontend) appendList(elements []Element, base Set, list []netip.AddrPort) []Element {
	add := func(role Role, size int, e Element) {
		e.Set, e.Frontend = Set{base.Scope, base.Local, role, size}, f.Address
		elements = append(elements, e)
	}
	if f.Affinity == 0 || len(list) == 0 {
		for i, backend := range list {
			add(Backends, len(list), Element{Index: uint32(i), Backend: backend})
		}
		return elements
	}
	add(Affinity, int(f.Affinity/time.Second), Element{})
	choice := Random
	if f.Hashed {
		choice = Hashed
	}
	ids := idsOf(list)
	for i, backend := range list {
		add(choice, len(list), Element{Index: uint32(i), ID: ids[backend]})
	}
	for backend, id := range ids {
		add(Members, 0, Element{Index: id, Backend: backend})
	}
	return elements
}

// idsOf gives each backend a number other than zero. It follows from the backend's address, so a pin outlasts a restart.
func idsOf(list []netip.AddrPort) map[netip.AddrPort]uint32 {
	ids, taken := map[netip.AddrPort]uint32{}, map[uint32]bool{0: true}
	for _, backend := range list {
		if ids[backend] != 0 {
			continue
		}
		id := crc32.ChecksumIEEE([]byte(backend.String()))
		for taken[id] {
			id++
		}
		ids[backend], taken[id] = id, true
	}
	return ids
}

// Difference returns the elements to remove and to add, to get from one list to another.
func Difference(before, after []Element) (removed, added []Element) {
	return without(before, after), without(after, before)
}

func without(elements, others []Element) []Element {
	excluded := make(map[Element]bool, len(others))
	for _, e := range others {
		excluded[e] = true
	}
	return slices.DeleteFunc(slices.Clone(elements), func(e Element) bool { return excluded[e] })
}

// Assemble is the inverse of Frontend.Elements, for the elements of a whole table. It sorts them.
func Assemble(elements []Element) map[lb.Address]*Frontend {
	slices.SortFunc(elements, func(a, b Element) int {
		return cmp.Or(cmp.Compare(a.Index, b.Index), netip.PrefixFrom(a.Network, a.Set.Size).Compare(netip.PrefixFrom(b.Network, b.Set.Size)))
	})
	type member struct {
		frontend lb.Address
		local    bool
		id       uint32
	}
	frontends, members := map[lb.Address]*Frontend{}, map[member]netip.AddrPort{}
	for _, e := range elements {
		if e.Set.Role == Frontends {
			frontends[e.Frontend] = &Frontend{Address: e.Frontend, UID: e.UID}
		}
		if e.Set.Role == Members {
			members[member{e.Frontend, e.Set.Local, e.Index}] = e.Backend
		}
	}
	for _, e := range elements {
		if e.ID != 0 {
			e.Backend = members[member{e.Frontend, e.Set.Local, e.ID}]
		}
		if f := frontends[e.Frontend]; f != nil {
			f.absorb(e)
		}
	}
	return frontends
}

func (f *Frontend) absorb(e Element) {
	switch e.Set.Role {
	case Rejected:
		f.Rejected = true
	case OutsideLocal:
		f.OutsideLocal = true
	case Remote:
		f.Remote = true
	case Restricted:
		f.Restricted = true
	case Affinity:
		f.Affinity = e.Set.Timeout()
	case Sources:
		f.Sources = append(f.Sources, netip.PrefixFrom(e.Network, e.Set.Size))
	case Backends, Random, Hashed:
		f.Hashed = e.Set.Role == Hashed
		if e.Set.Local {
			f.LocalBackends = append(f.LocalBackends, e.Backend)
		} else {
			f.Backends = append(f.Backends, e.Backend)
		}
	}
}
