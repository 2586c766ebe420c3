package resolve

import (
	"net/netip"
	"slices"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// The growth of a cluster never gets an owner refused. An owner that outgrows a budget is served in a cheaper way.

// maxCandidates bounds the usable endpoints that limitEndpoints chooses from, and so how long it holds the objects' lock.
const maxCandidates = 3 * lb.MaxEndpoints

// endpointBudget returns how many endpoints of one family an owner may use.
func (v view) endpointBudget(request *cluster.Request) int {
	ips := 0
	for _, vip := range request.VIPs {
		// k3s gives a Service every node's address, and OVN balances none of those.
		if vip.Origin != lb.IngressIP || v.Index.NodeAt(vip.IP) == "" {
			ips++
		}
	}
	frontends := min(max(1, ips*len(request.Ports)), lb.MaxFrontends)
	return min(lb.MaxEndpoints, lb.MaxEntries/frontends-lb.FrontendEntries)
}

// candidate locates a usable endpoint: the index of its slice in the set, and its own index in that slice.
type candidate struct{ slice, endpoint int }

// perFamily holds a count for each address family.
type perFamily struct{ ipv4, ipv6 int }

func (c *perFamily) of(ip netip.Addr) *int {
	if ip.Is4() {
		return &c.ipv4
	}
	return &c.ipv6
}

// limitEndpoints returns a set with at most budget endpoints of each family. It leaves out the unusable ones first. It
// takes the rest round robin by node, so that no node loses its last local backend while another has two. The order is
// that of the slices' names, so an endpoint that comes or goes displaces hardly any other.
func limitEndpoints(set cluster.SliceSet, budget int, problems *lb.Problems) cluster.SliceSet {
	if set.Size.Most() <= budget {
		return set
	}
	chosen := make([]*cluster.Slice, len(set.Slices))
	var taken perFamily
	for _, c := range roundRobinCandidates(set) {
		slice := set.Slices[c.slice]
		endpoint := slice.Endpoints[c.endpoint]
		count := taken.of(endpoint.IP)
		*count++
		if *count == budget+1 {
			problems.Addf(lb.BackendsLimited, "only %d usable endpoints of a family are used: the budgets are %d, and %d for frontends times (endpoints + %d)",
				budget, lb.MaxEndpoints, lb.MaxEntries, lb.FrontendEntries)
		}
		if *count > budget {
			continue
		}
		if chosen[c.slice] == nil {
			chosen[c.slice] = new(*slice)
			chosen[c.slice].Endpoints = nil
		}
		chosen[c.slice].Endpoints = append(chosen[c.slice].Endpoints, endpoint)
	}
	return cluster.NewSliceSet(slices.DeleteFunc(chosen, func(slice *cluster.Slice) bool { return slice == nil })...)
}

// roundRobinCandidates returns the first usable endpoint of every node, then the second, and so on. Ready ones go
// before draining ones. Slices for different ports count separately, so that each port keeps its backends.
func roundRobinCandidates(set cluster.SliceSet) []candidate {
	type group struct {
		node, port string
		is4        bool
	}
	counts := map[group]int{}
	var total perFamily
	var rounds [][]candidate
	for _, state := range []lb.State{lb.Ready, lb.Draining} {
		for i, slice := range set.Slices {
			var g group
			if len(slice.Ports) > 0 {
				g.port = slice.Ports[0].Name
			}
			for j := range slice.Endpoints {
				endpoint := &slice.Endpoints[j]
				if endpoint.State != state {
					continue
				}
				if *total.of(endpoint.IP) == maxCandidates {
					break
				}
				g.node, g.is4 = endpoint.Node, endpoint.IP.Is4()
				round := counts[g]
				if round == len(rounds) {
					rounds = append(rounds, nil)
				}
				rounds[round] = append(rounds[round], candidate{i, j})
				counts[g] = round + 1
				*total.of(endpoint.IP)++
			}
		}
	}
	return slices.Concat(rounds...)
}

// limitLocality lets local-first and hinted Frontends use any backend, where a list for each node or zone would cost too much.
// Local-only and steered ones stay as they are: only the nodes with a backend need a list, and endpointBudget bounds those.
func (d *draft) limitLocality(size cluster.Size) {
	isOptional := func(won wonAddress) bool { return won.Locality == lb.LocalFirst || won.MayBeHinted }
	optional, hinted := 0, 0
	for _, won := range d.won {
		if isOptional(won) {
			optional++
		}
		if won.MayBeHinted && size.Hints > 0 {
			hinted++
		}
	}
	nodes, zones := len(d.topology.All), len(d.topology.Zones)
	tooWide := optional*nodes > lb.MaxVariables
	// Each hint puts a backend on one more list, and a zone that no hint names gets the whole list.
	tooManyHints := hinted*zones > lb.MaxZoneKeys || hinted*(size.Hints+zones*size.Most()) > lb.MaxListedEntries
	// With weights, each node's list also has the remote backends of every weight that the node lacks.
	tooHeavy := d.weighted && optional*nodes*size.Most() > lb.MaxListedEntries
	for i := range d.won {
		won := &d.won[i]
		switch {
		case won.Locality == lb.LocalFirst && tooHeavy:
			won.Locality = lb.Anywhere
			d.out.Problems.Addf(lb.LocalityLimited,
				"local backends are not preferred, because with weights frontends times nodes times endpoints is more than %d", lb.MaxListedEntries)
		case won.Locality == lb.LocalFirst && tooWide:
			won.Locality = lb.Anywhere
			d.out.Problems.Addf(lb.LocalityLimited, "local backends are not preferred, because frontends times nodes is more than %d", lb.MaxVariables)
		case won.MayBeHinted && (tooWide || tooManyHints || tooHeavy):
			won.MayBeHinted = false
			if hinted > 0 {
				d.out.Problems.Addf(lb.LocalityLimited,
					"topology hints are ignored: the budgets are %d frontends times nodes, %d frontends times zones, and %d backends in all lists",
					lb.MaxVariables, lb.MaxZoneKeys, lb.MaxListedEntries)
			}
		}
	}
}

// boundAffinity turns a timeout that would cost OVN too much into a hash. entries is the sum of the lengths of the
// Frontends' lists, and widest is the longest.
func (d *draft) boundAffinity(entries, widest int) {
	if d.out.Affinity == 0 || d.out.HashAffinity {
		return
	}
	budget := min(lb.MaxAffinityEntries, lb.MaxAffinityFlows/max(1, d.switches))
	switch {
	case entries > budget:
		d.hashAffinity(budget, "endpoints times frontends")
	case widest > lb.MaxAffinityEndpoints:
		d.hashAffinity(lb.MaxAffinityEndpoints, "endpoints")
	}
}

func (d *draft) hashAffinity(budget int, what string) {
	d.out.HashAffinity = true
	d.out.Problems.Addf(lb.AffinityHashed,
		"sessionAffinity: with more than %d %s, a client is held by a hash of its address, with no timeout", budget, what)
}
