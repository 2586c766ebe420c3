// Package resolve applies Kubernetes' and Kube-OVN's rules to one owner: which
// VPC it is in, which addresses it wins, and which backends stand behind them. It is pure.
package resolve

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// Resolver holds the inputs that owners are resolved against.
type Resolver struct {
	// Read gives access to the objects. It may take a lock, so it is called once for a Result, and briefly.
	Read         Reader
	Addresses    *AddressIndex
	Observations lb.Observations
	// RouterMAC, which may be nil, returns the MAC of the port that joins a VPC's router to a Subnet, or zero.
	RouterMAC func(vpc, subnet string) lb.MAC
	// Now is the time for which a Result holds.
	Now time.Time
	// Host, unless it is empty, names a node. Results then hold the addresses that its host serves, in place of OVN's.
	Host string
}

// Reader calls a function with the cluster's objects, which do not change until it returns.
type Reader func(func(cluster.Index))

// Unlocked is the Reader of objects that nothing else changes.
func Unlocked(index cluster.Index) Reader {
	return func(read func(cluster.Index)) { read(index) }
}

// view is a Resolver inside a call of Read.
type view struct {
	Index        cluster.Index
	Addresses    *AddressIndex
	Observations lb.Observations
	RouterMAC    func(vpc, subnet string) lb.MAC
	Now          time.Time
}

// Stored is what is stored for the owner that is being resolved, beyond what the AddressIndex has.
type Stored struct {
	// Unhealthy holds the backends that a health check or an unbound port took out.
	Unhealthy map[lb.Target]bool
	// Serves reports whether traffic is being sent to an address. It may be nil.
	Serves func(backend netip.Addr) bool
	// Newer is set if a later release stored the owner, which must then be left as it is.
	Newer *lb.Served
}

func (s *Stored) serves(backend netip.Addr) bool { return s.Serves != nil && s.Serves(backend) }

// Result is the whole answer for one owner.
type Result struct {
	lb.Balancer
	// Rule is the rule as it was written when it was resolved. It is nil for a Service, and for a rule that is gone.
	Rule *cluster.Rule
	// Topology has the nodes that the Balancer was made for.
	Topology *lb.Topology
	// Conflicts are the addresses that other owners may win or lose because of this Result. See Resolver.Wanting.
	Conflicts []lb.Address
	// Expires, unless it is zero, is when a sync loop must resolve the owner again even if no object has changed.
	Expires time.Time
	// entry is what the AddressIndex should have, or nil if the owner is gone.
	entry *entry
}

// Resolve returns what an owner asks of the network. For one that does not exist, that is nothing.
func (r Resolver) Resolve(owner lb.Owner, stored Stored) Result {
	var result Result
	d := &draft{observations: r.Observations, host: r.Host, out: lb.Balancer{Owner: owner}}
	// Under the lock, the cost is the sum of the owner's addresses and endpoints. Their product is worked out afterwards.
	r.Read(func(index cluster.Index) {
		v := view{Index: index, Addresses: r.Addresses, Observations: r.Observations, RouterMAC: r.RouterMAC, Now: r.Now}
		request, _ := cluster.RequestOf(index, owner)
		before := r.Addresses.get(owner)
		d.topology = index.Topology()
		result.Rule, result.Topology = request.Rule, d.topology
		result.entry = (&resolution{view: v, draft: d}).begin(request, before, stored)
		if concernsOthers(before, result.entry) {
			result.Conflicts = v.conflicts(owner, &request, cmp.Or(before, &entry{}).Addresses)
		}
	})
	result.Balancer, result.Expires = d.finish(), firstExpiry(d.launchers)
	return result
}

// concernsOthers reports whether an owner has changed in a way that matters to the other owners that want its
// addresses, and that Impact.Claims may not cover.
func concernsOthers(before, after *entry) bool {
	if before == nil || after == nil {
		return before != after
	}
	moved := before.UID != after.UID || before.VPC != after.VPC || before.NewerFormat != after.NewerFormat
	gaveUp := after.refusedSpec != nil && len(before.Addresses) != len(after.Addresses)
	return moved || gaveUp || before.refusedSpec != after.refusedSpec
}

