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
	// servicesOfEIP holds the rules' Services by the OvnEip of their last accepted spec, which is empty where they do not say.
	servicesOfEIP multimap[string, *object.Service]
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
}

// affectEIP notes the rules that use an OvnEip, or may still use it while they are refused.
func (c *Cluster) affectEIP(name string, impact *Impact) {
	for _, r := range slices.Concat(c.rulesOfEIP[name], c.rulesOfPort[name]) {
		impact.note(r.Owner())
	}
	for _, s := range slices.Concat(c.servicesOfEIP[name], c.servicesOfEIP[""]) {
		impact.noteRuleBehind(s.Name)
	}
}

// RulesOf returns the RouterLBRules that name an OvnEip.
func (c *Cluster) RulesOf(eip string) []*object.Rule { return c.rulesOfEIP[eip] }

// DNATsOf returns, by name, the OvnDnatRules that name an OvnEip.
func (c *Cluster) DNATsOf(eip string) []*object.DNAT { return c.dnatsOfEIP[eip] }

// EIPsAt returns the OvnEips that have an address.
func (c *Cluster) EIPsAt(ip netip.Addr) []*object.EIP { return c.eipsAt[ip] }
