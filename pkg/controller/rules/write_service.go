package rules

import (
	"context"
	"errors"
	"net/http"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/klog/v2"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/cluster/kube"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// syncRule makes the writes that the last decision about a rule calls for.
func (w *Writer) syncRule(ctx context.Context, owner lb.Owner) error {
	w.mu.Lock()
	result := w.outcomes[owner]
	w.mu.Unlock()
	staleErr := w.deleteStale(ctx, result.work.Stale)
	rule := result.work.Rule
	if rule == nil {
		if staleErr == nil {
			w.forgetGone(owner, result)
		}
		return staleErr
	}

	failures := w.queue.NumRequeues(objectKey{ruleObjects, owner})
	err := w.writeService(ctx, result.work)
	if err == nil && result.work.Endpoints != nil {
		err = w.writeEndpoints(ctx, result.work.Endpoints)
	}
	if err == nil && failures >= lastingFailures {
		w.queue.Forget(objectKey{ruleObjects, owner})
		w.retryNamespace(rule.BackendNamespace)
	}
	// A conflict is resolved by a retry; a missing namespace or an exceeded quota is not.
	var lasting lb.Problems
	if err != nil && !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err) {
		lasting.Addf(lb.WriteFailed, "%.500s", err.Error())
		if failures == 1 {
			w.reporter.Warn(owner, rule.UID, lasting[0])
		}
	}
	statusErr := w.writeStatus(ctx, result, lasting)
	return errors.Join(staleErr, err, statusErr)
}

// forgetGone drops the outcome of a rule that is gone, unless a later one has brought more to do.
func (w *Writer) forgetGone(owner lb.Owner, done outcome) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if now := w.outcomes[owner]; now.work.Rule == nil && slices.Equal(now.work.Stale, done.work.Stale) {
		delete(w.outcomes, owner)
	}
}

// deleteStale need not delete Endpoints: Kubernetes removes a Service's with it.
func (w *Writer) deleteStale(ctx context.Context, services []*corev1.Service) error {
	var errs []error
	for _, s := range services {
		err := w.delete(ctx, cluster.KindService, cluster.Name{Namespace: s.Namespace, Name: s.Name}, s.UID)
		errs = append(errs, kube.LogWrite(err, "delete", "Service", klog.KObj(s), "its rule is gone or names another namespace"))
	}
	return errors.Join(errs...)
}

func (w *Writer) writeService(ctx context.Context, work RuleWork) error {
	want := work.Service
	if want == nil {
		return nil
	}
	if work.Have == nil {
		err := w.request(http.MethodPost, cluster.KindService).Namespace(want.Namespace).Body(want).Do(ctx).Error()
		return kube.LogWrite(err, "create", "Service", klog.KObj(want), "its rule needs it")
	}
	err := w.request(http.MethodPut, cluster.KindService).Namespace(want.Namespace).Name(want.Name).Body(want).Do(ctx).Error()
	if apierrors.IsInvalid(err) && changesFamilies(work.Have.Object, want) {
		// The next sync creates it anew.
		err = w.delete(ctx, cluster.KindService, work.Rule.ServiceName(), work.Have.Object.UID)
		return kube.LogWrite(err, "delete", "Service", klog.KObj(want), "its rule changed family")
	}
	return kube.LogWrite(err, "update", "Service", klog.KObj(want), "it differs from its rule")
}

// changesFamilies reports whether an update may be one that only a new Service can make. A
// Service's first family is fixed, and one with a selector can have only the cluster's families.
func changesFamilies(have, want *corev1.Service) bool {
	gainsSelector := len(have.Spec.Selector) == 0 && len(want.Spec.Selector) > 0
	return gainsSelector || !slices.Equal(have.Spec.IPFamilies, want.Spec.IPFamilies)
}

// writeEndpoints replaces whatever has the name: the Service is the rule's, so its Endpoints are too.
func (w *Writer) writeEndpoints(ctx context.Context, want *cluster.EndpointsObject) error {
	err := w.request(http.MethodPost, cluster.KindRuleEndpoints).Namespace(want.Namespace).Body(want).Do(ctx).Error()
	if apierrors.IsAlreadyExists(err) {
		err = w.request(http.MethodPut, cluster.KindRuleEndpoints).Namespace(want.Namespace).Name(want.Name).Body(want).Do(ctx).Error()
	}
	return kube.LogWrite(err, "write", "Endpoints", klog.KObj(want), "they differ from their rule")
}
