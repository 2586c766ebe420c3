package flow

import (
	"maps"
	"slices"

	"github.com/ovnlb/ovnlb/pkg/apis"
	"github.com/ovnlb/ovnlb/pkg/headless"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/object"
	"github.com/ovnlb/ovnlb/pkg/plan"
)

// contest is a rule that asks for, or may still hold, addresses that Services would have steered.
// It wins them only if it is in their VPC.
type contest struct {
	// rule is the last accepted spec, if the present one cannot be parsed.
	rule     *object.Rule
	services []lb.Owner
}

func (p *Planner) contests(index object.Index) map[lb.Owner]contest {
	contests := map[lb.Owner]contest{}
	for kind := range lb.OwnerKinds() {
		if !kind.IsRule() {
			continue
		}
		objectKind, _ := object.KindOf(kind)
		for o := range index.Each(objectKind) {
			rule := o.(object.Claimant).Request().Rule
			if len(rule.Problems) > 0 {
				rule = lastAccepted(index, rule)
			}
			if services := p.contestedBy(index, rule); len(services) > 0 {
				contests[rule.Owner()] = contest{rule, services}
			}
		}
	}
	return contests
}

func (p *Planner) contestedBy(index object.Index, rule *object.Rule) []lb.Owner {
	if rule == nil {
		return nil
	}
	var services []lb.Owner
	for _, vip := range rule.VIPs {
		if !slices.ContainsFunc(object.WiresOf(index, vip.IP), (*object.Subnet).Steerable) {
			continue
		}
		for _, port := range rule.Ports {
			for _, claim := range index.ClaimsOn(port.At(vip.IP)) {
				if request := claim.Claimant.Request(); claim.Origin == lb.IngressIP && maySteer(request.Service) {
					services = append(services, request.Owner)
				}
			}
			// A frozen Service claims nothing, and still holds its addresses.
			for _, holder := range p.memory.Holders(port.At(vip.IP)) {
				if s := p.services[holder]; s != nil && s.refused {
					services = append(services, holder)
				}
			}
		}
	}
	return services
}

func (p *Planner) decideRule(owner lb.Owner, contesting bool) plan.Shift {
	d := p.decide(owner, p.read)
	switch {
	case d.Frozen:
	case !contesting:
		delete(p.rules, owner)
		d.Plan = plan.Plan{}
	case d.Balancer.Refused:
		// It was refused before it mattered here, and may have rows all the same.
		d = p.decide(owner, func(read func(object.Index)) {
			p.read(func(index object.Index) { read(beforeRefusal(index, owner)) })
		})
	}
	return p.memory.Apply(owner, &d.Plan)
}

// lastAccepted reads a rule back from its generated Service, which a spec that is
// refused leaves as it was. It returns nil if the rule has none.
func lastAccepted(index object.Index, refused *object.Rule) *object.Rule {
	for _, s := range index.ServicesOf(refused.Owner()) {
		service := s.ForRule.Object
		uid, _ := headless.RuleOf(&service.ObjectMeta)
		ips, err := object.ParseVIPs(service.Annotations[apis.AnnotationRuleVIP])
		if !s.ForRule.Generated() || uid != refused.UID || err != nil {
			continue
		}
		rule := *refused
		rule.Problems, rule.VIPs, rule.Ports, rule.Targets, rule.Endpoints = nil, nil, nil, nil, nil
		rule.BackendNamespace, rule.Selector, rule.Annotations = service.Namespace, service.Spec.Selector, service.Annotations
		for _, ip := range ips {
			rule.VIPs = append(rule.VIPs, object.VIP{IP: ip, Origin: lb.RuleVIP})
		}
		for _, port := range service.Spec.Ports[:min(len(service.Spec.Ports), lb.MaxFrontends)] {
			protocol, _ := lb.ParseProtocol(string(port.Protocol)) // The API server has checked it.
			rule.Ports = append(rule.Ports, object.ServicePort{Name: port.Name, Number: uint16(port.Port), Protocol: protocol})
			rule.Targets = append(rule.Targets, uint16(port.TargetPort.IntVal))
		}
		if rule.Selector == nil {
			for _, member := range sampleOf(index, s.Key()).Members {
				rule.Endpoints = append(rule.Endpoints, member.IP)
			}
		}
		return &rule
	}
	return nil
}

