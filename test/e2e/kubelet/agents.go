package kubelet

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/onsi/ginkgo/v2"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"

	h "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

// agents runs the pods and the ephemeral containers that have ovnlb's image.
type agents struct {
	lab *lab.Lab
	// image is a directory with the programs, which any user can read.
	image string

	// pods and logs are by NAMESPACE/POD/CONTAINER.
	pods, logs sync.Map
}

// running is a pod with its one process.
type running struct {
	*lab.Pod
	process *exec.Cmd
	user    uint32
}

// RunAgents starts the containers of ovnlb's image from now on, each as its user and with no capability.
func (k *Kubelet) RunAgents() {
	a := &agents{lab: k.lab, image: h.Must(os.MkdirTemp("/run", "image"))}
	ginkgo.DeferCleanup(os.RemoveAll, a.image)
	h.Do(os.Chmod(a.image, 0o755))
	h.Do(os.WriteFile(filepath.Join(a.image, "ovnlb-daemon"), h.Must(os.ReadFile(h.Must(lab.Binary("ovnlb-daemon")))), 0o755))
	k.agents.Store(a)

	ctx, cancel := context.WithCancel(context.Background())
	factory := informers.NewSharedInformerFactory(k.lab.Kube, 0)
	pods := factory.Core().V1().Pods().Informer().GetStore()
	factory.StartWithContext(ctx)
	var loop sync.WaitGroup
	loop.Go(func() {
		for tick := time.Tick(20 * time.Millisecond); ctx.Err() == nil; <-tick {
			if err := a.sync(ctx, pods.List()); err != nil {
				ginkgo.GinkgoWriter.Println("kubelet:", err)
			}
		}
	})
	ginkgo.DeferCleanup(func() {
		cancel()
		loop.Wait()
		factory.Shutdown()
	})
}

func isOurs(image string) bool { return strings.HasPrefix(image, "ovnlb:") }

func keyOf(pod *corev1.Pod, container string) string {
	return pod.Namespace + "/" + pod.Name + "/" + container
}

func (a *agents) sync(ctx context.Context, objects []any) error {
	var starting []*corev1.Pod
	var errs []error
	for _, object := range objects {
		pod := object.(*corev1.Pod)
		key := keyOf(pod, pod.Spec.Containers[0].Name)
		_, runs := a.pods.Load(key)
		switch {
		case !isOurs(pod.Spec.Containers[0].Image):
			errs = append(errs, a.runEphemeral(ctx, pod))
		case pod.DeletionTimestamp != nil:
			errs = append(errs, a.remove(ctx, key, pod))
		case !runs:
			starting = append(starting, pod)
		}
	}
	return errors.Join(append(errs, a.start(starting))...)
}

func (a *agents) start(objects []*corev1.Pod) error {
	var specs []lab.PodSpec
	for _, pod := range objects {
		at := slices.IndexFunc(a.lab.Nodes, func(n *lab.Node) bool { return n.Name == pod.Spec.NodeName })
		specs = append(specs, lab.PodSpec{
			Name: pod.Name, Namespace: pod.Namespace, Node: a.lab.Nodes[at], Exists: true, Ports: []lab.Port{},
			Subnet: pod.Annotations["ovn.kubernetes.io/logical_switch"],
		})
	}
	pods, err := a.lab.AddPods(specs...)
	for i, pod := range pods {
		container := objects[i].Spec.Containers[0]
		r := &running{Pod: pod, process: &exec.Cmd{Args: container.Command}, user: uint32(*container.SecurityContext.RunAsUser)}
		err = errors.Join(err, pod.Do(a.confine(r.process, r.user).Start))
		a.pods.Store(keyOf(objects[i], container.Name), r)
	}
	return err
}

func (a *agents) remove(ctx context.Context, key string, pod *corev1.Pod) error {
	value, runs := a.pods.LoadAndDelete(key)
	if !runs {
		// The pod never started, or it is gone and the informer has yet to hear.
		_ = a.lab.Kube.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, *metav1.NewDeleteOptions(0))
		return nil
	}
	r := value.(*running)
	stop(r.process)
	return r.Delete()
}

func (a *agents) runEphemeral(ctx context.Context, pod *corev1.Pod) error {
	for _, container := range pod.Spec.EphemeralContainers {
		key := keyOf(pod, container.Name)
		if _, ran := a.logs.Load(key); ran || !isOurs(container.Image) {
			continue
		}
		var log strings.Builder
		cmd := a.confine(&exec.Cmd{Args: container.Command, Stdout: &log, Stderr: &log}, uint32(*container.SecurityContext.RunAsUser))
		if err := a.lab.Sandbox(pod.Name + "." + pod.Namespace).Do(cmd.Run); err != nil {
			log.WriteString(err.Error())
		}
		a.logs.Store(key, log.String())
		patch := fmt.Appendf(nil, `{"status": {"ephemeralContainerStatuses": [{"name": %q, "state": {"terminated": {"exitCode": %d}}}]}}`,
			container.Name, cmd.ProcessState.ExitCode())
		if _, err := a.lab.Kube.CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, types.MergePatchType, patch, metav1.PatchOptions{}, "status"); err != nil {
			return err
		}
	}
	return nil
}

func (a *agents) confine(cmd *exec.Cmd, user uint32) *exec.Cmd {
	cmd.Path = filepath.Join(a.image, cmd.Args[0])
	cmd.Env = []string{"GORACE=" + os.Getenv("GORACE")}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: user, Gid: user}}
	return cmd
}

func (a *agents) runnerFor(container string) runner {
	value, runs := a.pods.Load(container)
	if !runs {
		return nil
	}
	r := value.(*running)
	return func(cmd *exec.Cmd) error { return r.Do(a.confine(cmd, r.user).Run) }
}

func (a *agents) log(container string) string {
	value, _ := a.logs.Load(container)
	text, _ := value.(string)
	return text
}
