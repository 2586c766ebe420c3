package lb

import "time"

// These limit one owner's spec. Past any of them the owner is refused.
const (
	// MaxFrontends counts IPs times ports.
	MaxFrontends = 2_000
	// MaxSourceRanges counts loadBalancerSourceRanges.
	MaxSourceRanges = 1_000
	// MaxSourceRules counts source ranges times ports, which sets the number of flows.
	MaxSourceRules = 20_000
)

// These are one owner's budgets. A growing cluster can exceed them with no change to the spec, so an owner past a
// budget is not refused, but served in a cheaper way.
const (
	// MaxEndpoints counts the endpoints of one address family. Past it, only some of them are used.
	MaxEndpoints = 10_000
	// MaxEntries counts Frontends times endpoints, with FrontendEntries more for each Frontend.
	// Each entry costs every ovn-controller 2.6 KiB. Past it, only some endpoints are used.
	MaxEntries = 150_000
	// FrontendEntries is what a Frontend itself costs, in entries, in a VPC of 20 switches.
	FrontendEntries = 25
	// MaxVariables counts local-first and hinted Frontends times nodes. Past it, they use any backend.
	MaxVariables = 100_000
	// MaxZoneKeys counts hinted Frontends times zones. Past it, hints are ignored.
	MaxZoneKeys = 20_000
	// MaxListedEntries counts the backends in the lists of all nodes and zones. Past it, hints are ignored.
	MaxListedEntries = 400_000
	// MaxAffinityEntries counts Frontends times endpoints under affinity_timeout, for
	// which northd writes flows for every backend. Past it, affinity becomes a hash.
	MaxAffinityEntries = 5_000
	// MaxNativeFlows counts Frontends times nodes with a backend, each of which is a flow under prefer_local_backend.
	// Past it, the rows are keyed templates.
	MaxNativeFlows = 10_000
	// MaxNativePairs counts Frontends times the square of the endpoints there. northd copies a node's
	// list for each backend that it adds, in every recompute: 10,000 on one node take it 7 s.
	MaxNativePairs = 1_000_000
	// MaxAffinityEndpoints counts one Frontend's endpoints, whose affinity flows northd must write all at once.
	MaxAffinityEndpoints = 1_000
	// MaxAffinityFlows counts affinity entries times the VPC's switches, which sets ovn-controller's cost.
	MaxAffinityFlows = 60_000
	// MaxProbes counts a rule's backends times its ports. Past it, none is health-checked.
	MaxProbes = 10_000
	// MaxNodeChecks counts the health checks of one node, whoever asks for them. Past it, further backends are not checked.
	MaxNodeChecks = 4_000
)

// MaxWeight is the largest weight of a backend.
const MaxWeight = 100

// MaxAffinity is the longest affinity_timeout that OVN takes.
const MaxAffinity = 65535 * time.Second
