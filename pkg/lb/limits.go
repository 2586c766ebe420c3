package lb

import "time"

// Limits on one owner. Past any of them the owner is refused.
const (
	// MaxEndpoints counts the endpoints of one address family.
	MaxEndpoints = 10_000
	// MaxFrontends counts IPs times ports.
	MaxFrontends = 2_000
	// MaxEntries counts Frontends times endpoints, with FrontendEntries more for each Frontend.
	// Each entry costs every ovn-controller 2.6 KiB.
	MaxEntries = 150_000
	// FrontendEntries is what a Frontend itself costs, in entries, in a VPC of 20 switches.
	FrontendEntries = 25
	// MaxSourceRanges counts loadBalancerSourceRanges.
	MaxSourceRanges = 1_000
	// MaxSourceRules counts source ranges times ports, which sets the number of flows.
	MaxSourceRules = 20_000
	// MaxListedEntries counts the backends in all lists, where nodes and zones each have their own.
	MaxListedEntries = 400_000
	// MaxVariables counts Frontends times nodes, where the client's node matters.
	MaxVariables = 100_000
	// MaxKeys counts the keys of keyed rows, each of which costs two logical flows.
	MaxKeys = 20_000
)

// Budgets of one owner. Past one of them the owner is still served, in a cheaper way.
const (
	// MaxAffinityEntries counts Frontends times endpoints under affinity_timeout, for
	// which northd writes flows for every backend. Past it, affinity becomes a hash.
	MaxAffinityEntries = 5_000
	// MaxNativeFlows counts Frontends times nodes with a backend, each of which is a flow under
	// prefer_local_backend. Past it, the rows are templates.
	MaxNativeFlows = 10_000
	// MaxNativePairs counts Frontends times the square of the endpoints there. northd copies a node's
	// list for each backend that it adds, in every recompute: 10,000 on one node take it 7 s.
	MaxNativePairs = 1_000_000
	// MaxAffinityEndpoints counts those of one Frontend, whose flows northd must write all at once.
	MaxAffinityEndpoints = 1_000
	// MaxAffinityFlows counts the entries times the VPC's switches, as ovn-controller pays for them.
	MaxAffinityFlows = 60_000
	// MaxProbes counts a rule's backends times its ports. Past it, none is health-checked.
	MaxProbes = 10_000
)

// MaxAffinity is the longest affinity_timeout that OVN takes.
const MaxAffinity = 65535 * time.Second
