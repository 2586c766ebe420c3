package lab

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
)

// Sample is the results of several connections.
type Sample []Result

// Sample connects n times, one after another. It stops at the first timeout, which would only repeat slowly.
func (h *Host) Sample(request Request, n int) Sample { return h.SampleAmong(request, n, nil) }

// SampleAmong is Sample, but also stops at the first result that is not among servers, which are keys of Counts.
// More connections could not make such a sample right. With no servers, any may answer.
func (h *Host) SampleAmong(request Request, n int, servers []string) Sample {
	var sample Sample
	for range n {
		result := h.Connect(request)
		sample = append(sample, result)
		if result.Outcome == TimedOut || len(servers) > 0 && !slices.Contains(servers, result.key()) {
			break
		}
	}
	return sample
}

// Counts tallies the sample by who answered. A request that nobody answered counts under its Outcome.
func (s Sample) Counts() map[string]int {
	counts := map[string]int{}
	for _, result := range s {
		counts[result.key()]++
	}
	return counts
}

func (r Result) key() string {
	if r.Outcome == Answered {
		return r.Server
	}
	return string(r.Outcome)
}

// Servers returns the keys of Counts, sorted; so comparing it with names of pods also rules out failures.
func (s Sample) Servers() []string { return slices.Sorted(maps.Keys(s.Counts())) }

// Sources returns the distinct source addresses that the servers saw, sorted.
func (s Sample) Sources() []netip.Addr {
	var sources []netip.Addr
	for _, result := range s {
		if result.Outcome == Answered {
			sources = append(sources, result.Source)
		}
	}
	slices.SortFunc(sources, netip.Addr.Compare)
	return slices.Compact(sources)
}

func (s Sample) String() string {
	counts := s.Counts()
	var parts []string
	for _, server := range s.Servers() {
		parts = append(parts, fmt.Sprintf("%s x%d", server, counts[server]))
	}
	return strings.Join(parts, ", ")
}

// Names returns the names that pods answer with, sorted like Sample.Servers.
func Names(pods ...*Pod) []string {
	var names []string
	for _, p := range pods {
		names = append(names, p.Name)
	}
	slices.Sort(names)
	return names
}
