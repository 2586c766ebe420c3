// Package resolve applies Kubernetes' and Kube-OVN's rules to one owner: which
// VPC it is in, which addresses it wins, and which backends stand behind them. It is pure.
package resolve

import (
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ovnlb/ovnlb/pkg/headless"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/object"
)

// World is what an owner is resolved against.
type World struct {
	Index        object.Index
	Records      Records
	Observations lb.Observations
}

// Records is what the stored rows say about any owner.
type Records interface {
	Record(lb.Owner) lb.Record
	// Holders returns the owners, in any VPC, whose rows serve an address.
	Holders(lb.Address) []lb.Owner
}

// Past is what the stored rows say about the owner that is being resolved.
type Past struct {
	lb.Record
	// Out holds the backends that a health check or an unbound port took out.
	Out map[lb.Target]bool
	// Serves reports whether the rows send traffic to an address. It may be nil.
	Serves func(backend netip.Addr) bool
}

func (p *Past) serves(backend netip.Addr) bool { return p.Serves != nil && p.Serves(backend) }

// Resolve returns what an owner asks of the network. For one that does not exist, that is nothing.
func (w World) Resolve(owner lb.Owner, past Past) lb.Balancer {
	return w.Gather(owner, past).Balancer()
}

// Gather does the part of Resolve that reads the Index. Its cost is the sum of
// the owner's addresses and endpoints, where that of the rest is their product.
func (w World) Gather(owner lb.Owner, past Past) *Draft {
	draft := &Draft{observations: w.Observations, topology: w.Index.Topology(), out: lb.Balancer{Owner: owner}}
	request, exists := object.RequestOf(w.Index, owner)
	if exists {
		draft.out.UID, draft.out.Generation = string(request.UID), request.Generation
	}
	if past.NewerFormat != "" {
		draft.out.Refused = true
		draft.out.Problems.Addf(lb.NewerFormat,
			"its rows are of format %.16s, which a later release of ovnlb wrote; they are left as they are", past.NewerFormat)
		return draft
	}
	if !exists {
		return draft
	}
	// An object inherits nothing from an earlier one of its name.
	if past.Of(draft.out.UID) {
		draft.past = past
	}
	draft.request = request
	(&resolver{World: w, Draft: draft, rivals: rivals{World: w}}).gather()
	return draft
}

// resolver fills in the Draft of one owner.
type resolver struct {
	World
	*Draft
	// contends remembers which rivals are in the owner's VPC and not refused.
	contends map[object.Claimant]bool
	// portsAt remembers the answers of portAt.
	portsAt map[netip.Addr]*object.Port
	// reserved holds the addresses of Vips. It is nil until isReserved needs it.
	reserved map[reservation]bool
	rivals   rivals
	// forwarded names the OvnDnatRule that has each port of a RouterLBRule's address.
	forwarded map[object.ServicePort]string
}

// remember adds to a map that may be nil, since most owners need none.
func remember[K comparable, V any](m *map[K]V, key K, value V) {
	if *m == nil {
		*m = map[K]V{}
	}
	(*m)[key] = value
}

func (r *resolver) gather() {
	r.out.Problems = r.request.Problems
	r.out.Affinity, r.out.HashAffinity = r.request.Affinity, r.request.HashAffinity
	r.out.Refused = r.refuses(&r.request, &r.out.Problems)
	if !r.out.Refused && r.request.Rule != nil && len(r.request.VIPs) == 0 {
		r.out.Problems.Addf(lb.NoAddress, "spec.ovnEip: it is empty, so the rule serves nothing")
	}
	if r.out.Refused || len(r.request.VIPs) == 0 {
		return
	}
	if rule := r.request.Rule; rule != nil {
		r.checkService(rule)
	}
	home := r.locate(&r.request, r.past.Record, &r.out.Problems)
	r.out.VPC, r.out.VPCAssumed = home.vpc, home.assumed
	if r.out.VPC == "" {
		return
	}
	if r.out.Affinity > 0 {
		r.switches = len(r.switchesBeside(""))
	}
	r.findBackends()
	if rule := r.request.Rule; rule != nil {
		r.gatherRule(rule)
	} else {
		r.gatherService(r.request.Service)
	}
}

