package lab

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

// machine is where programs run: a network namespace of this kernel, or the host outside a guest.
type machine interface {
	start(Command) (child, error)
	run(Command) Output
	reach(Socket) error
	get(url string) (Page, error)
}

// child is a process that a machine has started.
type child interface {
	pid() int
	// signal does nothing to a process that has ended.
	signal(syscall.Signal) error
	// wait can be called once.
	wait() syscall.WaitStatus
}

// Command is a program to run. One that is started has a LogPath, and one that is waited for has a Timeout.
type Command struct {
	Argv, Env []string
	LogPath   string
	Timeout   time.Duration
}

// Output is what a Command printed. Failure is empty if it succeeded.
type Output struct{ Stdout, Failure string }

// Socket is an address in the form of net.Dial.
type Socket struct{ Network, Address string }

// Page is the answer to an HTTP request.
type Page struct {
	Status int
	Header http.Header
	Body   string
}

// machine returns where the namespace's programs run. For nil that is beside the control plane.
func (n *namespace) machine() machine {
	if n == nil && outside != nil {
		return outside
	}
	return localMachine{n}
}

func controlPlane() machine { return (*namespace)(nil).machine() }

type localMachine struct{ ns *namespace }

func (m localMachine) start(command Command) (child, error) {
	log, err := os.OpenFile(command.LogPath, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(command.Argv[0], command.Argv[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = command.Env, log, log
	// Ctrl-C is for the test, which may still want to look at the lab.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return localChild{cmd}, errors.Join(m.ns.do(cmd.Start), log.Close())
}

func (m localMachine) run(command Command) Output {
	ctx, cancel := context.WithTimeout(context.Background(), cmp.Or(command.Timeout, patience))
	defer cancel()
	var stdout, stderr strings.Builder
	cmd := exec.CommandContext(ctx, command.Argv[0], command.Argv[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = command.Env, &stdout, &stderr
	err := m.ns.do(cmd.Run)
	output := Output{Stdout: strings.TrimSpace(stdout.String())}
	if err != nil {
		output.Failure = fmt.Sprintf("%v: %s", errors.Join(err, ctx.Err()), strings.TrimSpace(stderr.String()))
	}
	return output
}

func (m localMachine) dial(socket Socket) (conn net.Conn, err error) {
	err = m.ns.do(func() (err error) {
		conn, err = net.DialTimeout(socket.Network, socket.Address, time.Second)
		return err
	})
	return conn, err
}

func (m localMachine) reach(socket Socket) error {
	conn, err := m.dial(socket)
	if err != nil {
		return err
	}
	return conn.Close()
}

func (m localMachine) get(url string) (Page, error) {
	client := http.Client{Timeout: Stretch(10 * time.Second), Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(_ context.Context, _, address string) (net.Conn, error) {
			return m.dial(Socket{familyOf(address), address})
		},
	}}
	response, err := client.Get(url)
	if err != nil {
		return Page{}, err
	}
	data, err := io.ReadAll(response.Body)
	return Page{response.StatusCode, response.Header, string(data)}, errors.Join(err, response.Body.Close())
}

// familyOf names the family of a HOST:PORT, for the same reason as network does.
func familyOf(address string) string {
	if strings.HasPrefix(address, "[") {
		return "tcp6"
	}
	return "tcp4"
}

type localChild struct{ cmd *exec.Cmd }

func (c localChild) pid() int { return c.cmd.Process.Pid }

func (c localChild) signal(signal syscall.Signal) error {
	if err := c.cmd.Process.Signal(signal); !errors.Is(err, os.ErrProcessDone) {
		return err
	}
	return nil
}

func (c localChild) wait() syscall.WaitStatus {
	_ = c.cmd.Wait() // The outcome is in ProcessState.
	status, _ := c.cmd.ProcessState.Sys().(syscall.WaitStatus)
	return status
}
