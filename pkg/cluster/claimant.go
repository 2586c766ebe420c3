package cluster

import (
	"cmp"
	"iter"
	"net/netip"
	"time"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

// Claimant is an object that asks for load balancing.
type Claimant interface {
	Object
	Request() Request
}

// Request is what a Claimant asks for, in terms that are the same for every kind.
type Request struct {
	*Identity
	Owner        lb.Owner
	Generation   int64
	VIPs         []VIP
	Ports        []ServicePort
	Affinity     time.Duration
	HashAffinity bool
	// BackendSubnet is the value of apis.AnnotationBackendSubnet.
	BackendSubnet string
	// Refused means that the object cannot be served as written. Addresses then yields nothing.
	Refused  bool
	Problems lb.Problems
	// One of Service and Rule is set.
	Service *Service
	Rule    *Rule
}

// Addresses yields each address that the Request claims, and where its IP comes from.
func (r *Request) Addresses() iter.Seq2[lb.Address, lb.Origin] {
	return func(yield func(lb.Address, lb.Origin) bool) {
		if r.Refused {
			return
		}
		for _, vip := range r.VIPs {
			for _, port := range r.Ports {
				if !yield(port.At(vip.IP), vip.Origin) {
					return
				}
			}
		}
	}
}

// Claim is one Claimant's request for one address.
type Claim struct {
	Claimant Claimant
	Origin   lb.Origin
}

// Compare ranks two claims to one address: by origin, then the oldest, then by name.
func (c Claim) Compare(other Claim) int {
	if c.Origin != other.Origin {
		return cmp.Compare(c.Origin, other.Origin)
	}
	a, b := c.Claimant.Request(), other.Claimant.Request()
	return cmp.Or(cmp.Compare(a.Created, b.Created), a.Owner.Compare(b.Owner))
}

// VIP is an IP that an owner asks for.
type VIP struct {
	IP     netip.Addr
	Origin lb.Origin
}

// ServicePort is a port of a Service, a rule or an EndpointSlice.
type ServicePort struct {
	Name     string
	Number   uint16
	Protocol lb.Protocol
}

// At returns the Address of the port on an IP.
func (p ServicePort) At(ip netip.Addr) lb.Address {
	return lb.Address{AddrPort: netip.AddrPortFrom(ip, p.Number), Protocol: p.Protocol}
}
