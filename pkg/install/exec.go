package install

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/streaming/pkg/httpstream"
)

// exec starts a command in a pod, and returns its standard input and output as a connection.
func (f *Finder) exec(ctx context.Context, pod, container string, command ...string) (net.Conn, error) {
	url := f.Kube.CoreV1().RESTClient().Post().Namespace(f.KubeOVNNamespace).Resource("pods").Name(pod).SubResource("exec").
		VersionedParams(&corev1.PodExecOptions{Container: container, Command: command, Stdin: true, Stdout: true, Stderr: true}, scheme.ParameterCodec).URL()
	// As kubectl does: WebSockets, or SPDY with a server or proxy that has none.
	websocket, err := remotecommand.NewWebSocketExecutor(f.Config, http.MethodGet, url.String())
	if err != nil {
		return nil, err
	}
	spdy, err := remotecommand.NewSPDYExecutor(f.Config, http.MethodPost, url)
	if err != nil {
		return nil, err
	}
	executor, err := remotecommand.NewFallbackExecutor(websocket, spdy, func(err error) bool {
		return httpstream.IsUpgradeFailure(err) || httpstream.IsHTTPSProxyError(err)
	})
	if err != nil {
		return nil, err
	}
	near, far := net.Pipe()
	ctx, end := context.WithCancelCause(ctx)
	go func() {
		var stderr firstWords
		err := executor.StreamWithContext(ctx, remotecommand.StreamOptions{Stdin: far, Stdout: far, Stderr: &stderr})
		if err == nil {
			err = errors.New("it has ended")
		}
		end(fmt.Errorf("%s: %w%s", command[0], err, stderr.suffix()))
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

// firstWords keeps the start of a stream, which may still be written after it is cancelled.
type firstWords struct {
	mu   sync.Mutex
	text []byte
}

func (w *firstWords) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.text = append(w.text, p[:min(len(p), 300-len(w.text))]...)
	return len(p), nil
}

func (w *firstWords) suffix() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.text) == 0 {
		return ""
	}
	return ": " + strings.TrimSpace(string(w.text))
}
