package object

import (
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/ovnlb/ovnlb/pkg/lb"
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

// TooLarge reports whether no owner may have so many endpoints.
func (s Size) TooLarge() bool { return s.Most() > lb.MaxEndpoints }

// SliceSet is the EndpointSlices of one Service.
type SliceSet struct {
	// Slices are sorted by name.
	Slices []*Slice
	// Size includes the members that were dropped, and Shed counts the slices that lost theirs.
	Size Size
	Shed int
}

// Of leaves out the slices that Kubernetes made for another Service of the same name, and has yet to collect.
func (s SliceSet) Of(service types.UID) SliceSet {
	foreign := func(slice *Slice) bool { return slice.ServiceUID != "" && slice.ServiceUID != service }
	if !slices.ContainsFunc(s.Slices, foreign) {
		return s
	}
	own := SliceSet{Slices: slices.DeleteFunc(slices.Clone(s.Slices), foreign)}
	for _, slice := range own.Slices {
		own.Size = own.Size.Plus(slice.Size())
		if slice.IsShed() {
			own.Shed++
		}
	}
	return own
}

// Size counts the slice's endpoints, including any that were dropped.
func (s *Slice) Size() Size {
	size := s.shed
	for i := range s.Members {
		m := &s.Members[i]
		if m.IP.Is4() {
			size.IPv4++
		} else {
			size.IPv6++
		}
		if m.Hints != nil {
			size.Hints += len(m.Hints.Nodes) + len(m.Hints.Zones)
		}
	}
	return size
}

// WithoutMembers returns what is kept of a slice that takes its Service past the limit: its name and its size.
func (s *Slice) WithoutMembers() *Slice {
	return &Slice{Namespace: s.Namespace, Name: s.Name, Service: s.Service, ServiceUID: s.ServiceUID, shed: s.Size()}
}

// IsShed reports whether the slice's members were dropped.
func (s *Slice) IsShed() bool { return s.shed != Size{} }
