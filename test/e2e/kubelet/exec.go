package kubelet

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os/exec"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/remotecommand"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"

	h "github.com/ovnlb/ovnlb/test/e2e/harness"
)

// ServeExec answers an exec request as a kubelet does. run gets a command that has only its arguments and streams.
func ServeExec(w http.ResponseWriter, r *http.Request, run func(*exec.Cmd) error) {
	if _, err := httpstream.Handshake(r, w, []string{remotecommand.StreamProtocolV4Name}); err != nil {
		return
	}
	// There is a stream for the status, and one for each that the client has asked for.
	expected := 1
	for _, stream := range []string{corev1.ExecStdinParam, corev1.ExecStdoutParam, corev1.ExecStderrParam} {
		if r.URL.Query().Get(stream) == "1" {
			expected++
		}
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
	err := runWith(streams, r.URL.Query()[corev1.ExecCommandParam], run)
	_ = json.NewEncoder(streams[corev1.StreamTypeError]).Encode(statusOf(err)) // The client may have gone.
}

func runWith(streams map[string]httpstream.Stream, argv []string, run func(*exec.Cmd) error) error {
	cmd := &exec.Cmd{Args: argv, Stdout: streams[corev1.StreamTypeStdout], Stderr: streams[corev1.StreamTypeStderr]}
	if stdin := streams[corev1.StreamTypeStdin]; stdin != nil {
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

func statusOf(err error) metav1.Status {
	if err == nil {
		return metav1.Status{Status: metav1.StatusSuccess}
	}
	status := metav1.Status{Status: metav1.StatusFailure, Message: err.Error()}
	if exit, exited := errors.AsType[*exec.ExitError](err); exited && exit.ExitCode() > 0 {
		status.Reason = remotecommand.NonZeroExitCodeReason
		status.Details = &metav1.StatusDetails{Causes: []metav1.StatusCause{{Type: remotecommand.ExitCodeCauseType, Message: strconv.Itoa(exit.ExitCode())}}}
	}
	return status
}
