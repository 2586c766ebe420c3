package migrate

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/doctor"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// preflightBack names what Kube-OVN's balancer lacks, and who uses it.
func preflightBack(s *State) Preflight {
	p := Preflight{Changes: s.gapAtStart(true)}
	if s.Cluster.Options().KubeProxyReplacement {
		p.Blockers = []string{"ovnlb has replaced kube-proxy, and nothing would serve the hosts once it is uninstalled: first run kubectl ovnlb migrate --kube-proxy --back"}
	}
	losing := map[string][]string{}
	for i := range s.Balancers {
		b := &s.Balancers[i]
		for _, why := range slices.Concat(s.whyUnservable(b), s.whyUnsafe(b)) {
			p.Blockers = append(p.Blockers, b.Owner.String()+": "+why)
		}
		for _, what := range s.lossesOf(b) {
			losing[what] = append(losing[what], b.Owner.String())
		}
	}
	for key, objects := range s.Annotated {
		if what := lossOfAnnotation(key); what != "" {
			losing[what] = append(losing[what], objects...)
		}
	}
	for _, what := range slices.Sorted(maps.Keys(losing)) {
		p.Changes = append(p.Changes, doctor.Some(losing[what])+": "+what)
	}
	p.Blockers = slices.Compact(slices.Sorted(slices.Values(p.Blockers)))
	return p
}

// ServableByKubeOVN returns the owners for whose rows and flows a migration back can wait. The others would never get them.
func ServableByKubeOVN(s *State) []lb.Balancer {
	balancing := map[string]bool{}
	for _, vpc := range s.Cluster.Switches() {
		balancing[vpc] = true
	}
	return slices.DeleteFunc(slices.Clone(s.Balancers), func(b lb.Balancer) bool { return !balancing[b.VPC] || len(s.whyUnservable(&b)) > 0 })
}

// whyUnservable returns the reasons for which Kube-OVN would write no row or no flow for an owner, each with its fix.
func (s *State) whyUnservable(b *lb.Balancer) []string {
	var reasons []string
	if rule := s.Rules[b.Owner]; rule != nil && rule.unreadable() != "" {
		reasons = append(reasons, "Kube-OVN cannot read "+rule.unreadable()+".")
	}
	if b.OnRouter && b.Problems.Has(lb.AddressUnanswered) {
		reasons = append(reasons, "Kube-OVN refuses it while the VPC has no port in its OvnEip's Subnet. Add that to the Vpc's extraExternalSubnets.")
	}
	if b.OnRouter && s.sharesPortNumber(b.Owner) {
		reasons = append(reasons, "Kube-OVN refuses it while another rule has one of its port numbers on that OvnEip, whatever the protocol. Give it an OvnEip of its own.")
	}
	for _, f := range Steered(b) {
		switch {
		case f.Address.Protocol == lb.SCTP:
			reasons = append(reasons, "Kube-OVN steers no SCTP. Move those ports to a Service with externalTrafficPolicy: Cluster.")
		case !lb.Contains(s.subnet(f.Steering.Subnet).Ranges, f.Address.Addr()):
			reasons = append(reasons, "Kube-OVN steers no address from outside the Subnet's range. Give it one inside, or set externalTrafficPolicy: Cluster.")
		}
	}
	return reasons
}

// whyUnsafe returns the reasons for which Kube-OVN's rows and flows would lose an owner's traffic, or let in too much.
func (s *State) whyUnsafe(b *lb.Balancer) []string {
	var reasons []string
	for _, f := range b.Frontends {
		if f.Steering == nil {
			continue
		}
		if f.Steering.Restricted {
			reasons = append(reasons, "Kube-OVN lets every source in, whatever loadBalancerSourceRanges says. Guard it another way.")
		}
		subnet := s.subnet(f.Steering.Subnet)
		if vpcs := s.routersOn(subnet.Name); !subnet.U2O && len(vpcs) > 0 {
			const why = "VPC %s has a gateway on the Subnet %s, where Kube-OVN then delivers no outside traffic unless its release writes the announcing-node marker. " +
				"Turn on u2oInterconnection, or give the gateway another Subnet."
			reasons = append(reasons, fmt.Sprintf(why, doctor.Some(vpcs), subnet.Name))
		}
	}
	return reasons
}

func (s *State) subnet(name string) *cluster.Subnet {
	return cluster.Get[*cluster.Subnet](s.Cluster, cluster.Name{Name: name})
}

// routersOn returns, with repeats, the VPCs whose routers have a port on a Subnet's switch in OVN.
func (s *State) routersOn(name string) []string {
	var vpcs []string
	for subnet := range cluster.All[*cluster.Subnet](s.Cluster) {
		if vpc := s.Cluster.VPCOf(subnet); s.RouterMAC(vpc, name) != (lb.MAC{}) {
			vpcs = append(vpcs, vpc)
		}
	}
	return vpcs
}

