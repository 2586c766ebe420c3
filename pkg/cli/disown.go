package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/util/retry"

	"github.com/ovnlb/ovnlb/pkg/cli/live"
	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/cluster/kube"
	"github.com/ovnlb/ovnlb/pkg/controller/rules"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// objectAction is one write of cleanup to the Kubernetes API.
type objectAction struct {
	text string
	do   func(context.Context) error
}

// target is an object that cleanup writes to.
type target struct {
	client      dynamic.ResourceInterface
	name, title string
}

func (s *snapshot) target(kind cluster.Kind, name cluster.Name) target {
	r, title := kube.ResourceOf(kind), name.Name
	if name.Namespace != "" {
		title = name.String()
	}
	return target{s.finder.Dynamic.Resource(r.Group.WithResource(r.Plural)).Namespace(name.Namespace), name.Name, kind.String() + " " + title}
}

// objectActions returns cleanup's writes to Kubernetes. A rule's objects must have the
// owner reference as well as our label, since a copied manifest has the label too.
func (s *snapshot) objectActions(ctx context.Context, keep bool, lease live.Lease) ([]objectAction, error) {
	var steps []objectAction
	release := func(t target, uid types.UID, keep bool) {
		if keep {
			steps = append(steps, t.disown())
		} else {
			steps = append(steps, t.delete(uid))
		}
	}
	deleted := map[string]bool{}
	for service := range cluster.All[*cluster.Service](s.cluster) {
		if service.ForRule != nil && service.ForRule.Generated() {
			release(s.target(cluster.KindService, service.Key()), service.UID, keep)
			deleted[service.Key().String()] = !keep
		}
	}
	generated := metav1.ListOptions{LabelSelector: kube.ResourceOf(cluster.KindRuleEndpoints).Selector}
	endpoints, err := s.finder.Dynamic.Resource(core("endpoints")).List(ctx, generated)
	if err != nil {
		return nil, err
	}
	for _, e := range endpoints.Items {
		if slices.ContainsFunc(e.GetOwnerReferences(), isRule) {
			release(s.target(cluster.KindRuleEndpoints, cluster.Name{Namespace: e.GetNamespace(), Name: e.GetName()}), e.GetUID(), keep)
		}
	}
	for _, vip := range cluster.ProbeVips(s.cluster) {
		// Kube-OVN uses only the Vip that is named after its Subnet.
		release(s.target(cluster.KindVip, vip.Key()), vip.UID, keep && vip.Name == vip.Subnet)
	}
	for checks := range cluster.All[*cluster.NodeCheck](s.cluster) {
		steps = append(steps, s.target(cluster.KindNodeCheck, checks.Key()).delete(checks.UID))
	}
	for subnet := range cluster.All[*cluster.Subnet](s.cluster) {
		if subnet.GatewayMAC != (lb.MAC{}) {
			patch := map[string]any{"metadata": map[string]any{"annotations": map[string]any{apis.AnnotationRouterMAC: nil}}}
			steps = append(steps, s.target(cluster.KindSubnet, subnet.Key()).patch("remove "+apis.AnnotationRouterMAC+" from ", patch))
		}
	}
	for request := range cluster.Requests(s.cluster) {
		rule := request.Rule
		if rule == nil {
			continue
		}
		kind, _ := cluster.KindOf(request.Owner.Kind)
		if status := statusWithoutUs(rule.Status, deleted[rule.Status.Service]); len(status) > 0 {
			steps = append(steps, s.target(kind, rule.Key()).patch("clear ovnlb's status of ", map[string]any{"status": status}, "status"))
		}
	}
	slices.SortFunc(steps, func(a, b objectAction) int { return cmp.Compare(a.text, b.text) })
	if l := lease.Object; l != nil && lease.Leader == "" {
		steps = append(steps, objectAction{"delete Lease " + l.Namespace + "/" + l.Name, func(ctx context.Context) error {
			only := metav1.DeleteOptions{Preconditions: &metav1.Preconditions{ResourceVersion: &l.ResourceVersion}}
			return ignoreGone(s.finder.Kube.CoordinationV1().Leases(l.Namespace).Delete(ctx, l.Name, only))
		}})
	}
	return steps, nil
}

// statusWithoutUs returns a merge patch that clears our part of a rule's status. Only ovnlb writes these two conditions.
func statusWithoutUs(status apis.RuleStatus, serviceDeleted bool) map[string]any {
	patch := map[string]any{}
	others := slices.DeleteFunc(slices.Clone(status.Conditions), func(c apis.Condition) bool { return c.Type == rules.ConditionReady || c.Type == rules.ConditionHealthy })
	if len(others) < len(status.Conditions) {
		patch["conditions"] = append([]apis.Condition(nil), others...)
	}
	if serviceDeleted {
		patch["service"], patch["ports"] = "", ""
	}
	return patch
}

func isRule(ref metav1.OwnerReference) bool {
	owner, known := lb.ParseOwner(ref.Kind + "/" + ref.Name)
	return known && owner.Kind.IsRule()
}

func ignoreGone(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

func (t target) delete(uid types.UID) objectAction {
	return objectAction{"delete " + t.title, func(ctx context.Context) error {
		return ignoreGone(t.client.Delete(ctx, t.name, *metav1.NewPreconditionDeleteOptions(string(uid))))
	}}
}

func (t target) disown() objectAction {
	return objectAction{"keep " + t.title + ", without ovnlb's marks", func(ctx context.Context) error {
		return ignoreGone(retry.RetryOnConflict(retry.DefaultBackoff, func() error {
			object, err := t.client.Get(ctx, t.name, metav1.GetOptions{})
			if err != nil {
				return err
			}
			labels := object.GetLabels()
			delete(labels, apis.LabelGenerated)
			object.SetLabels(labels)
			annotations := object.GetAnnotations()
			delete(annotations, apis.AnnotationEIP)
			delete(annotations, apis.AnnotationVPC)
			cluster.RemoveTuning(annotations)
			object.SetAnnotations(annotations)
			object.SetOwnerReferences(slices.DeleteFunc(object.GetOwnerReferences(), isRule))
			_, err = t.client.Update(ctx, object, metav1.UpdateOptions{})
			return err
		}))
	}}
}

func (t target) patch(verb string, body map[string]any, subresource ...string) objectAction {
	return objectAction{verb + t.title, func(ctx context.Context) error {
		data, err := json.Marshal(body)
		if err == nil {
			_, err = t.client.Patch(ctx, t.name, types.MergePatchType, data, metav1.PatchOptions{}, subresource...)
		}
		return ignoreGone(err)
	}}
}
