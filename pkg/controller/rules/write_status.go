package rules

import (
	"context"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// writeStatus updates a rule's status. more holds the problems of writing its Service and Endpoints.
func (w *Writer) writeStatus(ctx context.Context, result outcome, more lb.Problems) error {
	rule := result.work.Rule
	ready := Readiness(result.serving, slices.Concat(more, result.problems))
	w.reportReady(rule, ready)
	want := Status(rule, ready, result.health, result.problems.Has(lb.ServiceNameTaken), time.Now())
	noConditions := w.noConditions[rule.Owner().Kind]
	sameConditions := noConditions.Load() || slices.Equal(want.Conditions, rule.Status.Conditions)
	if want.Ports == rule.Status.Ports && want.Service == rule.Status.Service && sameConditions {
		return nil
	}

	kind, _ := cluster.KindOf(rule.Owner().Kind)
	answer, err := w.patch(kind, rule.Name, map[string]any{"status": want}).SubResource("status").Do(ctx).Get()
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
func (w *Writer) reportReady(rule *cluster.Rule, ready apis.Condition) {
	w.mu.Lock()
	defer w.mu.Unlock()
	owner := rule.Owner()
	if ready.Status != metav1.ConditionTrue {
		w.reported[owner] = ""
		return
	}
	before, seen := w.reported[owner]
	w.reported[owner] = rule.UID
	already := slices.ContainsFunc(rule.Status.Conditions, func(c apis.Condition) bool {
		return c.Type == ConditionReady && c.Status == ready.Status
	})
	if before != rule.UID && (seen || !already) {
		w.reporter.Event(owner, rule.UID, ready.Reason, ready.Message)
	}
}
