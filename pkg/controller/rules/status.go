package rules

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// The types of the conditions that ovnlb writes.
const (
	ConditionReady   = "Ready"
	ConditionHealthy = "BackendsHealthy"
)

// maxListedBackends keeps a condition's message within the 32 KiB that Kubernetes allows one.
const maxListedBackends = 150

const reasonProgrammed = "Programmed"

// Readiness returns a rule's Ready condition. Problems that do not stop traffic go in the message of a true one.
func Readiness(serving bool, problems lb.Problems) apis.Condition {
	var messages []string
	for _, p := range problems {
		messages = append(messages, p.Message)
	}
	if reason, stopped := obstacle(serving, problems); stopped {
		return apis.Condition{Type: ConditionReady, Status: metav1.ConditionFalse, Reason: string(reason), Message: strings.Join(messages, "; ")}
	}
	messages = slices.Insert(messages, 0, "the VIP is programmed in OVN")
	return apis.Condition{Type: ConditionReady, Status: metav1.ConditionTrue, Reason: reasonProgrammed, Message: strings.Join(messages, "; ")}
}

// obstacle returns the most serious reason for which a rule is not ready.
func obstacle(serving bool, problems lb.Problems) (lb.Reason, bool) {
	for _, reason := range []lb.Reason{
		lb.InvalidSpec, lb.LimitExceeded, lb.NewerFormat, lb.WriteFailed, lb.ServiceNameTaken,
		lb.NoAddress, lb.AddressRefused, lb.AddressConflict, lb.FamilyUnavailable, lb.NoBackends, lb.BackendUnreachable,
	} {
		if problems.Has(reason) {
			return reason, true
		}
	}
	if !serving && len(problems) > 0 {
		return problems[0].Reason, true
	}
	return "", false
}

// Healthiness returns a rule's BackendsHealthy condition, which lists the verdicts, the worst first. It is zero without any.
func Healthiness(healths map[lb.Address]lb.Health) apis.Condition {
	if len(healths) == 0 {
		return apis.Condition{}
	}
	order := lb.CheckResults()
	backends := slices.SortedFunc(maps.Keys(healths), func(a, b lb.Address) int {
		return cmp.Or(cmp.Compare(slices.Index(order, healths[a].Result), slices.Index(order, healths[b].Result)), a.Compare(b))
	})
	var lines []string
	for _, backend := range backends[:min(len(backends), maxListedBackends)] {
		lines = append(lines, fmt.Sprint(backend, " ", healths[backend]))
	}
	if more := len(backends) - len(lines); more > 0 {
		lines = append(lines, fmt.Sprintf("and %d more, which kubectl ovnlb list shows", more))
	}
	condition := apis.Condition{Type: ConditionHealthy, Message: strings.Join(lines, "; ")}
	switch healths[backends[0]].Result {
	case lb.Failed:
		condition.Status, condition.Reason = metav1.ConditionFalse, "Failing"
	case lb.Unchecked:
		condition.Status, condition.Reason = metav1.ConditionUnknown, "Unchecked"
	case lb.Pending:
		condition.Status, condition.Reason = metav1.ConditionUnknown, "Pending"
	default:
		condition.Status, condition.Reason = metav1.ConditionTrue, "Passing"
	}
	return condition
}

// Status returns a rule's status with our conditions. healthy may be zero.
func Status(rule *cluster.Rule, ready, healthy apis.Condition, nameTaken bool, now time.Time) apis.RuleStatus {
	status := rule.Status
	if len(rule.Problems) == 0 {
		var ports []string
		for _, port := range rule.Ports {
			ports = append(ports, fmt.Sprintf("%d/%s", port.Number, port.Protocol.Upper()))
		}
		status.Ports = strings.Join(ports, ",")
		status.Service = rule.ServiceName().String()
	}
	if nameTaken || len(rule.Problems) == 0 && len(rule.VIPs) == 0 {
		status.Service = ""
	}

	ready.ObservedGeneration, healthy.ObservedGeneration = rule.Generation, rule.Generation
	status.Conditions = withCondition(slices.Clone(status.Conditions), ready, now)
	if healthy.Type == "" {
		status.Conditions = slices.DeleteFunc(status.Conditions, func(c apis.Condition) bool { return c.Type == ConditionHealthy })
	} else {
		status.Conditions = withCondition(status.Conditions, healthy, now)
	}
	return status
}

// withCondition moves a condition's times only when what it says does, so writing it again changes nothing.
func withCondition(conditions []apis.Condition, next apis.Condition, now time.Time) []apis.Condition {
	next.LastUpdateTime = now.UTC().Format(time.RFC3339)
	next.LastTransitionTime = next.LastUpdateTime
	at := slices.IndexFunc(conditions, func(c apis.Condition) bool { return c.Type == next.Type })
	if at < 0 {
		return append(conditions, next)
	}
	old := conditions[at]
	if old.Status == next.Status {
		next.LastTransitionTime = old.LastTransitionTime
	}
	if old.Status == next.Status && old.Reason == next.Reason && old.Message == next.Message {
		next.LastUpdateTime = old.LastUpdateTime
	}
	conditions[at] = next
	return conditions
}
