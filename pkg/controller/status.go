package controller

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/ovnlb/ovnlb/pkg/apis"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/source"
)

const (
	conditionReady   = "Ready"
	reasonProgrammed = "Programmed"
)

// readiness judges a rule. Problems that do not stop its traffic go in the message of a true condition.
func readiness(serving bool, problems lb.Problems) apis.Condition {
	ready := apis.Condition{Type: conditionReady, Status: metav1.ConditionTrue, Reason: reasonProgrammed}
	var messages []string
	for _, p := range problems {
		messages = append(messages, p.Message)
	}
	for _, reason := range []lb.Reason{lb.InvalidSpec, lb.LimitExceeded, lb.WriteFailed, lb.ServiceNameTaken, lb.AddressConflict, lb.NoBackends} {
		if problems.Has(reason) {
			ready.Status, ready.Reason = metav1.ConditionFalse, string(reason)
			break
		}
	}
	if ready.Status == metav1.ConditionTrue && !serving && len(problems) > 0 {
		ready.Status, ready.Reason = metav1.ConditionFalse, string(problems[0].Reason)
	}
	if ready.Status == metav1.ConditionTrue {
		messages = slices.Insert(messages, 0, "the VIP is programmed in OVN")
	}
	ready.Message = strings.Join(messages, "; ")
	return ready
}

// wantStatus returns a rule's status with a Ready condition. The condition's
// times move only when what it says does, so writing it again changes nothing.
func wantStatus(rule *source.Rule, ready apis.Condition, nameTaken bool, now time.Time) apis.RuleStatus {
	status := rule.Status
	if len(rule.Problems) == 0 {
		var ports []string
		for _, port := range rule.Ports {
			ports = append(ports, fmt.Sprintf("%d/%s", port.Number, port.Protocol.Upper()))
		}
		if status.Ports, status.Service = strings.Join(ports, ","), rule.ServiceName().String(); nameTaken {
			status.Service = ""
		}
	}
	ready.ObservedGeneration = rule.Generation
	ready.LastUpdateTime = now.UTC().Format(time.RFC3339)
	ready.LastTransitionTime = ready.LastUpdateTime
	status.Conditions = slices.Clone(status.Conditions)
	at := slices.IndexFunc(status.Conditions, func(c apis.Condition) bool { return c.Type == conditionReady })
	if at < 0 {
		status.Conditions = append(status.Conditions, ready)
		return status
	}
	if old := status.Conditions[at]; old.Status == ready.Status {
		ready.LastTransitionTime = old.LastTransitionTime
		if old.Reason == ready.Reason && old.Message == ready.Message {
			ready.LastUpdateTime = old.LastUpdateTime
		}
	}
	status.Conditions[at] = ready
	return status
}

func (o *objectWriter) writeStatus(ctx context.Context, rule *source.Rule, more lb.Problems) error {
	o.mu.Lock()
	result := o.outcomes[rule.Name]
	o.mu.Unlock()
	if result.uid != rule.UID || result.generation != rule.Generation {
		return nil // The writer has yet to sync this spec, and will send the rule here again.
	}
	ready := readiness(result.serving, slices.Concat(more, result.problems))
	o.tellReady(rule, ready)
	want := wantStatus(rule, ready, result.problems.Has(lb.ServiceNameTaken), time.Now())
	if want.Ports == rule.Status.Ports && want.Service == rule.Status.Service &&
		(o.noConditions.Load() || slices.Equal(want.Conditions, rule.Status.Conditions)) {
		return nil
	}
	var stored apis.SwitchLBRule
	err := o.patch(source.KindRule, rule.Name, map[string]any{"status": want}).SubResource("status").Do(ctx).Into(&stored)
	if apierrors.IsNotFound(err) {
		klog.V(1).InfoS("Doing without a rule's status: the rule is gone, or its CRD has none", "rule", rule.Name)
		return nil
	}
	if err != nil {
		return fmt.Errorf("write the status of SwitchLBRule %s: %w", rule.Name, err)
	}
	if dropped := len(stored.Status.Conditions) == 0; o.noConditions.Swap(dropped) != dropped && dropped {
		klog.InfoS("Doing without status.conditions, which the SwitchLBRule CRD does not have", "effect", "rules report through Events alone")
	}
	return nil
}

// tellReady sends an Event when a rule becomes ready, unless its condition already says so.
func (o *objectWriter) tellReady(rule *source.Rule, ready apis.Condition) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if ready.Status != metav1.ConditionTrue {
		o.told[rule.Name] = ""
		return
	}
	told, seen := o.told[rule.Name]
	already := slices.ContainsFunc(rule.Status.Conditions, func(c apis.Condition) bool { return c.Type == conditionReady && c.Status == ready.Status })
	if o.told[rule.Name] = rule.UID; told != rule.UID && (seen || !already) {
		o.reporter.events.Event(reference(lb.RuleOwner(rule.Name), rule.UID), corev1.EventTypeNormal, ready.Reason, ready.Message)
	}
}
