// Package doctor judges an installation from facts that others have gathered,
// and gives the fix for each finding. It is pure.
package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/object"
	"github.com/ovnlb/ovnlb/pkg/plan"
	"github.com/ovnlb/ovnlb/pkg/source"
)

// Check names a kind of Finding. It is a metric label.
type Check string

// The checks.
const (
	KubeOVNBalancer Check = "kube-ovn-balancer"
	NorthdLocality  Check = "northd-locality"
	ConntrackSkip   Check = "conntrack-skip"
	UnderlayDNAT    Check = "underlay-dnat"
	PoolExcluded    Check = "pool-excluded"
	BackendSubnet   Check = "backend-subnet"
	NodeChassis     Check = "node-chassis"

	NodeDaemon       Check = "node-daemon"
	Controller       Check = "controller"
	KubeOVNCollector Check = "kube-ovn-gc"
	KubeOVNLeftovers Check = "kube-ovn-leftovers"
	Unserved         Check = "unserved"
	Objects          Check = "objects"
	InSync           Check = "in-sync"
)

// ControllerChecks are those for which the controller has the facts.
func ControllerChecks() []Check {
	return []Check{KubeOVNBalancer, NorthdLocality, ConntrackSkip, UnderlayDNAT, PoolExcluded, BackendSubnet, NodeChassis}
}

// Checks lists every Check, causes before their effects.
func Checks() []Check {
	return slices.Concat([]Check{Controller}, ControllerChecks(), []Check{NodeDaemon, KubeOVNCollector, KubeOVNLeftovers, Unserved, Objects, InSync})
}

// Severity says whether traffic is affected.
type Severity string

// The severities.
const (
	// Error means that some traffic is lost or goes to the wrong place.
	Error Severity = "error"
	// Warning means that it may, after an ordinary event.
	Warning Severity = "warning"
)

// Finding is one thing that is wrong.
type Finding struct {
	Check    Check    `json:"check"`
	Severity Severity `json:"severity"`
	Message  string   `json:"message"`
	Fix      string   `json:"fix"`
	// Owners, Nodes and Subnets are what it affects, where that can be said.
	Owners         []lb.Owner `json:"-"`
	Nodes, Subnets []string   `json:"-"`
}

// Facts are what Examine goes by. A nil field is one that could not be read,
// and the checks that need it find nothing.
type Facts struct {
	Cluster *source.Cluster
	// Balancers must cover Exposed; Objects is checked for all that are given.
	Balancers []lb.Balancer

	GlobalOptions map[string]string
	Foreign       []*plan.Row
	Locality      Locality
	// Chassis holds the names that the southbound database has.
	Chassis map[string]bool

	Pools     []Pool
	KubeOVN   *KubeOVN
	Workloads *Workloads
	// VpcDNSes and RouterLBRules are names of objects.
	VpcDNSes, RouterLBRules []string
	// Leftovers are the Services with AnnotationLeftover.
	Leftovers []string
	// Stale describes what the controller has yet to write.
	Stale []string
}

// Workloads is the state of ovnlb's own programs.
type Workloads struct {
	// Leading is true if a controller holds the Lease, or runs without one.
	Leading bool
	// Daemons says, for each node that has a daemon's pod, whether it is ready.
	Daemons map[string]bool
}

// Exposed returns, sorted, the owners with an address other than a cluster IP.
func Exposed(c *source.Cluster) []lb.Owner {
	var owners []lb.Owner
	for s := range object.All[*object.Service](c) {
		if s.Has(lb.IngressIP) {
			owners = append(owners, lb.ServiceOwner(s.Namespace, s.Name))
		}
	}
	for r := range object.All[*object.Rule](c) {
		owners = append(owners, lb.RuleOwner(r.Name))
	}
	slices.SortFunc(owners, lb.Owner.Compare)
	return owners
}

// Examine returns the findings in the order of Checks.
func Examine(facts *Facts) []Finding {
	e := examiner{Facts: facts}
	for _, check := range []func(){
		e.controller, e.kubeOVNBalancer, e.northdLocality, e.conntrackSkip, e.skippedRanges, e.underlayDNAT, e.pools,
		e.chassis, e.daemons, e.collector, e.leftovers, e.unserved, e.objects, e.inSync,
	} {
		check()
	}
	order := Checks()
	slices.SortFunc(e.found, func(a, b Finding) int {
		return cmp.Or(cmp.Compare(slices.Index(order, a.Check), slices.Index(order, b.Check)), cmp.Compare(a.Message, b.Message))
	})
	return e.found
}

type examiner struct {
	*Facts
	found []Finding
}

// add returns the Finding, which is valid until the next call.
func (e *examiner) add(check Check, severity Severity, fix, format string, args ...any) *Finding {
	e.found = append(e.found, Finding{Check: check, Severity: severity, Message: fmt.Sprintf(format, args...), Fix: fix})
	return &e.found[len(e.found)-1]
}

