package lb

import (
	"net/netip"
	"time"
)

// Balancer is all that one owner asks of the network.
type Balancer struct {
	Owner Owner
	// UID is empty if the owner is gone.
	UID string
	// VPC is empty if the owner is gone or its VPC is not known.
	VPC string
	// VPCAssumed means that no backend or annotation has confirmed the VPC yet.
	VPCAssumed bool
	// OnRouter means that the VPC's router balances the Frontends too.
	OnRouter bool
	// Affinity is the ClientIP timeout, or zero without affinity.
	Affinity time.Duration
	// HashAffinity asks for affinity by source hash, with no timeout, even without locality.
	HashAffinity bool
	Frontends    []Frontend
	// LeftOut lists the owner's addresses that are not Frontends.
	LeftOut []LeftOut
	// ProbeSubnets need a source address for the owner's health checks.
	ProbeSubnets []string
	// Unhealthy lists the backends that a health check or an unbound port took out. They are stored in the rows, so
	// that they stay out while the southbound database has no result for them.
	Unhealthy []Target
	// Refused marks an object that cannot be served as written. Its Frontends are those that it
	// last had, so that a typing mistake is not an outage. Their backends are the current ones.
	Refused  bool
	Problems Problems
}

// LeftOut is an IP that ovnlb does not serve, and the reason in words.
type LeftOut struct {
	IP  netip.Addr
	Why string
}

// Origin is the field that a Frontend's IP comes from. Of two claims to one
// Address, the lower Origin wins.
type Origin uint8

// The origins, strongest first.
const (
	ClusterIP Origin = iota
	RuleVIP
	IngressIP
	ExternalIP
)

func (o Origin) String() string {
	return [...]string{"cluster IP", "rule VIP", "ingress IP", "external IP"}[o]
}

// Locality says how a client's node narrows the choice of backends.
type Locality uint8

// The localities. Selector.For defines them.
const (
	Anywhere Locality = iota
	LocalFirst
	LocalOnly
	Steered
)

func (l Locality) String() string {
	return [...]string{"any", "local-first", "local-only", "steered"}[l]
}

// Frontend is one Address that clients connect to.
type Frontend struct {
	Address  Address
	Origin   Origin
	Locality Locality
	// MayBeHinted means that topology hints apply, even if no endpoint has one now.
	MayBeHinted bool
	// Endpoints are sorted by backend, then by State. A backend that several slices list appears once for each node
	// that they name. Unusable endpoints are kept so that they can be explained.
	Endpoints []Endpoint
	// Steering is set if Locality is Steered.
	Steering *Steering
	// ExtraSwitches are the switches outside the owner's VPC that balance the Address too, sorted.
	ExtraSwitches []string
}

// Steering describes how outside traffic for an ingress IP enters an underlay Subnet.
type Steering struct {
	Subnet string
	// Restricted admits only Sources.
	Restricted bool
	Sources    []netip.Prefix
	// Announcer is MetalLB's announcing node, if the Subnet opted in to the marker.
	Announcer string
	// OtherSwitches are the VPC's other balancing switches, sorted. It is set with Announcer.
	OtherSwitches []string
	// Electable are the nodes that MetalLB may elect as announcer, sorted: those with any serving endpoint.
	Electable []string
}

// State says whether an endpoint takes new connections, and if not, why.
type State uint8

// The states, best first.
const (
	Ready State = iota
	Draining
	Failing
	NotReady
	OtherVPC
	OtherSubnet
	// Gone is a listed backend whose pod or VM does not exist, or does not run.
	Gone
	// Unplaced is an endpoint whose address may be another pod's.
	Unplaced
)

func (s State) String() string {
	return [...]string{
		"ready", "draining", "failing its health check", "not ready", "in another VPC", "outside the VIP's subnet",
		"deleted or stopped", "not matched to a port yet",
	}[s]
}

// Endpoint is a Backend and what is known about it.
type Endpoint struct {
	Backend netip.AddrPort
	State   State
	// Node is empty for an endpoint that is local to no node.
	Node string
	// Port is the logical switch port, or empty outside OVN.
	Port  string
	Hints *Hints
	Probe *Probe
}

// Hints are an endpoint's topology hints.
type Hints struct {
	Nodes, Zones []string
}

// Probe is where an endpoint's health check comes from.
type Probe struct {
	Subnet string
	Source netip.Addr
}

// Target identifies one health check, as OVN's Service_Monitor does.
type Target struct {
	Port    string
	Address Address
}

// Node is where a client runs.
type Node struct {
	Name, Zone string
	// ChassisID is empty until Kube-OVN has recorded it.
	ChassisID string
}

// JoinPort is the logical switch port that Kube-OVN binds on a node.
func JoinPort(node string) string { return "node-" + node }
