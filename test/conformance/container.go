package main

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/ovnlb/ovnlb/test/lab"
)

// restartDelay keeps a container that ends at once from taking a core.
const restartDelay = 2 * time.Second

// container is one of a pod's. Its methods are safe for concurrent use.
type container struct {
	spec    corev1.Container
	network *lab.Pod
	node    *lab.Node
	root    string
	// enter is the start of every command in the container, and argv its own command.
	enter, argv, env []string

	mu sync.Mutex
	// process is nil unless the container runs.
	process *os.Process
	state   corev1.ContainerState
	starts  int32
	ready   bool
}

func (c *container) logPath() string { return filepath.Join(c.root, c.spec.Name+".log") }

func (c *container) isSidecar() bool { return c.spec.RestartPolicy != nil }

func (c *container) status() corev1.ContainerStatus {
	c.mu.Lock()
	defer c.mu.Unlock()
	status := corev1.ContainerStatus{
		Name: c.spec.Name, Image: c.spec.Image, State: c.state, Ready: c.ready && c.process != nil, Started: new(c.process != nil), RestartCount: max(0, c.starts-1),
	}
	if c.starts == 0 {
		status.State.Waiting = &corev1.ContainerStateWaiting{Reason: "PodInitializing"}
	}
	return status
}

// letsNextStart reports whether an init container has done its part.
func (c *container) letsNextStart() bool {
	state := c.status().State
	return c.isSidecar() && state.Running != nil || state.Terminated != nil && state.Terminated.ExitCode == 0
}

// keepRunning starts the container if it has not run, or if the policy asks for it again. once means that a success is final.
func (c *container) keepRunning(policy corev1.RestartPolicy, once bool) error {
	state := c.status().State
	if ended := state.Terminated; ended != nil {
		succeeded := ended.ExitCode == 0 && (once || policy == corev1.RestartPolicyOnFailure)
		if succeeded || policy == corev1.RestartPolicyNever || time.Since(ended.FinishedAt.Time) < restartDelay {
			return nil
		}
	}
	if state.Running != nil {
		return nil
	}
	return c.start()
}

func (c *container) start() error {
	log, err := os.OpenFile(c.logPath(), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	cmd := c.confine(&exec.Cmd{Args: c.argv, Stdout: log, Stderr: log})
	if err := errors.Join(c.network.Do(cmd.Start), log.Close()); err != nil {
		return err
	}
	started := metav1.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.process, c.starts, c.ready = cmd.Process, c.starts+1, false
	c.state = corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: started}}
	ended := make(chan struct{})
	go c.probe(ended)
	go func() {
		_ = cmd.Wait() // The outcome is in ProcessState.
		close(ended)
		c.mu.Lock()
		defer c.mu.Unlock()
		code := int32(uint8(cmd.ProcessState.ExitCode()))
		c.process, c.state = nil, corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: code, StartedAt: started, FinishedAt: metav1.Now()}}
	}()
	return nil
}

// confine makes a command the first process of a PID namespace, so that all that it starts ends with it.
func (c *container) confine(cmd *exec.Cmd) *exec.Cmd {
	cmd.Path, cmd.Args, cmd.Env = c.enter[0], slices.Concat(c.enter, cmd.Args), c.env
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWUTS | syscall.CLONE_NEWPID, Unshareflags: syscall.CLONE_NEWNS}
	return cmd
}

func (c *container) exec(cmd *exec.Cmd) error {
	if err := c.network.Do(c.confine(cmd).Start); err != nil {
		return err
	}
	defer time.AfterFunc(longestLife, func() { _ = cmd.Process.Kill() }).Stop()
	return cmd.Wait()
}

func (c *container) signal(signal syscall.Signal) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.process != nil {
		_ = c.process.Signal(signal) // It may just have ended.
	}
}

// askToStop runs the preStop hook, and then sends SIGTERM.
func (c *container) askToStop() {
	if lifecycle := c.spec.Lifecycle; lifecycle != nil && lifecycle.PreStop != nil {
		if hook := lifecycle.PreStop.Exec; hook != nil {
			_ = c.exec(&exec.Cmd{Args: hook.Command}) // A kubelet too goes on after a hook has failed.
		}
		if hook := lifecycle.PreStop.Sleep; hook != nil {
			time.Sleep(time.Duration(hook.Seconds) * time.Second)
		}
	}
	c.signal(syscall.SIGTERM)
}

// probe follows the container's readiness until it has ended. It tries each second until the first success, as kubelets do.
func (c *container) probe(ended <-chan struct{}) {
	spec := cmp.Or(c.spec.ReadinessProbe, &corev1.Probe{})
	// Unlike a real runtime's, this container has yet to mount its root.
	pause := max(300*time.Millisecond, time.Duration(spec.InitialDelaySeconds)*time.Second)
	for failures := int32(0); ; {
		select {
		case <-ended:
			return
		case <-time.After(pause):
		}
		failures++
		if c.ask(spec.ProbeHandler) == nil {
			failures = 0
		}
		c.mu.Lock()
		c.ready = failures == 0 || c.ready && failures < spec.FailureThreshold
		pause = time.Second
		if c.ready {
			pause *= time.Duration(cmp.Or(spec.PeriodSeconds, 10))
		}
		c.mu.Unlock()
	}
}

// ask makes one probe, from the node. With no handler it passes.
func (c *container) ask(handler corev1.ProbeHandler) error {
	switch {
	case handler.Exec != nil:
		return c.exec(&exec.Cmd{Args: handler.Exec.Command})
	case handler.HTTPGet != nil:
		page, err := c.node.Get("http://" + c.address(handler.HTTPGet.Port) + handler.HTTPGet.Path)
		if err == nil && page.Status >= http.StatusBadRequest {
			err = fmt.Errorf("the status is %d", page.Status)
		}
		return err
	case handler.TCPSocket != nil:
		return c.node.Do(func() error {
			conn, err := net.DialTimeout("tcp4", c.address(handler.TCPSocket.Port), time.Second)
			if err != nil {
				return err
			}
			return conn.Close()
		})
	}
	return nil
}

func (c *container) address(port intstr.IntOrString) string {
	for _, named := range c.spec.Ports {
		if port.Type == intstr.String && named.Name == port.StrVal {
			port.IntVal = named.ContainerPort
		}
	}
	return netip.AddrPortFrom(c.network.IPs[0], uint16(port.IntVal)).String()
}