// Some joins the first few of names, sorted, and counts the rest.
func Some(names []string) string {
	const most = 5
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	if len(names) <= most {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
}

func (e *examiner) subnets(keep func(*object.Subnet) bool) []string {
	var names []string
	for s := range object.All[*object.Subnet](e.Cluster) {
		if keep(s) {
			names = append(names, s.Name)
		}
	}
	return names
}

func (e *examiner) controller() {
	if e.Workloads != nil && !e.Workloads.Leading {
		e.add(Controller, Error, "Install ovnlb, or see why its pods are not ready: kubectl logs -l app.kubernetes.io/name=ovnlb,app.kubernetes.io/component=controller, in its namespace.",
			"no controller leads, so OVN does not follow the cluster")
	}
}

func (e *examiner) chassis() {
	var unnamed, unknown []string
	for _, node := range e.Cluster.Nodes() {
		if node.Chassis == "" {
			unnamed = append(unnamed, node.Name)
		} else if e.Chassis != nil && !e.Chassis[node.Chassis] {
			unknown = append(unknown, node.Name)
		}
	}
	const fix = "See that ovs-ovn and kube-ovn-cni run there; restarting kube-ovn-cni writes the annotation ovn.kubernetes.io/chassis again."
	if len(unnamed) > 0 {
		e.add(NodeChassis, Error, fix, "no chassis is recorded on node %s, so VIPs with per-node backends are not balanced there", Some(unnamed)).Nodes = unnamed
	}
	if len(unknown) > 0 {
		e.add(NodeChassis, Error, fix, "the southbound database does not have the chassis recorded on node %s", Some(unknown)).Nodes = unknown
	}
}

func (e *examiner) daemons() {
	if e.Workloads == nil {
		return
	}
	severity := Error
	if len(e.subnets((*object.Subnet).Steerable)) == 0 {
		if severity = Warning; len(e.Workloads.Daemons) == 0 {
			return // Nothing needs the daemon, and it is not installed.
		}
	}
	var lacking []string
	for _, node := range e.Cluster.Nodes() {
		if !e.Workloads.Daemons[node.Name] {
			lacking = append(lacking, node.Name)
		}
	}
	if len(lacking) > 0 {
		e.add(NodeDaemon, severity, "Check the DaemonSet's node selector and tolerations, and the log of its pod there.",
			"no daemon is ready on node %s, so underlay ingress IPs are not steered there", Some(lacking)).Nodes = lacking
	}
}

func (e *examiner) objects() {
	for i := range e.Balancers {
		b := &e.Balancers[i]
		for _, p := range b.Problems {
			check := Objects
			if p.Reason == lb.NotSteered {
				check = BackendSubnet
			}
			severity, fix := Advise(p.Reason)
			e.add(check, severity, fix, "%s: %s", b.Owner, p.Message).Owners = []lb.Owner{b.Owner}
		}
	}
}

func (e *examiner) inSync() {
	if len(e.Stale) > 0 {
		e.add(InSync, Error, "kubectl ovnlb plan shows the difference. If it lasts, the controller's log says why it cannot write.",
			"OVN is not as the controller would have it for %s", Some(e.Stale))
	}
}

// Advise returns how much a Problem matters, and what to do about it.
func Advise(reason lb.Reason) (severity Severity, fix string) {
	switch reason {
	case lb.InvalidSpec:
		return Error, "Correct that field. A refused object keeps the rows that it had."
	case lb.LimitExceeded:
		return Error, "Split the object into smaller ones."
	case lb.AddressConflict, lb.AddressRefused:
		return Error, "Choose another address or port."
	case lb.AddressUnanswered:
		return Warning, "Choose a VIP outside the Subnet, or create that Vip."
	case lb.AffinityClamped:
		return Warning, "Set timeoutSeconds to 65535 or less."
	case lb.UnknownVPC, lb.AmbiguousVPC:
		return Error, "Check the selector and the namespace, or name a rule's VPC with the annotation ovn.kubernetes.io/logical_router."
	case lb.MixedVPCs:
		return Warning, "Narrow the selector to the pods of one VPC."
	case lb.ServiceNameTaken:
		return Error, "Rename the rule or the Service."
	case lb.NoBackends:
		return Error, "Check the selector, the pods' readiness, and that they listen on the target port."
	case lb.HealthCheckLacking:
		return Warning, "Remove the cause, or annotate the rule with ovn.kubernetes.io/service_health_check=false."
	case lb.NotSteered:
		return Error, "Run every backend in the VIP's Subnet (pod annotation ovn.kubernetes.io/logical_switch), and do not opt that Subnet out."
	case lb.MarkerUnavailable:
		return Warning, "Use --locality=native, or remove the Subnet's annotation."
	default:
		return Error, "See the controller's log."
	}
}
