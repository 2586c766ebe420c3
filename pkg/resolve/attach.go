package resolve

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// A Vip of type switch_lb_vip offers the rules that have its address, in its own VPC, to the Subnets of its
// attachSubnets. Those are in other VPCs, where all that has the address already goes first.

// attachSubnets gives the addresses that a rule has won on one IP their ExtraSwitches.
func (r *resolution) attachSubnets(ip netip.Addr, won []wonAddress) {
	attachers := r.attachersAt(ip)
	for _, name := range slices.Sorted(maps.Keys(attachers)) {
		if !slices.Contains(attachers[name], r.out.VPC) {
			continue
		}
		vpc, obstacle := r.attachableVPC(name)
		if vpc == r.out.VPC {
			continue
		}
		if obstacle == "" {
			obstacle = cmp.Or(r.usedIn(vpc, ip), r.overlapWith(vpc, ip))
		}
		if obstacle != "" {
			r.out.Problems.Addf(lb.SubnetNotAttached, "attachSubnets: %s is not offered in %.64q: %s", ip, name, obstacle)
			continue
		}
		for i := range won {
			if other := r.conflictIn(vpc, attachers[name], won[i].Address); other != "" {
				r.out.Problems.Addf(lb.SubnetNotAttached, "attachSubnets: %s is not offered in %q: there it belongs to %s", won[i].Address, name, other)
				continue
			}
			won[i].ExtraSwitches = append(won[i].ExtraSwitches, name)
		}
	}
}

// attachersAt returns, for each Subnet that a Vip of an IP attaches, the VPCs of those Vips.
func (v view) attachersAt(ip netip.Addr) map[string][]string {
	attachers := map[string][]string{}
	for _, vip := range v.Index.VipsAt(ip) {
		for _, name := range vip.AttachSubnets {
			attachers[name] = append(attachers[name], v.vpcOfSubnet(vip.Subnet))
		}
	}
	return attachers
}

// attachableVPC returns the VPC of a Subnet whose switch can balance, or else says why it cannot.
func (v view) attachableVPC(name string) (vpc, obstacle string) {
	subnet, vpc := cluster.Get[*cluster.Subnet](v.Index, cluster.Name{Name: name}), v.vpcOfSubnet(name)
	switch {
	case subnet == nil:
		return "", "there is no such Subnet"
	case vpc == "" || subnet.OptedOut || name == v.Index.Options().NodeSwitch:
		return "", "that Subnet gets no load balancers"
	}
	return vpc, ""
}

// usedIn says which port of a VPC has an IP, or returns "".
func (v view) usedIn(vpc string, ip netip.Addr) string {
	if device := v.deviceAt(vpc, ip); device != "" {
		return "there it is " + device
	}
	if subnet, _ := v.subnetsAround(vpc, ip); subnet != nil && slices.Contains(subnet.VirtualIPs, ip) {
		return "there it is one of the vips of the Subnet " + subnet.Name
	}
	for _, vip := range v.Index.VipsAt(ip) {
		if !vip.AnswersForRule && v.vpcOfSubnet(vip.Subnet) == vpc {
			return "there it is the address of the Vip " + vip.Name
		}
	}
	return ""
}

// overlapWith names a Subnet of another VPC that would get the traffic for some of a VIP's backends, or returns "".
func (r *resolution) overlapWith(vpc string, vip netip.Addr) string {
	for i := range r.backends {
		b := &r.backends[i]
		if b.port == nil || b.IP.Is4() != vip.Is4() {
			continue
		}
		if subnet, _ := r.subnetsAround(vpc, b.IP); subnet != nil {
			return "there the backends' addresses are those of the Subnet " + subnet.Name
		}
	}
	return ""
}

// conflictIn names the owner that has an address on a switch of another VPC, or returns "". That is any owner
// in that VPC, or an older rule in one of the VPCs that attach the switch too.
func (r *resolution) conflictIn(vpc string, attachers []string, address lb.Address) string {
	own := rank{lb.RuleVIP, false, r.request.Created, r.request.Owner}
	for _, owner := range r.othersAt(address) {
		other := r.otherOwner(owner)
		attaches := owner.Kind == lb.Rule && other.vpc != "" && other.vpc != r.out.VPC && slices.Contains(attachers, other.vpc)
		isOlder := other.request == nil || rank{lb.RuleVIP, false, other.request.Created, owner}.outranks(own)
		if other.vpc == vpc || attaches && isOlder {
			return owner.String()
		}
	}
	return ""
}

// othersAt returns, sorted, the other owners in any VPC that claim an address, or are refused and keep it.
func (r *resolution) othersAt(address lb.Address) []lb.Owner {
	var owners []lb.Owner
	for _, claim := range r.Index.ClaimsOn(address) {
		if owner := claim.Claimant.Request().Owner; owner != r.request.Owner && !r.otherOwner(owner).refused {
			owners = append(owners, owner)
		}
	}
	for _, owner := range r.Addresses.Serving(address) {
		if owner != r.request.Owner && r.otherOwner(owner).refused {
			owners = append(owners, owner)
		}
	}
	slices.SortFunc(owners, lb.Owner.Compare)
	return owners
}
