package migrate

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/utils/ptr"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

// Back is the migration to Kube-OVN's balancer. Both serve side by side before ovnlb is removed.
func Back() Migration {
	return Migration{Preflight: preflightBack, NextSteps: nextStepsBack, Steps: []Step{
		{Title: "Set spec.enableLb on every Subnet", Pending: SubnetsToSet, Action: SetEnableLB, Undo: howToResetSubnets},
		restartWith("Turn Kube-OVN's balancer on", settingsToEnableLB, howToGoForward),
		// This comes before the wait for the VIPs, since Kube-OVN's start deletes the ingress IPs of a Service that it has not annotated.
		{Title: "Have it steer MetalLB's addresses again", Pending: func(s *State) []string { return s.Unsteered }, Action: TouchServices, Undo: howToGoForward},
		{Title: "See that it has written every VIP", Pending: func(s *State) []string { return s.Unmatched }, Churns: true, Undo: howToGoForward},
		{Title: "See that every node has those rows", Action: AwaitNodes, Undo: howToGoForward},
		{Title: "Stop ovnlb, and remove its flows", Pending: func(s *State) []string { return s.Running }, Action: StopOvnlb, Undo: howToRestart},
		{Title: "Remove ovnlb's rows", Action: RemoveOurRows, Undo: howToRestart},
	}}
}

func howToGoForward(*State) string { return "kubectl ovnlb migrate" }

func howToRestart(s *State) string { return strings.Join(s.Restart, "\n") }

func howToResetSubnets(s *State) string {
	var commands []string
	set := SubnetsToSet(s)
	for _, subnet := range s.Subnets {
		if slices.Contains(set, subnet.Name) {
			commands = append(commands, fmt.Sprintf(`kubectl patch subnet %s --type=merge --patch '{"spec": {"enableLb": %t}}'`, subnet.Name, ptr.Deref(subnet.EnableLB, false)))
		}
	}
	return strings.Join(commands, "\n")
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

func settingsToEnableLB(s *State) []setting {
	var pending []setting
	if !s.KubeOVN.LBEnabled() {
		pending = s.switchBalancer(true)
	}
	steers := slices.ContainsFunc(s.Balancers, func(b lb.Balancer) bool { return len(Steered(&b)) > 0 })
	if s.needsRollback() && steers && !s.KubeOVN.PrefersLocal() {
		pending = append(pending, preferLocal())
	}
	return pending
}

func nextStepsBack(s *State) string {
	text := "Kube-OVN balances the cluster. Now uninstall ovnlb: helm uninstall ovnlb --namespace " + s.Namespace
	if s.KubeOVN.GCEnabled() {
		return text
	}
	return text + "\nThen turn garbage collection on again. " + instructions(s, []setting{gcInterval(defaultGCInterval)})
}
