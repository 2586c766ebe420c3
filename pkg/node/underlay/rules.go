package underlay

import (
	"reflect"
	"slices"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/resolve"
)

// A SwitchLBRule outranks an ingress IP of its own VPC, and outside traffic must not be steered to the rule's backends.
// A daemon lacks the IP objects that show a rule's VPC, so it goes by what the controller notes on the rule's Service.

// placeRules tells the AddressIndex of the rules that have a VIP on a steered underlay. It returns the addresses of those that changed.
func (p *Planner) placeRules() (changed []lb.Address) {
	placed := map[lb.Owner]lb.Served{}
	p.resolver.Read(func(index cluster.Index) {
		for rule := range cluster.All[*cluster.Rule](index) {
			if served, matters := servedByRule(index, rule); matters {
				placed[rule.Owner()] = served
			}
		}
	})
	for owner, before := range p.rules {
		if !reflect.DeepEqual(before, placed[owner]) {
			changed = append(changed, before.Addresses...)
			p.resolver.Addresses.Forget(owner)
		}
	}
	for owner, served := range placed {
		if !reflect.DeepEqual(served, p.rules[owner]) {
			changed = append(changed, served.Addresses...)
			p.resolver.Addresses.Restore(owner, served)
		}
	}
	p.rules = placed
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

	noted, isNoted := "", false
	if service != nil {
		noted, isNoted = service.Annotations[apis.AnnotationVPC]
	}
	switch {
	case isNoted:
		served.VPC = noted
	case rule.Pinned():
		served.VPC = resolve.PinnedVPC(index, rule, new(lb.Problems))
	case service != nil || rule.Selector == nil:
		// It may have backends, and in any VPC.
		served.VPC = index.VPCOf(underlays[0])
	}
	return served, true
}