func (r *resolver) gatherService(s *object.Service) {
	hinted := s.WantsHints || r.Index.SlicesOf(s.Key()).Size.Hints > 0
	for _, vip := range s.VIPs {
		shape, admitted := r.admit(s, vip)
		if admitted {
			shape.MayBeHinted = hinted && shape.Locality == lb.Anywhere
			r.claimPorts(shape, vip.IP)
		}
	}
}

// ruleGatherers has, for each kind of rule, what claims its addresses.
var ruleGatherers = map[lb.OwnerKind]func(*resolver, *object.Rule){
	lb.Rule:       (*resolver).gatherSwitchRule,
	lb.RouterRule: (*resolver).gatherRouterRule,
}

func (r *resolver) gatherRule(rule *object.Rule) {
	kind := rule.Owner().Kind
	r.out.OnRouter = kind.Info().OnRouter
	ruleGatherers[kind](r, rule)
	if rule.HealthChecked() && r.observations.Health() != lb.HealthOff {
		r.findProbes()
	}
}

func (r *resolver) gatherSwitchRule(rule *object.Rule) {
	shape := lb.Frontend{Origin: lb.RuleVIP}
	if r.Index.Options().PreferLocal {
		shape.Locality = lb.LocalFirst
	}
	for _, vip := range rule.VIPs {
		r.checkAnswered(vip.IP)
		r.claimPorts(shape, vip.IP)
	}
}

// checkService warns if the Service that finds a rule's backends cannot do so.
func (r *resolver) checkService(rule *object.Rule) {
	if r.nameTaken(rule) {
		r.out.Problems.Addf(lb.ServiceNameTaken,
			"the Service %s exists and is not this rule's (it is not headless, or its %s annotation is not the rule's VIP); rename one of them",
			rule.ServiceName(), rule.Owner().Kind.Info().TheirAnnotation)
		return
	}
	service := object.ServiceOf(r.Index, rule)
	if service == nil || rule.Selector == nil || len(rule.VIPs) < 2 || r.Index.Options().SecondaryNetwork {
		return
	}
	// Only a Service that has asked for both families shows which of them the cluster has.
	spec := &service.Object.Spec
	if spec.IPFamilyPolicy == nil || *spec.IPFamilyPolicy != corev1.IPFamilyPolicyPreferDualStack || len(spec.IPFamilies) != 1 {
		return
	}
	for _, vip := range rule.VIPs {
		if family := headless.Family(vip.IP); family != spec.IPFamilies[0] {
			r.out.Problems.Addf(lb.FamilyUnavailable,
				"%s has no backends, because the cluster has no %s Service range and so finds no %[2]s pods for a selector; list them in spec.endpoints",
				vip.IP, family)
		}
	}
}

// nameTaken reports whether an unrelated Service has the name of the rule's.
func (w World) nameTaken(rule *object.Rule) bool {
	s := object.ServiceOf(w.Index, rule)
	return s != nil && !s.Serves(rule)
}

// slicesOf returns an owner's slices. A rule's own list is given as one.
func (w World) slicesOf(request *object.Request) object.SliceSet {
	switch rule := request.Rule; {
	case rule == nil:
		return w.slicesFor(request.Key(), request.UID)
	case rule.Selector == nil:
		listed := &object.Slice{Namespace: rule.BackendNamespace, Members: make([]object.Member, len(rule.Endpoints))}
		for i, ip := range rule.Endpoints {
			listed.Members[i].IP = ip
		}
		return object.SliceSet{Slices: []*object.Slice{listed}, Size: listed.Size()}
	default:
		return w.selectedBy(rule)
	}
}

// selectedBy returns the slices of a rule's Service, unless that is not the rule's.
func (w World) selectedBy(rule *object.Rule) object.SliceSet {
	switch service := object.ServiceOf(w.Index, rule); {
	case service == nil:
		return w.Index.SlicesOf(rule.ServiceName()).Of("")
	case !service.Serves(rule) || service.LeftBehind(rule):
		return object.SliceSet{}
	default:
		return w.slicesFor(rule.ServiceName(), service.Object.UID)
	}
}

// slicesFor gives all slices of its name to a Service that has no UID, as one from a file may not.
func (w World) slicesFor(service object.Name, uid types.UID) object.SliceSet {
	set := w.Index.SlicesOf(service)
	if uid == "" {
		return set
	}
	return set.Of(uid)
}