// begin fills in the draft, and returns the owner's next AddressIndex entry. request is zero if the owner is gone.
func (r *resolution) begin(request cluster.Request, before *entry, stored Stored) *entry {
	exists := request.Identity != nil
	if exists {
		r.out.UID = string(request.UID)
	}
	if stored.Newer != nil {
		r.out.Refused = true
		r.out.Problems.Addf(lb.NewerFormat,
			"its rows are of format %.16s, which a later release of ovnlb wrote; they are left as they are", stored.Newer.NewerFormat)
		return &entry{Served: *stored.Newer}
	}
	if !exists {
		return nil
	}
	// An object inherits nothing from an earlier one of its name.
	if before != nil && before.IsOf(r.out.UID) {
		r.served, r.stored, r.lastLaunchers = before.Served, stored, before.launchers
	}
	r.request = request
	r.gather()

	next := &entry{Served: lb.Served{UID: r.out.UID, VPC: r.out.VPC, Assumed: r.out.VPCAssumed}, launchers: r.launchers}
	if r.out.Refused {
		next.refusedSpec = request.Identity
	}
	for _, won := range r.won {
		next.Addresses = append(next.Addresses, won.Address)
		if won.Steering != nil && won.Steering.Restricted {
			next.Restrict(won.Address.Addr(), won.Steering.Sources)
		}
		if won.Exposure != nil && won.Exposure.Restricted {
			next.Restrict(won.Address.Addr(), won.Exposure.Sources)
		}
	}
	slices.SortFunc(next.Addresses, lb.Address.Compare)
	return next
}

// resolution fills in the draft of one owner.
type resolution struct {
	view
	*draft
	// others caches the answers of otherOwner.
	others map[lb.Owner]otherOwner
	// portsAt caches the answers of portAt.
	portsAt map[netip.Addr]*cluster.SwitchPort
	// reserved holds the addresses of Vips. It is nil until isReserved needs it.
	reserved map[reservation]bool
	// forwarded names the OvnDnatRule that has each port of a RouterLBRule's address.
	forwarded map[cluster.ServicePort]string
}

// remember adds to a map that may be nil, since most owners need none.
func remember[K comparable, V any](m *map[K]V, key K, value V) {
	if *m == nil {
		*m = map[K]V{}
	}
	(*m)[key] = value
}

func (r *resolution) gather() {
	r.out.Problems = r.request.Problems
	r.out.Refused = Refuses(r.Index, &r.request, &r.out.Problems)
	switch {
	case r.out.Refused:
		r.request = r.keptRequest()
	case r.request.Rule != nil && len(r.request.VIPs) == 0:
		r.out.Problems.Addf(lb.NoAddress, "spec.ovnEip: it is empty, so the rule serves nothing")
	}
	if len(r.request.VIPs) == 0 {
		return
	}
	rule := r.request.Rule
	if rule != nil {
		r.checkService(rule)
		r.tuning = cluster.TuningOf(r.Index, rule, &r.out.Problems)
	}

	choice := vpcChoice{r.served.VPC, r.served.Assumed}
	// A refused rule's backends come from a Service that its namespace's users can edit, so they may not move it.
	if rule == nil || !r.out.Refused {
		choice = r.locate(&r.request, r.served, &r.out.Problems)
	}
	r.out.VPC, r.out.VPCAssumed = choice.vpc, choice.assumed
	if r.out.VPC == "" {
		return
	}
	r.out.Affinity, r.out.HashAffinity = r.request.Affinity, r.request.HashAffinity
	if r.out.Affinity > 0 {
		r.switches = len(r.switchesBeside(""))
	}

	endpoints := r.usedEndpoints(&r.request, &r.out.Problems)
	r.findBackends(endpoints)
	r.weighBackends()
	r.holdMigratingVMs()
	switch {
	case rule != nil:
		r.gatherRule(rule)
	case r.host != "":
		r.gatherServiceOnHost(r.request.Service)
	default:
		r.gatherService(r.request.Service)
	}
	r.limitLocality(endpoints.Size)
}

func (r *resolution) gatherService(s *cluster.Service) {
	hinted := r.isHinted(s)
	for _, vip := range s.ExcessIngress {
		// An ingress IP that a node or a pod serves by itself would not be balanced anyway.
		if r.servedBy(s, vip) == "" {
			r.leaveOut(vip, lb.AddressRefused, fmt.Sprintf("the Service would have more than %d frontends", lb.MaxFrontends))
		}
	}
	for _, vip := range r.request.VIPs {
		shape, admitted := r.admit(s, vip)
		if admitted {
			shape.MayBeHinted = hinted && shape.Locality == lb.Anywhere
			r.claimPorts(shape, vip.IP)
		}
	}
}

