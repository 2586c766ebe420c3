package cluster

import (
	"slices"

	"k8s.io/apimachinery/pkg/types"
)

// Size counts endpoints.
type Size struct {
	IPv4, IPv6 int
	// Hints counts the nodes and zones that their hints name.
	Hints int
}

// Plus returns the sum of two sizes.
func (s Size) Plus(other Size) Size {
	return Size{s.IPv4 + other.IPv4, s.IPv6 + other.IPv6, s.Hints + other.Hints}
}

// Minus returns the difference of two sizes.
func (s Size) Minus(other Size) Size {
	return Size{s.IPv4 - other.IPv4, s.IPv6 - other.IPv6, s.Hints - other.Hints}
}

// Most returns the count of the larger family.
func (s Size) Most() int { return max(s.IPv4, s.IPv6) }

// SliceSet is the EndpointSlices of one Service.
type SliceSet struct {
	// Slices are sorted by name.
	Slices []*Slice
	Size   Size
}

// Of leaves out the slices of another Service of the same name, which Kubernetes has yet to garbage-collect.
func (s SliceSet) Of(service types.UID) SliceSet {
	return s.without(func(slice *Slice) bool { return slice.ServiceUID != "" && slice.ServiceUID != service })
}

// Proxied leaves out the slices that Service proxies are to ignore.
func (s SliceSet) Proxied() SliceSet {
	return s.without(func(slice *Slice) bool { return slice.Headless })
}

func (s SliceSet) without(unwanted func(*Slice) bool) SliceSet {
	if !slices.ContainsFunc(s.Slices, unwanted) {
		return s
	}
	return NewSliceSet(slices.DeleteFunc(slices.Clone(s.Slices), unwanted)...)
}

// NewSliceSet adds up the sizes of some slices.
func NewSliceSet(all ...*Slice) SliceSet {
	set := SliceSet{Slices: all}
	for _, slice := range all {
		set.Size = set.Size.Plus(slice.Size())
	}
	return set
}

// Size counts the slice's endpoints.
func (s *Slice) Size() Size {
	var size Size
	for i := range s.Endpoints {
		e := &s.Endpoints[i]
		if e.IP.Is4() {
			size.IPv4++
		} else {
			size.IPv6++
		}
		if e.Hints != nil {
			size.Hints += len(e.Hints.Nodes) + len(e.Hints.Zones)
		}
	}
	return size
}
