package pairs

import "slices"

// Surroundings are settings that would act on other cases too, and so need a batch of their own.
type Surroundings string

const (
	Ordinary       Surroundings = "as installed"
	PrivateSubnets Surroundings = "with private Subnets"
	// SkippingSubnets has both of Kube-OVN's options. The manual forbids one of them for steered addresses, which get SkippingCIDRs.
	SkippingSubnets Surroundings = "with conntrack skipped for Subnets and pods"
	SkippingCIDRs   Surroundings = "with conntrack skipped for pods"
)

func (c Case) surroundings() Surroundings {
	switch {
	case c.Setting == Private:
		return PrivateSubnets
	case c.Setting == ConntrackSkip && c.Address == Steered:
		return SkippingCIDRs
	case c.Setting == ConntrackSkip:
		return SkippingSubnets
	}
	return Ordinary
}

// Batch is cases that are set up together, and go through one event.
type Batch struct {
	Event        Event
	Surroundings Surroundings
	// Proxies is what NeedsProxy says of each case. Such batches come last, since the proxies change the nodes for good.
	Proxies bool
	Cases   []Case
}

// Batches sorts cases into batches. A case with affinity brings its twin without: a pinned client does not show
// when a change of the other backends has reached the nodes, and the twin's clients do.
func Batches(cases []Case) []Batch {
	cases = slices.Clone(cases)
	for _, c := range cases {
		twin := c
		twin.Setting = NoSetting
		if c.Setting == Affinity && !slices.Contains(cases, twin) {
			cases = append(cases, twin)
		}
	}
	return append(batchesWith(cases, false), batchesWith(cases, true)...)
}

func batchesWith(cases []Case, proxies bool) []Batch {
	var batches []Batch
	for _, event := range Events {
		for _, surroundings := range []Surroundings{Ordinary, PrivateSubnets, SkippingSubnets, SkippingCIDRs} {
			others := func(c Case) bool {
				return c.Event != event || c.surroundings() != surroundings || c.NeedsProxy() != proxies
			}
			if own := slices.DeleteFunc(slices.Clone(cases), others); len(own) > 0 {
				batches = append(batches, Batch{event, surroundings, proxies, own})
			}
		}
	}
	return batches
}
