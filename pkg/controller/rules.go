package controller

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/klog/v2"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/source"
)

// syncRule brings a rule's Service, Endpoints and status in line with it.
func (o *objectWriter) syncRule(ctx context.Context, name string) error {
	var (
		rule             *source.Rule
		have             *source.RuleService
		stale            []*corev1.Service
		endpoints        *source.Endpoints
		endpointsDiffers bool
	)
	o.store.Read(func(c *source.Cluster) {
		rule, stale = source.Get[*source.Rule](c, source.Name{Name: name}), c.StaleServices(name)
		if rule != nil && len(rule.Problems) == 0 {
			have = c.ServiceOf(rule)
			endpoints, endpointsDiffers = c.WantEndpoints(rule)
		}
	})
	var errs []error
	for _, s := range stale {
		// Kubernetes removes a Service's Endpoints with it.
		err := o.delete(ctx, source.KindService, source.Name{Namespace: s.Namespace, Name: s.Name}, s.UID)
		errs = append(errs, logWrite(err, "delete", "Service", klog.KObj(s), "its rule is gone or names another namespace"))
	}
	if rule == nil {
		return errors.Join(errs...)
	}
	var err error
	if len(rule.Problems) == 0 && (have == nil || have.Serves(rule)) {
		if err = o.writeService(ctx, rule, have); err == nil && endpointsDiffers {
			err = o.writeEndpoints(ctx, endpoints)
		}
	}
	// A conflict passes by itself; a missing namespace or a quota does not.
	var lasting lb.Problems
	if err != nil && !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err) {
		lasting.Addf(lb.WriteFailed, "%.500s", err.Error())
		if o.queue.NumRequeues(objectKey{ruleObjects, name}) == 1 {
			o.reporter.warn(lb.RuleOwner(name), rule.UID, lasting[0])
		}
	}
	return errors.Join(append(errs, err, o.writeStatus(ctx, rule, lasting))...)
}

func logWrite(err error, verb, kind string, object klog.ObjectRef, cause string) error {
	if err != nil {
		return fmt.Errorf("%s %s %s: %w", verb, kind, object, err)
	}
	klog.InfoS("Updated Kubernetes", "change", verb+" "+kind, "object", object, "cause", cause)
	return nil
}

func (o *objectWriter) writeService(ctx context.Context, rule *source.Rule, have *source.RuleService) error {
	if have == nil {
		want := rule.WantService(nil)
		err := o.request(http.MethodPost, source.KindService).Namespace(want.Namespace).Body(want).Do(ctx).Error()
		return logWrite(err, "create", "Service", klog.KObj(want), "its rule needs it")
	}
	want := rule.WantService(have.Object)
	if equality.Semantic.DeepEqual(want, have.Object) {
		return nil
	}
	err := o.request(http.MethodPut, source.KindService).Namespace(want.Namespace).Name(want.Name).Body(want).Do(ctx).Error()
	if apierrors.IsInvalid(err) && want.Spec.IPFamilies[0] != firstFamily(have.Object) {
		// A Service's first family cannot change. The next sync creates it anew.
		err = o.delete(ctx, source.KindService, rule.ServiceName(), have.Object.UID)
		return logWrite(err, "delete", "Service", klog.KObj(want), "its rule changed family")
	}
	return logWrite(err, "update", "Service", klog.KObj(want), "it differs from its rule")
}

func firstFamily(s *corev1.Service) corev1.IPFamily {
	if len(s.Spec.IPFamilies) == 0 {
		return corev1.IPFamilyUnknown
	}
	return s.Spec.IPFamilies[0]
}

// writeEndpoints replaces whatever has the name: the Service is the rule's, so its Endpoints are too.
func (o *objectWriter) writeEndpoints(ctx context.Context, want *source.Endpoints) error {
	err := o.request(http.MethodPost, source.KindRuleEndpoints).Namespace(want.Namespace).Body(want).Do(ctx).Error()
	if apierrors.IsAlreadyExists(err) {
		err = o.request(http.MethodPut, source.KindRuleEndpoints).Namespace(want.Namespace).Name(want.Name).Body(want).Do(ctx).Error()
	}
	return logWrite(err, "write", "Endpoints", klog.KObj(want), "they differ from their rule")
}
