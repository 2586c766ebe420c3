package lb

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"slices"
)

// Site is a node that has a chassis, and can therefore be given backends of its own.
type Site struct {
	Node
	// Hash depends on the node's name alone, so other nodes can come and go.
	Hash uint32
}

// Topology is the sites of a cluster, arranged so that sets of them can be
// named without a pass over all. It never changes once made.
type Topology struct {
	// Sites are sorted by hash, and so is each of Zones.
	Sites []Site
	// Zones has the sites that are in no zone under the empty name.
	Zones             map[string][]Site
	byName, byChassis map[string]Site
}

// NewTopology arranges nodes, which are sorted by name. Of two that name one chassis, the first counts.
func NewTopology(nodes []Node) *Topology {
	t := &Topology{Zones: map[string][]Site{}, byName: map[string]Site{}, byChassis: map[string]Site{}}
	for _, node := range nodes {
		if _, taken := t.byChassis[node.Chassis]; taken || node.Chassis == "" {
			continue
		}
		sum := sha256.Sum256([]byte(node.Name))
		site := Site{node, binary.BigEndian.Uint32(sum[:])}
		t.Sites = append(t.Sites, site)
		t.byName[node.Name] = site
		t.byChassis[node.Chassis] = site
	}
	slices.SortFunc(t.Sites, Site.Compare)
	for _, site := range t.Sites {
		t.Zones[site.Zone] = append(t.Zones[site.Zone], site)
	}
	return t
}

// Site returns a node's site, if it has a chassis.
func (t *Topology) Site(node string) (Site, bool) {
	site, found := t.byName[node]
	return site, found
}

// SiteOf returns the site that a chassis is, if a node names it.
func (t *Topology) SiteOf(chassis string) (Site, bool) {
	site, found := t.byChassis[chassis]
	return site, found
}

// Compare orders sites by hash and name.
func (s Site) Compare(other Site) int {
	return cmp.Or(cmp.Compare(s.Hash, other.Hash), cmp.Compare(s.Name, other.Name))
}
