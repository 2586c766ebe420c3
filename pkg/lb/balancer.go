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
	// HashAffinity asks for affinity by source hash alone, with no timeout.
	HashAffinity bool
	Frontends    []Frontend
	// LeftOut lists the owner's addresses that are not Frontends.
	LeftOut []LeftOut
	// Checks are a rule's health checks, each with the node that is to run it.
	Checks map[Check]string
	// Unhealthy lists the backends that a health check or an unbound port took out. They are stored in the rows, so
	// that they stay out while there is no verdict on them.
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
	// NodePort has the unspecified IP of its family, which stands for any address of the node. Only a host serves it.
	NodePort
)

func (o Origin) String() string {
	return [...]string{"cluster IP", "rule VIP", "ingress IP", "external IP", "node port"}[o]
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
	// MaxList is the most entries that weights may give one list of backends. It is set if any endpoint has a weight.
	MaxList int
	// Steering is set if Locality is Steered.
	Steering *Steering
	// ExtraSwitches are the switches outside the owner's VPC that balance the Frontend too, sorted.
	ExtraSwitches []string
	// Exposure is set for an ingress IP, an external IP or a node port, where a node's host serves it.
	Exposure *Exposure
}

// Exposure is how a host treats the clients of an address that is meant for the world outside.
type Exposure struct {
	// Local gives outside clients only the node's own backends, as externalTrafficPolicy: Local asks.
	Local bool
	// Restricted admits only Sources.
	Restricted bool
	Sources    []netip.Prefix
}

// LocalnetPrefix and a Subnet's name make the name of the switch port that leads to the underlay.
const LocalnetPrefix = "localnet."

// Steering describes how outside traffic for an ingress IP enters an underlay Subnet.
type Steering struct {
	Subnet string
	// Restricted admits only Sources. They are empty for a refused Service whose accepted ranges were not recorded.
	Restricted bool
	Sources    []netip.Prefix
	// PodSources are the ranges that hold for pods. Where Sources are not known, they are taken from the refused spec.
	PodSources []netip.Prefix
	// Announcer is MetalLB's announcing node, if the Subnet opted in to the marker.
	Announcer string
	// OtherSwitches are the VPC's other balancing switches, sorted. It is set with Announcer or Restricted.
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
	// Drained is an endpoint of weight 0.
	Drained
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
		"ready", "draining", "weighted 0", "failing its health check", "not ready", "in another VPC", "outside the VIP's subnet",
		"deleted or stopped", "not matched to a port yet",
	}[s]
}

// Endpoint is a Backend and what is known about it.
type Endpoint struct {
	Backend netip.AddrPort
	State   State
	// Weight is zero if none was given, which counts as one.
	Weight uint8
	// Node is empty for an endpoint that is local to no node.
	Node string
	// Port is the logical switch port, or empty outside OVN.
	Port  string
	Hints *Hints
	// Health is set for a usable or failing backend of a rule that asks for health checks.
	Health *Health
}

// Hints are an endpoint's topology hints.
type Hints struct {
	Nodes, Zones []string
}

// Node is where a client runs.
type Node struct {
	Name, Zone string
	// ChassisID is empty until Kube-OVN has recorded it.
	ChassisID string
}

// JoinPort is the logical switch port that Kube-OVN binds on a node.
func JoinPort(node string) string { return "node-" + node }
