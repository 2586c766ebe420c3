// Package kubelet answers the API server's exec requests for Kube-OVN's pods, by running the real
// programs against the lab's databases and switches. It can also run the containers of ovnlb's image.
package kubelet

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strings"
	"sync/atomic"

	"github.com/onsi/ginkgo/v2"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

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
	address := lab.AddressForControlPlane().String()
	server := &httptest.Server{Listener: h.Must(net.Listen("tcp4", address+":0")), Config: &http.Server{Handler: k}}
	server.StartTLS()
	ginkgo.DeferCleanup(server.Close)
	// The lab's API server looks for a kubelet at the node's InternalDNS address.
	patch := fmt.Appendf(nil, `[{"op": "add", "path": "/status/addresses/-", "value": {"type": "InternalDNS", "address": %q}},
		{"op": "add", "path": "/status/daemonEndpoints", "value": {"kubeletEndpoint": {"Port": %d}}}]`, address, server.Listener.Addr().(*net.TCPAddr).Port)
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
	container := strings.TrimPrefix(r.URL.Path, "/exec/")
	ServeExec(w, r, func(cmd *exec.Cmd) error {
		run := k.runnerFor(container)
		if run == nil || k.Broken.Load() {
			return fmt.Errorf("cannot run %s in %s", cmd.Args[0], container)
		}
		if cmd.Stdin != nil {
			k.Served.Add(1)
		}
		return run(cmd)
	})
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
