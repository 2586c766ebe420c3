package ovn

import (
	"net/netip"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

// Family is an address family, as OVN spells it.
type Family string

// The families.
const (
	IPv4 Family = "ipv4"
	IPv6 Family = "ipv6"
)

func familyOf(ip netip.Addr) Family {
	if ip.Is6() {
		return IPv6
	}
	return IPv4
}

// Behaviour is a way in which backends differ by node.
type Behaviour string

// The behaviours.
const (
	LocalFirst Behaviour = "local-first"
	LocalOnly  Behaviour = "local-only"
	Hints      Behaviour = "hints"
)

func behaviourOf(locality lb.Locality) Behaviour {
	switch locality {
	case lb.Anywhere:
		return Hints
	case lb.LocalOnly:
		return LocalOnly
	}
	return LocalFirst
}

// Rendering is a way to give each node its own backends.
type Rendering string

// The renderings.
const (
	RenderNative      Rendering = "native"
	RenderDistributed Rendering = "distributed"
	RenderKeyed       Rendering = "keyed"
	// RenderLists stands in for RenderKeyed where a Frontend would need too many keys.
	RenderLists Rendering = "lists"
	// RenderPlain serves a Frontend while all nodes should get the same.
	RenderPlain Rendering = "plain"
)

// Support is what northd was seen to do with an option.
type Support uint8

// The values of Support.
const (
	Unproven Support = iota
	Supported
	Ignored
	// Broken means that northd writes flows for the option, and that they are wrong.
	Broken
)

// ByFamily holds a Support for each family.
type ByFamily struct{ IPv4, IPv6 Support }

func (b ByFamily) of(family Family) Support {
	if family == IPv6 {
		return b.IPv6
	}
	return b.IPv4
}

// Features describes what the running OVN was seen to support. The zero value means that nothing is known.
type Features struct {
	// Watched means that the southbound database is being read.
	Watched bool
	// NewChassis means that there are chassis, and that every one can parse the flows of a distributed row.
	NewChassis               bool
	PreferLocal, Distributed ByFamily
	// Marker is about Kube-OVN's announcing-node marker.
	Marker Support
}

// Pending reports whether the southbound database is being read, and does not show the canaries' flows yet.
func (f Features) Pending() bool {
	return f.Watched && (f.PreferLocal.IPv4 == Unproven || f.NewChassis && f.Distributed.IPv4 == Unproven)
}

// Why is the reason for a Rendering. It is a metric label.
type Why string

// The reasons.
const (
	WhyConfigured   Why = "configured"
	WhySupported    Why = "honoured"
	WhyIgnored      Why = "ignored"
	WhyBroken       Why = "garbled"
	WhyUnproven     Why = "unproven"
	WhyNoSouthbound Why = "no-southbound"
	WhyOldChassis   Why = "old-chassis"
	WhyNoOption     Why = "no-option"
	// These are about one Frontend, not about the cluster.
	WhyInexact  Why = "inexact"
	WhyAgreed   Why = "agreed"
	WhyWide     Why = "wide"
	WhyCostly   Why = "costly"
	WhyAffinity Why = "affinity"
	WhyWeights  Why = "weights"
)

// Choice is the Rendering of one Behaviour in one Family.
type Choice struct {
	Behaviour Behaviour `json:"behaviour"`
	Family    Family    `json:"family"`
	Rendering Rendering `json:"rendering"`
	Why       Why       `json:"reason"`
}

// Because gives the reason in words.
func (c Choice) Because() string {
	option := optionPreferLocal
	if c.Behaviour == LocalOnly {
		option = "the option " + optionDistributed
	}
	return map[Why]string{
		WhyConfigured:   "--locality asks for it",
		WhySupported:    "northd honours " + option,
		WhyIgnored:      "northd ignores " + option,
		WhyBroken:       "northd writes wrong flows for " + option,
		WhyUnproven:     "northd has not shown what it does with " + option,
		WhyNoSouthbound: "the southbound database is not being read, so OVN's abilities are not known",
		WhyOldChassis:   "not every chassis knows " + option,
		WhyNoOption:     "OVN has no option for topology hints",
		WhyInexact:      option + " would not give every node exactly its backends now",
		WhyAgreed:       "all nodes get the same backends now",
		WhyCostly:       option + " would cost northd too much for so many frontends, nodes and backends",
		WhyAffinity:     option + " would not keep clients on their backends",
		WhyWeights:      option + " would not give the backends their weights",
		WhyWide:         "keys would cost more than they save",
	}[c.Why]
}

// Choices returns the Choice for every Behaviour and Family.
func Choices(mode lb.Mode, features Features) []Choice {
	var choices []Choice
	for _, behaviour := range []Behaviour{LocalFirst, LocalOnly, Hints} {
		choices = append(choices, choose(mode, features, behaviour, IPv4), choose(mode, features, behaviour, IPv6))
	}
	return choices
}

// choose takes one of OVN's options only where it is known to be exact.
func choose(mode lb.Mode, features Features, behaviour Behaviour, family Family) Choice {
	choice := Choice{Behaviour: behaviour, Family: family, Rendering: RenderKeyed}
	option, support := RenderNative, features.PreferLocal.of(family)
	if behaviour == LocalOnly {
		option, support = RenderDistributed, features.Distributed.of(family)
	}
	switch {
	case behaviour == Hints:
		choice.Why = WhyNoOption
	case mode == lb.ModeTemplate:
		choice.Why = WhyConfigured
	case support == Broken:
		choice.Why = WhyBroken
	case mode == lb.ModeNative && behaviour == LocalFirst:
		choice.Rendering, choice.Why = RenderNative, WhyConfigured
	case !features.Watched:
		choice.Why = WhyNoSouthbound
	case behaviour == LocalOnly && !features.NewChassis:
		choice.Why = WhyOldChassis
	case support == Supported:
		choice.Rendering, choice.Why = option, WhySupported
	case support == Ignored:
		choice.Why = WhyIgnored
	default:
		choice.Why = WhyUnproven
	}
	return choice
}
