package rules

import (
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// ConditionReady is the type of the one condition that ovnlb writes.
const ConditionReady = "Ready"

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

// Status returns a rule's status with a Ready condition. The condition's times
// move only when what it says does, so writing it again changes nothing.
func Status(rule *cluster.Rule, ready apis.Condition, nameTaken bool, now time.Time) apis.RuleStatus {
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

	ready.ObservedGeneration = rule.Generation
	ready.LastUpdateTime = now.UTC().Format(time.RFC3339)
	ready.LastTransitionTime = ready.LastUpdateTime
	status.Conditions = slices.Clone(status.Conditions)
	at := slices.IndexFunc(status.Conditions, func(c apis.Condition) bool { return c.Type == ConditionReady })
	if at < 0 {
		status.Conditions = append(status.Conditions, ready)
		return status
	}
	old := status.Conditions[at]
	if old.Status == ready.Status {
		ready.LastTransitionTime = old.LastTransitionTime
	}
	if old.Status == ready.Status && old.Reason == ready.Reason && old.Message == ready.Message {
		ready.LastUpdateTime = old.LastUpdateTime
	}
	status.Conditions[at] = ready
	return status
}
