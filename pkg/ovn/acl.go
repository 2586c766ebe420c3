package ovn

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

// ACL is a row of OVN's table of that name.
type ACL struct {
	Name, Direction, Match, Action string
	Tier, Priority                 int
	// AfterBalancer is the option apply-after-lb.
	AfterBalancer bool
}

// ACLs holds, for each ACL, the sorted names of the switches that have it.
type ACLs map[ACL][]string

// The names of our ACLs.
const (
	// ProbeACLName is that of an ACL that earlier releases wrote, and that is removed.
	ProbeACLName   = "ovnlb-probe-replies"
	HairpinACLName = "ovnlb-hairpin"
	RangesACLName  = "ovnlb-source-ranges"
)

// ACLNames lists them.
func ACLNames() []string { return []string{ProbeACLName, HairpinACLName, RangesACLName} }

const (
	fromPort = "from-lport"
	toPort   = "to-lport"
)

// Kube-OVN has administrators' policies in tier 1, all after the balancer, and other policies in tier 2. At each start
// it moves every ACL of tier 0 to tier 2, whoever owns it. There a "pass" would skip the policies.
const (
	adminTier  = 1
	policyTier = 2
)

func tier(schema lb.Schema, number int) int {
	if schema.ACLTiers {
		return number
	}
	return 0
}

// HairpinPriority is above that of Kube-OVN's ACLs for NetworkPolicies, and below that for security groups.
const HairpinPriority = 2002

// hairpinACL lets a pod reach itself through a VIP. OVN gives such a packet the VIP as its source, which no pod selector
// matches, and sets the flag.
func hairpinACL(schema lb.Schema) ACL {
	return ACL{
		Name: HairpinACLName, Direction: toPort, Tier: tier(schema, policyTier), Priority: HairpinPriority,
		Match: "flags.loopback == 1 && (tcp || udp || sctp)", Action: "allow",
	}
}

func isRestricted(f *lb.Frontend) bool { return f.Steering != nil && f.Steering.Restricted }

// addRangeACLs enforces source ranges on the switches that balance them, before the balancer. "pass" leaves a listed
// source to the policies of the later tiers.
func (p *planner) addRangeACLs() {
	for ip, frontends := range p.restricted {
		if p.out.ACLs == nil {
			p.out.ACLs = ACLs{}
		}
		steering := frontends[0].Steering
		field := "ip4"
		if ip.Is6() {
			field = "ip6"
		}
		toVIP := fmt.Sprintf("%s.dst == %s && (%s)", field, ip, portsMatch(frontends))
		drop := ACL{Name: RangesACLName, Direction: fromPort, Tier: tier(p.Schema, adminTier), Priority: 32000, Match: toVIP, Action: "drop"}

		switch sources := "{" + joinRanges(steering.PodSources) + "}"; {
		case len(steering.PodSources) == 0:
		case p.ACLTiers:
			p.out.ACLs[p.exception(drop, toVIP+" && "+field+".src == "+sources)] = switchesOf(steering)
		default:
			// OVN before 23.06 has no "pass". The complement of the ranges takes far more flows.
			drop.Match += " && " + field + ".src != " + sources
		}
		p.out.ACLs[drop] = switchesOf(steering)

		if len(steering.Sources) == 0 {
			// The daemons' flows still know the accepted ranges, and have checked what comes from outside.
			fromOutside := fmt.Sprintf("%s && inport == %q", toVIP, lb.LocalnetPrefix+steering.Subnet)
			p.out.ACLs[p.exception(drop, fromOutside)] = []string{steering.Subnet}
		}
	}
}

// exception returns an ACL that saves some packets from a drop.
func (p *planner) exception(drop ACL, match string) ACL {
	saving := drop
	saving.Priority, saving.Match, saving.Action = drop.Priority+1, match, "pass"
	if !p.ACLTiers {
		saving.Action = "allow"
	}
	return saving
}

func portsMatch(frontends []*lb.Frontend) string {
	ports := map[lb.Protocol][]uint16{}
	for _, f := range frontends {
		ports[f.Address.Protocol] = append(ports[f.Address.Protocol], f.Address.Port())
	}
	var terms []string
	for _, protocol := range slices.Sorted(maps.Keys(ports)) {
		slices.Sort(ports[protocol])
		numbers := strings.Trim(fmt.Sprint(ports[protocol]), "[]")
		terms = append(terms, fmt.Sprintf("%s.dst == {%s}", protocol, strings.ReplaceAll(numbers, " ", ",")))
	}
	return strings.Join(terms, " || ")
}

func joinRanges(ranges []netip.Prefix) string {
	texts := make([]string, len(ranges))
	for i, prefix := range ranges {
		texts[i] = prefix.String()
	}
	return strings.Join(texts, ",")
}

// switchesOf returns, sorted, the switch of a steered address and the others of its VPC.
func switchesOf(steering *lb.Steering) []string {
	return slices.Sorted(slices.Values(append([]string{steering.Subnet}, steering.OtherSwitches...)))
}
