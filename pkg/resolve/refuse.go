package resolve

import (
	"fmt"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/object"
)

// refuses reports whether an owner cannot be served as written, and adds the
// cause to problems. It never looks at other owners, so that each of them can ask it of a rival.
func (w World) refuses(request *object.Request, problems *lb.Problems) bool {
	if request.Refused {
		return true
	}
	if rule := request.Rule; rule != nil && rule.Pinned() && w.annotatedVPC(rule, problems) == "" {
		return true
	}
	excess := w.excess(request)
	if excess != "" {
		problems.Addf(lb.LimitExceeded, "%s", excess)
	}
	return excess != ""
}

// excess names the limit that an owner is past, or returns "". The limits hold
// for the costliest rendering, so that an upgrade of OVN refuses nobody.
func (w World) excess(request *object.Request) string {
	frontends := len(request.VIPs) * len(request.Ports)
	if frontends == 0 {
		return ""
	}
	set := w.slicesOf(request)
	endpoints := set.Size.Most()
	if set.Size.TooLarge() || set.Shed > 0 || frontends*(endpoints+lb.FrontendEntries) > lb.MaxEntries {
		return fmt.Sprintf("too many endpoints: the limits are %d in a family, and %d for frontends times (endpoints + %d)",
			lb.MaxEndpoints, lb.MaxEntries, lb.FrontendEntries)
	}

	topology := w.Index.Topology()
	local, hinted := w.isLocal(request), set.Size.Hints > 0 && request.Service != nil
	if (local || hinted) && frontends*len(topology.Sites) > lb.MaxVariables {
		return fmt.Sprintf("too many ports and addresses for backends that differ by node: %d frontends on %d nodes; the limit is %d frontends times nodes",
			frontends, len(topology.Sites), lb.MaxVariables)
	}
	// Each hint puts a backend on one more list, and a zone that no hint names gets the whole list.
	zones := len(topology.Zones)
	if hinted && (frontends*zones > lb.MaxKeys || frontends*(set.Size.Hints+zones*endpoints) > lb.MaxListedEntries) {
		return fmt.Sprintf("too many topology hints: %d hints and %d zones on %d frontends; the limits are %d frontends times zones, and %d backends in all lists",
			set.Size.Hints, zones, frontends, lb.MaxKeys, lb.MaxListedEntries)
	}
	return ""
}

// isLocal reports whether the owner may ask for local backends.
func (w World) isLocal(request *object.Request) bool {
	if s := request.Service; s != nil {
		return s.InternalLocal || s.ExternalLocal && s.Has(lb.IngressIP)
	}
	return w.Index.Options().PreferLocal && !request.Owner.Kind.Info().OnRouter
}
