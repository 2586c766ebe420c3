package resolve

import (
	"iter"
	"net/netip"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/object"
)

// claimPorts adds a Frontend like shape for each port of an IP, unless another owner has a better claim to it.
func (r *resolver) claimPorts(shape lb.Frontend, ip netip.Addr) {
	for i, port := range r.request.Ports {
		shape.Address = port.At(ip)
		winner := r.forwarded[object.ServicePort{Number: port.Number, Protocol: port.Protocol}]
		if winner == "" {
			winner = r.frozenWinner(shape.Address, shape.Origin)
		}
		if winner == "" {
			winner = r.rankedWinner(shape.Address)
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

// rankedWinner names the strongest claim to an address in the owner's VPC, or
// returns "" if that is the owner's. An ingress IP that is left to the host
// still counts, so that an external IP cannot take its traffic.
func (r *resolver) rankedWinner(address lb.Address) string {
	claims := r.Index.ClaimsOn(address)
	if len(claims) == 1 {
		return ""
	}
	for _, claim := range claims {
		if claim.Claimant.Key() == r.request.Key() && claim.Claimant.Request().Owner == r.request.Owner {
			break
		}
		if r.isContender(claim.Claimant) {
			return "the " + claim.Origin.String() + " of " + claim.Claimant.Request().Owner.String()
		}
	}
	return ""
}

// isContender reports whether a rival's spec counts in the owner's VPC.
func (r *resolver) isContender(rival object.Claimant) bool {
	if contends, known := r.contends[rival]; known {
		return contends
	}
	request := rival.Request()
	record := r.Records.Record(request.Owner)
	// A rival is where its rows are. If it is about to move, the move brings this owner round again.
	vpc := record.VPC
	if !record.Of(string(request.UID)) {
		vpc = r.locate(&request, lb.Record{}, new(lb.Problems)).vpc
	}
	contends := vpc == r.out.VPC && record.NewerFormat == "" && !r.refuses(&request, new(lb.Problems))
	remember(&r.contends, rival, contends)
	return contends
}

// frozenWinner names a refused owner whose rows keep an address from a claim of some origin, or returns "".
func (r *resolver) frozenWinner(address lb.Address, origin lb.Origin) string {
	for holder := range r.rivals.holding(r.request.Owner, r.out.VPC, address) {
		if holder.frozen && holder.origin <= origin {
			return holder.owner.String() + ", which is refused and keeps its rows"
		}
	}
	return ""
}

// Yields returns those of a refused owner's addresses that another owner serves
// with a stronger kind of claim. Without this, a tenant could keep an external IP
// from a rule or a load balancer for good, by having its Service refused.
func (w World) Yields(owner lb.Owner, vpc string, addresses []lb.Address) []lb.Address {
	request, _ := object.RequestOf(w.Index, owner)
	others := rivals{World: w}
	var yielded []lb.Address
	for _, address := range addresses {
		for holder := range others.holding(owner, vpc, address) {
			if !holder.frozen && holder.origin < originOf(&request, address.Addr()) {
				yielded = append(yielded, address)
				break
			}
		}
	}
	return yielded
}

// holder is an owner whose stored rows serve an address.
type holder struct {
	owner  lb.Owner
	origin lb.Origin
	frozen bool
}

// rivals finds the holders of addresses in one VPC. It judges each of them once, however many addresses it holds.
type rivals struct {
	World
	refused   map[lb.Owner]bool
	standings map[lb.Owner]*standing
}

// standing is what is known of a holder, whatever the address.
type standing struct {
	// request is nil if the rows are of a newer format.
	request *object.Request
	frozen  bool
}

// holding yields the other owners whose rows serve an address in a VPC. It leaves out those that are gone.
func (r *rivals) holding(self lb.Owner, vpc string, address lb.Address) iter.Seq[holder] {
	return func(yield func(holder) bool) {
		for _, owner := range r.Records.Holders(address) {
			if owner == self {
				continue
			}
			if _, known := r.standings[owner]; !known {
				remember(&r.standings, owner, r.standingIn(vpc, owner))
			}
			s := r.standings[owner]
			if s == nil {
				continue
			}
			found := holder{owner: owner, origin: lb.ClusterIP, frozen: s.frozen}
			if s.request != nil {
				found.origin = originOf(s.request, address.Addr())
			}
			if !yield(found) {
				return
			}
		}
	}
}

// standingIn returns nil for a holder that is in another VPC, or is gone.
func (r *rivals) standingIn(vpc string, owner lb.Owner) *standing {
	record := r.Records.Record(owner)
	if record.VPC != vpc {
		return nil
	}
	if record.NewerFormat != "" {
		// Nothing can take an address out of such rows.
		return &standing{frozen: true}
	}
	request, exists := object.RequestOf(r.Index, owner)
	if !exists || !record.Of(string(request.UID)) {
		return nil
	}
	return &standing{request: &request, frozen: r.isRefused(&request)}
}

func (r *rivals) isRefused(request *object.Request) bool {
	refused, known := r.refused[request.Owner]
	if !known {
		refused = r.refuses(request, new(lb.Problems))
		remember(&r.refused, request.Owner, refused)
	}
	return refused
}

// originOf returns the kind of claim that an owner has to an IP in its rows, which its spec may no longer list.
func originOf(request *object.Request, ip netip.Addr) lb.Origin {
	if request.Rule != nil {
		return lb.RuleVIP
	}
	// External IPs come last, and may be many.
	for _, vip := range request.VIPs {
		if vip.IP == ip || vip.Origin == lb.ExternalIP {
			return vip.Origin
		}
	}
	return lb.ExternalIP
}
