package resolve

import (
	"net/netip"
	"slices"
	"strings"
	"sync"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// vpcChoice is an owner's VPC, which is empty while the owner must wait.
type vpcChoice struct {
	vpc     string
	assumed bool
}

// locate finds an owner's VPC. It is the first of: a rule's annotations, the backends' VPC, the VPC that it
// has had so far, the default. An owner whose VPC has been confirmed leaves it only when every backend is
// known to be somewhere else.
func (v view) locate(request *cluster.Request, served lb.Served, problems *lb.Problems) vpcChoice {
	rule := request.Rule
	if rule != nil && rule.Pinned() {
		return vpcChoice{vpc: PinnedVPC(v.Index, rule, problems)}
	}
	if isAPIServer(request) {
		return vpcChoice{vpc: v.Index.Options().DefaultVPC, assumed: true}
	}
	confirmed := ""
	if !served.Assumed {
		confirmed = served.VPC
	}
	e := v.evidenceOf(request, confirmed)
	switch {
	case len(e.vpcs) == 1 && (confirmed == "" || confirmed == e.vpcs[0] || !e.uncertain):
		return vpcChoice{vpc: e.vpcs[0]}
	case len(e.vpcs) > 1:
		problems.Addf(lb.MixedVPCs, "the backends are in several VPCs (%s); only those in the VIP's own are used", strings.Join(e.vpcs, ", "))
	case len(e.vpcs) == 1:
		problems.Addf(lb.MixedVPCs, "some backends are in VPC %s, and are not used while others may still be in VPC %s", e.vpcs[0], confirmed)
	case len(e.possible) > 0:
		problems.Addf(lb.AmbiguousVPC, "the backends' addresses exist in several VPCs (%s); give the endpoints a targetRef, or a rule the annotation %s",
			strings.Join(e.possible, ", "), apis.AnnotationRouter)
	}

	switch {
	case served.VPC != "":
		return vpcChoice{served.VPC, served.Assumed}
	case rule == nil:
	case len(e.vpcs)+len(e.possible) > 0:
		return vpcChoice{}
	case e.lostSubnet != "":
		problems.Addf(lb.UnknownVPC, "the backends are in the Subnet %.64q, which is missing or refused, so the VPC is not known", e.lostSubnet)
		return vpcChoice{}
	case rule.Selector != nil && !e.onHost:
		problems.Addf(lb.UnknownVPC, "spec.selector matches no pod with a Kube-OVN address in namespace %s yet, so the VPC is not known; the annotation %s can name it",
			rule.BackendNamespace, apis.AnnotationRouter)
		return vpcChoice{}
	}
	return vpcChoice{vpc: v.Index.Options().DefaultVPC, assumed: true}
}

// isAPIServer reports whether a request is that of the Service kubernetes. Its endpoints name no pod, so a tenant's pod
// that has an API server's address in its own VPC would otherwise pass for its backend.
func isAPIServer(request *cluster.Request) bool {
	return request.Rule == nil && request.Key() == cluster.APIServerService()
}

// PinnedVPC returns the VPC that a rule's annotations name, or "" if no Subnet is in it.
func PinnedVPC(index cluster.Index, r *cluster.Rule, problems *lb.Problems) string {
	if vpc := r.Annotations[apis.AnnotationRouter]; vpc != "" {
		for s := range cluster.All[*cluster.Subnet](index) {
			if index.VPCOf(s) == vpc {
				return vpc
			}
		}
		problems.Addf(lb.UnknownVPC, "%s: no Subnet is in a VPC named %.64q", r.Owner().Kind.Info().VPCField, vpc)
		return ""
	}
	name := r.Annotations[apis.AnnotationSwitch]
	switch s := cluster.Get[*cluster.Subnet](index, cluster.Name{Name: name}); {
	case s == nil:
		problems.Addf(lb.UnknownVPC, "annotation %s: there is no Subnet named %.64q", apis.AnnotationSwitch, name)
	case s.Refusal != "":
		problems.Addf(lb.UnknownVPC, "annotation %s: the Subnet %s is refused: %s", apis.AnnotationSwitch, name, s.Refusal)
	default:
		return index.VPCOf(s)
	}
	return ""
}

// evidence is what an owner's backends say about its VPC.
type evidence struct {
	// vpcs surely hold a backend; possible ones may. Both are sorted.
	vpcs, possible []string
	// uncertain means that some backend could not be placed, and may be in the owner's present VPC.
	uncertain bool
	onHost    bool
	// lostSubnet is the Subnet of a backend's port, if that Subnet is missing or refused.
	lostSubnet string
}

func (v view) evidenceOf(request *cluster.Request, confirmed string) evidence {
	var e evidence
	present := v.rangesOf(confirmed)
	for _, slice := range v.usedEndpoints(request, new(lb.Problems)).Slices {
		for i := range slice.Endpoints {
			v.addEvidence(&e, slice.Namespace, &slice.Endpoints[i], present)
		}
	}
	return e
}

// addEvidence adds what one endpoint says about the VPC. An address that is merely inside a Subnet never brings an
// owner into that VPC: anyone who can write an EndpointSlice chooses it.
func (v view) addEvidence(e *evidence, namespace string, endpoint *cluster.Endpoint, present *vpcRanges) {
	ports := v.portsOf(namespace, endpoint)
	if len(ports) == 0 {
		onHost := v.hostOf(endpoint) != ""
		e.onHost = e.onHost || onHost
		e.uncertain = e.uncertain || !onHost && (endpoint.Pod != "" || present.mayHold(endpoint.IP))
		return
	}
	var vpcs []string
	for _, p := range ports {
		vpc := v.vpcOf(p)
		if vpc == "" {
			e.uncertain, e.lostSubnet = true, p.Subnet
			return
		}
		vpcs = insert(vpcs, vpc)
	}
	switch {
	case slices.Contains(vpcs, present.vpc):
		vpcs = []string{present.vpc}
	case endpoint.Pod == "" && present.mayHold(endpoint.IP):
		// The endpoint's own IP object may be missing, and this port be another pod's.
		vpcs = insert(vpcs, present.vpc)
	}
	if len(vpcs) == 1 {
		e.vpcs = insert(e.vpcs, vpcs[0])
		return
	}
	e.uncertain = true
	for _, vpc := range vpcs {
		e.possible = insert(e.possible, vpc)
	}
}

// vpcRanges is the addresses of one VPC.
type vpcRanges struct {
	view view
	vpc  string
	// hasSubnets looks at every Subnet, so it does so once, and only if asked.
	hasSubnets func() bool
}

func (v view) rangesOf(vpc string) *vpcRanges {
	return &vpcRanges{view: v, vpc: vpc, hasSubnets: sync.OnceValue(func() bool {
		for s := range cluster.All[*cluster.Subnet](v.Index) {
			if s.HasSwitch && v.Index.VPCOf(s) == vpc {
				return true
			}
		}
		return false
	})}
}

// mayHold reports whether a pod of the VPC could have an address. Any could, if the VPC's Subnets are missing.
func (r *vpcRanges) mayHold(ip netip.Addr) bool {
	if r.vpc == "" {
		return false
	}
	own, _ := r.view.subnetsAround(r.vpc, ip)
	return own != nil || !r.hasSubnets()
}

// insert adds a name to a sorted set.
func insert(set []string, name string) []string {
	at, found := slices.BinarySearch(set, name)
	if found {
		return set
	}
	return slices.Insert(set, at, name)
}
