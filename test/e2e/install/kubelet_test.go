package install_test

import (
	"context"
	"fmt"
	"slices"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

const (
	namespace      = metav1.NamespaceSystem
	controllerName = "ovnlb-controller"
	daemonName     = "ovnlb-daemon"
)

// playedKubelet stands in for the workload controllers, the scheduler and the kubelets.
type playedKubelet struct {
	image   lab.Image
	running map[string]*workload
}

type workload struct {
	pod      corev1.PodSpec
	programs []*lab.Program
}

func (k *playedKubelet) programs(name string) []*lab.Program {
	if w := k.running[name]; w != nil {
		return w.programs
	}
	return nil
}

func (k *playedKubelet) all() []*lab.Program {
	return slices.Concat(k.programs(controllerName), k.programs(daemonName))
}

// sync runs what ovnlb's Deployment and DaemonSet say, and nothing else. It returns once that is ready.
func (k *playedKubelet) sync() {
	GinkgoHelper()
	ctx, cancel := context.WithTimeout(context.Background(), 4*Patience)
	defer cancel()
	deployments, daemonSets := l.Kube.AppsV1().Deployments(namespace), l.Kube.AppsV1().DaemonSets(namespace)
	wanted := map[string]bool{}
	for _, d := range Must(deployments.List(ctx, metav1.ListOptions{})).Items {
		if d.Name != controllerName {
			continue
		}
		wanted[d.Name] = true
		if n := *d.Spec.Replicas; k.roll(d.Name, d.Spec.Template.Spec, l.Nodes[:n]) {
			status := fmt.Appendf(nil, `{"status": {"observedGeneration": %d, "replicas": %d, "updatedReplicas": %[2]d, "readyReplicas": %[2]d, "availableReplicas": %[2]d}}`, d.Generation, n)
			Must(deployments.Patch(ctx, d.Name, types.MergePatchType, status, metav1.PatchOptions{}, "status"))
		}
	}
	for _, d := range Must(daemonSets.List(ctx, metav1.ListOptions{})).Items {
		wanted[d.Name] = true
		if k.roll(d.Name, d.Spec.Template.Spec, l.Nodes) {
			status := fmt.Appendf(nil, `{"status": {"observedGeneration": %d, "desiredNumberScheduled": %d, "updatedNumberScheduled": %[2]d, "numberAvailable": %[2]d}}`, d.Generation, len(l.Nodes))
			Must(daemonSets.Patch(ctx, d.Name, types.MergePatchType, status, metav1.PatchOptions{}, "status"))
		}
	}
	for name := range k.running {
		if !wanted[name] {
			k.stop(name)
		}
	}
}

// roll replaces a workload's pods if its template has changed, and reports whether it had.
func (k *playedKubelet) roll(name string, pod corev1.PodSpec, nodes []*lab.Node) bool {
	GinkgoHelper()
	if old := k.running[name]; old != nil && len(old.programs) == len(nodes) && equality.Semantic.DeepEqual(old.pod, pod) {
		return false
	}
	k.stop(name)
	w := &workload{pod: pod}
	k.running[name] = w
	for _, node := range nodes {
		w.programs = append(w.programs, Must(node.RunContainer(k.image, namespace, &pod)))
	}
	container := pod.Containers[0]
	for _, probe := range []*corev1.Probe{container.ReadinessProbe, container.LivenessProbe} {
		if probe == nil {
			continue
		}
		Expect(probe.HTTPGet.Port.StrVal).To(Equal(container.Ports[0].Name))
		for _, p := range w.programs {
			Eventually(statusOf).WithArguments(p, probe.HTTPGet.Path).Should(Equal(200), func() string { return p.Tail(10) })
		}
	}
	return true
}

func (k *playedKubelet) stop(name string) {
	GinkgoHelper()
	for _, p := range k.programs(name) {
		Do(p.Stop())
	}
	delete(k.running, name)
}

func (k *playedKubelet) leader() *lab.Program {
	GinkgoHelper()
	return Must(lab.AwaitLeader(Patience, k.programs(controllerName)...))
}

func statusOf(p *lab.Program, path string) (int, error) {
	status, _, err := p.Get(path)
	return status, err
}
