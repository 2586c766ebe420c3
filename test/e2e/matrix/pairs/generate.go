package pairs

import (
	"math/rand/v2"
	"slices"
)

// pair is two values, in the order of their axes.
type pair [2]string

func (c Case) pairs() []pair {
	var pairs []pair
	values := c.values()
	for i, first := range values {
		for _, second := range values[i+1:] {
			pairs = append(pairs, pair{first, second})
		}
	}
	return pairs
}

// everyCase includes the impossible ones.
func everyCase() []Case {
	cases := []Case{{}}
	cases = cross(cases, Addresses, func(c *Case, value Address) { c.Address = value })
	cases = cross(cases, Clients, func(c *Case, value Client) { c.Client = value })
	cases = cross(cases, Underlays, func(c *Case, value Underlay) { c.Underlay = value })
	cases = cross(cases, Taggings, func(c *Case, value Tagging) { c.Tagging = value })
	cases = cross(cases, Settings, func(c *Case, value Setting) { c.Setting = value })
	return cross(cases, Events, func(c *Case, value Event) { c.Event = value })
}

func cross[T any](cases []Case, values []T, set func(*Case, T)) []Case {
	var crossed []Case
	for _, c := range cases {
		for _, value := range values {
			set(&c, value)
			crossed = append(crossed, c)
		}
	}
	return crossed
}

// candidate is a possible case, with a number for each of its pairs.
type candidate struct {
	Case
	pairs []int
}

// Generate returns cases that hold every possible pair of values. A client that must get no answer shows little of
// a setting or an event, so such cases come in only for the pairs that no other case can hold.
func Generate(seed uint64) []Case {
	possible := slices.DeleteFunc(everyCase(), func(c Case) bool { return len(c.Impossible()) > 0 })
	chance := rand.New(rand.NewPCG(seed, 0))
	chance.Shuffle(len(possible), func(i, j int) { possible[i], possible[j] = possible[j], possible[i] })

	numbers := map[pair]int{}
	// Cases for the proxies come in only for their own pairs, so that every other pair is tried under the default settings.
	var served, unserved, servedByProxy, unservedByProxy []candidate
	for _, c := range possible {
		next := candidate{Case: c}
		for _, p := range c.pairs() {
			if _, known := numbers[p]; !known {
				numbers[p] = len(numbers)
			}
			next.pairs = append(next.pairs, numbers[p])
		}
		switch reaches := c.Reaches(c.Client); {
		case c.NeedsProxy() && reaches:
			servedByProxy = append(servedByProxy, next)
		case c.NeedsProxy():
			unservedByProxy = append(unservedByProxy, next)
		case reaches:
			served = append(served, next)
		default:
			unserved = append(unserved, next)
		}
	}
	covered := make([]bool, len(numbers))
	return slices.Concat(cover(served, covered), cover(servedByProxy, covered), cover(unserved, covered), cover(unservedByProxy, covered))
}

// cover takes the candidate that adds the most pairs, until none adds any.
func cover(candidates []candidate, covered []bool) []Case {
	var cases []Case
	for {
		var best candidate
		most := 0
		for _, c := range candidates {
			added := 0
			for _, p := range c.pairs {
				if !covered[p] {
					added++
				}
			}
			if added > most {
				best, most = c, added
			}
		}
		if most == 0 {
			return cases
		}
		for _, p := range best.pairs {
			covered[p] = true
		}
		cases = append(cases, best.Case)
	}
}

// Share returns the cases of so many events, which the seed chooses.
func Share(cases []Case, events int, seed uint64) []Case {
	chosen := rand.New(rand.NewPCG(seed, 1)).Perm(len(Events))[:events]
	return slices.DeleteFunc(slices.Clone(cases), func(c Case) bool { return !slices.Contains(chosen, slices.Index(Events, c.Event)) })
}
