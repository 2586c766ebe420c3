package live

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ovnlb/ovnlb/pkg/cli/migrate"
	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/cluster/kube"
	"github.com/ovnlb/ovnlb/pkg/doctor"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// Subnets returns each Subnet's settings for opting out of either balancer.
func (f *Finder) Subnets(ctx context.Context) ([]migrate.Subnet, error) {
	items, err := f.list(ctx, apis.KubeOVN.WithResource("subnets"))
	var subnets []migrate.Subnet
	for _, item := range items {
		annotation, annotated := item.GetAnnotations()[apis.AnnotationEnabled]
		s := migrate.Subnet{Name: item.GetName(), Annotated: annotated, OptedOut: strings.EqualFold(strings.TrimSpace(annotation), "false")}
		if enabled, found, _ := unstructured.NestedBool(item.Object, "spec", "enableLb"); found {
			s.EnableLB = &enabled
		}
		subnets = append(subnets, s)
	}
	return subnets, err
}

// Rules returns the rules of both kinds as they were written.
func (f *Finder) Rules(ctx context.Context) (map[lb.Owner]*migrate.Rule, error) {
	rules := map[lb.Owner]*migrate.Rule{}
	for _, kind := range []cluster.Kind{cluster.KindRule, cluster.KindRouterRule} {
		items, err := f.listKind(ctx, kind)
		if err != nil {
			return nil, err
		}
		for _, item := range items {
			var rule apis.SwitchLBRule
			err = runtime.DefaultUnstructuredConverter.FromUnstructured(item.Object, &rule)
			if err != nil {
				return nil, fmt.Errorf("%s %s: %w", kind, item.GetName(), err)
			}
			owner, _ := lb.ParseOwner(kind.String() + "/" + item.GetName())
			rules[owner] = &migrate.Rule{Owner: owner, RuleSpec: rule.Spec}
		}
	}
	return rules, nil
}

func (f *Finder) listKind(ctx context.Context, kind cluster.Kind) ([]unstructured.Unstructured, error) {
	resource := kube.ResourceOf(kind)
	return f.list(ctx, resource.Group.WithResource(resource.Plural))
}

// Annotated returns, for each annotation of ovnlb's, the Services, EndpointSlices and rules that have it.
func (f *Finder) Annotated(ctx context.Context) (map[string][]string, error) {
	annotated := map[string][]string{}
	for _, kind := range []cluster.Kind{cluster.KindService, cluster.KindSlice, cluster.KindRule, cluster.KindRouterRule} {
		items, err := f.listKind(ctx, kind)
		if err != nil {
			return nil, err
		}
		for _, item := range items {
			for key := range item.GetAnnotations() {
				if strings.HasPrefix(key, "ovnlb.io/") && item.GetLabels()[apis.LabelGenerated] == "" {
					annotated[key] = append(annotated[key], path.Join(kind.String(), item.GetNamespace(), item.GetName()))
				}
			}
		}
	}
	return annotated, nil
}

// NamespacesWithPolicies returns the namespaces that have a NetworkPolicy.
func (f *Finder) NamespacesWithPolicies(ctx context.Context) (map[string]bool, error) {
	items, err := f.list(ctx, networkingv1.SchemeGroupVersion.WithResource("networkpolicies"))
	namespaces := map[string]bool{}
	for _, item := range items {
		namespaces[item.GetNamespace()] = true
	}
	return namespaces, err
}

// rowFields are the fields of a Vpc's status in which Kube-OVN names its shared rows.
var rowFields = []string{
	"tcpLoadBalancer", "udpLoadBalancer", "sctpLoadBalancer", "tcpSessionLoadBalancer", "udpSessionLoadBalancer", "sctpSessionLoadBalancer",
}

// RowsOfVPCs returns the rows that each Vpc's status names. A Vpc that names none is left out.
func (f *Finder) RowsOfVPCs(ctx context.Context) (map[string][]string, error) {
	items, err := f.list(ctx, apis.KubeOVN.WithResource("vpcs"))
	rows := map[string][]string{}
	for _, item := range items {
		for _, field := range rowFields {
			if name, _, _ := unstructured.NestedString(item.Object, "status", field); name != "" {
				rows[item.GetName()] = append(rows[item.GetName()], name)
			}
		}
	}
	return rows, err
}

// ClearRowsOfVPC blanks the names of rows in a Vpc's status.
func (f *Finder) ClearRowsOfVPC(ctx context.Context, vpc string) error {
	patch := `{"status": {"` + strings.Join(rowFields, `": "", "`) + `": ""}}`
	_, err := f.Dynamic.Resource(apis.KubeOVN.WithResource("vpcs")).Patch(ctx, vpc, types.MergePatchType, []byte(patch), metav1.PatchOptions{}, "status")
	return err
}

// AnnotateOptOut gives a Subnet the annotation with which it opts out of ovnlb.
func (f *Finder) AnnotateOptOut(ctx context.Context, subnet string) error {
	return f.patchSubnet(ctx, subnet, fmt.Sprintf(`{"metadata": {"annotations": {%q: "false"}}}`, apis.AnnotationEnabled))
}

// SetEnableLB sets a Subnet's spec.enableLb.
func (f *Finder) SetEnableLB(ctx context.Context, subnet string, enabled bool) error {
	return f.patchSubnet(ctx, subnet, fmt.Sprintf(`{"spec": {"enableLb": %t}}`, enabled))
}

