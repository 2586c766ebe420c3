package lb

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"strings"
)

// Chassis is a node that is registered with OVN, and can therefore be given backends of its own.
type Chassis struct {
	Node
	// Hash depends on the node's name alone, so other nodes can come and go.
	Hash uint32
}

// Registration is a chassis that runs an ovn-controller of this cluster, as the southbound database has it.
type Registration struct{ ChassisID, Hostname string }

// Compare orders registrations by chassis.
func (r Registration) Compare(other Registration) int {
	return cmp.Compare(r.ChassisID, other.ChassisID)
}

// nodeless returns the Chassis of a registration that no Node names. No Node can have its name, so it has no backends.
// Its hash is that of the host's name, which it keeps if it becomes the Node of that name.
func (r Registration) nodeless() Chassis {
	return Chassis{Node{Name: r.Hostname + "/" + r.ChassisID, ChassisID: r.ChassisID}, hashOf(cmp.Or(r.Hostname, r.ChassisID))}
}

// ParseRegistration returns the Registration behind the name of a Chassis that is no Node.
func ParseRegistration(name, chassisID string) (Registration, bool) {
	hostname, isNodeless := strings.CutSuffix(name, "/"+chassisID)
	return Registration{chassisID, hostname}, isNodeless
}

func hashOf(name string) uint32 {
	sum := sha256.Sum256([]byte(name))
	return binary.BigEndian.Uint32(sum[:])
}

// Topology holds a cluster's chassis, ordered by hash so that a set of them can be named by hash prefixes.
// It never changes once made.
type Topology struct {
	// All are sorted by hash, and so is each of Zones.
	All []Chassis
	// Zones has the chassis that are in no zone under the empty name.
	Zones        map[string][]Chassis
	byName, byID map[string]Chassis
}

// NewTopology arranges nodes, which are sorted by name. Of two that name one chassis, the first counts.
// A registered chassis that no node names counts as a node with no backends and no zone.
func NewTopology(nodes []Node, registered ...Registration) *Topology {
	t := &Topology{Zones: map[string][]Chassis{}, byName: map[string]Chassis{}, byID: map[string]Chassis{}}
	for _, node := range nodes {
		if _, taken := t.byID[node.ChassisID]; taken || node.ChassisID == "" {
			continue
		}
		chassis := Chassis{node, hashOf(node.Name)}
		t.All = append(t.All, chassis)
		t.byName[node.Name] = chassis
		t.byID[node.ChassisID] = chassis
	}
	for _, registration := range registered {
		if _, isNode := t.byID[registration.ChassisID]; !isNode {
			t.All = append(t.All, registration.nodeless())
		}
	}
	slices.SortFunc(t.All, Chassis.Compare)
	for _, chassis := range t.All {
		t.Zones[chassis.Zone] = append(t.Zones[chassis.Zone], chassis)
	}
	return t
}

// OfNode returns a node's chassis, if it has one.
func (t *Topology) OfNode(node string) (Chassis, bool) {
	chassis, found := t.byName[node]
	return chassis, found
}

// WithID returns the chassis that has an ID, if a node names it.
func (t *Topology) WithID(id string) (Chassis, bool) {
	chassis, found := t.byID[id]
	return chassis, found
}

// Compare orders chassis by hash and name.
func (c Chassis) Compare(other Chassis) int {
	if c.Hash != other.Hash {
		return cmp.Compare(c.Hash, other.Hash)
	}
	return cmp.Compare(c.Name, other.Name)
}
