package migrate

import (
	"slices"

	"github.com/ovnlb/ovnlb/pkg/doctor"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// Forth is the migration to ovnlb. Both balancers serve side by side before Kube-OVN's is turned off.
func Forth() Move {
	return Move{Preflight: preflightForth, Afterword: afterForth, Steps: []Step{
		{Title: "Annotate the Subnets that opt out", Lacks: OptOutsToAnnotate, Action: AnnotateOptOuts},
		{Title: "Run ovnlb beside Kube-OVN's balancer", Lacks: lacksOvnlb, Ask: howToInstall},
		{Title: "See that ovnlb has written every row", Lacks: func(s *State) []string { return s.Stale }, Churns: true},
		{Title: "See that every node has those rows", Action: AwaitNodes},
		restartWith("Turn Kube-OVN's balancer off", lacksToTurnOff),
		{Title: "Delete the rows that it has left", Lacks: func(s *State) []string { return s.TheirRows }, Action: DeleteTheirRows},
		{Title: "Clear its marks from Services and Vpcs", Lacks: func(s *State) []string { return slices.Concat(s.Leftovers, s.NamingVPCs) }, Action: ClearLeftovers},
	}}
}

// OptOutsToAnnotate returns the Subnets with enableLb: false that lack ovnlb's annotation. It
// returns none once the balancer is off, since Kube-OVN then sets that value on every new Subnet.
func OptOutsToAnnotate(s *State) []string {
	var names []string
	for _, subnet := range s.Subnets {
		if s.KubeOVN.Balances() && subnet.EnableLB != nil && !*subnet.EnableLB && !subnet.Annotated {
			names = append(names, subnet.Name)
		}
	}
	return names
}

// lacksOvnlb returns what is missing from ovnlb's installation, including settings without which a feature would stop.
func lacksOvnlb(s *State) []string {
	var lacks []string
	for _, f := range s.Findings {
		if f.Check == doctor.Controller || f.Check == doctor.NodeDaemon && f.Severity == doctor.Error {
			lacks = append(lacks, f.Message)
		}
	}
	if len(s.VpcDNSes) > 0 && !s.ServesVpcDNS {
		lacks = append(lacks, "the value vpcDns.enabled")
	}
	if s.KubeOVN.Flag("non-primary-cni-mode", "") == "true" && !s.Cluster.Options().SecondaryNetwork {
		lacks = append(lacks, "the value nonPrimaryCNIMode")
	}
	return lacks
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

// lacksToTurnOff also turns off garbage collection before v1.15, which would delete our rows with Kube-OVN's.
func lacksToTurnOff(s *State) []setting {
	if !s.KubeOVN.Balances() {
		return nil
	}
	if !s.isAtLeast(15) && s.KubeOVN.Collects() {
		return []setting{balancer(false), collection(0)}
	}
	return []setting{balancer(false)}
}

func preflightForth(s *State) Preflight {
	var p Preflight
	for _, f := range s.Findings {
		switch f.Check {
		case doctor.Controller, doctor.KubeOVNBalancer, doctor.NodeDaemon, doctor.InSync, doctor.KubeOVNLeftovers, doctor.KubeOVNCollector:
			p.Mended = append(p.Mended, f.Message)
		case doctor.Unserved:
			p.Notes = append(p.Notes, describe(f))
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
	if !s.KubeOVN.Balances() {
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

func afterForth(s *State) string {
	const done = "ovnlb balances the cluster. kubectl ovnlb doctor checks the installation."
	if s.KubeOVN.Collects() {
		return done
	}
	return done + "\nKube-OVN collects no garbage while it has --gc-interval=0. From v1.15 on that can be undone at no cost; see docs/migrate.md."
}
