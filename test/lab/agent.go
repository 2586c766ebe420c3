package lab

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/rpc"
	"os"
	"sync"
	"syscall"
)

const (
	commandPort = 7000
	outputPort  = 7001
)

// outside is the machine of the control plane, as seen from a guest. It is nil without one.
var outside *remoteMachine

func agentPort(port uint16) *net.TCPAddr {
	return net.TCPAddrFromAddrPort(netip.AddrPortFrom(agentAddr.Addr(), port))
}

// Agent is the host's end of a remoteMachine. Its methods have the form that net/rpc asks for.
type Agent struct {
	children sync.Map
}

// serveAgent serves a guest for the rest of the process's life. It delivers the connection that carries the guest's output.
func serveAgent() (<-chan net.Conn, error) {
	if err := errors.Join(layTap(), os.MkdirAll(sharedDir, 0o755)); err != nil {
		return nil, err
	}
	server := rpc.NewServer()
	commands, commandsErr := net.ListenTCP("tcp4", agentPort(commandPort))
	output, outputErr := net.ListenTCP("tcp4", agentPort(outputPort))
	if err := errors.Join(commandsErr, outputErr, server.Register(&Agent{})); err != nil {
		return nil, err
	}
	go server.Accept(commands)
	outputs := make(chan net.Conn, 1)
	go func() {
		if conn, err := output.Accept(); err == nil {
			outputs <- conn
		}
	}()
	return outputs, nil
}

// Start is machine.start.
func (a *Agent) Start(command Command, pid *int) error {
	c, err := localMachine{}.start(command)
	if err == nil {
		*pid = c.pid()
		a.children.Store(*pid, c)
	}
	return err
}

func (a *Agent) child(pid int) (child, error) {
	c, found := a.children.Load(pid)
	if !found {
		return nil, fmt.Errorf("the agent did not start process %d", pid)
	}
	return c.(child), nil
}

// Wait is child.wait.
func (a *Agent) Wait(pid int, status *syscall.WaitStatus) error {
	c, err := a.child(pid)
	if err == nil {
		*status = c.wait()
	}
	return err
}

// Delivery is a signal, and the process that it is for.
type Delivery struct {
	PID    int
	Signal syscall.Signal
}

// Signal is child.signal.
func (a *Agent) Signal(d Delivery, _ *bool) error {
	c, err := a.child(d.PID)
	if err != nil {
		return err
	}
	return c.signal(d.Signal)
}

// Run is machine.run.
func (*Agent) Run(command Command, output *Output) error {
	*output = localMachine{}.run(command)
	return nil
}

// Reach is machine.reach.
func (*Agent) Reach(socket Socket, _ *bool) error { return localMachine{}.reach(socket) }

// Get is machine.get.
func (*Agent) Get(url string, page *Page) (err error) {
	*page, err = localMachine{}.get(url)
	return err
}

// remoteMachine is the guest's end of an Agent.
type remoteMachine struct{ client *rpc.Client }

func dialAgent() (*remoteMachine, error) {
	client, err := rpc.Dial("tcp4", agentPort(commandPort).String())
	return &remoteMachine{client}, err
}

func (m *remoteMachine) start(command Command) (child, error) {
	c := remoteChild{client: m.client}
	err := m.client.Call("Agent.Start", command, &c.id)
	return c, err
}

func (m *remoteMachine) run(command Command) (output Output) {
	if err := m.client.Call("Agent.Run", command, &output); err != nil {
		return Output{Failure: err.Error()}
	}
	return output
}

func (m *remoteMachine) reach(socket Socket) error {
	return m.client.Call("Agent.Reach", socket, new(bool))
}

func (m *remoteMachine) get(url string) (page Page, err error) {
	err = m.client.Call("Agent.Get", url, &page)
	return page, err
}

type remoteChild struct {
	client *rpc.Client
	id     int
}

func (c remoteChild) pid() int { return c.id }

func (c remoteChild) signal(signal syscall.Signal) error {
	return c.client.Call("Agent.Signal", Delivery{c.id, signal}, new(bool))
}

func (c remoteChild) wait() (status syscall.WaitStatus) {
	if err := c.client.Call("Agent.Wait", c.id, &status); err != nil {
		// The agent's processes end with it.
		return syscall.WaitStatus(syscall.SIGKILL)
	}
	return status
}
