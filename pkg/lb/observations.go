package lb

import "net/netip"

// SouthboundState says whether the southbound database can be read.
type SouthboundState uint8

// The values of SouthboundState.
const (
	// SouthboundOff means that none is configured.
	SouthboundOff SouthboundState = iota
	// SouthboundStale means that it has been unreachable for a while, so what is stored in the rows still applies.
	SouthboundStale
	SouthboundLive
)

// Binding says where OVN has a logical port.
type Binding struct {
	// Known is false if the southbound database cannot be read, or does not have the port.
	Known bool
	// ChassisID is empty while no node has the port.
	ChassisID string
	// Migrating means that a second node has the port too, as during a VM's live migration.
	Migrating bool
}

// Observations are what the southbound database says about backends.
type Observations interface {
	State() SouthboundState
	Binding(port string) Binding
	// Holders returns, sorted, the logical ports of any VPC that hold a floating address now.
	Holders(netip.Addr) []string
}

// Observed is a fixed set of Observations. The zero value is for doing without the southbound database.
type Observed struct {
	Southbound SouthboundState
	// Bindings holds the chassis of each known port.
	Bindings map[string]string
}

// State implements Observations.
func (o Observed) State() SouthboundState { return o.Southbound }

// Binding implements Observations.
func (o Observed) Binding(port string) Binding {
	id, known := o.Bindings[port]
	return Binding{Known: known, ChassisID: id}
}

// Holders implements Observations.
func (Observed) Holders(netip.Addr) []string { return nil }