// sampleSize is enough endpoints to tell a rule's VPC, and too few to pass any limit.
const sampleSize = 16

func sampleOf(index object.Index, service object.Name) *object.Slice {
	sample := &object.Slice{Namespace: service.Namespace, Service: service.Name}
	for _, slice := range index.SlicesOf(service).Slices {
		sample.Members = append(sample.Members, slice.Members[:min(len(slice.Members), sampleSize-len(sample.Members))]...)
	}
	return sample
}

// earlierIndex shows one refused rule as it was when it won its addresses.
type earlierIndex struct {
	object.Index
	rule *object.Rule
}

func beforeRefusal(index object.Index, owner lb.Owner) object.Index {
	request, exists := object.RequestOf(index, owner)
	if !exists {
		return index
	}
	rule := lastAccepted(index, request.Rule)
	if rule == nil {
		return index
	}
	return earlierIndex{index, rule}
}

func (e earlierIndex) Lookup(kind object.Kind, name object.Name) object.Object {
	if kind == e.rule.Kind() && name == e.rule.Key() {
		return e.rule
	}
	return e.Index.Lookup(kind, name)
}

func (earlierIndex) ClaimsOn(lb.Address) []object.Claim { return nil }

func (e earlierIndex) SlicesOf(service object.Name) object.SliceSet {
	sample := sampleOf(e.Index, service)
	return object.SliceSet{Slices: []*object.Slice{sample}, Size: sample.Size()}
}

// PortScope says which IP objects a Planner needs. Its lists are sorted.
type PortScope struct {
	// Steerable names the Subnets whose IP objects are all needed.
	Steerable []string
	// Of the Subnets in Contested, only the IP objects in Namespaces are. They place the contesting rules in their VPCs.
	Contested, Namespaces []string
	// Contests means that some rule's endpoints may matter.
	Contests bool
}

// Needs reports whether an IP object is in the scope.
func (s *PortScope) Needs(port *object.Port) bool {
	return slices.Contains(s.Steerable, port.Subnet) || slices.Contains(s.Contested, port.Subnet) && slices.Contains(s.Namespaces, port.Namespace)
}

// PortScope returns the IP objects that the next Update needs.
func (p *Planner) PortScope() PortScope {
	steerable, contested, namespaces := map[string]bool{}, map[string]bool{}, map[string]bool{}
	var contests map[lb.Owner]contest
	p.read(func(index object.Index) {
		for subnet := range object.All[*object.Subnet](index) {
			if subnet.Steerable() {
				steerable[subnet.Name] = true
			}
		}
		contests = p.contests(index)
	})
	for _, c := range contests {
		p.read(func(index object.Index) {
			for _, subnet := range subnetsBehind(index, c.rule) {
				if !steerable[subnet] {
					contested[subnet], namespaces[c.rule.BackendNamespace] = true, true
				}
			}
		})
	}
	return PortScope{
		Steerable: slices.Sorted(maps.Keys(steerable)), Contested: slices.Sorted(maps.Keys(contested)),
		Namespaces: slices.Sorted(maps.Keys(namespaces)), Contests: len(contests)+len(p.rules) > 0,
	}
}

// subnetsBehind returns the Subnets that may hold the backends by which a rule is placed.
func subnetsBehind(index object.Index, rule *object.Rule) []string {
	if rule.Pinned() {
		return nil
	}
	ips := slices.Clone(rule.Endpoints)
	for _, slice := range index.SlicesOf(rule.ServiceName()).Slices {
		for i := range slice.Members {
			ips = append(ips, slice.Members[i].IP)
		}
	}
	subnets := map[string]bool{}
	for _, ip := range ips {
		for _, subnet := range index.SubnetsAt(ip) {
			subnets[subnet.Name] = true
		}
	}
	return slices.Collect(maps.Keys(subnets))
}
