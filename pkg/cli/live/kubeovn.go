package live

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/doctor"
)

const kubeOVNController = "kube-ovn-controller"

// KubeOVN returns how kube-ovn-controller is started.
func (f *Finder) KubeOVN(ctx context.Context) (*doctor.KubeOVN, error) {
	k, _, err := f.kubeOVNWithEnv(ctx)
	return k, err
}

func (f *Finder) kubeOVNWithEnv(ctx context.Context) (*doctor.KubeOVN, map[string]string, error) {
	d, err := f.Kube.AppsV1().Deployments(f.KubeOVNNamespace).Get(ctx, kubeOVNController, metav1.GetOptions{})
	if err != nil {
		return nil, nil, err
	}
	container := mainContainer(&d.Spec.Template.Spec, kubeOVNController)
	env := literalEnv(container)
	k := &doctor.KubeOVN{Image: container.Image, Args: arguments(container, env), Rolling: isRolling(d), Chart: chartOf(d)}
	if owner := metav1.GetControllerOf(d); owner != nil && owner.Kind == "Configuration" && owner.APIVersion == apis.KubeOVN.String() {
		k.Configuration = cluster.Name{Namespace: d.Namespace, Name: owner.Name}
	}
	return k, env, nil
}

// inheritedFlags returns the flags that ovnlb is installed with because Kube-OVN has them. The
// chart finds all but the first by itself. There are none if Kube-OVN's Deployment cannot be read.
func (f *Finder) inheritedFlags(ctx context.Context) []string {
	k, err := f.KubeOVN(ctx)
	if err != nil {
		return nil
	}
	var flags []string
	for _, name := range []string{"enable-ovn-lb-prefer-local", "cluster-router", "node-switch", "service-cluster-ip-range", "non-primary-cni-mode"} {
		if value := k.Flag(name, ""); value != "" {
			flags = append(flags, "--"+name+"="+value)
		}
	}
	return flags
}

func literalEnv(c *corev1.Container) map[string]string {
	env := map[string]string{}
	for _, v := range c.Env {
		env[v.Name] = v.Value
	}
	return env
}

// isRolling reports whether a Deployment still has an old pod, or lacks a new one.
func isRolling(d *appsv1.Deployment) bool {
	wanted, status := *d.Spec.Replicas, d.Status
	return status.ObservedGeneration < d.Generation || status.Replicas != wanted || status.UpdatedReplicas != wanted || status.AvailableReplicas != wanted
}

// chartOf tells Kube-OVN's two charts apart by a label that only the second sets.
func chartOf(d *appsv1.Deployment) string {
	switch {
	case d.Labels["app.kubernetes.io/managed-by"] != "Helm":
		return ""
	case d.Spec.Template.Labels["app.kubernetes.io/part-of"] == "kube-ovn":
		return "kube-ovn-v2"
	}
	return "kube-ovn"
}
