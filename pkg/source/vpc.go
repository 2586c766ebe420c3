package source

import (
	"iter"
	"slices"
	"strings"

	"github.com/ovnlb/ovnlb/pkg/apis"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// Homes returns the VPC that an owner's rows are in now, or "".
type Homes func(lb.Owner) string

// locate returns an owner's VPC, or "" if that is not known. It is the first
// of: a rule's annotations, the backends' VPC, where its rows are, the default.
// problems may be nil.
func (c *Cluster) locate(o claimant, home Homes, problems *lb.Problems) string {
	if problems == nil {
		problems = new(lb.Problems)
	}
	rule, isRule := o.(*Rule)
	if isRule && len(rule.Problems) > 0 {
		return home(o.owner())
	}
	if isRule && rule.pinned() {
		return c.annotatedVPC(rule, problems)
	}
	e := c.evidenceOf(o)
	switch {
	case len(e.vpcs) == 1:
		return e.vpcs[0]
	case len(e.vpcs) > 1:
		problems.Addf(lb.MixedVPCs, "the backends are in several VPCs (%s); only those in the VIP's own are used", strings.Join(e.vpcs, ", "))
	case len(e.possible) > 0:
		problems.Addf(lb.AmbiguousVPC, "the backends' addresses exist in several VPCs (%s); give the endpoints a targetRef, or a rule the annotation %s",
			strings.Join(e.possible, ", "), apis.AnnotationRouter)
	}
	if vpc := home(o.owner()); vpc != "" {
		return vpc
	}
	if !isRule {
		return c.options.DefaultVPC
	}
	if len(e.vpcs)+len(e.possible) > 0 {
		return ""
	}
	if rule.Selector == nil || e.onHost {
		return c.options.DefaultVPC
	}
	problems.Addf(lb.UnknownVPC, "spec.selector matches no pod with a Kube-OVN address in namespace %s yet, so the VPC is not known; the annotation %s can name it",
		rule.BackendNamespace, apis.AnnotationRouter)
	return ""
}

// pinned reports whether annotations name the rule's VPC.
func (r *Rule) pinned() bool {
	return r.Annotations[apis.AnnotationRouter] != "" || r.Annotations[apis.AnnotationSwitch] != ""
}

// annotatedVPC returns only names that a Subnet vouches for.
func (c *Cluster) annotatedVPC(r *Rule, problems *lb.Problems) string {
	if vpc := r.Annotations[apis.AnnotationRouter]; vpc != "" {
		for s := range All[*Subnet](c) {
			if c.VPCOf(s) == vpc {
				return vpc
			}
		}
		problems.Addf(lb.UnknownVPC, "annotation %s: no Subnet is in a VPC named %.64q", apis.AnnotationRouter, vpc)
		return ""
	}
	name := r.Annotations[apis.AnnotationSwitch]
	if s := Get[*Subnet](c, Name{Name: name}); s != nil {
		return c.VPCOf(s)
	}
	problems.Addf(lb.UnknownVPC, "annotation %s: there is no Subnet named %.64q", apis.AnnotationSwitch, name)
	return ""
}

// evidence is what an owner's backends say about its VPC.
type evidence struct {
	// vpcs surely hold a backend; possible ones may.
	vpcs, possible []string
	onHost         bool
}

func (c *Cluster) evidenceOf(o claimant) evidence {
	var e evidence
	add := func(to *[]string, vpc string) {
		if at, found := slices.BinarySearch(*to, vpc); !found {
			*to = slices.Insert(*to, at, vpc)
		}
	}
	for slice := range c.slicesFor(o) {
		for i := range slice.Members {
			ports := c.candidatePorts(slice.Namespace, &slice.Members[i])
			if len(ports) == 0 {
				e.onHost = e.onHost || c.nodeAt(slice.Members[i].IP) != ""
				continue
			}
			vpc := c.vpcOfPort(ports[0])
			if !slices.ContainsFunc(ports[1:], func(p *Port) bool { return c.vpcOfPort(p) != vpc }) {
				add(&e.vpcs, vpc)
				continue
			}
			for _, p := range ports {
				add(&e.possible, c.vpcOfPort(p))
			}
		}
	}
	return e
}

// slicesFor yields an owner's slices by name. A rule's own list is given as one.
func (c *Cluster) slicesFor(o claimant) iter.Seq[*Slice] {
	r, isRule := o.(*Rule)
	switch {
	case !isRule:
		return slices.Values(c.slicesOf[o.identity().Key()])
	case r.Selector == nil:
		listed := &Slice{Namespace: r.BackendNamespace, Members: make([]Member, len(r.Endpoints))}
		for i, ip := range r.Endpoints {
			listed.Members[i].IP = ip
		}
		return slices.Values([]*Slice{listed})
	case c.nameTaken(r):
		return slices.Values([]*Slice(nil))
	}
	return slices.Values(c.slicesOf[r.ServiceName()])
}

// nameTaken reports whether an unrelated Service has the name of the rule's.
func (c *Cluster) nameTaken(r *Rule) bool {
	s := c.ServiceOf(r)
	return s != nil && !s.Serves(r)
}
