package migrate

import (
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/doctor"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// Forward is the migration to ovnlb. Both balancers serve side by side before Kube-OVN's is turned off.
func Forward() Migration {
	return Migration{Preflight: preflightForward, NextSteps: nextStepsForward, Steps: []Step{
		{Title: "Annotate the Subnets that opt out", Pending: OptOutsToAnnotate, Action: AnnotateOptOuts, Undo: howToRemoveOptOuts},
		{Title: "Run ovnlb beside Kube-OVN's balancer", Pending: missingFromInstall, Instructions: howToInstall, Undo: howToGoBack},
		{Title: "See that ovnlb has written every row", Pending: func(s *State) []string { return s.Stale }, Churns: true, Undo: howToGoBack},
		{Title: "See that every node has those rows", Action: AwaitNodes, Undo: howToGoBack},
		restartWith("Turn Kube-OVN's balancer off", settingsToDisableLB, howToGoBack),
		{Title: "Delete the rows that it has left", Pending: func(s *State) []string { return s.KubeOVNRows }, Action: DeleteKubeOVNRows, Undo: howToGoBack},
		{Title: "Clear its marks from Services and Vpcs", Pending: marksToClear, Action: ClearLeftovers, Undo: howToGoBack},
	}}
}

func marksToClear(s *State) []string { return slices.Concat(s.Leftovers, s.RouterVIPs, s.VPCsWithRows) }

// howToGoBack accepts the blockers, since they describe what Kube-OVN lacked before the move too.
func howToGoBack(s *State) string {
	const back = "kubectl ovnlb migrate --back --force"
	if s.Cluster.Options().KubeProxyReplacement {
		return "kubectl ovnlb migrate --kube-proxy --back\n" + back
	}
	return back
}

func howToRemoveOptOuts(s *State) string {
	subnets := OptOutsToAnnotate(s)
	if len(subnets) == 0 {
		return ""
	}
	return "kubectl annotate subnets " + strings.Join(subnets, " ") + " " + apis.AnnotationEnabled + "-"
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
	command := "helm upgrade --install ovnlb dist/chart --namespace " + s.Namespace + " --reset-then-reuse-values --set image.repository=REPOSITORY"
	if s.KubeOVN.PrefersLocal() {
		command += " --set preferLocal=true"
	}
	if len(s.VpcDNSes) > 0 {
		command += " --set vpcDns.enabled=true"
	}
	return "Install ovnlb: " + command
}

func settingsToDisableLB(s *State) []setting {
	if !s.KubeOVN.LBEnabled() {
		return nil
	}
	return s.switchBalancer(false)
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
	for i := range s.Balancers {
		p.addRefusals(s, &s.Balancers[i])
	}
	p.Changes = slices.Concat(s.gapAtStart(false), p.Changes, changesOfRules(s), s.Effects)
	if !s.KubeOVN.LBEnabled() {
		// Nothing serves those objects now, so going on loses nothing.
		p.Notes, p.Blockers = append(p.Notes, p.Blockers...), nil
	}
	return p
}

// addRefusals adds the addresses that Kube-OVN may be serving now, and that ovnlb will not serve for an owner.
func (p *Preflight) addRefusals(s *State, b *lb.Balancer) {
	refusals := []lb.Reason{
		lb.InvalidSpec, lb.LimitExceeded, lb.AddressConflict, lb.AddressRefused, lb.AmbiguousVPC, lb.ServiceNameTaken, lb.FamilyUnavailable,
	}
	for _, problem := range b.Problems {
		if !slices.Contains(refusals, problem.Reason) {
			continue
		}
		what := b.Owner.String() + ": " + problem.Message + ". "
		_, fix := doctor.Advise(problem.Reason)
		shadowed, sameBackends := s.shadowedByService(b, problem)
		const keep = "give the rule a VIP or a port of its own."
		switch {
		case shadowed && sameBackends:
			p.Changes = append(p.Changes, what+"That Service will serve it from the same backends, without the rule's health checks, affinity or locality. To keep those, "+keep)
		case shadowed:
			p.Blockers = append(p.Blockers, what+"That Service will serve it from other backends than the rule's. To keep the rule's, "+keep)
		default:
			p.Blockers = append(p.Blockers, what+fix)
		}
	}
}

// shadowedByService reports whether a Problem is that a rule has a Service's cluster IP and port, which Kube-OVN allows.
func (s *State) shadowedByService(b *lb.Balancer, problem lb.Problem) (shadowed, sameBackends bool) {
	request, _ := cluster.RequestOf(s.Cluster, b.Owner)
	if request.Rule == nil || problem.Reason != lb.AddressConflict {
		return false, false
	}
	for address := range request.Addresses() {
		service := s.Cluster.ClusterIPOwner(address.Addr())
		if service == nil || !strings.HasPrefix(problem.Message, address.String()) {
			continue
		}
		if theirs := readyBackends(s.Cluster, new(service.Request()), address); theirs != nil {
			return true, maps.Equal(theirs, readyBackends(s.Cluster, &request, address))
		}
	}
	return false, false
}

// readyBackends returns what Kubernetes offers for an owner's address, before any health check. It is nil if the owner lacks the port.
func readyBackends(index cluster.Index, request *cluster.Request, address lb.Address) map[netip.AddrPort]bool {
	at := slices.IndexFunc(request.Ports, func(port cluster.ServicePort) bool { return port.At(address.Addr()) == address })
	if at < 0 {
		return nil
	}
	backends := map[netip.AddrPort]bool{}
	add := func(ip netip.Addr, port uint16) {
		if ip.Is4() == address.Addr().Is4() {
			backends[netip.AddrPortFrom(ip, port)] = true
		}
	}
	service := request.Key()
	if rule := request.Rule; rule != nil {
		service = rule.ServiceName()
		for _, ip := range rule.Endpoints {
			add(ip, rule.Targets[at])
		}
	}
	for _, slice := range index.SlicesOf(service).Slices {
		target, has := slice.Target(request.Ports[at])
		for _, endpoint := range slice.Endpoints {
			if has && endpoint.State == lb.Ready {
				add(endpoint.IP, target)
			}
		}
	}
	return backends
}

// changesOfRules returns the changes that a comparison of the switches' rows does not show.
func changesOfRules(s *State) []string {
	var changes, checked []string
	for rule := range cluster.All[*cluster.Rule](s.Cluster) {
		onlyIPv6 := len(rule.VIPs) == 1 && rule.VIPs[0].IP.Is6()
		if s.KubeOVN.LBEnabled() && onlyIPv6 && rule.Annotations[apis.AnnotationHealthCheck] != "false" {
			checked = append(checked, rule.Owner().String())
		}
	}
	if len(checked) > 0 {
		changes = append(changes, doctor.Some(checked)+": IPv6 backends will be health-checked. To go without, annotate the rule with "+apis.AnnotationHealthCheck+"=false.")
	}
	var routers []string
	for _, row := range s.Foreign {
		if row.Router != "" && doctor.IsKubeOVNs(row) && !doctor.IsScoped(row) {
			routers = append(routers, row.Router)
		}
	}
	if len(routers) > 0 {
		changes = append(changes, "the router of VPC "+doctor.Some(routers)+" will balance only RouterLBRules, and no longer every VIP of the VPC. Give outside clients a RouterLBRule.")
	}
	return changes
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
	return done + "\nKube-OVN collects no garbage while it has --gc-interval=0. On v1.14 see docs/migrate.md. From v1.15 on, turn it on again. " +
		instructions(s, []setting{gcInterval(defaultGCInterval)})
}
