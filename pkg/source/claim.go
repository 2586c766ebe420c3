package source

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

// claimant is a Service or a Rule: something that asks for addresses.
type claimant interface {
	identity() *Identity
	owner() lb.Owner
	claims() ([]VIP, []ServicePort)
}

func (c *Cluster) claimant(owner lb.Owner) claimant {
	name := Name{Namespace: owner.Namespace, Name: owner.Name}
	if r := Get[*Rule](c, name); r != nil && owner.Kind == lb.Rule {
		return r
	}
	if s := Get[*Service](c, name); s != nil && owner.Kind == lb.Service {
		return s
	}
	return nil
}

func (c *Cluster) indexClaims(o claimant, present bool) {
	vips, _ := o.claims()
	for _, vip := range vips {
		c.claimsAt.set(vip.IP, o, present)
	}
}

// affectOwner notes an owner and its rivals: whatever changes an owner can move
// it into or out of their VPC.
func (c *Cluster) affectOwner(owner lb.Owner, impact *Impact) {
	impact.Owners = append(impact.Owners, owner)
	o := c.claimant(owner)
	if o == nil {
		return
	}
	vips, ports := o.claims()
	for _, vip := range vips {
		for _, other := range c.claimsAt[vip.IP] {
			if other != o && slices.ContainsFunc(ports, func(p ServicePort) bool { return usesPort(other, p) }) {
				impact.Owners = append(impact.Owners, other.owner())
			}
		}
	}
}

func (c *Cluster) affectClaimsAt(ip netip.Addr, impact *Impact) {
	for _, o := range c.claimsAt[ip] {
		impact.Owners = append(impact.Owners, o.owner())
	}
}

func usesPort(o claimant, port ServicePort) bool {
	_, ports := o.claims()
	return slices.ContainsFunc(ports, func(p ServicePort) bool { return p.Number == port.Number && p.Protocol == port.Protocol })
}

func originAt(o claimant, ip netip.Addr) lb.Origin {
	vips, _ := o.claims()
	return vips[slices.IndexFunc(vips, func(v VIP) bool { return v.IP == ip })].Origin
}

// outranks orders two claims to ip: by origin, then the oldest, then by name.
func outranks(a, b claimant, ip netip.Addr) bool {
	return cmp.Or(
		cmp.Compare(originAt(a, ip), originAt(b, ip)),
		cmp.Compare(a.identity().Created, b.identity().Created),
		a.owner().Compare(b.owner()),
	) < 0
}

// winner returns the strongest claim to an IP and port in the resolver's VPC.
// An ingress IP that is left to the host still counts, so that an external IP
// cannot take its traffic.
func (r *resolver) winner(ip netip.Addr, port ServicePort) claimant {
	best := r.self
	for _, other := range r.claimsAt[ip] {
		if other != r.self && usesPort(other, port) && outranks(other, best, ip) && r.locate(other, r.home, nil) == r.out.VPC {
			best = other
		}
	}
	return best
}
