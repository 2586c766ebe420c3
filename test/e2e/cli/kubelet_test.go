package cli_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/remotecommand"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"

	h "github.com/ovnlb/ovnlb/test/e2e/harness"
)

// standInKubelet answers the API server's exec requests for node-1, and plays ncat in ovn-central.
type standInKubelet struct {
	// served counts the commands that reached a database.
	served atomic.Int32
	// broken makes every command fail.
	broken atomic.Bool
}

func startKubelet() *standInKubelet {
	k := &standInKubelet{}
	server := httptest.NewTLSServer(k)
	DeferCleanup(server.Close)
	// The API server tries a node's Hostname address before its others.
	patch := fmt.Sprintf(`[{"op": "add", "path": "/status/addresses/-", "value": {"type": "Hostname", "address": "127.0.0.1"}},
		{"op": "add", "path": "/status/daemonEndpoints", "value": {"kubeletEndpoint": {"Port": %d}}}]`, server.Listener.Addr().(*net.TCPAddr).Port)
	h.Must(l.Kube.CoreV1().Nodes().Patch(context.Background(), l.Nodes[0].Name, types.JSONPatchType, []byte(patch), metav1.PatchOptions{}, "status"))
	return k
}

func (k *standInKubelet) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if _, err := httpstream.Handshake(r, w, []string{remotecommand.StreamProtocolV4Name}); err != nil {
		return
	}
	opened := make(chan httpstream.Stream, 4)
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
	for range cap(opened) {
		select {
		case stream := <-opened:
			streams[stream.Headers().Get(corev1.StreamType)] = stream
		case <-time.After(h.Patience):
			return
		}
	}
	status := metav1.Status{Status: metav1.StatusSuccess}
	if err := k.ncat(r, streams[corev1.StreamTypeStdin], streams[corev1.StreamTypeStdout]); err != nil {
		status = metav1.Status{Status: metav1.StatusFailure, Message: err.Error()}
	}
	_ = json.NewEncoder(streams[corev1.StreamTypeError]).Encode(status)
}

func (k *standInKubelet) ncat(r *http.Request, stdin io.Reader, stdout io.Writer) error {
	command := r.URL.Path + " " + strings.Join(r.URL.Query()["command"], " ")
	socket := map[string]string{
		"/exec/kube-system/ovn-central-1/ovn-central ncat -U /var/run/ovn/ovnnb_db.sock": l.NBSocket,
		"/exec/kube-system/ovn-central-1/ovn-central ncat -U /var/run/ovn/ovnsb_db.sock": l.SBSocket,
	}[command]
	if socket == "" || k.broken.Load() {
		return fmt.Errorf("cannot run %s", command)
	}
	database, err := net.Dial("unix", strings.TrimPrefix(socket, "unix:"))
	if err != nil {
		return err
	}
	k.served.Add(1)
	go func() {
		_, _ = io.Copy(database, stdin)
		_ = database.Close()
	}()
	_, _ = io.Copy(stdout, database) // Either end may close first.
	return nil
}

// installPods makes the Pod objects of ovn-central and of the daemons. The first
// ovn-central is one that cannot be used, as a Raft follower cannot.
func installPods() {
	add := func(name, node string, labels map[string]string) {
		client := l.Kube.CoreV1().Pods(metav1.NamespaceSystem)
		container := corev1.Container{Name: "ovn-central", Image: "none", Env: []corev1.EnvVar{{Name: "ENABLE_SSL", Value: "true"}}}
		pod := h.Must(client.Create(context.Background(), &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels},
			Spec:       corev1.PodSpec{NodeName: node, Containers: []corev1.Container{container}},
		}, metav1.CreateOptions{}))
		pod.Status = corev1.PodStatus{Phase: corev1.PodRunning, PodIP: "127.0.0.1", Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}}
		h.Must(client.UpdateStatus(context.Background(), pod, metav1.UpdateOptions{}))
	}
	add("ovn-central-0", l.Nodes[0].Name, map[string]string{"app": "ovn-central"})
	add("ovn-central-1", l.Nodes[0].Name, map[string]string{"app": "ovn-central"})
	for _, node := range l.Nodes {
		add("ovnlb-daemon-"+node.Name, node.Name, map[string]string{"app.kubernetes.io/name": "ovnlb", "app.kubernetes.io/component": "daemon"})
	}
}
