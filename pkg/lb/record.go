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

// Health says whether the results of health checks can be read.
type Health uint8

// The values of Health.
const (
	// HealthOff means that no southbound database is configured.
	HealthOff Health = iota
	// HealthStale means that it has been unreachable for a while, so the results stored in the rows still apply.
	HealthStale
	HealthLive
)

// CheckResult is what the probes of one Target have found.
type CheckResult uint8

// The results.
const (
	// Unprobed means that there is no result yet, or that it cannot be read.
	Unprobed CheckResult = iota
	Passes
	Fails
)

// Binding says where OVN has a logical port.
type Binding struct {
	// Known is false if the southbound database cannot be read, or does not have the port.
	Known bool
	// ChassisID is empty while no node has the port.
	ChassisID string
}

// Observations are what the southbound database says about backends.
type Observations interface {
	Health() Health
	Result(Target) CheckResult
	Binding(port string) Binding
}

// Observed is a fixed set of Observations. The zero value is for doing without the southbound database.
type Observed struct {
	State   Health
	Results map[Target]CheckResult
	// Bindings holds the chassis of each known port.
	Bindings map[string]string
}

// Health implements Observations.
func (o Observed) Health() Health { return o.State }

// Result implements Observations.
func (o Observed) Result(target Target) CheckResult { return o.Results[target] }

// Binding implements Observations.
func (o Observed) Binding(port string) Binding {
	id, known := o.Bindings[port]
	return Binding{Known: known, ChassisID: id}
}
