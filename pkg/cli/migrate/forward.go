package migrate

import (
	"slices"

	"github.com/ovnlb/ovnlb/pkg/doctor"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// Forward is the migration to ovnlb. Both balancers serve side by side before Kube-OVN's is turned off.
func Forward() Migration {
	return Migration{Preflight: preflightForward, NextSteps: nextStepsForward, Steps: []Step{
		{Title: "Annotate the Subnets that opt out", Pending: OptOutsToAnnotate, Action: AnnotateOptOuts},
		{Title: "Run ovnlb beside Kube-OVN's balancer", Pending: missingFromInstall, Instructions: howToInstall},
		{Title: "See that ovnlb has written every row", Pending: func(s *State) []string { return s.Stale }, Churns: true},
		{Title: "See that every node has those rows", Action: AwaitNodes},
		restartWith("Turn Kube-OVN's balancer off", settingsToDisableLB),
		{Title: "Delete the rows that it has left", Pending: func(s *State) []string { return s.KubeOVNRows }, Action: DeleteKubeOVNRows},
		{Title: "Clear its marks from Services and Vpcs", Pending: func(s *State) []string { return slices.Concat(s.Leftovers, s.VPCsWithRows) }, Action: ClearLeftovers},
	}}
}

// OptOutsToAnnotate returns the Subnets with enableLb: false that lack ovnlb's annotation. It
// returns none once the balancer is off, since Kube-OVN then sets that value on every new Subnet.
func OptOutsToAnnotate(s *State) []string {
	var names []string
	for _, subnet := range s.Subnets {
		if s.KubeOVN.LBEnabled() && subnet.EnableLB != nil && !*subnet.EnableLB && !subnet.Annotated {
			names = append(names, subnet.Name)
		}
	}
	return names
}

// missingFromInstall returns what is missing from ovnlb's installation, including settings without which a feature would stop.
func missingFromInstall(s *State) []string {
	var pending []string
	for _, f := range s.Findings {
		if f.Check == doctor.Controller || f.Check == doctor.NodeDaemon && f.Severity == doctor.Error {
			pending = append(pending, f.Message)
		}
	}
	if len(s.VpcDNSes) > 0 && !s.ServesVpcDNS {
		pending = append(pending, "the value vpcDns.enabled")
	}
	if s.KubeOVN.Flag("non-primary-cni-mode", "") == "true" && !s.Cluster.Options().SecondaryNetwork {
		pending = append(pending, "the value nonPrimaryCNIMode")
	}
	return pending
}

func howToInstall(s *State) string {
	command := "helm upgrade --install ovnlb dist/chart --namespace " + s.Namespace + " --set image.repository=REPOSITORY"
	if s.KubeOVN.PrefersLocal() {
		command += " --set preferLocal=true"
	}
	if len(s.VpcDNSes) > 0 {
		command += " --set vpcDns.enabled=true"
	}
	return "Install ovnlb: " + command
}

// settingsToDisableLB also turns off garbage collection before v1.15, which would delete our rows with Kube-OVN's.
func settingsToDisableLB(s *State) []setting {
	if !s.KubeOVN.LBEnabled() {
		return nil
	}
	if !s.isAtLeast(15) && s.KubeOVN.GCEnabled() {
		return []setting{enableLB(false), gcInterval(0)}
	}
	return []setting{enableLB(false)}
}

func preflightForward(s *State) Preflight {
	var p Preflight
	for _, f := range s.Findings {
		switch f.Check {
		case doctor.Controller, doctor.KubeOVNBalancer, doctor.NodeDaemon, doctor.InSync, doctor.KubeOVNLeftovers, doctor.KubeOVNGC:
			p.Fixed = append(p.Fixed, f.Message)
		case doctor.RowFormat, doctor.Subnets, doctor.NorthdLocality:
			p.addBySeverity(f)
		case doctor.Objects:
			// The owners' Problems are classified below, by their reasons.
		default:
			p.Notes = append(p.Notes, describe(f))
		}
	}
	// These are the reasons for which ovnlb does not serve what Kube-OVN may be serving now.
	refusals := []lb.Reason{
		lb.InvalidSpec, lb.LimitExceeded, lb.AddressConflict, lb.AddressRefused, lb.AmbiguousVPC, lb.ServiceNameTaken, lb.FamilyUnavailable,
	}
	for i := range s.Balancers {
		for _, problem := range s.Balancers[i].Problems {
			if _, fix := doctor.Advise(problem.Reason); slices.Contains(refusals, problem.Reason) {
				p.Blockers = append(p.Blockers, s.Balancers[i].Owner.String()+": "+problem.Message+". "+fix)
			}
		}
	}
	p.Notes = append(p.Notes, s.Orphans...)
	if !s.KubeOVN.LBEnabled() {
		// Nothing serves those objects now, so going on loses nothing.
		p.Notes, p.Blockers = append(p.Notes, p.Blockers...), nil
	}
	return p
}

func (p *Preflight) addBySeverity(f doctor.Finding) {
	if f.Severity == doctor.Error {
		p.Blockers = append(p.Blockers, describe(f))
	} else {
		p.Notes = append(p.Notes, describe(f))
	}
}

func nextStepsForward(s *State) string {
	const done = "ovnlb balances the cluster. kubectl ovnlb doctor checks the installation."
	if s.KubeOVN.GCEnabled() {
		return done
	}
	return done + "\nKube-OVN collects no garbage while it has --gc-interval=0. From v1.15 on that can be undone at no cost; see docs/migrate.md."
}
