package explain

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/ovnlb/ovnlb/pkg/ovn"
)

// Hit is a logical flow that a traced packet matched.
type Hit struct {
	Stage, Match string
	Priority     int
	// UUID is the first eight hex digits of the logical flow's UUID.
	UUID string

	actions string
	// switches counts the switches that the packet has entered, this one included.
	switches int
}

// The stages in which a switch evaluates the ACLs for what a port sends.
const (
	stageBeforeBalancer = "ls_in_acl_eval"
	stageAfterBalancer  = "ls_in_acl_after_lb_eval"
)

// stageRouting is where a router looks up its routes.
const stageRouting = "lr_in_ip_routing"

// aclPriorityOffset is what northd adds to an ACL's priority.
const aclPriorityOffset = 1000

// ACLPriority returns the priority of the ACL that the flow was made for.
func (h *Hit) ACLPriority() int { return h.Priority - aclPriorityOffset }

// deniesByACL looks for the two bits in which northd keeps the verdicts drop and reject.
func (h *Hit) deniesByACL() bool {
	isACL := strings.Contains(h.Stage, "_acl_") && strings.HasSuffix(h.Stage, "_eval")
	return isACL && (strings.Contains(h.actions, "reg8[17] = 1;") || strings.Contains(h.actions, "reg8[18] = 1;"))
}

var (
	hitLine    = regexp.MustCompile(`^ *\d+\. (\w+)(?: \([^)]*\))?: (.*?)(?:, priority (\d+), uuid ([0-9a-f]{8}))?$`)
	outputLine = regexp.MustCompile(`/\* output to "([^"]*)", type "([^"]*)" \*/`)
)

// readTrace returns the flows of a detailed trace, and the ports by which the packet left OVN.
func readTrace(output string) (hits []Hit, exits []string) {
	entered := 0
	for line := range strings.SplitSeq(output, "\n") {
		if strings.HasPrefix(strings.TrimSpace(line), "ingress(dp=") {
			entered++
		}
		if exit := outputLine.FindStringSubmatch(line); exit != nil && exit[2] != "patch" && exit[2] != "l3gateway" {
			exits = append(exits, exit[1])
		}
		if found := hitLine.FindStringSubmatch(line); found != nil {
			priority, _ := strconv.Atoi(found[3]) // A stage in which nothing matched has none.
			hits = append(hits, Hit{Stage: found[1], Match: found[2], Priority: priority, UUID: found[4], switches: entered})
		} else if len(hits) > 0 {
			hits[len(hits)-1].actions += line
		}
	}
	return hits, exits
}

// DroppingACL returns the flow of the ACL that denies the packet, or nil.
func (t *Trace) DroppingACL() *Hit {
	hits, _ := readTrace(t.Output)
	at := slices.IndexFunc(hits, func(h Hit) bool { return h.deniesByACL() })
	if at < 0 {
		return nil
	}
	return &hits[at]
}

// NamePolicy names the policy that an ACL belongs to, from the name and external_ids of its port group or switch.
func NamePolicy(name string, isSwitch bool, ids map[string]string) string {
	switch {
	case isSwitch:
		return "an ACL of Subnet " + name
	case ids["np"] != "":
		return "NetworkPolicy " + ids["np"]
	case ids["sg"] == "kubeovn_deny_all":
		return "the default of the pod's security groups, none of which allows them,"
	case ids["sg"] != "":
		return "SecurityGroup " + ids["sg"]
	case ids["anp"] != "":
		return "AdminNetworkPolicy " + ids["anp"]
	case ids["banp"] != "":
		return "BaselineAdminNetworkPolicy " + ids["banp"]
	case ids["cnp"] != "":
		return "ClusterNetworkPolicy " + ids["cnp"]
	}
	return "an ACL of the port group " + name
}

func (t *Trace) evaluate(r *Report) {
	hits, exits := readTrace(t.Output)
	acl := t.DroppingACL()
	switch {
	case t.Err != nil:
		r.skip(CheckPipeline, "%v", t.Err)
	case len(hits) == 0:
		r.skip(CheckPipeline, "ovn-trace said: %.200s", strings.TrimSpace(t.Output))
	case acl != nil:
		t.evaluateACL(r, acl)
	case t.leg == toVIP || t.leg == outOfItself || t.port != "" && slices.Contains(exits, t.port):
	case len(exits) > 0:
		r.skip(CheckPipeline, "%s leave OVN by the port %s", t.what, exits[0])
	case t.leg == toClient && hits[len(hits)-1].Stage == stageRouting:
		r.fail("Add one to the Vpc's staticRoutes, with the external Subnet's gateway as its next hop.", "the VPC's router has no route for %s", t.what)
	default:
		last := hits[len(hits)-1]
		r.fail("Look at what Kube-OVN has put in that stage, such as a VPC's policy or route, or a port's security; kubectl ko trace shows the whole way.",
			"OVN drops %s at the stage %s (%s)", t.what, last.Stage, last.Match)
	}
}

func (t *Trace) evaluateACL(r *Report, acl *Hit) {
	// A real packet still has the VIP as its destination at these ACLs, so only the trace to the VIP counts for them.
	beforeBalancer := acl.Stage == stageBeforeBalancer && acl.switches == 1
	fix := "Allow the client there."
	switch {
	case t.leg == toVIP && !beforeBalancer:
		return
	case t.leg != toVIP && beforeBalancer:
		r.skip(CheckPipeline, "an ACL that comes before the balancer keeps the tracer from following %s", t.what)
		return
	case t.leg == outOfItself && (acl.Stage != stageAfterBalancer || acl.switches > 1):
		return
	case t.leg == intoItself && acl.ACLPriority() < ovn.HairpinPriority:
		// Our ACL admits the packet first, by a flag that ovn-trace does not keep.
		return
	case t.leg == toVIP:
		fix = "Allow the VIP and its port there: this rule applies before the balancer."
	case t.leg == intoItself:
		fix = "Admit the VIP there by its address. A pod selector does not match it."
	case acl.Stage == stageAfterBalancer:
		fix = "Allow the backend pods and their target port there, not the VIP: this rule applies after the balancer."
	}
	r.fail(fix, "%s drops %s", cmp.Or(t.Policy, fmt.Sprintf("an ACL (%s)", acl.Match)), t.what)
}
