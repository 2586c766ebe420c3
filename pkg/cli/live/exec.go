package live

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/streaming/pkg/httpstream"
)

func (f *Finder) executor(namespace, pod string, options *corev1.PodExecOptions) (remotecommand.Executor, error) {
	url := f.Kube.CoreV1().RESTClient().Post().Namespace(namespace).Resource("pods").Name(pod).SubResource("exec").
		VersionedParams(options, scheme.ParameterCodec).URL()
	// As kubectl does: WebSockets, or SPDY with a server or proxy that has none.
	websocket, err := remotecommand.NewWebSocketExecutor(f.Config, http.MethodGet, url.String())
	if err != nil {
		return nil, err
	}
	spdy, err := remotecommand.NewSPDYExecutor(f.Config, http.MethodPost, url)
	if err != nil {
		return nil, err
	}
	return remotecommand.NewFallbackExecutor(websocket, spdy, func(err error) bool {
		return httpstream.IsUpgradeFailure(err) || httpstream.IsHTTPSProxyError(err)
	})
}

// runTimeout leaves ovn-trace the time to read a large southbound database.
const runTimeout = time.Minute

// run returns what a command prints in a pod. No shell reads the command.
func (f *Finder) run(ctx context.Context, pod *corev1.Pod, container string, command []string) (string, error) {
	options := &corev1.PodExecOptions{Container: mainContainer(&pod.Spec, container).Name, Command: command, Stdout: true, Stderr: true}
	executor, err := f.executor(pod.Namespace, pod.Name, options)
	if err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(ctx, runTimeout)
	defer cancel()
	var stdout strings.Builder
	var stderr streamHead
	err = executor.StreamWithContext(ctx, remotecommand.StreamOptions{Stdout: &stdout, Stderr: &stderr})
	if err != nil {
		return "", fmt.Errorf("%s in pod %s: %w%s", command[0], pod.Name, execError{err}, stderr.suffix())
	}
	return stdout.String(), nil
}

// execError leaves out the request's URL, which repeats the whole command and hides the cause.
// The API server passes on its own failure as text, so there is no url.Error to unwrap.
type execError struct{ error }

var requestURL = regexp.MustCompile(`(error sending request: )?\w+ "https?://[^"]*": `)

func (e execError) Error() string { return requestURL.ReplaceAllString(e.error.Error(), "") }

func (e execError) Unwrap() error { return e.error }

// bash returns the command that runs a script. Kube-OVN starts each of its containers with bash, so every image has it.
func bash(script string, args ...string) []string {
	return append([]string{"bash", "-euo", "pipefail", "-c", script, "bash"}, args...)
}

// RunInCentral runs a command in an ovn-central pod, trying the southbound leader first.
func (f *Finder) RunInCentral(ctx context.Context, command ...string) (string, error) {
	pods, err := f.centralPods(ctx, Southbound())
	for i := range pods {
		var out string
		out, err = f.run(ctx, &pods[i], centralContainer, command)
		if err == nil {
			return out, nil
		}
	}
	return "", err
}

// RunOnNode runs a command in a node's kube-ovn-cni, which has Open vSwitch's programs and sockets.
func (f *Finder) RunOnNode(ctx context.Context, node string, command ...string) (string, error) {
	here := fields.Set{"spec.nodeName": node, "status.phase": "Running"}
	list, err := f.Kube.CoreV1().Pods(f.KubeOVNNamespace).List(ctx, metav1.ListOptions{LabelSelector: "app=kube-ovn-cni", FieldSelector: here.String()})
	if err != nil {
		return "", err
	}
	if len(list.Items) == 0 {
		return "", fmt.Errorf("no kube-ovn-cni pod runs on %s", node)
	}
	return f.run(ctx, &list.Items[0], "cni-server", command)
}

// exec starts a command in a pod, and returns its standard input and output as a connection.
func (f *Finder) exec(ctx context.Context, pod, container string, command ...string) (net.Conn, error) {
	executor, err := f.executor(f.KubeOVNNamespace, pod, &corev1.PodExecOptions{Container: container, Command: command, Stdin: true, Stdout: true, Stderr: true})
	if err != nil {
		return nil, err
	}
	near, far := net.Pipe()
	ctx, end := context.WithCancelCause(ctx)
	go func() {
		var stderr streamHead
		err := executor.StreamWithContext(ctx, remotecommand.StreamOptions{Stdin: far, Stdout: far, Stderr: &stderr})
		if err == nil {
			err = errors.New("it has ended")
		}
		end(fmt.Errorf("%s: %w%s", command[0], execError{err}, stderr.suffix()))
		_ = far.Close() // Closing a pipe cannot fail.
	}()
	return &execConn{near, ctx, end}, nil
}

// execConn fails with the reason that its command ended, where a pipe would only say that it is closed.
type execConn struct {
	net.Conn
	ctx context.Context
	end context.CancelCauseFunc
}

func (c *execConn) Read(p []byte) (int, error) { return c.explain(c.Conn.Read(p)) }

func (c *execConn) Write(p []byte) (int, error) { return c.explain(c.Conn.Write(p)) }

func (c *execConn) Close() error {
	c.end(net.ErrClosed)
	return c.Conn.Close()
}

func (c *execConn) explain(n int, err error) (int, error) {
	if cause := context.Cause(c.ctx); err != nil && cause != nil {
		err = cause
	}
	return n, err
}

// streamHead keeps the start of a stream. It has a lock because a cancelled stream may still write to it.
type streamHead struct {
	mu   sync.Mutex
	text []byte
}

func (w *streamHead) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.text = append(w.text, p[:min(len(p), 300-len(w.text))]...)
	return len(p), nil
}

func (w *streamHead) suffix() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.text) == 0 {
		return ""
	}
	return ": " + strings.TrimSpace(string(w.text))
}
