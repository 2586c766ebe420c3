package live

import (
	"context"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ovnlb/ovnlb/pkg/cli/migrate"
	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/doctor"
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

// Rules returns the SwitchLBRules as they were written.
func (f *Finder) Rules(ctx context.Context) ([]migrate.Rule, error) {
	items, err := f.list(ctx, apis.KubeOVN.WithResource("switch-lb-rules"))
	var rules []migrate.Rule
	for _, item := range items {
		vip, _, _ := unstructured.NestedString(item.Object, "spec", "vip")
		selector, _, _ := unstructured.NestedStringSlice(item.Object, "spec", "selector")
		namespace, _, _ := unstructured.NestedString(item.Object, "spec", "namespace")
		rules = append(rules, migrate.Rule{Name: item.GetName(), Namespace: namespace, VIP: vip, Selector: selector})
	}
	return rules, err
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
const cleanupPatch = `{"spec": {"template": {"spec": {"terminationGracePeriodSeconds": 1, "containers": [{
	"name": "daemon", "command": ["sleep", "infinity"], "args": null, "livenessProbe": null, "readinessProbe": null,
	"lifecycle": {"postStart": {"exec": {"command": ["ovnlb-daemon", "cleanup", "--yes"]}}}}]}}}}`

// Running names the workloads of ovnlb's that still write, or have yet to remove their flows.
func (f *Finder) Running(ctx context.Context, c *Controller) ([]string, error) {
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
		if !hasCleanedUp(&list.Items[i]) {
			names = append(names, "DaemonSet "+list.Items[i].Name)
		}
	}
	return names, nil
}

func hasCleanedUp(d *appsv1.DaemonSet) bool {
	patched := slices.Contains(mainContainer(&d.Spec.Template.Spec, "daemon").Command, "sleep")
	wanted, status := d.Status.DesiredNumberScheduled, d.Status
	return patched && status.ObservedGeneration >= d.Generation && status.UpdatedNumberScheduled == wanted && status.NumberAvailable == wanted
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
