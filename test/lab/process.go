package lab

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// patience bounds every wait of the lab's own. It is long because a busy machine is no fault.
	patience  = 90 * time.Second
	stopGrace = 15 * time.Second
)

// Process is a program that the lab runs. It can be started again after it
// ends, and appends to one log. Its methods are safe for concurrent use.
type Process struct {
	Name    string
	LogPath string

	argv, env []string
	ns        *namespace
	// ready, if set, is polled after each start until it succeeds.
	ready func() error

	mu  sync.Mutex
	run *run
}

// run is one life of a Process.
type run struct {
	child child
	done  chan struct{}
	// status is set before done is closed.
	status syscall.WaitStatus
}

// Spawn starts a program beside the control plane. The lab ends it, and looks for race reports in its log.
func (l *Lab) Spawn(name string, env []string, argv ...string) (*Process, error) {
	p := l.newProcess(name, nil, env, argv...)
	return p, p.Start()
}

func (l *Lab) newProcess(name string, ns *namespace, env []string, argv ...string) *Process {
	p := &Process{
		Name: name, LogPath: filepath.Join(l.Dir, "log", name+".log"),
		argv: argv, env: append(l.Env(), env...), ns: ns,
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.processes = append(l.processes, p)
	return p
}

// Start runs the program, unless it is running. For the programs of OVN and
// Kubernetes it returns once they serve; for ours, at once.
func (p *Process) Start() error {
	if err := p.launch(); err != nil {
		return fmt.Errorf("starting %s: %w", p.Name, err)
	}
	if p.ready == nil {
		return nil
	}
	return p.await(patience, "to serve", p.ready)
}

func (p *Process) launch() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.run != nil && !p.run.ended() {
		return nil
	}
	c, err := p.ns.machine().start(Command{Argv: p.argv, Env: p.env, LogPath: p.LogPath})
	if err != nil {
		return err
	}
	r := &run{child: c, done: make(chan struct{})}
	p.run = r
	go func() {
		r.status = c.wait()
		close(r.done)
	}()
	return nil
}

// await polls a condition, and gives up early if the process ends.
func (p *Process) await(timeout time.Duration, what string, condition func() error) error {
	var last error
	err := Poll(timeout, func() error {
		if last = condition(); last != nil && p.Running() {
			return last
		}
		return nil
	})
	if err == nil && last != nil {
		err = fmt.Errorf("it exited: %w", last)
	}
	if err != nil {
		return fmt.Errorf("waiting for %s %s: %w\n%s", p.Name, what, err, p.Tail(20))
	}
	return nil
}

func (r *run) ended() bool {
	select {
	case <-r.done:
		return true
	default:
		return false
	}
}

func (p *Process) current() *run {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.run
}

// Running reports whether the process exists, paused or not.
func (p *Process) Running() bool {
	r := p.current()
	return r != nil && !r.ended()
}

// crashed reports whether the latest run was ended by a fault of its own.
func (p *Process) crashed() (signal syscall.Signal, crashed bool) {
	r := p.current()
	if r == nil || !r.ended() {
		return 0, false
	}
	signal = r.status.Signal()
	return signal, slices.Contains([]syscall.Signal{unix.SIGSEGV, unix.SIGABRT, unix.SIGBUS, unix.SIGILL, unix.SIGFPE}, signal)
}

// PID is the id of the latest run, valid in the /proc of the machine that it runs on.
func (p *Process) PID() int {
	if r := p.current(); r != nil {
		return r.child.pid()
	}
	return 0
}

// Signal sends a signal, if the process is running.
func (p *Process) Signal(signal syscall.Signal) error {
	r := p.current()
	if r == nil {
		return nil
	}
	if err := r.child.signal(signal); err != nil {
		return fmt.Errorf("signalling %s: %w", p.Name, err)
	}
	return nil
}

// Wait waits for the process to end. The exit code is -1 if a signal ended it.
func (p *Process) Wait(timeout time.Duration) (exitCode int, err error) {
	r := p.current()
	if r == nil {
		return 0, nil
	}
	select {
	case <-r.done:
		return r.status.ExitStatus(), nil
	case <-time.After(timeout):
		return 0, fmt.Errorf("%s still runs after %s", p.Name, timeout)
	}
}

// Kill ends the process with SIGKILL, and waits for it.
func (p *Process) Kill() error {
	if err := p.Signal(unix.SIGKILL); err != nil {
		return err
	}
	_, err := p.Wait(patience)
	return err
}

// Stop ends the process with SIGTERM, and waits for it. One that lingers is killed, and that is an error.
func (p *Process) Stop() error {
	if err := errors.Join(p.Signal(unix.SIGTERM), p.Resume()); err != nil {
		return err
	}
	if _, err := p.Wait(stopGrace); err != nil {
		return errors.Join(err, p.Kill())
	}
	return nil
}

// Pause freezes the process with SIGSTOP. Its sockets stay open, and silent.
func (p *Process) Pause() error { return p.Signal(unix.SIGSTOP) }

// Resume undoes Pause.
func (p *Process) Resume() error { return p.Signal(unix.SIGCONT) }

// Restart is Kill and then Start.
func (p *Process) Restart() error {
	if err := p.Kill(); err != nil {
		return err
	}
	return p.Start()
}

// Log returns all that the process has written, or why that cannot be read.
func (p *Process) Log() string {
	data, err := os.ReadFile(p.LogPath)
	if err != nil {
		return err.Error()
	}
	return string(data)
}

// Tail returns the last lines of the log.
func (p *Process) Tail(lines int) string {
	all := strings.Split(strings.TrimSpace(p.Log()), "\n")
	return strings.Join(all[max(0, len(all)-lines):], "\n")
}

// Run runs a program to its end beside the control plane, and returns its trimmed
// output. A name without a slash is one of the lab's programs.
func (l *Lab) Run(program string, args ...string) (string, error) {
	return l.runOn(controlPlane(), Command{Argv: append([]string{program}, args...)})
}

// Run is Lab.Run in the host's network namespace.
func (h *Host) Run(program string, args ...string) (string, error) {
	return h.lab.runOn(h.ns.machine(), Command{Argv: append([]string{program}, args...)})
}

// runOn adds the lab's environment to the command's.
func (l *Lab) runOn(m machine, command Command) (string, error) {
	line := strings.Join(command.Argv, " ")
	if !strings.Contains(command.Argv[0], "/") {
		command.Argv[0] = l.Program(command.Argv[0])
	}
	command.Env = append(l.Env(), command.Env...)
	output := m.run(command)
	if output.Failure != "" {
		return output.Stdout, fmt.Errorf("%.500s: %s", line, output.Failure)
	}
	return output.Stdout, nil
}

// Poll calls condition until it returns nil, and returns its last error if the timeout comes first.
func Poll(timeout time.Duration, condition func() error) error {
	deadline := time.Now().Add(timeout)
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		err := condition()
		if err == nil {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("after %s: %w", timeout, err)
		}
		time.Sleep(pause)
	}
}

// inOrder runs steps until one fails.
func inOrder(steps ...func() error) error {
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

// together runs steps concurrently, and waits for them all.
func together(steps ...func() error) error {
	errs := make([]error, len(steps))
	var wg sync.WaitGroup
	for i, step := range steps {
		wg.Go(func() { errs[i] = step() })
	}
	wg.Wait()
	return errors.Join(errs...)
}

// errOnly drops a command's output.
func errOnly(_ string, err error) error { return err }