func (v view) isHinted(s *cluster.Service) bool {
	return s.WantsHints || v.Index.SlicesOf(s.Key()).Size.Hints > 0
}

// ruleGatherers has, for each kind of rule, the function that claims its addresses.
var ruleGatherers = map[lb.OwnerKind]func(*resolution, *cluster.Rule){
	lb.Rule:       (*resolution).gatherSwitchRule,
	lb.RouterRule: (*resolution).gatherRouterRule,
}

func (r *resolution) gatherRule(rule *cluster.Rule) {
	kind := rule.Owner().Kind
	r.out.OnRouter = kind.Info().OnRouter
	ruleGatherers[kind](r, rule)
	r.findProbeSites()
	if r.host != "" {
		r.failing = cluster.FailingBackends(r.Index, rule)
	}
}

// checkService warns if the Service that finds a rule's backends cannot do so.
func (r *resolution) checkService(rule *cluster.Rule) {
	if r.nameTaken(rule) {
		r.out.Problems.Addf(lb.ServiceNameTaken,
			"the Service %s exists and is not this rule's (it is not headless, or its %s annotation is not the rule's VIP); rename one of them",
			rule.ServiceName(), rule.Owner().Kind.Info().TheirAnnotation)
		return
	}
	// A RouterLBRule's families are known only with its backends.
	if rule.Gateway == nil {
		r.checkFamilies(rule, rule.VIPs)
	}
}

// checkFamilies warns of those of a dual-stack rule's vips for which its selector can find no backends.
func (r *resolution) checkFamilies(rule *cluster.Rule, vips []cluster.VIP) {
	service := cluster.ServiceOf(r.Index, rule)
	if service == nil || rule.Selector == nil || len(rule.VIPs) < 2 || r.Index.Options().SecondaryNetwork {
		return
	}
	// Only a Service that has asked for both families shows which of them the cluster has.
	spec := &service.Object.Spec
	if spec.IPFamilyPolicy == nil || *spec.IPFamilyPolicy != corev1.IPFamilyPolicyPreferDualStack || len(spec.IPFamilies) != 1 {
		return
	}
	for _, vip := range vips {
		if family := cluster.Family(vip.IP); family != spec.IPFamilies[0] {
			r.out.Problems.Addf(lb.FamilyUnavailable,
				"%s has no backends, because the cluster has no %s Service range and so finds no %[2]s pods for a selector; list them in spec.endpoints",
				vip.IP, family)
		}
	}
}

// nameTaken reports whether an unrelated Service has the name of the rule's generated Service.
func (v view) nameTaken(rule *cluster.Rule) bool {
	s := cluster.ServiceOf(v.Index, rule)
	return s != nil && !s.Serves(rule)
}

// slicesOf returns an owner's slices. A rule's spec.endpoints are returned as a single slice.
func (v view) slicesOf(request *cluster.Request) cluster.SliceSet {
	switch rule := request.Rule; {
	case rule == nil:
		return v.slicesFor(request.Key(), request.UID).Proxied()
	case rule.Selector == nil:
		listed := &cluster.Slice{Namespace: rule.BackendNamespace, Endpoints: make([]cluster.Endpoint, len(rule.Endpoints))}
		for i, ip := range rule.Endpoints {
			listed.Endpoints[i].IP = ip
		}
		return cluster.NewSliceSet(listed)
	default:
		return v.selectedBy(rule)
	}
}

// selectedBy returns the slices of a rule's Service, unless that is not the rule's.
func (v view) selectedBy(rule *cluster.Rule) cluster.SliceSet {
	switch service := cluster.ServiceOf(v.Index, rule); {
	case service == nil:
		return v.Index.SlicesOf(rule.ServiceName()).Of("")
	case !service.Serves(rule) || service.LeftBehind(rule):
		return cluster.SliceSet{}
	default:
		return v.slicesFor(rule.ServiceName(), service.Object.UID)
	}
}

// slicesFor returns a Service's slices. A Service from a file may have no UID, and then gets all slices of its name.
func (v view) slicesFor(service cluster.Name, uid types.UID) cluster.SliceSet {
	set := v.Index.SlicesOf(service)
	if uid == "" {
		return set
	}
	return set.Of(uid)
}
