package source

import (
	"net/netip"
	"slices"

	"github.com/ovnlb/ovnlb/pkg/object"
)

// A RouterLBRule is kept joined to its OvnEip, so that it has VIPs and claims like any other rule.

// routerIndexes find what belongs to an OvnEip, by its name.
type routerIndexes struct {
	rulesOfEIP multimap[string, *object.Rule]
	dnatsOfEIP multimap[string, *object.DNAT]
	// rulesOfPort is by the OvnEip of the router port that a rule's address needs.
	rulesOfPort multimap[string, *object.Rule]
	eipsAt      multimap[netip.Addr, *object.EIP]
	// refusedRules holds the RouterLBRules whose rows last only while some OvnEip has their address.
	refusedRules []*object.Rule
}

func (c *Cluster) join(r *object.Rule) *object.Rule {
	return r.Joined(object.Get[*object.EIP](c, object.Name{Name: r.Gateway.EIP}))
}

// rejoin follows a change to an OvnEip.
func (c *Cluster) rejoin(o object.Object, impact *Impact) {
	if eip, isEIP := o.(*object.EIP); isEIP {
		for _, r := range slices.Clone(c.rulesOfEIP[eip.Name]) {
			c.Put(r, impact)
		}
	}
}

func (c *Cluster) indexRouterRule(r *object.Rule, present bool) {
	c.rulesOfEIP.set(r.Gateway.EIP, r, present)
	c.rulesOfPort.set(r.RouterPort(), r, present)
	if len(r.Problems) > 0 {
		c.refusedRules = setSorted(c.refusedRules, r, present, byName)
	}
}

func (c *Cluster) affectEIP(name string, impact *Impact) {
	for _, r := range slices.Concat(c.rulesOfEIP[name], c.rulesOfPort[name], c.refusedRules) {
		impact.note(r)
	}
}

// RulesOf returns the RouterLBRules that name an OvnEip.
func (c *Cluster) RulesOf(eip string) []*object.Rule { return c.rulesOfEIP[eip] }

// DNATsOf returns, by name, the OvnDnatRules that name an OvnEip.
func (c *Cluster) DNATsOf(eip string) []*object.DNAT { return c.dnatsOfEIP[eip] }

// EIPsAt returns the OvnEips that have an address.
func (c *Cluster) EIPsAt(ip netip.Addr) []*object.EIP { return c.eipsAt[ip] }
