package resolve

import (
	"net/netip"
	"slices"
	"strings"
	"sync"

	"github.com/ovnlb/ovnlb/pkg/apis"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/object"
)

// home is an owner's VPC, which is empty while the owner must wait.
type home struct {
	vpc     string
	assumed bool
}

// locate finds an owner's VPC. It is the first of: a rule's annotations, the
// backends' VPC, where its rows are, the default. An owner whose VPC has been
// confirmed leaves it only when every backend is known to be somewhere else.
func (w World) locate(request *object.Request, stored lb.Served, problems *lb.Problems) home {
	rule := request.Rule
	if rule != nil && rule.Pinned() {
		return home{vpc: PinnedVPC(w.Index, rule, problems)}
	}
	confirmed := ""
	if !stored.Assumed {
		confirmed = stored.VPC
	}
	e := w.evidenceOf(request, confirmed)
	switch {
	case len(e.vpcs) == 1 && (confirmed == "" || confirmed == e.vpcs[0] || !e.doubt):
		return home{vpc: e.vpcs[0]}
	case len(e.vpcs) > 1:
		problems.Addf(lb.MixedVPCs, "the backends are in several VPCs (%s); only those in the VIP's own are used", strings.Join(e.vpcs, ", "))
	case len(e.vpcs) == 1:
		problems.Addf(lb.MixedVPCs, "some backends are in VPC %s, and are not used while others may still be in VPC %s", e.vpcs[0], confirmed)
	case len(e.possible) > 0:
		problems.Addf(lb.AmbiguousVPC, "the backends' addresses exist in several VPCs (%s); give the endpoints a targetRef, or a rule the annotation %s",
			strings.Join(e.possible, ", "), apis.AnnotationRouter)
	}

	switch {
	case stored.VPC != "":
		return home{stored.VPC, stored.Assumed}
	case rule == nil:
	case len(e.vpcs)+len(e.possible) > 0:
		return home{}
	case e.lostSubnet != "":
		problems.Addf(lb.UnknownVPC, "the backends are in the Subnet %.64q, which is missing or refused, so the VPC is not known", e.lostSubnet)
		return home{}
	case rule.Selector != nil && !e.onHost:
		problems.Addf(lb.UnknownVPC, "spec.selector matches no pod with a Kube-OVN address in namespace %s yet, so the VPC is not known; the annotation %s can name it",
			rule.BackendNamespace, apis.AnnotationRouter)
		return home{}
	}
	return home{vpc: w.Index.Options().DefaultVPC, assumed: true}
}

// PinnedVPC returns the VPC that a rule's annotations name, or "" if no Subnet is in it.
func PinnedVPC(index object.Index, r *object.Rule, problems *lb.Problems) string {
	if vpc := r.Annotations[apis.AnnotationRouter]; vpc != "" {
		for s := range object.All[*object.Subnet](index) {
			if index.VPCOf(s) == vpc {
				return vpc
			}
		}
		problems.Addf(lb.UnknownVPC, "%s: no Subnet is in a VPC named %.64q", r.Owner().Kind.Info().VPCField, vpc)
		return ""
	}
	name := r.Annotations[apis.AnnotationSwitch]
	switch s := object.Get[*object.Subnet](index, object.Name{Name: name}); {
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
	// doubt means that some backend could not be placed, and may be in the owner's present VPC.
	doubt  bool
	onHost bool
	// lostSubnet is the Subnet of a backend's port, if that Subnet is missing or refused.
	lostSubnet string
}

func (w World) evidenceOf(request *object.Request, confirmed string) evidence {
	var e evidence
	present := w.territoryOf(confirmed)
	for _, slice := range w.membersOf(request, new(lb.Problems)).Slices {
		for i := range slice.Members {
			w.weigh(&e, slice.Namespace, &slice.Members[i], present)
		}
	}
	return e
}

// weigh adds what one endpoint says. An address that is merely inside a Subnet
// never brings an owner into that VPC: anyone who can write an EndpointSlice chooses it.
func (w World) weigh(e *evidence, namespace string, m *object.Member, present *territory) {
	ports := w.portsOf(namespace, m)
	if len(ports) == 0 {
		onHost := w.hostOf(m) != ""
		e.onHost = e.onHost || onHost
		e.doubt = e.doubt || !onHost && (m.Pod != "" || present.mayHold(m.IP))
		return
	}
	var vpcs []string
	for _, p := range ports {
		vpc := w.vpcOf(p)
		if vpc == "" {
			e.doubt, e.lostSubnet = true, p.Subnet
			return
		}
		vpcs = insert(vpcs, vpc)
	}
	switch {
	case slices.Contains(vpcs, present.vpc):
		vpcs = []string{present.vpc}
	case m.Pod == "" && present.mayHold(m.IP):
		// The endpoint's own IP object may be missing, and this port be another pod's.
		vpcs = insert(vpcs, present.vpc)
	}
	if len(vpcs) == 1 {
		e.vpcs = insert(e.vpcs, vpcs[0])
		return
	}
	e.doubt = true
	for _, vpc := range vpcs {
		e.possible = insert(e.possible, vpc)
	}
}

// territory is the addresses of one VPC.
type territory struct {
	world World
	vpc   string
	// hasSubnets looks at every Subnet, so it does so once, and only if asked.
	hasSubnets func() bool
}

func (w World) territoryOf(vpc string) *territory {
	return &territory{world: w, vpc: vpc, hasSubnets: sync.OnceValue(func() bool {
		for s := range object.All[*object.Subnet](w.Index) {
			if s.HasSwitch && w.Index.VPCOf(s) == vpc {
				return true
			}
		}
		return false
	})}
}

// mayHold reports whether a pod of the VPC could have an address. Any could, if the VPC's Subnets are missing.
func (t *territory) mayHold(ip netip.Addr) bool {
	if t.vpc == "" {
		return false
	}
	own, _ := t.world.subnetsAround(t.vpc, ip)
	return own != nil || !t.hasSubnets()
}

// insert adds a name to a sorted set.
func insert(set []string, name string) []string {
	at, found := slices.BinarySearch(set, name)
	if found {
		return set
	}
	return slices.Insert(set, at, name)
}
