package lb

import (
	"maps"
	"net/netip"
	"slices"
)

// Verdict is what happens to a new connection.
type Verdict uint8

// The verdicts.
const (
	Forward Verdict = iota
	Reject
	Drop
)

func (v Verdict) String() string { return [...]string{"forward", "reject", "drop"}[v] }

// Selector answers which of a Frontend's backends a client reaches.
type Selector struct {
	locality                  Locality
	ready, draining           []netip.AddrPort
	localReady, localDraining groups
	nodeHints, zoneHints      groups
	weights                   weights
	// readyClasses counts the ready backends by weight, where a node's list stands in for all of them.
	readyClasses map[int]int
	// failingClasses keep their place in the ratio of the weights, though they are in no list.
	failingClasses []int
}

// For returns the backends of a new connection from node, sorted. Nodes with
// the same answer share one slice, which must not be changed.
func (s *Selector) For(node Node) ([]netip.AddrPort, Verdict) {
	if s.Usable() == 0 {
		return nil, Reject
	}
	localReady, localDraining := s.localReady[node.Name], s.localDraining[node.Name]
	switch s.locality {
	case LocalOnly:
		return firstOf(localReady, localDraining)
	case LocalFirst:
		return firstOf(localReady, s.ready, s.draining)
	case Steered:
		// MetalLB still announces from a node whose backends are all draining.
		return firstOf(localReady, localDraining, s.ready, s.draining)
	default:
		return firstOf(s.nodeHints[node.Name], s.zoneHints[node.Zone], s.ready, s.draining)
	}
}

// DependsOnNode reports whether the client's node can matter.
func (s *Selector) DependsOnNode() bool {
	return s.locality != Anywhere || len(s.nodeHints)+len(s.zoneHints) > 0
}

// HasLocal reports whether node has a ready or draining backend of a Frontend with locality.
func (s *Selector) HasLocal(node string) bool {
	return len(s.localReady[node])+len(s.localDraining[node]) > 0
}

// NewSelector sorts a Frontend's endpoints into the sets that For chooses from.
func NewSelector(f *Frontend) Selector {
	s := Selector{locality: f.Locality, ready: make([]netip.AddrPort, 0, len(f.Endpoints))}
	allNodeHints, allZoneHints := true, true
	for i, e := range f.Endpoints {
		if f.Locality != Anywhere {
			switch e.State {
			case Ready:
				s.localReady.add(e.Backend, e.Node)
			case Draining:
				s.localDraining.add(e.Backend, e.Node)
			}
		}
		if i > 0 && f.Endpoints[i-1].Backend == e.Backend {
			continue // A duplicate of a backend counts only as local to its own node.
		}
		switch e.State {
		case Ready:
			s.ready = append(s.ready, e.Backend)
			var hints Hints
			if e.Hints != nil {
				hints = *e.Hints
			}
			s.nodeHints.add(e.Backend, hints.Nodes...)
			s.zoneHints.add(e.Backend, hints.Zones...)
			allNodeHints = allNodeHints && len(hints.Nodes) > 0
			allZoneHints = allZoneHints && len(hints.Zones) > 0
		case Draining:
			s.draining = append(s.draining, e.Backend)
		}
	}
	// Hints count only if every ready endpoint has one.
	if !allNodeHints {
		s.nodeHints = nil
	}
	if !allZoneHints {
		s.zoneHints = nil
	}
	s.weights = weightsOf(f)
	if s.weights != nil && (f.Locality == Anywhere || f.Locality == LocalFirst) {
		s.readyClasses = s.weights.classSizes(s.ready)
		s.failingClasses = s.weights.failingClasses(slices.Concat(s.ready, s.draining))
		for _, preferred := range []groups{s.localReady, s.nodeHints, s.zoneHints} {
			s.weights.addMissingClasses(preferred, s.ready)
		}
	}
	return s
}

func firstOf(sets ...[]netip.AddrPort) ([]netip.AddrPort, Verdict) {
	for _, set := range sets {
		if len(set) > 0 {
			return set, Forward
		}
	}
	return nil, Drop
}

// groups holds backends by node or zone.
type groups map[string][]netip.AddrPort

func (g *groups) add(backend netip.AddrPort, keys ...string) {
	for i, key := range keys {
		if key == "" || slices.Contains(keys[:i], key) {
			continue
		}
		if *g == nil {
			*g = groups{}
		}
		(*g)[key] = append((*g)[key], backend)
	}
}

// Distinct returns, sorted, the nodes whose backends may differ from the rest of their zone's.
func (s *Selector) Distinct() []string {
	own := s.nodeHints
	if s.locality != Anywhere {
		own = s.localReady
	}
	nodes := slices.AppendSeq(slices.Collect(maps.Keys(own)), maps.Keys(s.localDraining))
	slices.Sort(nodes)
	return slices.Compact(nodes)
}

// DependsOnZone reports whether the client's zone can matter.
func (s *Selector) DependsOnZone() bool { return s.locality == Anywhere && len(s.zoneHints) > 0 }

// Usable returns how many backends are ready or draining.
func (s *Selector) Usable() int { return len(s.ready) + len(s.draining) }
