package lab

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// FlowCookie marks the daemon's flows.
const FlowCookie = "0x6f766e6c62000001"

// Program is a running controller, daemon or proxy.
type Program struct {
	*Process
	// ListenAddress serves /healthz, /readyz and /metrics, in the program's own network namespace.
	ListenAddress string
}

// ProgramOptions add to what the lab passes. A flag in Args overrides the lab's, since it comes later.
type ProgramOptions struct {
	Args []string
	// Env holds NAME=value pairs.
	Env []string
	// NoSouthbound leaves out the controller's --ovn-sb-addr.
	NoSouthbound bool
	// NoNorthbound leaves out its --ovn-nb-addr, for a test of the other ways to give that.
	NoNorthbound bool
}

// StartController starts one more replica under the shipped ServiceAccount. It does not wait; see WaitReady.
func (l *Lab) StartController(options ProgramOptions) (*Program, error) {
	args := []string{"--service-cluster-ip-range=" + l.options.ServiceCIDR}
	if !options.NoNorthbound {
		args = append(args, "--ovn-nb-addr="+l.NBAddr)
	}
	if !options.NoSouthbound {
		args = append(args, "--ovn-sb-addr="+l.SBAddr)
	}
	if l.TLSDir != "" {
		args = append(args, "--tls-dir="+l.TLSDir)
	}
	return l.startProgram(role{account: "ovnlb-controller", binary: "ovnlb-controller"}, nil, args, options)
}

// StartDaemon starts the node's daemon under the shipped ServiceAccount, in place of any earlier one. It does not wait.
func (n *Node) StartDaemon(options ProgramOptions) (daemon *Program, err error) {
	if n.Switch == nil {
		return nil, errors.New("a lab that is only a control plane cannot run daemons")
	}
	if n.Daemon != nil {
		if err := n.Daemon.Kill(); err != nil {
			return nil, err
		}
	}
	n.Daemon, err = n.lab.startProgram(role{account: "ovnlb-daemon", binary: "ovnlb-daemon"}, n, []string{"--node-name=" + n.Name, "--ovs-run-dir=" + n.RunDir}, options)
	return n.Daemon, err
}

// StartDaemons starts every node's daemon, and waits until they are ready.
func (l *Lab) StartDaemons(options ProgramOptions) error {
	for _, n := range l.Nodes {
		if _, err := n.StartDaemon(options); err != nil {
			return err
		}
	}
	return l.onEveryNode(func(n *Node) error { return n.Daemon.WaitReady() })
}

// role is one of the ways in which the product runs. Its command is wrapper, binary and then subcommand.
type role struct {
	account, binary     string
	wrapper, subcommand []string
}

// startProgram runs a program on a node, or with none beside the control plane.
func (l *Lab) startProgram(as role, node *Node, args []string, options ProgramOptions) (*Program, error) {
	var prefix string
	var ns *namespace
	if node != nil {
		prefix, ns = node.Name+"-", node.ns
	}
	binary, err := Binary(as.binary)
	if err != nil {
		return nil, err
	}
	kubeconfig, err := l.kubeconfigOn(node, as.account)
	if err != nil {
		return nil, err
	}
	number := len(l.Processes())
	instance := fmt.Sprintf("%s%s-%d", prefix, as.account, number)
	p := &Program{ListenAddress: fmt.Sprintf("127.0.0.1:%d", 10000+number)}
	argv := slices.Concat(as.wrapper, []string{binary}, as.subcommand, []string{"--kubeconfig=" + kubeconfig, "--listen-address=" + p.ListenAddress}, args)
	env := append([]string{"POD_NAMESPACE=kube-system", "POD_NAME=" + instance}, options.Env...)
	p.Process = l.newProcess(instance, ns, env, append(argv, options.Args...)...)
	return p, p.Start()
}

// Get fetches a path from the listen address.
func (p *Program) Get(path string) (status int, body string, err error) {
	page, err := p.ns.machine().get("http://" + p.ListenAddress + path)
	return page.Status, page.Body, err
}

// Metric returns the value of one series, written as /metrics does.
func (p *Program) Metric(series string) (float64, error) {
	_, body, err := p.Get("/metrics")
	for line := range strings.Lines(body) {
		if value, found := strings.CutPrefix(line, series+" "); found {
			return strconv.ParseFloat(strings.TrimSpace(value), 64)
		}
	}
	return 0, errors.Join(err, fmt.Errorf("%s has no series %s", p.Name, series))
}

// Ready returns nil if /readyz says yes.
func (p *Program) Ready() error { return p.probe("/readyz") }

// Healthy returns nil if /healthz says yes.
func (p *Program) Healthy() error { return p.probe("/healthz") }

// WaitReady waits for Ready, and gives up early if the program exits.
func (p *Program) WaitReady() error { return p.await(patience, "to be ready", p.Ready) }

func (p *Program) probe(path string) error {
	status, body, err := p.Get(path)
	if err == nil && status != http.StatusOK {
		err = fmt.Errorf("%s of %s is %d: %s", path, p.Name, status, strings.TrimSpace(body))
	}
	return err
}

// Flows returns the daemon's flows on one of the node's bridges, in a stable order and without counters.
func (n *Node) Flows(bridge string) ([]string, error) {
	out, err := n.OFCtl("--no-stats", "--no-names", "--rsort", "dump-flows", bridge, "cookie="+FlowCookie+"/-1")
	var flows []string
	for line := range strings.Lines(out) {
		flows = append(flows, strings.TrimSpace(line))
	}
	return flows, err
}
