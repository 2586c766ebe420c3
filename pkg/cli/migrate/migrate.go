// Package migrate says which steps move a cluster from Kube-OVN's balancer to
// ovnlb and back, and what each still lacks. A step depends on the cluster's state
// alone, so a migration can be interrupted anywhere and run again. It is pure.
package migrate

import (
	"github.com/ovnlb/ovnlb/pkg/cluster"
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
	// Subnets and Rules are as their authors wrote them.
	Subnets []Subnet
	Rules   []Rule
	// TheirRows are the rows of Kube-OVN's balancer, and NamingVPCs the Vpcs whose status names any.
	TheirRows, NamingVPCs []string
	// Orphans describe the VIPs that only those rows serve.
	Orphans []string
	// Unmatched are the VIPs that those rows should serve, and do not.
	Unmatched []string
	// Unsteered are the Services for which Kube-OVN's daemons have no flow yet.
	Unsteered []cluster.Name
	// Running names ovnlb's workloads that still write, and HasRows says that the database has something of ours.
	Running []string
	HasRows bool
}

// Subnet is how a Subnet opts out, in each balancer's terms.
type Subnet struct {
	Name string
	// EnableLB is nil if spec.enableLb is left out.
	EnableLB *bool
	// Annotated says that it has ovnlb's annotation, and OptedOut that this is "false".
	Annotated, OptedOut bool
}

// Rule holds the fields of a SwitchLBRule that ovnlb parses more leniently than Kube-OVN does.
type Rule struct {
	Name, Namespace, VIP string
	Selector             []string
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
	DeleteTheirRows
	ClearLeftovers
	TouchServices
	StopOvnlb
	RemoveOurRows
)

// Step is one stage of a move.
type Step struct {
	Title string
	// Lacks returns what is still missing, and nothing once the Step is done. If it is nil, Action runs once.
	Lacks  func(*State) []string
	Action Action
	// Ask, which may be nil, tells the operator what to do.
	Ask func(*State) string
	// Churns means that Lacks keeps getting new items in a busy cluster, so only those in every poll count.
	Churns bool
}

// Preflight classifies what is wrong before a migration.
type Preflight struct {
	// Blockers would lose traffic in the move.
	Blockers []string
	// Mended are findings that the move itself removes.
	Mended []string
	// Notes are the other findings, which do not block the migration.
	Notes []string
}

// Move is a migration in one direction.
type Move struct {
	Preflight func(*State) Preflight
	Steps     []Step
	// Afterword says what is left to the operator.
	Afterword func(*State) string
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
