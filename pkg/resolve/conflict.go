package resolve

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// rank orders the claims to one address in one VPC. The lowest wins.
type rank struct {
	origin lb.Origin
	// kept is set for a refused owner that serves the address already. Only a stronger origin takes it away.
	kept    bool
	created int64
	owner   lb.Owner
}

func (a rank) outranks(b rank) bool {
	if a.origin == b.origin && a.kept != b.kept {
		return a.kept
	}
	return cmp.Or(cmp.Compare(a.origin, b.origin), cmp.Compare(a.created, b.created), a.owner.Compare(b.owner)) < 0
}

// claimPorts adds a Frontend like shape for each port of an IP, unless another owner has a better claim to it.
func (r *resolution) claimPorts(shape lb.Frontend, ip netip.Addr) {
	own := rank{shape.Origin, r.out.Refused && r.served.VPC == r.out.VPC, r.request.Created, r.request.Owner}
	for i, port := range r.request.Ports {
		shape.Address = port.At(ip)
		if r.out.Refused && !r.served.Has(shape.Address) {
			continue
		}
		winner := r.forwarded[cluster.ServicePort{Number: port.Number, Protocol: port.Protocol}]
		if winner == "" {
			winner = r.refusedWinner(shape.Address, own)
		}
		if winner == "" {
			winner = r.acceptedWinner(shape.Address, own)
		}
		if winner == "" {
			r.won = append(r.won, wonAddress{shape, i})
			continue
		}
		why := shape.Address.String() + " in VPC " + r.out.VPC + " belongs to " + winner
		r.out.Problems.Addf(lb.AddressConflict, "%s", why)
		r.out.LeftOut = append(r.out.LeftOut, lb.LeftOut{IP: ip, Why: why})
	}
}

// acceptedWinner names the strongest spec that outranks a claim to an address, or returns "". An ingress IP that is
// left to the host still counts, so that an external IP cannot take its traffic.
func (r *resolution) acceptedWinner(address lb.Address, own rank) string {
	for _, claim := range r.Index.ClaimsOn(address) {
		request := claim.Claimant.Request()
		if !(rank{claim.Origin, false, request.Created, request.Owner}).outranks(own) {
			break
		}
		if other := r.otherOwner(request.Owner); other.vpc == r.out.VPC && !other.refused {
			return "the " + claim.Origin.String() + " of " + request.Owner.String()
		}
	}
	return ""
}

// refusedWinner names a refused owner that keeps an address against a claim, or returns "".
func (r *resolution) refusedWinner(address lb.Address, own rank) string {
	for _, owner := range r.Addresses.Serving(address) {
		if owner == r.request.Owner {
			continue
		}
		if other := r.otherOwner(owner); other.vpc == r.out.VPC && other.refused && other.rankAt(address.Addr()).outranks(own) {
			return owner.String() + ", which is refused and keeps it"
		}
	}
	return ""
}

// otherOwner is what matters about an owner that wants one of the same addresses.
type otherOwner struct {
	// request is nil if a later release wrote the owner's rows.
	request *cluster.Request
	// vpc is empty if it is not known.
	vpc     string
	refused bool
}

// otherOwner inspects an owner once, however many addresses it has in common with this one.
func (r *resolution) otherOwner(owner lb.Owner) otherOwner {
	other, known := r.others[owner]
	if !known {
		other = r.inspectOwner(owner)
		remember(&r.others, owner, other)
	}
	return other
}

func (r *resolution) inspectOwner(owner lb.Owner) otherOwner {
	known := r.Addresses.get(owner)
	if known != nil && known.NewerFormat != "" {
		return otherOwner{vpc: known.VPC, refused: true}
	}
	request, exists := cluster.RequestOf(r.Index, owner)
	if !exists {
		return otherOwner{}
	}
	other := otherOwner{request: &request, refused: Refuses(r.Index, &request, new(lb.Problems))}
	switch {
	case known != nil && known.IsOf(string(request.UID)):
		// Use the VPC that was last decided for the other owner. If that changes, this owner is queued again.
		other.vpc = known.VPC
	case !other.refused:
		other.vpc = r.locate(&request, lb.Served{}, new(lb.Problems)).vpc
	}
	return other
}

// rankAt is the rank of a refused owner's claim to an IP that it serves.
func (o otherOwner) rankAt(ip netip.Addr) rank {
	if o.request == nil {
		// Nothing can take an address out of rows of a newer format.
		return rank{origin: lb.ClusterIP, kept: true}
	}
	at := rank{lb.RuleVIP, true, o.request.Created, o.request.Owner}
	if o.request.Service != nil {
		at.origin = o.request.Service.OriginOf(ip)
	}
	return at
}

// conflicts returns those of an owner's addresses, wanted or served until now, that another owner wants or serves too.
func (v view) conflicts(owner lb.Owner, request *cluster.Request, served []lb.Address) []lb.Address {
	var found []lb.Address
	isOthers := func(claim cluster.Claim) bool { return claim.Claimant.Request().Owner != owner }
	check := func(address lb.Address) {
		isServedByAnother := slices.ContainsFunc(v.Addresses.Serving(address), func(other lb.Owner) bool { return other != owner })
		if isServedByAnother || slices.ContainsFunc(v.Index.ClaimsOn(address), isOthers) {
			found = append(found, address)
		}
	}
	for address := range request.Addresses() {
		check(address)
	}
	for _, address := range served {
		check(address)
	}
	return found
}

// Wanting returns the owners that claim or serve any of addresses. A sync loop must requeue them for the Claims of each
// Impact and the Conflicts of each Result, or an address that one owner gives up would not pass to the next.
func (r Resolver) Wanting(addresses []lb.Address) []lb.Owner {
	owners := map[lb.Owner]bool{}
	claimants := map[cluster.Claimant]bool{}
	// Many owners may want many addresses, so the objects are locked for a few addresses at a time.
	for some := range slices.Chunk(addresses, 20) {
		r.Read(func(index cluster.Index) {
			for _, address := range some {
				for _, claim := range index.ClaimsOn(address) {
					claimants[claim.Claimant] = true
				}
				for _, owner := range r.Addresses.Serving(address) {
					owners[owner] = true
				}
			}
		})
	}
	for claimant := range claimants {
		owners[claimant.Request().Owner] = true
	}
	return slices.SortedFunc(maps.Keys(owners), lb.Owner.Compare)
}