func (s *State) sharesPortNumber(owner lb.Owner) bool {
	request, exists := cluster.RequestOf(s.Cluster, owner)
	if !exists {
		return false
	}
	taken := map[uint16]bool{}
	for _, dnat := range s.Cluster.DNATsOf(request.Rule.Gateway.EIP) {
		taken[dnat.Port] = true
	}
	for _, other := range s.Cluster.RulesOf(request.Rule.Gateway.EIP) {
		for _, port := range other.Ports {
			taken[port.Number] = taken[port.Number] || other.Name != owner.Name
		}
	}
	return slices.ContainsFunc(request.Ports, func(port cluster.ServicePort) bool { return taken[port.Number] })
}

// unreadable returns the part of a rule that Kube-OVN would misread, or "".
func (r *Rule) unreadable() string {
	switch {
	case r.Namespace == "" && r.Owner.Kind == lb.Rule:
		return "a rule without spec.namespace; write default"
	case strings.Contains(r.VIP, ","):
		return fmt.Sprintf("the vip %.80q; make a rule for each family", r.VIP)
	case strings.ContainsAny(r.VIP, " \t"):
		return fmt.Sprintf("the vip %.80q; write it without spaces", r.VIP)
	case !slices.Contains([]string{"", "None", "ClientIP"}, r.SessionAffinity):
		return fmt.Sprintf("the sessionAffinity %.80q; write ClientIP or None", r.SessionAffinity)
	}
	for _, term := range r.Selector {
		if strings.Count(term, ":") != 1 || strings.Contains(term, "=") {
			return fmt.Sprintf("the selector %.80q; write it as key:value", term)
		}
	}
	for _, port := range r.Ports {
		switch {
		case !slices.Contains([]string{"", "TCP", "UDP", "SCTP"}, port.Protocol):
			return fmt.Sprintf("the protocol %.80q; write it in capitals", port.Protocol)
		case port.Name == "" && len(r.Ports) > 1:
			return "several ports without names; name each"
		case port.TargetPort == 0 && len(r.Endpoints) > 0:
			return "spec.endpoints without a targetPort; write that of each port"
		}
	}
	return ""
}

// lossesOf returns, with repeats, what an owner's clients will notice under Kube-OVN, each with its fix.
func (s *State) lossesOf(b *lb.Balancer) []string {
	var losses []string
	lose := func(applies bool, what string) {
		if applies {
			losses = append(losses, what)
		}
	}
	namespace := b.Owner.Namespace
	if request, _ := cluster.RequestOf(s.Cluster, b.Owner); request.Rule != nil {
		namespace = request.Rule.BackendNamespace
	}
	for _, f := range b.Frontends {
		lose(f.Origin == lb.ExternalIP, "external IPs will be left to kube-proxy, which underlay pods and custom VPCs do not reach. Have those use the cluster IP.")
		lose(f.Locality == lb.LocalOnly, "before v1.17, Kube-OVN does not enforce internalTrafficPolicy: Local. Run a backend on every node, and turn its prefer-local on.")
		lose(f.MayBeHinted, "before v1.17, Kube-OVN ignores topology hints. Use internalTrafficPolicy: Local, with its prefer-local on.")
		lose(len(f.ExtraSwitches) > 0, "before v1.17, Kube-OVN ignores a Vip's attachSubnets, so those Subnets lose the VIP. Upgrade it first.")
		lose(b.Affinity > 0, "under affinity, OVN will drop each new client's first packet. See that UDP clients ask again, or turn affinity off.")
		lose(s.Policies[namespace], "a backend that calls itself will be subject to its namespace's NetworkPolicies. Have them admit the VIP as a source.")
	}
	return losses
}

// lossOfAnnotation returns what becomes of the objects that have an annotation of ovnlb's, or "".
func lossOfAnnotation(key string) string {
	switch {
	case strings.HasPrefix(key, "ovnlb.io/health-check"):
		return "Kube-OVN ignores ovnlb.io/health-check*, and checks only that an IPv4 target port is open. Give the pods a readiness probe."
	case strings.HasPrefix(key, "ovnlb.io/weight"):
		return "Kube-OVN ignores ovnlb.io/weight*, so all backends get the same share, also those of weight 0. Take those out first."
	case key == apis.AnnotationHashAffinity:
		return "Kube-OVN ignores " + key + ", so pins will time out."
	case key == apis.AnnotationBackendSubnet:
		return "Kube-OVN ignores " + key + ", and uses each pod's first attachment. Put the one that you want first."
	}
	return ""
}
