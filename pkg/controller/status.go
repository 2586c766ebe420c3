package controller

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/controller/rules"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// writeStatus adds to a rule's problems those of writing its objects.
func (o *objectWriter) writeStatus(ctx context.Context, result outcome, more lb.Problems) error {
	rule := result.work.Rule
	ready := rules.Readiness(result.serving, slices.Concat(more, result.problems))
	o.reportReady(rule, ready)
	want := rules.Status(rule, ready, result.problems.Has(lb.ServiceNameTaken), time.Now())
	noConditions := o.noConditions[rule.Owner().Kind]
	sameConditions := noConditions.Load() || slices.Equal(want.Conditions, rule.Status.Conditions)
	if want.Ports == rule.Status.Ports && want.Service == rule.Status.Service && sameConditions {
		return nil
	}

	kind, _ := cluster.KindOf(rule.Owner().Kind)
	answer, err := o.patch(kind, rule.Name, map[string]any{"status": want}).SubResource("status").Do(ctx).Get()
	if apierrors.IsNotFound(err) {
		klog.V(1).InfoS("Doing without a rule's status: the rule is gone, or its CRD has none", "rule", rule.Name)
		return nil
	}
	if err != nil {
		return fmt.Errorf("write the status of %s %s: %w", kind, rule.Name, err)
	}
	stored, isRule := cluster.Convert(answer).(*cluster.Rule)
	dropped := isRule && len(stored.Status.Conditions) == 0
	droppedBefore := noConditions.Swap(dropped)
	if dropped && !droppedBefore {
		klog.InfoS("Doing without status.conditions, which the "+kind.String()+" CRD does not have", "effect", "rules report through Events alone")
	}
	return nil
}

// reportReady sends an Event when a rule becomes ready, unless its condition already says so.
func (o *objectWriter) reportReady(rule *cluster.Rule, ready apis.Condition) {
	o.mu.Lock()
	defer o.mu.Unlock()
	owner := rule.Owner()
	if ready.Status != metav1.ConditionTrue {
		o.reported[owner] = ""
		return
	}
	before, seen := o.reported[owner]
	o.reported[owner] = rule.UID
	already := slices.ContainsFunc(rule.Status.Conditions, func(c apis.Condition) bool {
		return c.Type == rules.ConditionReady && c.Status == ready.Status
	})
	if before != rule.UID && (seen || !already) {
		o.reporter.events.Event(reference(owner, rule.UID), corev1.EventTypeNormal, ready.Reason, ready.Message)
	}
}
