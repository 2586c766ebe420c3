package cluster

import (
	"cmp"
	"net/netip"
	"strings"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

// Impact collects what changes to a State may have affected.
type Impact struct {
	// Owners have had a change to their own objects, or to their backends.
	Owners []lb.Owner
	// Claims are the addresses that the changed specs asked for, before or after the change. Any other owner that wants
	// one of them may now win it or lose it.
	Claims []lb.Address
	// Everything covers every owner and the switches' attachments.
	Everything bool
	// NodesChanged covers the owners that State.NodeDependent returns.
	NodesChanged bool
	// Unowned is set for a change to an object that the controller writes or deletes, and that belongs to no one owner:
	// a NodeCheck or a probe Vip.
	Unowned bool
	// Addresses are the IPs of changed ports, nodes and Vips. They are set only under Options.SteeringOnly, where no
	// index leads from an IP to the owners that use it.
	Addresses []netip.Addr
	// HostPodsChanged means that a port has come, gone or changed on the node that Options.Host names.
	HostPodsChanged bool

	noted map[lb.Owner]bool
}

// IsEmpty reports whether nothing is affected.
func (i *Impact) IsEmpty() bool {
	return len(i.Owners)+len(i.Addresses) == 0 && !i.HostPodsChanged && !i.Everything && !i.NodesChanged && !i.Unowned
}

func (i *Impact) note(owners ...lb.Owner) {
	if i.noted == nil {
		i.noted = map[lb.Owner]bool{}
	}
	for _, owner := range owners {
		if !i.noted[owner] {
			i.noted[owner] = true
			i.Owners = append(i.Owners, owner)
		}
	}
}

// noteRuleBehind notes the rule whose generated Service would have the given name, if there can be one.
func (i *Impact) noteRuleBehind(service string) {
	if rule, named := lb.RuleBehind(service); named {
		i.note(rule)
	}
}

// affect notes the owners that depend on an object.
func (c *State) affect(o Object, impact *Impact) {
	if impact == nil {
		return
	}
	switch o := o.(type) {
	case Claimant:
		c.affectClaimant(o, impact)
	case storedSlice:
		c.affectSlice(o, impact)
	case *SwitchPort:
		c.affectBackend(o, impact)
		if c.options.Host != "" && o.Node == c.options.Host {
			impact.HostPodsChanged = true
		}
	case *EIP:
		impact.Everything = impact.Everything || o.IsRouterPort()
		c.affectEIP(o.Name, impact)
	case *DNAT:
		c.affectEIP(o.EIP, impact)
	case *Pool:
		impact.Everything = impact.Everything || o.Subnet != ""
	case *Node:
		c.AffectAddresses(o.IPs, impact)
		impact.NodesChanged = true
	case *Vip:
		impact.Unowned = impact.Unowned || o.Generated
		c.affectVip(o, impact)
	case *NodeCheck:
		impact.Unowned = true
	case *Announcement:
		if o.Service.Name != "" {
			impact.note(lb.ServiceOwner(o.Service.Namespace, o.Service.Name))
		}
	case *RuleEndpoints:
		impact.noteRuleBehind(o.Name)
	default:
		impact.Everything = true
	}
}

func (c *State) affectClaimant(o Claimant, impact *Impact) {
	request := o.Request()
	impact.note(request.Owner)
	for address := range request.Addresses() {
		impact.Claims = append(impact.Claims, address)
	}
	if rule := request.Rule; rule != nil && rule.Gateway != nil && rule.Gateway.EIP != "" {
		c.affectEIP(rule.Gateway.EIP, impact)
	}
	for _, vip := range request.VIPs {
		if vip.Origin == lb.ClusterIP {
			impact.note(c.claimantsAt[vip.IP]...)
		}
	}
	if request.Service != nil {
		impact.noteRuleBehind(request.Name)
	}
}

func (c *State) affectSlice(s storedSlice, impact *Impact) {
	c.affectUsers(s, impact)
	if s.ServiceName() == APIServerService() {
		for _, e := range s.unpack().Endpoints {
			impact.note(c.claimantsAt[e.IP]...)
		}
	}
}

// affectUsers notes the owners that take their backends from a slice.
func (c *State) affectUsers(s storedSlice, impact *Impact) {
	service := s.ServiceName()
	if service.Name == "" {
		return
	}
	impact.note(lb.ServiceOwner(service.Namespace, service.Name))
	impact.noteRuleBehind(service.Name)
}

func (c *State) affectVip(v *Vip, impact *Impact) {
	c.AffectAddresses(v.IPs, impact)
	if v.AnswersForRule {
		c.AffectRules(impact)
	}
}

// affectVerdicts notes the owners whose checks differ between two versions of a NodeCheck. Either may be nil.
func (c *State) affectVerdicts(old, current Object, impact *Impact) {
	before, _ := old.(*NodeCheck)
	after, _ := current.(*NodeCheck)
	if impact == nil || before == nil && after == nil {
		return
	}
	before, after = cmp.Or(before, &NodeCheck{}), cmp.Or(after, &NodeCheck{})
	if before.Full != after.Full || before.Reported != after.Reported {
		c.AffectRules(impact)
		return
	}
	for _, checks := range []map[lb.Check]lb.Health{before.Checks, after.Checks} {
		for check := range checks {
			if before.Checks[check] != after.Checks[check] {
				c.AffectAddresses([]netip.Addr{check.Backend.Addr()}, impact)
				c.AffectPort(check.Port, impact)
			}
		}
	}
}

// AffectAddresses notes the owners that have one of ips as a backend or as a VIP.
func (c *State) AffectAddresses(ips []netip.Addr, impact *Impact) {
	if c.options.SteeringOnly {
		impact.Addresses = append(impact.Addresses, ips...)
		return
	}
	for _, ip := range ips {
		for _, s := range c.slicesAt[ip] {
			c.affectUsers(s, impact)
		}
		for _, r := range c.rulesAt[ip] {
			impact.note(r.Owner())
		}
		for _, list := range c.listsAt[ip] {
			impact.noteRuleBehind(list.Name)
		}
		for _, s := range c.acceptedAt[ip] {
			impact.noteRuleBehind(s.Name)
		}
		impact.note(c.claimantsAt[ip]...)
	}
}

// affectBackend notes the owners that use a port's addresses, or its pod.
func (c *State) affectBackend(p *SwitchPort, impact *Impact) {
	c.AffectAddresses(p.IPs, impact)
	for _, s := range c.slicesWith[p.Workload()] {
		c.affectUsers(s, impact)
	}
}

// AffectPort notes the owners that have a logical port as a backend.
func (c *State) AffectPort(name string, impact *Impact) {
	if p := Get[*SwitchPort](c, Name{Name: name}); p != nil {
		c.affectBackend(p, impact)
	}
	node, isNodes := strings.CutPrefix(name, lb.JoinPort(""))
	if isNodes && c.Lookup(KindNode, Name{Name: node}) != nil {
		impact.NodesChanged = true
	}
}

// AffectRules notes every rule.
func (c *State) AffectRules(impact *Impact) {
	for ownerKind := range lb.OwnerKinds() {
		if !ownerKind.IsRule() {
			continue
		}
		kind, _ := KindOf(ownerKind)
		for name := range c.objects[kind] {
			impact.note(lb.Owner{Kind: ownerKind, Namespace: name.Namespace, Name: name.Name})
		}
	}
}

// NodeDependent returns the owners whose rows can depend on the set of nodes.
func (c *State) NodeDependent() []lb.Owner {
	var rules Impact
	c.AffectRules(&rules)
	owners := rules.Owners
	for s := range All[*Service](c) {
		if s.InternalLocal || s.ExternalLocal || s.WantsHints || c.SlicesOf(s.Key()).Size.Hints > 0 {
			owners = append(owners, s.Owner())
		}
	}
	return owners
}
