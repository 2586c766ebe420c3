// Package pairs chooses the matrix's cases, and says who may answer in each. It knows neither ovnlb's code nor the lab.
package pairs

import "strings"

// The axes. No two values have the same text, so a text names its axis too.
type (
	Address  string
	Client   string
	Underlay string
	Tagging  string
	Setting  string
	Event    string
)

const (
	ClusterIP  Address = "cluster IP"
	Local      Address = "Local"
	Hinted     Address = "hinted"
	SwitchRule Address = "SwitchLBRule"
	RouterRule Address = "RouterLBRule"
	Steered    Address = "steered"
	ExternalIP Address = "external IP"
	// NodePort has externalTrafficPolicy: Cluster, and is called on a node with no backend.
	NodePort Address = "node port"

	// OverlayPod is in the address's VPC, and UnderlayPod in the default one.
	OverlayPod  Client = "overlay pod"
	UnderlayPod Client = "underlay pod"
	Itself      Client = "the backend itself"
	// OtherVPC leaves its VPC through a gateway, under a translated address.
	OtherVPC Client = "another VPC"
	LAN      Client = "outside on the LAN"
	Beyond   Client = "outside beyond a router"
	// Host is a node itself.
	Host Client = "a host"

	Plain          Underlay = "plain"
	U2O            Underlay = "U2O"
	LogicalGateway Underlay = "logicalGateway"
	// Shared is plain, but for the gateway that a tenant's VPC has on it.
	Shared Underlay = "shared with a gateway"

	Untagged Tagging = "untagged"
	Tagged   Tagging = "on a VLAN"

	NoSetting Setting = "no setting"
	Affinity  Setting = "affinity"
	Ranges    Setting = "source ranges"
	Policy    Setting = "NetworkPolicy"
	// Private is said of the backends' Subnet.
	Private Setting = "private Subnet"
	// An OvnFip is the client's if that is in another VPC, and otherwise a backend's.
	CentralizedFIP Setting = "centralized OvnFip"
	DistributedFIP Setting = "distributed OvnFip"
	// Refused is a bad edit of an owner that serves.
	Refused       Setting = "refused"
	ConntrackSkip Setting = "conntrack skip"

	NoEvent           Event = "no event"
	Blip              Event = "readiness blip"
	ControllerRestart Event = "restart of ovn-controller"
	KubeOVNRestart    Event = "restart of Kube-OVN"
	Rollout           Event = "rollout"
	Migration         Event = "VM migration"
	GatewayMove       Event = "gateway move"
)

var (
	Addresses = []Address{ClusterIP, Local, Hinted, SwitchRule, RouterRule, Steered, ExternalIP, NodePort}
	Clients   = []Client{OverlayPod, UnderlayPod, Itself, OtherVPC, LAN, Beyond, Host}
	Underlays = []Underlay{Plain, U2O, LogicalGateway, Shared}
	Taggings  = []Tagging{Untagged, Tagged}
	Settings  = []Setting{NoSetting, Affinity, Ranges, Policy, Private, CentralizedFIP, DistributedFIP, Refused, ConntrackSkip}
	// Events are in the order of their batches: first those that leave the backends and the gateways as they were.
	Events = []Event{NoEvent, Blip, ControllerRestart, KubeOVNRestart, Rollout, Migration, GatewayMove}
)

// Case has one value of each axis.
type Case struct {
	Address  Address
	Client   Client
	Underlay Underlay
	Tagging  Tagging
	Setting  Setting
	Event    Event
}

func (c Case) values() []string {
	return []string{string(c.Address), string(c.Client), string(c.Underlay), string(c.Tagging), string(c.Setting), string(c.Event)}
}

func (c Case) String() string { return strings.Join(c.values(), ", ") }

// IsRule reports whether the address is a rule's, and not a Service's.
func (a Address) IsRule() bool { return a == SwitchRule || a == RouterRule }

// IsFIP reports whether the setting is an OvnFip.
func (s Setting) IsFIP() bool { return s == CentralizedFIP || s == DistributedFIP }

// routed reports whether the default VPC's router has a port on the underlay.
func (u Underlay) routed() bool { return u == U2O || u == LogicalGateway }

// BackendFloats reports whether one of the backends has an OvnFip.
func (c Case) BackendFloats() bool { return c.Setting.IsFIP() && c.Client != OtherVPC }

// NeedsProxy reports whether the case is one for kubeProxyReplacement. All others run without that.
func (c Case) NeedsProxy() bool { return c.Address == NodePort || c.Client == Host }

// Home is where a case's backends are.
type Home int

const (
	InUnderlay Home = iota
	// InOverlay is in the default VPC.
	InOverlay
	// InTenant is in the VPC whose gateway is on the underlay.
	InTenant
)

// Home puts the underlay on the way from the client to the backends wherever it can be.
func (c Case) Home() Home {
	switch {
	case c.Address == Steered:
		return InUnderlay
	case c.Address == NodePort && c.Client != Itself && c.Tagging == Tagged, c.Client == Host && c.Underlay == Plain:
		return InOverlay
	case c.Address == NodePort:
		return InUnderlay
	case c.Address == RouterRule, c.BackendFloats(), c.Client == OverlayPod && c.Underlay == Shared:
		return InTenant
	case c.Client == OverlayPod && c.Underlay == Plain, c.Client == UnderlayPod && c.Underlay.routed():
		return InOverlay
	}
	return InUnderlay
}

// Impossible returns why a case cannot be built, and nothing if it can.
func (c Case) Impossible() []string {
	var reasons []string
	because := func(holds bool, reason string) {
		if holds {
			reasons = append(reasons, reason)
		}
	}
	because(c.Address == RouterRule && c.Underlay != Shared,
		"a RouterLBRule needs its VPC's gateway on the underlay, which is then a shared one")
	because(c.Address.IsRule() && c.Setting == Ranges,
		"a rule has no source ranges")
	because(c.Event == GatewayMove && c.Underlay != Shared && c.Client != OtherVPC,
		"neither the underlay nor the client has a gateway")
	because(c.BackendFloats() && (c.Underlay != Shared || c.Address == Steered || c.Address == NodePort),
		"only a pod behind a gateway can have an OvnFip")
	because(c.Underlay == LogicalGateway && (c.Client == Beyond || c.Client == OtherVPC && (c.Address == Steered || c.Address == NodePort)),
		"no physical router leads to an underlay with a logical gateway")
	because(c.Address == Steered && c.Client == OverlayPod && !c.Underlay.routed(),
		"OVN has no way from the overlay to an underlay without a router port")
	return reasons
}
