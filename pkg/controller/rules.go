package controller

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/klog/v2"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/controller/rules"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// syncRule makes the writes that the last decision about a rule calls for.
func (o *objectWriter) syncRule(ctx context.Context, owner lb.Owner) error {
	o.mu.Lock()
	result := o.outcomes[owner]
	o.mu.Unlock()
	staleErr := o.deleteStale(ctx, result.work.Stale)
	rule := result.work.Rule
	if rule == nil {
		if staleErr == nil {
			o.forgetGone(owner, result)
		}
		return staleErr
	}

	failures := o.queue.NumRequeues(objectKey{ruleObjects, owner})
	err := o.writeService(ctx, result.work)
	if err == nil && result.work.Endpoints != nil {
		err = o.writeEndpoints(ctx, result.work.Endpoints)
	}
	if err == nil && failures >= lastingFailures {
		o.queue.Forget(objectKey{ruleObjects, owner})
		o.retryNamespace(rule.BackendNamespace)
	}
	// A conflict passes by itself; a missing namespace or a quota does not.
	var lasting lb.Problems
	if err != nil && !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err) {
		lasting.Addf(lb.WriteFailed, "%.500s", err.Error())
		if failures == 1 {
			o.reporter.warn(owner, rule.UID, lasting[0])
		}
	}
	statusErr := o.writeStatus(ctx, result, lasting)
	return errors.Join(staleErr, err, statusErr)
}

// forgetGone drops the outcome of a rule that is gone, unless a later one has brought more to do.
func (o *objectWriter) forgetGone(owner lb.Owner, done outcome) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if now := o.outcomes[owner]; now.work.Rule == nil && slices.Equal(now.work.Stale, done.work.Stale) {
		delete(o.outcomes, owner)
	}
}

// deleteStale need not delete Endpoints: Kubernetes removes a Service's with it.
func (o *objectWriter) deleteStale(ctx context.Context, services []*corev1.Service) error {
	var errs []error
	for _, s := range services {
		err := o.delete(ctx, cluster.KindService, cluster.Name{Namespace: s.Namespace, Name: s.Name}, s.UID)
		errs = append(errs, logWrite(err, "delete", "Service", klog.KObj(s), "its rule is gone or names another namespace"))
	}
	return errors.Join(errs...)
}

func logWrite(err error, verb, kind string, ref klog.ObjectRef, cause string) error {
	if err != nil {
		return fmt.Errorf("%s %s %s: %w", verb, kind, ref, err)
	}
	klog.InfoS("Updated Kubernetes", "change", verb+" "+kind, "object", ref, "cause", cause)
	return nil
}

func (o *objectWriter) writeService(ctx context.Context, work rules.RuleWork) error {
	want := work.Service
	if want == nil {
		return nil
	}
	if work.Have == nil {
		err := o.request(http.MethodPost, cluster.KindService).Namespace(want.Namespace).Body(want).Do(ctx).Error()
		return logWrite(err, "create", "Service", klog.KObj(want), "its rule needs it")
	}
	err := o.request(http.MethodPut, cluster.KindService).Namespace(want.Namespace).Name(want.Name).Body(want).Do(ctx).Error()
	if apierrors.IsInvalid(err) && changesFamilies(work.Have.Object, want) {
		// The next sync creates it anew.
		err = o.delete(ctx, cluster.KindService, work.Rule.ServiceName(), work.Have.Object.UID)
		return logWrite(err, "delete", "Service", klog.KObj(want), "its rule changed family")
	}
	return logWrite(err, "update", "Service", klog.KObj(want), "it differs from its rule")
}

// changesFamilies reports whether an update may be one that only a new Service can make. A
// Service's first family is fixed, and one with a selector can have only the cluster's families.
func changesFamilies(have, want *corev1.Service) bool {
	gainsSelector := len(have.Spec.Selector) == 0 && len(want.Spec.Selector) > 0
	return gainsSelector || !slices.Equal(have.Spec.IPFamilies, want.Spec.IPFamilies)
}

// writeEndpoints replaces whatever has the name: the Service is the rule's, so its Endpoints are too.
func (o *objectWriter) writeEndpoints(ctx context.Context, want *cluster.EndpointsObject) error {
	err := o.request(http.MethodPost, cluster.KindRuleEndpoints).Namespace(want.Namespace).Body(want).Do(ctx).Error()
	if apierrors.IsAlreadyExists(err) {
		err = o.request(http.MethodPut, cluster.KindRuleEndpoints).Namespace(want.Namespace).Name(want.Name).Body(want).Do(ctx).Error()
	}
	return logWrite(err, "write", "Endpoints", klog.KObj(want), "they differ from their rule")
}
