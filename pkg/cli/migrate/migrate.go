// Package migrate says which steps move a cluster from Kube-OVN's balancer to
// ovnlb and back, or off kube-proxy and back, and what each still lacks. A step depends on the cluster's state
// alone, so a migration can be interrupted anywhere and run again. It is pure.
package migrate

import (
	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/doctor"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// State is what was read from the cluster at one time.
type State struct {
	// Facts have KubeOVN and Workloads set.
	*doctor.Facts
	Findings []doctor.Finding
	// Namespace is ovnlb's.
	Namespace string
	// ChassisOf returns the chassis that has a logical port, or "" if that is not known.
	ChassisOf func(port string) string
	// Subnets and Rules are as their authors wrote them.
	Subnets []Subnet
	Rules   map[lb.Owner]*Rule
	// KubeOVNRows are the rows of Kube-OVN's balancer, and VPCsWithRows the Vpcs whose status names any.
	KubeOVNRows, VPCsWithRows []string
	// RouterVIPs are the Services of RouterLBRules, as namespace/name, that have Kube-OVN's annotation.
	RouterVIPs []string
	// Unmatched are the VIPs that those rows should serve, and do not.
	Unmatched []string
	// Unsteered are the Services, as namespace/name, for which Kube-OVN's daemons have no flow yet.
	Unsteered []string
	// Running names ovnlb's workloads that still write, and HasRows says that the database has something of ours.
	Running []string
	HasRows bool
	// Proxies is read only for a move between kube-proxy and ovnlb's proxy.
	Proxies Proxies

	// The fields below are read only before the first step.

	// Effects are what the clients of Kube-OVN's rows will notice under ovnlb's, each with its fix.
	Effects []string
	// Annotated holds the objects that have each of ovnlb's annotations.
	Annotated map[string][]string
	// Policies holds the namespaces that have a NetworkPolicy.
	Policies map[string]bool
	// Restart has the commands that start ovnlb again once it is stopped.
	Restart []string
}

// Subnet is how a Subnet opts out, in each balancer's terms.
type Subnet struct {
	Name string
	// EnableLB is nil if spec.enableLb is left out.
	EnableLB *bool
	// Annotated says that it has ovnlb's annotation, and OptedOut that this is "false".
	Annotated, OptedOut bool
}

// Rule is a rule of either kind. ovnlb parses its spec more leniently than Kube-OVN does.
type Rule struct {
	Owner lb.Owner
	apis.RuleSpec
}

// Action is what the tool does to complete a Step.
type Action uint8

// The actions. A Step with none waits for the operator or for a controller.
const (
	None Action = iota
	AnnotateOptOuts
	SetEnableLB
	// AwaitNodes waits until every chassis has caught up with the database.
	AwaitNodes
	DeleteKubeOVNRows
	ClearLeftovers
	TouchServices
	StopOvnlb
	RemoveOurRows
	LeaveIPVS
	CleanUpKubeProxy
	RemoveTables
	PromptKubeProxy
)

// Step is one stage of a migration.
type Step struct {
	Title string
	// Pending returns what is still missing, and nothing once the Step is done. If it is nil, Action runs once.
	Pending func(*State) []string
	Action  Action
	// Instructions, which may be nil, tells the operator what to do.
	Instructions func(*State) string
	// Undo tells the operator how to take the Step back. It is given the State before the first step.
	Undo func(*State) string
	// Churns means that Pending keeps getting new items in a busy cluster, so only those in every poll count.
	Churns bool
}

// Preflight classifies what is wrong before a migration.
type Preflight struct {
	// Blockers would lose traffic in the migration.
	Blockers []string
	// Changes are what clients will notice afterwards, each with its fix.
	Changes []string
	// Fixed are findings that the migration itself removes.
	Fixed []string
	// Notes are the other findings, which do not block the migration.
	Notes []string
}

// Migration is the steps in one direction, and what comes before and after them.
type Migration struct {
	Preflight func(*State) Preflight
	Steps     []Step
	// NextSteps says what is left to the operator.
	NextSteps func(*State) string
}

// Steered returns the Frontends of a Balancer that take outside traffic on some node.
func Steered(b *lb.Balancer) []*lb.Frontend {
	var steered []*lb.Frontend
	for i := range b.Frontends {
		if f := &b.Frontends[i]; f.Steering != nil && len(f.Steering.Electable) > 0 {
			steered = append(steered, f)
		}
	}
	return steered
}

func describe(f doctor.Finding) string { return f.Message + ". " + f.Fix }
