package cluster

import (
	"iter"
	"net/netip"
	"slices"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

// Options are the settings that decide what an owner gets.
type Options struct {
	PreferLocal                 bool
	StrictInternalTrafficPolicy bool
	ExternalIPs                 bool
	DefaultVPC                  string
	NodeSwitch                  string
	// ServiceRanges add to the cluster's ServiceCIDR objects.
	ServiceRanges []netip.Prefix
	// APIServer is the address at which the controller reaches the API server, if it is given as one.
	APIServer netip.Addr
	// CheckTiming is the default for rules' health checks. It is zero if they are turned off.
	CheckTiming lb.Timing
	// SecondaryNetwork means that another CNI gives the pods their primary addresses.
	SecondaryNetwork bool
	// KubeProxyReplacement means that ovnlb's proxy serves the hosts, and not kube-proxy.
	KubeProxyReplacement bool
	// Host is set in a proxy, to the name of its node.
	Host string
	// SteeringOnly saves memory where only flows are planned. Services without an ingress IP are not kept.
	// EndpointSlices are packed, so only SlicesOf reads them, and are not indexed by address.
	SteeringOnly bool
	// Counted are the owners whose connections the daemon exports. Their Services are kept in any case.
	Counted []lb.Owner
}

// Stored returns an object in the form that a State keeps, or nil if it keeps none. Put applies it.
func (options Options) Stored(o Object) Object {
	if !options.SteeringOnly {
		return o
	}
	switch o := o.(type) {
	case *Service:
		if !o.Has(lb.IngressIP) && o.ForRule == nil && !slices.Contains(options.Counted, lb.ServiceOwner(o.Namespace, o.Name)) {
			return nil
		}
	case *Slice:
		return o.pack()
	}
	return o
}

// Index is the read-only view of a cluster's objects. State implements it. Callers must not change
// the slices that it returns.
type Index interface {
	Options() Options
	// Lookup returns nil for an object that does not exist.
	Lookup(Kind, Name) Object
	Each(Kind) iter.Seq[Object]
	Count(Kind) int

	// ClaimsOn returns the claims to an address, the strongest first.
	ClaimsOn(lb.Address) []Claim
	// ClusterIPOwner returns the Service that has a cluster IP, or nil.
	ClusterIPOwner(netip.Addr) *Service
	SlicesOf(service Name) SliceSet
	// ServicesOf returns the Services, in any namespace, that are named as a rule's would be.
	ServicesOf(rule lb.Owner) []*Service
	AnnouncementsOf(service Name) []*Announcement

	// RulesOf and DNATsOf return the RouterLBRules and the OvnDnatRules that name an OvnEip. DNATsOf sorts by name.
	RulesOf(eip string) []*Rule
	DNATsOf(eip string) []*DNAT
	EIPsAt(netip.Addr) []*EIP

	// PortsOf returns the ports of a name that WorkloadOf gave, sorted. It has none without Options.SecondaryNetwork.
	PortsOf(workload Name) []*SwitchPort
	// PortsAt, VipsAt and SubnetsAt return their objects sorted by name.
	PortsAt(netip.Addr) []*SwitchPort
	VipsAt(netip.Addr) []*Vip
	SubnetsAt(netip.Addr) []*Subnet
	// VPCOf returns "" for a Subnet that is refused.
	VPCOf(*Subnet) string
	// NodeAt returns the name of the node that has an address, or "".
	NodeAt(netip.Addr) string
	Topology() *lb.Topology
	// Switches returns the VPC of each logical switch that should balance.
	Switches() map[string]string
}

// Get returns the object of a type and name, or nil.
func Get[T Object](index Index, name Name) T {
	var none T
	found, _ := index.Lookup(none.Kind(), name).(T)
	return found
}

// All yields the objects of a type, in no order.
func All[T Object](index Index) iter.Seq[T] {
	return func(yield func(T) bool) {
		var none T
		for o := range index.Each(none.Kind()) {
			if !yield(o.(T)) {
				return
			}
		}
	}
}

// RequestOf returns what an owner asks for, if it exists.
func RequestOf(index Index, owner lb.Owner) (Request, bool) {
	kind, known := KindOf(owner.Kind)
	if !known {
		return Request{}, false
	}
	claimant, exists := index.Lookup(kind, Name{Namespace: owner.Namespace, Name: owner.Name}).(Claimant)
	if !exists {
		return Request{}, false
	}
	return claimant.Request(), true
}

// Requests yields what every owner asks for, in no order.
func Requests(index Index) iter.Seq[Request] {
	return func(yield func(Request) bool) {
		for ownerKind := range lb.OwnerKinds() {
			kind, _ := KindOf(ownerKind)
			for o := range index.Each(kind) {
				if !yield(o.(Claimant).Request()) {
					return
				}
			}
		}
	}
}

// ServiceOf returns the Service that has the name of a rule's generated Service, or nil.
func ServiceOf(index Index, r *Rule) *RuleService {
	if s := Get[*Service](index, r.ServiceName()); s != nil {
		return s.ForRule
	}
	return nil
}
