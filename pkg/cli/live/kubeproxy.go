package live

import (
	"context"
	"errors"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

const (
	kubeProxyLabels = "k8s-app=kube-proxy"
	// labelCleanup is on the pods that remove kube-proxy's rules.
	labelCleanup = "ovnlb.io/kube-proxy-cleanup"
)

// proxyCleanupPatch is a copy of yamls/proxy-cleanup-patch.yaml, whose comments explain it.
const proxyCleanupPatch = `{"spec": {"updateStrategy": {"rollingUpdate": {"maxUnavailable": "100%"}},
	"template": {"spec": {"terminationGracePeriodSeconds": 1, "containers": [{
	"name": "proxy", "command": ["sleep", "infinity"], "args": null, "livenessProbe": null, "readinessProbe": null,
	"lifecycle": {"postStart": {"exec": {"command": ["ovnlb-daemon", "proxy", "cleanup", "--yes"]}}}}]}}}}`

// KubeProxy returns kube-proxy's DaemonSet, or nil.
func (f *Finder) KubeProxy(ctx context.Context) (*appsv1.DaemonSet, error) {
	return f.daemonSet(ctx, metav1.NamespaceSystem, kubeProxyLabels)
}

// Proxy returns the DaemonSet of ovnlb's proxy, or nil.
func (f *Finder) Proxy(ctx context.Context) (*appsv1.DaemonSet, error) {
	return f.daemonSet(ctx, f.Namespace, proxyLabels)
}

func (f *Finder) daemonSet(ctx context.Context, namespace, labels string) (*appsv1.DaemonSet, error) {
	list, err := f.Kube.AppsV1().DaemonSets(namespace).List(ctx, metav1.ListOptions{LabelSelector: labels})
	if err != nil || len(list.Items) == 0 {
		return nil, err
	}
	return &list.Items[0], nil
}

// RemoveTables has each pod of ovnlb's proxy remove its node's table.
func (f *Finder) RemoveTables(ctx context.Context, proxy *appsv1.DaemonSet) error {
	_, err := f.Kube.AppsV1().DaemonSets(proxy.Namespace).Patch(ctx, proxy.Name, types.StrategicMergePatchType, []byte(proxyCleanupPatch), metav1.PatchOptions{})
	return err
}

// PromptKubeProxy makes every kube-proxy sync, by a Service that comes and goes. kube-proxy tries to open a
// health-check node port that was taken only at its next sync, which can otherwise be an hour away.
func (f *Finder) PromptKubeProxy(ctx context.Context) error {
	services := f.Kube.CoreV1().Services(f.Namespace)
	prompt := &corev1.Service{ObjectMeta: metav1.ObjectMeta{GenerateName: "ovnlb-prompt-"}, Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 1}}}}
	made, err := services.Create(ctx, prompt, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	return services.Delete(context.WithoutCancel(ctx), made.Name, metav1.DeleteOptions{})
}

// CleanupPods returns the pods that CleanUpKubeProxy has made.
func (f *Finder) CleanupPods(ctx context.Context) ([]corev1.Pod, error) {
	list, err := f.Kube.CoreV1().Pods(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{LabelSelector: labelCleanup})
	if err != nil {
		return nil, err
	}
	return list.Items, nil
}

// CleanUpKubeProxy runs kube-proxy's own cleanup on some nodes, which knows all three of its modes. It starts a pod on
// each that has none, and deletes those that have ended.
func (f *Finder) CleanUpKubeProxy(ctx context.Context, kubeProxy *appsv1.DaemonSet, nodes []string, existing []corev1.Pod) error {
	pods := f.Kube.CoreV1().Pods(metav1.NamespaceSystem)
	var errs []error
	for i := range existing {
		if phase := existing[i].Status.Phase; phase == corev1.PodSucceeded || phase == corev1.PodFailed {
			errs = append(errs, pods.Delete(ctx, existing[i].Name, metav1.DeleteOptions{}))
		}
	}
	for _, node := range nodes {
		if kubeProxy != nil && !slices.ContainsFunc(existing, func(pod corev1.Pod) bool { return pod.Spec.NodeName == node }) {
			_, err := pods.Create(ctx, cleanupPod(kubeProxy, node), metav1.CreateOptions{})
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

// cleanupPod has kube-proxy's image, privileges and volumes, and none of the labels by which its DaemonSet would adopt it.
func cleanupPod(kubeProxy *appsv1.DaemonSet, node string) *corev1.Pod {
	spec := kubeProxy.Spec.Template.Spec.DeepCopy()
	container := *mainContainer(spec, "kube-proxy")
	container.Command, container.Args = []string{"kube-proxy", "--cleanup"}, nil
	container.Ports, container.LivenessProbe, container.ReadinessProbe, container.StartupProbe = nil, nil, nil, nil
	spec.Containers, spec.InitContainers = []corev1.Container{container}, nil
	spec.NodeName, spec.NodeSelector, spec.Affinity = node, nil, nil
	spec.RestartPolicy, spec.Tolerations = corev1.RestartPolicyNever, []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{GenerateName: "kube-proxy-cleanup-", Labels: map[string]string{labelCleanup: "true"}}, Spec: *spec}
}
