package lb

import (
	"cmp"
	"maps"
	"math"
	"net/netip"
	"slices"
)

// Backends of equal weight form a class, such as a canary or the stable release. Local first and hints choose only
// within each class, so a class has the same share of the connections from every node.

// weights holds those of a Frontend's usable backends. It is nil if they are all equal.
type weights map[netip.AddrPort]int

// weightsOf counts failing backends too, if one list serves every node. A verdict then changes the number of no
// other backend's copies. That matters since OVN flushes a backend's UDP flows whenever it loses a copy.
func weightsOf(f *Frontend) weights {
	endpoints := f.Endpoints
	isUsable := func(e Endpoint) bool { return e.State <= Draining || e.State == Failing && f.Locality == Anywhere }
	first := slices.IndexFunc(endpoints, isUsable)
	differs := func(e Endpoint) bool { return isUsable(e) && e.weight() != endpoints[first].weight() }
	if !slices.ContainsFunc(endpoints, differs) {
		return nil
	}
	w := weights{}
	for _, e := range endpoints {
		if isUsable(e) && w[e.Backend] == 0 {
			w[e.Backend] = e.weight()
		}
	}
	return w
}

func (e Endpoint) weight() int { return max(1, int(e.Weight)) }

// classSizes counts some backends by weight.
func (w weights) classSizes(backends []netip.AddrPort) map[int]int {
	sizes := map[int]int{}
	for _, backend := range backends {
		sizes[w[backend]]++
	}
	return sizes
}

// addMissingClasses gives each of the preferred lists all ready backends of the classes that it lacks.
func (w weights) addMissingClasses(preferred groups, ready []netip.AddrPort) {
	for key, own := range preferred {
		present := w.classSizes(own)
		for _, backend := range ready {
			if present[w[backend]] == 0 {
				own = append(own, backend)
			}
		}
		slices.SortFunc(own, netip.AddrPort.Compare)
		preferred[key] = own
	}
}

// failingClasses returns the weights that only failing backends have.
func (w weights) failingClasses(usable []netip.AddrPort) []int {
	present := w.classSizes(usable)
	classes := slices.Compact(slices.Sorted(maps.Values(w)))
	return slices.DeleteFunc(classes, func(weight int) bool { return present[weight] > 0 })
}

// IsWeighted reports whether the usable backends differ in weight.
func (s *Selector) IsWeighted() bool { return s.weights != nil }

// Weigh repeats each backend of a list from For in proportion to its share. The result has at most most entries, or one
// for each backend. exact is false if that left a share more than 2% off.
func (s *Selector) Weigh(backends []netip.AddrPort, most int) (list []netip.AddrPort, exact bool) {
	if s.weights == nil || len(backends) < 2 && s.locality != Anywhere {
		return backends, true
	}
	copies, exact := copiesFor(s.sharesOf(backends), s.weights.classSizes(backends), most)

	// Open vSwitch gives its spare hash slots to the first entries, so each backend's copies are spread over the list.
	type entry struct {
		backend  netip.AddrPort
		position float64
	}
	var entries []entry
	for _, backend := range backends {
		count := copies[s.weights[backend]]
		for i := range count {
			entries = append(entries, entry{backend, (float64(i) + 0.5) / float64(count)})
		}
	}
	slices.SortStableFunc(entries, func(a, b entry) int { return cmp.Compare(a.position, b.position) })
	for _, e := range entries {
		list = append(list, e.backend)
	}
	return list, exact
}

// sharesOf returns the share of one backend of each class in a list.
func (s *Selector) sharesOf(backends []netip.AddrPort) map[int]float64 {
	shares := map[int]float64{}
	for _, weight := range s.failingClasses {
		shares[weight] = float64(weight)
	}
	for weight, chosen := range s.weights.classSizes(backends) {
		shares[weight] = float64(weight)
		// The chosen backends stand in for their whole class.
		if whole := s.readyClasses[weight]; whole > 0 {
			shares[weight] *= float64(whole) / float64(chosen)
		}
	}
	return shares
}

// copiesFor returns how often each backend of a class is listed: the fewest times that give the shares to within 2%.
func copiesFor(shares map[int]float64, sizes map[int]int, most int) (copies map[int]int, exact bool) {
	smallest, total, backends := math.Inf(1), 0.0, 0
	for _, class := range slices.Sorted(maps.Keys(shares)) {
		smallest = min(smallest, shares[class])
		total += shares[class] * float64(sizes[class])
		backends += sizes[class]
	}
	for scale := 1; ; scale++ {
		length := 0
		copies, exact = map[int]int{}, true
		for class, share := range shares {
			wanted := float64(scale) * share / smallest
			copies[class] = int(math.Round(wanted))
			exact = exact && math.Abs(float64(copies[class])-wanted) <= wanted/50
			length += copies[class] * sizes[class]
		}
		if length > most {
			break
		}
		if exact {
			return copies, true
		}
	}
	// Every backend is listed once, and the room that is left goes by share.
	spare := float64(max(0, most-backends))
	for class, share := range shares {
		copies[class] = 1 + int(spare*share/total)
	}
	return copies, false
}