func (f *Finder) patchSubnet(ctx context.Context, name, patch string) error {
	_, err := f.Dynamic.Resource(apis.KubeOVN.WithResource("subnets")).Patch(ctx, name, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	return err
}

// ClearLeftover removes doctor.AnnotationLeftover from a Service, given as namespace/name.
func (f *Finder) ClearLeftover(ctx context.Context, service string) error {
	return f.annotateService(ctx, service, doctor.AnnotationLeftover, "null")
}

// ClearRouterVIP removes Kube-OVN's annotation from the Service of a RouterLBRule, given as namespace/name.
func (f *Finder) ClearRouterVIP(ctx context.Context, service string) error {
	return f.annotateService(ctx, service, lb.RouterRule.Info().TheirAnnotation, "null")
}

// Touch updates a Service without changing it. Kube-OVN handles ingress IPs on an update, but not when it starts.
func (f *Finder) Touch(ctx context.Context, service string) error {
	const key = "ovnlb.io/touch"
	err := f.annotateService(ctx, service, key, `"1"`)
	if err != nil {
		return err
	}
	return f.annotateService(ctx, service, key, "null")
}

func (f *Finder) annotateService(ctx context.Context, service, key, jsonValue string) error {
	namespace, name, _ := strings.Cut(service, "/")
	patch := fmt.Appendf(nil, `{"metadata": {"annotations": {%q: %s}}}`, key, jsonValue)
	_, err := f.Kube.CoreV1().Services(namespace).Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}

// cleanupPatch is a copy of yamls/cleanup-patch.yaml, whose comments explain it.
const cleanupPatch = `{"spec": {"updateStrategy": {"rollingUpdate": {"maxUnavailable": "100%"}},
	"template": {"spec": {"terminationGracePeriodSeconds": 1, "containers": [{
	"name": "daemon", "command": ["sleep", "infinity"], "args": null, "livenessProbe": null, "readinessProbe": null,
	"lifecycle": {"postStart": {"exec": {"command": ["ovnlb-daemon", "cleanup", "--yes"]}}}}]}}}}`

// Running names the workloads of ovnlb's that still write, or have yet to remove their flows. It does without absent nodes.
func (f *Finder) Running(ctx context.Context, c *Controller, absent int) ([]string, error) {
	var names []string
	lease, err := f.Lease(ctx, c)
	if err != nil {
		return nil, err
	}
	if d := c.Deployment; lease.Leader != "" || d != nil && (*d.Spec.Replicas > 0 || d.Status.Replicas > 0) {
		names = append(names, "the controller")
	}
	list, err := f.Kube.AppsV1().DaemonSets(f.Namespace).List(ctx, metav1.ListOptions{LabelSelector: daemonLabels})
	if err != nil {
		return nil, err
	}
	for i := range list.Items {
		if !HasCleanedUp(&list.Items[i], absent) {
			names = append(names, "DaemonSet "+list.Items[i].Name)
		}
	}
	return names, nil
}

// HowToRestart returns the commands that undo Stop.
func (f *Finder) HowToRestart(ctx context.Context, c *Controller) ([]string, error) {
	list, err := f.Kube.AppsV1().DaemonSets(f.Namespace).List(ctx, metav1.ListOptions{LabelSelector: daemonLabels})
	if err != nil {
		return nil, err
	}
	var commands []string
	if d := c.Deployment; d != nil {
		commands = append(commands, fmt.Sprintf("kubectl --namespace %s scale deployment/%s --replicas=%d", f.Namespace, d.Name, max(1, *d.Spec.Replicas)))
	}
	for i := range list.Items {
		commands = append(commands, fmt.Sprintf("kubectl --namespace %s rollout undo daemonset/%s", f.Namespace, list.Items[i].Name))
	}
	return commands, nil
}

// HasCleanedUp reports whether a DaemonSet's cleanup patch has taken effect on all but some absent nodes.
func HasCleanedUp(d *appsv1.DaemonSet, absent int) bool {
	done := min(d.Status.UpdatedNumberScheduled, d.Status.NumberAvailable)
	return isCleanup(&d.Spec.Template.Spec) && d.Status.ObservedGeneration >= d.Generation && int(d.Status.DesiredNumberScheduled-done) <= absent
}

func isCleanup(pod *corev1.PodSpec) bool {
	return slices.Contains(mainContainer(pod, "daemon").Command, "sleep")
}

// Stop scales the controller to zero, and has each daemon's pod remove its node's flows.
func (f *Finder) Stop(ctx context.Context, c *Controller) error {
	if d := c.Deployment; d != nil {
		_, err := f.Kube.AppsV1().Deployments(f.Namespace).Patch(ctx, d.Name, types.MergePatchType, []byte(`{"spec": {"replicas": 0}}`), metav1.PatchOptions{})
		if err != nil {
			return err
		}
	}
	daemonSets := f.Kube.AppsV1().DaemonSets(f.Namespace)
	list, err := daemonSets.List(ctx, metav1.ListOptions{LabelSelector: daemonLabels})
	if err != nil {
		return err
	}
	for i := range list.Items {
		_, err = daemonSets.Patch(ctx, list.Items[i].Name, types.StrategicMergePatchType, []byte(cleanupPatch), metav1.PatchOptions{})
		if err != nil {
			return err
		}
	}
	return nil
}
