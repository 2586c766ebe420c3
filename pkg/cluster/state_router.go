package cluster

import (
	"net/netip"
	"slices"
)

// A RouterLBRule is kept joined to its OvnEip, so that it has VIPs and claims like any other rule.

// routerIndexes find what belongs to an OvnEip, by its name.
type routerIndexes struct {
	rulesOfEIP multimap[string, *Rule]
	dnatsOfEIP multimap[string, *DNAT]
	// rulesOfPort is keyed by Rule.RouterPort.
	rulesOfPort multimap[string, *Rule]
	eipsAt      multimap[netip.Addr, *EIP]
	// servicesOfEIP holds the rules' Services by their apis.AnnotationEIP, or under "" if they have none.
	servicesOfEIP multimap[string, *Service]
}

func (c *State) join(r *Rule) *Rule {
	return r.Joined(Get[*EIP](c, Name{Name: r.Gateway.EIP}))
}

// rejoin updates the VIPs of the rules that name an OvnEip, after that has changed.
func (c *State) rejoin(o Object, impact *Impact) {
	if eip, isEIP := o.(*EIP); isEIP {
		for _, r := range slices.Clone(c.rulesOfEIP[eip.Name]) {
			c.Put(r, impact)
		}
	}
}

func (c *State) indexRouterRule(r *Rule, present bool) {
	c.rulesOfEIP.set(r.Gateway.EIP, r, present)
	c.rulesOfPort.set(r.RouterPort(), r, present)
}

// affectEIP notes the rules that use an OvnEip, or may still use it while they are refused.
func (c *State) affectEIP(name string, impact *Impact) {
	for _, r := range slices.Concat(c.rulesOfEIP[name], c.rulesOfPort[name]) {
		impact.note(r.Owner())
	}
	for _, s := range slices.Concat(c.servicesOfEIP[name], c.servicesOfEIP[""]) {
		impact.noteRuleBehind(s.Name)
	}
}

// RulesOf returns the RouterLBRules that name an OvnEip.
func (c *State) RulesOf(eip string) []*Rule { return c.rulesOfEIP[eip] }

// DNATsOf returns, sorted by name, the OvnDnatRules that name an OvnEip.
func (c *State) DNATsOf(eip string) []*DNAT { return c.dnatsOfEIP[eip] }

// EIPsAt returns the OvnEips that have an address.
func (c *State) EIPsAt(ip netip.Addr) []*EIP { return c.eipsAt[ip] }
