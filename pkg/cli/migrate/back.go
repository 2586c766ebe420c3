package migrate

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ovnlb/ovnlb/pkg/doctor"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// Back is the migration to Kube-OVN's balancer. Both serve side by side before ovnlb is removed.
func Back() Migration {
	return Migration{Preflight: preflightBack, NextSteps: nextStepsBack, Steps: []Step{
		{Title: "Set spec.enableLb on every Subnet", Pending: SubnetsToSet, Action: SetEnableLB},
		restartWith("Turn Kube-OVN's balancer on", settingsToEnableLB),
		{Title: "See that it has written every VIP", Pending: func(s *State) []string { return s.Unmatched }, Churns: true},
		{Title: "See that every node has those rows", Action: AwaitNodes},
		{Title: "Have it steer MetalLB's addresses again", Pending: func(s *State) []string { return s.Unsteered }, Action: TouchServices},
		{Title: "Stop ovnlb, and remove its flows", Pending: func(s *State) []string { return s.Running }, Action: StopOvnlb},
		{Title: "Remove ovnlb's rows", Action: RemoveOurRows},
	}}
}

// SubnetsToSet returns the Subnets whose spec.enableLb disagrees with ovnlb's
// annotation. Once the migration is over, that field is authoritative and is left alone.
func SubnetsToSet(s *State) []string {
	var names []string
	for _, subnet := range s.Subnets {
		if s.needsRollback() && (subnet.EnableLB == nil || *subnet.EnableLB == subnet.OptedOut) {
			names = append(names, subnet.Name)
		}
	}
	return names
}

// needsRollback is false once the migration back is over, or if ovnlb never took over.
func (s *State) needsRollback() bool { return s.HasRows || !s.KubeOVN.LBEnabled() }

// settingsToEnableLB also turns off garbage collection before v1.17. It could delete our rows before Kube-OVN's are filled.
func settingsToEnableLB(s *State) []setting {
	var pending []setting
	if !s.KubeOVN.LBEnabled() {
		pending = append(pending, enableLB(true))
		if !s.isAtLeast(17) && s.KubeOVN.GCEnabled() {
			pending = append(pending, gcInterval(0))
		}
	}
	steers := slices.ContainsFunc(s.Balancers, func(b lb.Balancer) bool { return len(Steered(&b)) > 0 })
	if s.needsRollback() && steers && !s.KubeOVN.PrefersLocal() {
		pending = append(pending, preferLocal())
	}
	return pending
}

func preflightBack(s *State) Preflight {
	var p Preflight
	for _, rule := range s.Rules {
		if why := rule.unreadable(); why != "" {
			p.Blockers = append(p.Blockers, fmt.Sprintf("SwitchLBRule/%s: Kube-OVN cannot read %s.", rule.Name, why))
		}
	}
	losing := map[string][]string{}
	for i := range s.Balancers {
		b := &s.Balancers[i]
		for j := range b.Frontends {
			f := &b.Frontends[j]
			if f.Steering != nil && f.Steering.Restricted {
				p.Blockers = append(p.Blockers, b.Owner.String()+": Kube-OVN lets every source in, whatever loadBalancerSourceRanges says. Guard it another way.")
			}
			if what := unsupportedByKubeOVN(f); what != "" {
				losing[what] = append(losing[what], b.Owner.String())
			}
		}
	}
	for what, owners := range losing {
		p.Notes = append(p.Notes, what+": "+doctor.Some(owners))
	}
	slices.Sort(p.Notes)
	p.Blockers = slices.Compact(p.Blockers)
	return p
}

// unreadable returns the part of a rule that Kube-OVN would misread, or "".
func (r *Rule) unreadable() string {
	if r.Namespace == "" {
		return "a rule without spec.namespace; write default"
	}
	for _, term := range r.Selector {
		if strings.Count(term, ":") != 1 || strings.Contains(term, "=") {
			return fmt.Sprintf("the selector %.80q; write it as key:value", term)
		}
	}
	if strings.ContainsAny(r.VIP, " \t") {
		return fmt.Sprintf("the vip %.80q; write it without spaces", r.VIP)
	}
	return ""
}

func unsupportedByKubeOVN(f *lb.Frontend) string {
	switch {
	case f.Origin == lb.ExternalIP:
		return "external IPs will be left to kube-proxy"
	case f.Locality == lb.LocalOnly:
		return "before v1.17, Kube-OVN does not enforce internalTrafficPolicy: Local"
	case f.MayBeHinted:
		return "before v1.17, Kube-OVN ignores topology hints"
	}
	return ""
}

func nextStepsBack(s *State) string {
	text := "Kube-OVN balances the cluster. Now uninstall ovnlb: helm uninstall ovnlb --namespace " + s.Namespace
	if s.KubeOVN.GCEnabled() {
		return text
	}
	return text + "\nThen turn garbage collection on again. " + instructions(s, []setting{gcInterval(defaultGCInterval)})
}
