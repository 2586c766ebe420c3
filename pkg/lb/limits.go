package lb

import "time"

// Limits on one owner. Past any of them the owner is refused.
const (
	// MaxEndpoints counts the endpoints of one address family.
	MaxEndpoints = 10_000
	// MaxFrontends counts IPs times ports.
	MaxFrontends = 2_000
	// MaxBackendEntries counts Frontends times endpoints, which sets the size of the rows.
	MaxBackendEntries = 200_000
	// MaxSourceRanges counts loadBalancerSourceRanges.
	MaxSourceRanges = 1_000
	// MaxSourceRules counts source ranges times ports, which sets the number of flows.
	MaxSourceRules = 20_000
	// MaxTemplateBytes is the size of the template variables, summed over all nodes.
	MaxTemplateBytes = 16 << 20
)

// MaxAffinity is the longest affinity_timeout that OVN takes.
const MaxAffinity = 65535 * time.Second
