package source

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/object"
)

// Impact collects what changes to a Cluster may have affected.
type Impact struct {
	// Owners has an edited owner before its rivals. It may have repeats.
	Owners []lb.Owner
	// Everything covers every owner and the switches' attachments.
	Everything bool
	// NodesChanged covers the owners that Cluster.NodeDependent returns.
	NodesChanged bool
	// VipsChanged is set if a Vip came, went or changed.
	VipsChanged bool
	// Addresses are those of changed ports and nodes. Under Options.SteeringOnly they stand in for the owners that use them.
	Addresses []netip.Addr
	// noted holds the claimants that are in Owners, and whether their rivals are too.
	// It keeps the work linear when many owners contend for many addresses.
	noted map[object.Claimant]bool
	// contested holds the addresses whose claimants are in Owners.
	contested map[lb.Address]bool
}

// affect notes the owners that depend on an object.
func (c *Cluster) affect(o object.Object, impact *Impact) {
	if impact == nil {
		return
	}
	switch o := o.(type) {
	case object.Claimant:
		c.affectClaimant(o, impact)
	case *object.Slice:
		c.affectSlice(o, impact)
	case *object.Port:
		c.affectBackend(o, impact)
	case *object.EIP:
		c.affectEIP(o.Name, impact)
	case *object.DNAT:
		c.affectEIP(o.EIP, impact)
	case *object.Pool:
		impact.Everything = impact.Everything || o.Subnet != ""
	case *object.Node:
		c.affectAddresses(o.IPs, impact)
		impact.NodesChanged = true
	case *object.Vip:
		// Any Vip may hold the name that another Subnet's probe Vip needs.
		impact.VipsChanged = true
		c.affectVip(o, impact)
	case *object.Announcement:
		if o.Service.Name != "" {
			impact.Owners = append(impact.Owners, lb.ServiceOwner(o.Service.Namespace, o.Service.Name))
		}
	case *object.RuleEndpoints:
		if rule, named := lb.RuleBehind(o.Name); named {
			impact.Owners = append(impact.Owners, rule)
		}
	default:
		impact.Everything = true
	}
}

func (c *Cluster) affectClaimant(o object.Claimant, impact *Impact) {
	request := o.Request()
	c.AffectOwner(request.Owner, impact)
	if rule := request.Rule; rule != nil && rule.Gateway != nil && rule.Gateway.EIP != "" {
		for _, rival := range c.rulesOfEIP[rule.Gateway.EIP] {
			impact.note(rival)
		}
	}
	for _, vip := range request.VIPs {
		if vip.Origin == lb.ClusterIP {
			c.affectClaimantsAt(vip.IP, impact)
		}
	}
	if rule, named := lb.RuleBehind(request.Name); named && request.Service != nil {
		c.AffectOwner(rule, impact)
	}
}

func (c *Cluster) affectSlice(s *object.Slice, impact *Impact) {
	c.affectUsers(s, impact)
	if s.ServiceName() == object.APIServerService() {
		for _, m := range s.Members {
			c.affectClaimantsAt(m.IP, impact)
		}
	}
}

// affectUsers notes the owners that take their backends from a slice.
func (c *Cluster) affectUsers(s *object.Slice, impact *Impact) {
	if s.Service == "" {
		return
	}
	c.AffectOwner(lb.ServiceOwner(s.Namespace, s.Service), impact)
	if rule, named := lb.RuleBehind(s.Service); named {
		c.AffectOwner(rule, impact)
	}
}

func (c *Cluster) affectVip(v *object.Vip, impact *Impact) {
	c.affectAddresses(v.IPs, impact)
	if v.AnswersForRule || v.Generated || slices.Contains(object.ProbeVipNames(v.Subnet), v.Name) {
		c.AffectRules(impact)
	}
}

// AffectOwner notes an owner and its rivals: whatever changes an owner can move
// it into or out of their VPC.
func (c *Cluster) AffectOwner(owner lb.Owner, impact *Impact) {
	kind, _ := object.KindOf(owner.Kind)
	o, exists := c.Lookup(kind, object.Name{Namespace: owner.Namespace, Name: owner.Name}).(object.Claimant)
	if !exists {
		impact.Owners = append(impact.Owners, owner)
		return
	}
	if impact.noted[o] {
		return
	}
	impact.note(o)
	impact.noted[o] = true
	request := o.Request()
	for address := range request.Addresses() {
		if len(c.claimsOn[address]) > 1 {
			c.AffectClaimsOn(address, impact)
		}
	}
}

// AffectClaimsOn notes the owners that claim an address.
func (c *Cluster) AffectClaimsOn(address lb.Address, impact *Impact) {
	if impact.contested[address] {
		return
	}
	if impact.contested == nil {
		impact.contested = map[lb.Address]bool{}
	}
	impact.contested[address] = true
	for _, claim := range c.claimsOn[address] {
		impact.note(claim.Claimant)
	}
}

func (c *Cluster) affectClaimantsAt(ip netip.Addr, impact *Impact) {
	for _, o := range c.claimantsAt[ip] {
		impact.note(o)
	}
}

func (i *Impact) note(o object.Claimant) {
	if _, noted := i.noted[o]; noted {
		return
	}
	if i.noted == nil {
		i.noted = map[object.Claimant]bool{}
	}
	i.noted[o] = false
	i.Owners = append(i.Owners, o.Request().Owner)
}

// affectAddresses notes the owners that have one of ips as a backend or as a VIP.
func (c *Cluster) affectAddresses(ips []netip.Addr, impact *Impact) {
	if c.options.SteeringOnly {
		impact.Addresses = append(impact.Addresses, ips...)
		return
	}
	for _, ip := range ips {
		for _, s := range c.slicesAt[ip] {
			c.affectUsers(s, impact)
		}
		for _, r := range c.rulesAt[ip] {
			c.AffectOwner(r.Owner(), impact)
		}
		c.affectClaimantsAt(ip, impact)
	}
}

// affectBackend notes the owners that use a port's addresses, or its pod.
func (c *Cluster) affectBackend(p *object.Port, impact *Impact) {
	c.affectAddresses(p.IPs, impact)
	for _, s := range c.slicesWith[object.WorkloadOf(p.Namespace, p.Pod)] {
		c.affectUsers(s, impact)
	}
}

// AffectPort notes the owners that have a logical port as a backend.
func (c *Cluster) AffectPort(name string, impact *Impact) {
	if p := object.Get[*object.Port](c, object.Name{Name: name}); p != nil {
		c.affectBackend(p, impact)
	}
	node, isNodes := strings.CutPrefix(name, lb.NodePort(""))
	if isNodes && c.Lookup(object.KindNode, object.Name{Name: node}) != nil {
		impact.NodesChanged = true
	}
}

// AffectRules notes every rule.
func (c *Cluster) AffectRules(impact *Impact) {
	for ownerKind := range lb.OwnerKinds() {
		if !ownerKind.IsRule() {
			continue
		}
		kind, _ := object.KindOf(ownerKind)
		for name := range c.objects[kind] {
			impact.Owners = append(impact.Owners, lb.Owner{Kind: ownerKind, Namespace: name.Namespace, Name: name.Name})
		}
	}
}

// NodeDependent returns the owners whose rows can depend on the set of nodes.
func (c *Cluster) NodeDependent() []lb.Owner {
	var rules Impact
	c.AffectRules(&rules)
	owners := rules.Owners
	for s := range object.All[*object.Service](c) {
		if s.InternalLocal || s.ExternalLocal || s.WantsHints || c.SlicesOf(s.Key()).Size.Hints > 0 {
			owners = append(owners, s.Owner())
		}
	}
	return owners
}
