// Package kubelet answers the API server's exec requests for Kube-OVN's pods, by running the real
// programs against the lab's databases and switches. It can also run the containers of ovnlb's image.
package kubelet

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strings"
	"sync/atomic"
	"time"

	"github.com/onsi/ginkgo/v2"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/remotecommand"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"

	h "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

// Kubelet stands in for those of all nodes.
type Kubelet struct {
	// Served counts the commands that reached a database.
	Served atomic.Int32
	// Broken makes every command fail.
	Broken atomic.Bool
	// Down hangs up on the API server.
	Down atomic.Bool

	lab *lab.Lab
	// programs is the directory that stands for the PATH of Kube-OVN's image.
	programs string
	// agents is nil until RunAgents.
	agents atomic.Pointer[agents]
}

// Start serves until the suite or the container ends, and makes the Pod objects of ovn-central and kube-ovn-cni.
// The first ovn-central is one that cannot be used, as a Raft follower cannot.
func Start(l *lab.Lab) *Kubelet {
	k := &Kubelet{lab: l, programs: linkPrograms(l)}
	server := httptest.NewTLSServer(k)
	ginkgo.DeferCleanup(server.Close)
	// The API server tries a node's Hostname address before its others.
	patch := fmt.Appendf(nil, `[{"op": "add", "path": "/status/addresses/-", "value": {"type": "Hostname", "address": "127.0.0.1"}},
		{"op": "add", "path": "/status/daemonEndpoints", "value": {"kubeletEndpoint": {"Port": %d}}}]`, server.Listener.Addr().(*net.TCPAddr).Port)
	for _, node := range l.Nodes {
		h.Must(l.Kube.CoreV1().Nodes().Patch(context.Background(), node.Name, types.JSONPatchType, patch, metav1.PatchOptions{}, "status"))
		AddPod(l, "kube-ovn-cni-"+node.Name, "cni-server", node, map[string]string{"app": "kube-ovn-cni"})
	}
	AddPod(l, "ovn-central-0", "ovn-central", l.Nodes[0], map[string]string{"app": "ovn-central"})
	AddPod(l, "ovn-central-1", "ovn-central", l.Nodes[0], map[string]string{"app": "ovn-central"})
	return k
}

// AddPod makes the object of a ready pod in kube-system.
func AddPod(l *lab.Lab, name, container string, node *lab.Node, labels map[string]string) {
	client := l.Kube.CoreV1().Pods(metav1.NamespaceSystem)
	env := []corev1.EnvVar{{Name: "ENABLE_SSL", Value: fmt.Sprint(l.TLSDir != "")}}
	pod := h.Must(client.Create(context.Background(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels},
		Spec:       corev1.PodSpec{NodeName: node.Name, HostNetwork: true, Containers: []corev1.Container{{Name: container, Image: "none", Env: env}}},
	}, metav1.CreateOptions{}))
	ready := []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	pod.Status = corev1.PodStatus{Phase: corev1.PodRunning, PodIP: "127.0.0.1", Conditions: ready}
	h.Must(client.UpdateStatus(context.Background(), pod, metav1.UpdateOptions{}))
}

// AddDaemonPod makes the object of a node's ovnlb-daemon.
func AddDaemonPod(l *lab.Lab, node *lab.Node) {
	AddPod(l, "ovnlb-daemon-"+node.Name, "daemon", node, map[string]string{"app.kubernetes.io/name": "ovnlb", "app.kubernetes.io/component": "daemon"})
}

// AddProxyPod makes the object of a node's proxy.
func AddProxyPod(l *lab.Lab, node *lab.Node) {
	AddPod(l, "ovnlb-proxy-"+node.Name, "proxy", node, map[string]string{"app.kubernetes.io/name": "ovnlb", "app.kubernetes.io/component": "proxy"})
}

func (k *Kubelet) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if k.Down.Load() {
		panic(http.ErrAbortHandler)
	}
	if container, isLog := strings.CutPrefix(r.URL.Path, "/containerLogs/"); isLog {
		_, _ = io.WriteString(w, k.agents.Load().log(container)) // The client may have gone.
		return
	}
	if _, err := httpstream.Handshake(r, w, []string{remotecommand.StreamProtocolV4Name}); err != nil {
		return
	}
	// There is a stream for the status, and one for each of output, errors and perhaps input.
	expected := 3
	if r.URL.Query().Get(corev1.ExecStdinParam) == "1" {
		expected++
	}
	opened := make(chan httpstream.Stream, expected)
	conn := spdy.NewResponseUpgrader().UpgradeResponse(w, r, func(stream httpstream.Stream, replied <-chan struct{}) error {
		go func() {
			<-replied
			opened <- stream
		}()
		return nil
	})
	if conn == nil {
		return
	}
	defer conn.Close() //nolint:errcheck // The client has its answer, or has gone.
	streams := map[string]httpstream.Stream{}
	for range expected {
		select {
		case stream := <-opened:
			streams[stream.Headers().Get(corev1.StreamType)] = stream
		case <-time.After(h.Patience):
			return
		}
	}
	status := metav1.Status{Status: metav1.StatusSuccess}
	if err := k.exec(r, streams); err != nil {
		status = metav1.Status{Status: metav1.StatusFailure, Message: err.Error()}
	}
	_ = json.NewEncoder(streams[corev1.StreamTypeError]).Encode(status)
}

func (k *Kubelet) exec(r *http.Request, streams map[string]httpstream.Stream) error {
	argv := r.URL.Query()[corev1.ExecCommandParam]
	container := strings.TrimPrefix(r.URL.Path, "/exec/")
	run := k.runnerFor(container)
	if run == nil || k.Broken.Load() {
		return fmt.Errorf("cannot run %s in %s", argv[0], container)
	}
	cmd := &exec.Cmd{Args: argv, Stdout: streams[corev1.StreamTypeStdout], Stderr: streams[corev1.StreamTypeStderr]}
	if stdin := streams[corev1.StreamTypeStdin]; stdin != nil {
		k.Served.Add(1)
		// With a pipe of its own, the command can end while the client still holds its input open.
		pipe, err := cmd.StdinPipe()
		if err != nil {
			return err
		}
		go func() {
			_, _ = io.Copy(pipe, stdin) // Either end may close first.
			_ = pipe.Close()
		}()
	}
	return run(cmd)
}

// runner runs a command, which has only its arguments and streams, as in one container.
type runner func(*exec.Cmd) error

// runnerFor takes NAMESPACE/POD/CONTAINER, and returns nil for a container that does not run.
func (k *Kubelet) runnerFor(container string) runner {
	if container == "kube-system/ovn-central-1/ovn-central" {
		return k.runInCentral
	}
	for _, node := range k.lab.Nodes {
		if container == "kube-system/kube-ovn-cni-"+node.Name+"/cni-server" {
			return func(cmd *exec.Cmd) error { return k.runInCNI(node, cmd) }
		}
		if container == "kube-system/ovnlb-proxy-"+node.Name+"/proxy" {
			return func(cmd *exec.Cmd) error { return runInProxy(node, cmd) }
		}
	}
	if a := k.agents.Load(); a != nil {
		return a.runnerFor(container)
	}
	return nil
}
