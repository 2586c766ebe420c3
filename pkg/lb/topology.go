package lb

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"slices"
)

// Chassis is a node that has a chassis, and can therefore be given backends of its own.
type Chassis struct {
	Node
	// Hash depends on the node's name alone, so other nodes can come and go.
	Hash uint32
}

// Topology is the sites of a cluster, arranged so that sets of them can be
// named without a pass over all. It never changes once made.
type Topology struct {
	// All are sorted by hash, and so is each of Zones.
	All []Chassis
	// Zones has the sites that are in no zone under the empty name.
	Zones        map[string][]Chassis
	byName, byID map[string]Chassis
}

// NewTopology arranges nodes, which are sorted by name. Of two that name one chassis, the first counts.
func NewTopology(nodes []Node) *Topology {
	t := &Topology{Zones: map[string][]Chassis{}, byName: map[string]Chassis{}, byID: map[string]Chassis{}}
	for _, node := range nodes {
		if _, taken := t.byID[node.ChassisID]; taken || node.ChassisID == "" {
			continue
		}
		sum := sha256.Sum256([]byte(node.Name))
		chassis := Chassis{node, binary.BigEndian.Uint32(sum[:])}
		t.All = append(t.All, chassis)
		t.byName[node.Name] = chassis
		t.byID[node.ChassisID] = chassis
	}
	slices.SortFunc(t.All, Chassis.Compare)
	for _, chassis := range t.All {
		t.Zones[chassis.Zone] = append(t.Zones[chassis.Zone], chassis)
	}
	return t
}

// OfNode returns a node's site, if it has a chassis.
func (t *Topology) OfNode(node string) (Chassis, bool) {
	chassis, found := t.byName[node]
	return chassis, found
}

// WithID returns the site that a chassis is, if a node names it.
func (t *Topology) WithID(id string) (Chassis, bool) {
	chassis, found := t.byID[id]
	return chassis, found
}

// Compare orders sites by hash and name.
func (s Chassis) Compare(other Chassis) int {
	return cmp.Or(cmp.Compare(s.Hash, other.Hash), cmp.Compare(s.Name, other.Name))
}
