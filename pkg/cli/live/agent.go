package live

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/program/agent"
	"github.com/ovnlb/ovnlb/pkg/program/agent/probe"
)

// AgentContainer returns a container that the restricted Pod Security level admits, in any pod.
func AgentContainer(name, image string, command []string) corev1.Container {
	const nobody int64 = 65534
	return corev1.Container{
		Name: name, Image: image, Command: command,
		// A node that runs the daemon has the image, and then needs no pull secret.
		ImagePullPolicy:          corev1.PullIfNotPresent,
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
		SecurityContext: &corev1.SecurityContext{
			RunAsUser: new(nobody), RunAsGroup: new(nobody), RunAsNonRoot: new(true),
			ReadOnlyRootFilesystem: new(true), AllowPrivilegeEscalation: new(false),
			Capabilities:   &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
			SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		},
	}
}

// ConnectFromAgent makes connections from a pod that runs ovnlb's image.
func (f *Finder) ConnectFromAgent(ctx context.Context, pod *corev1.Pod, requests ...probe.Request) ([][]probe.Result, error) {
	out, err := f.run(ctx, pod, "", agent.ConnectCommand(requests))
	if err != nil {
		return nil, err
	}
	return parseResults(out, requests)
}

// ConnectFromPod makes connections from any pod, by an ephemeral container, as kubectl debug would.
// The container ends at once, but Kubernetes lists it for as long as the pod exists.
func (f *Finder) ConnectFromPod(ctx context.Context, pod cluster.Name, image string, requests ...probe.Request) ([][]probe.Result, error) {
	container := AgentContainer("ovnlb-probe-"+rand.String(5), image, agent.ConnectCommand(requests))
	patch, err := json.Marshal(map[string]any{"spec": map[string]any{"ephemeralContainers": []corev1.Container{container}}})
	if err != nil {
		return nil, err
	}
	pods := f.Kube.CoreV1().Pods(pod.Namespace)
	_, err = pods.Patch(ctx, pod.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "ephemeralcontainers")
	if err != nil {
		return nil, err
	}
	err = f.awaitEnd(ctx, pod, container.Name)
	if err != nil {
		return nil, err
	}
	out, err := pods.GetLogs(pod.Name, &corev1.PodLogOptions{Container: container.Name}).Do(ctx).Raw()
	if err != nil {
		return nil, execError{err}
	}
	return parseResults(string(out), requests)
}

func (f *Finder) awaitEnd(ctx context.Context, name cluster.Name, container string) error {
	var state corev1.ContainerState
	err := wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, runTimeout, true, func(ctx context.Context) (bool, error) {
		pod, err := f.Kube.CoreV1().Pods(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
		if err != nil {
			return false, err
		}
		statuses := pod.Status.EphemeralContainerStatuses
		if at := slices.IndexFunc(statuses, func(s corev1.ContainerStatus) bool { return s.Name == container }); at >= 0 {
			state = statuses[at].State
		}
		return state.Terminated != nil, nil
	})
	if err != nil && state.Waiting != nil {
		return fmt.Errorf("the container %s did not start: %s %s", container, state.Waiting.Reason, state.Waiting.Message)
	}
	return err
}

func parseResults(out string, requests []probe.Request) ([][]probe.Result, error) {
	var results [][]probe.Result
	if json.Unmarshal([]byte(out), &results) != nil {
		return nil, fmt.Errorf("the client said %.200q; is its image older than this tool?", strings.TrimSpace(out))
	}
	if !slices.EqualFunc(results, requests, func(got []probe.Result, asked probe.Request) bool { return len(got) == asked.Count }) {
		return nil, errors.New("the client did not report each connection")
	}
	return results, nil
}
