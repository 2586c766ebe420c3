package underlay

import (
	"reflect"
	"slices"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/resolve"
)

// A SwitchLBRule wins a conflict with an ingress IP of its VPC, and outside traffic must not
// be steered to the rule's backends. The daemon lacks the IP objects that show a rule's VPC,
// so it reads the VPC from an annotation that the controller puts on the rule's Service.

// indexRules puts the rules with a VIP on a steered underlay in the AddressIndex, and returns the changed addresses.
func (p *Planner) indexRules() (changed []lb.Address) {
	current := map[lb.Owner]lb.Served{}
	p.resolver.Read(func(index cluster.Index) {
		for rule := range cluster.All[*cluster.Rule](index) {
			if served, matters := servedByRule(index, rule); matters {
				current[rule.Owner()] = served
			}
		}
	})
	for owner, before := range p.rules {
		if !reflect.DeepEqual(before, current[owner]) {
			changed = append(changed, before.Addresses...)
			p.resolver.Addresses.Forget(owner)
		}
	}
	for owner, served := range current {
		if !reflect.DeepEqual(served, p.rules[owner]) {
			changed = append(changed, served.Addresses...)
			p.resolver.Addresses.Restore(owner, served)
		}
	}
	p.rules = current
	for _, address := range changed {
		p.changed[address.Addr()] = true
	}
	return changed
}

// servedByRule returns what a rule may serve, and whether any of that is on a steered underlay.
func servedByRule(index cluster.Index, rule *cluster.Rule) (served lb.Served, matters bool) {
	service := cluster.GeneratedFor(index, rule)
	if resolve.Refuses(index, new(rule.Request()), new(lb.Problems)) {
		if service == nil {
			return lb.Served{}, false
		}
		rule = cluster.LastAccepted(index, rule)
	}
	underlays := cluster.SteeredAround(index, rule.VIPs)
	if len(underlays) == 0 {
		return lb.Served{}, false
	}
	served.UID = string(rule.UID)
	for address := range new(rule.Request()).Addresses() {
		served.Addresses = append(served.Addresses, address)
	}
	slices.SortFunc(served.Addresses, lb.Address.Compare)

	vpc, annotated := "", false
	if service != nil {
		vpc, annotated = service.Annotations[apis.AnnotationVPC]
	}
	switch {
	case annotated:
		served.VPC = vpc
	case rule.Pinned():
		served.VPC = resolve.PinnedVPC(index, rule, new(lb.Problems))
	case service != nil || rule.Selector == nil:
		// The rule may have backends in any VPC, so assume the one in which it conflicts with an ingress IP.
		served.VPC = index.VPCOf(underlays[0])
	}
	return served, true
}
