package lab

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/restmapper"
)

// Options choose what Start builds. The zero value is three nodes, one northbound server and every CRD.
type Options struct {
	// Build is the OVN that the lab starts with, and whose schemas its databases keep.
	Build Build
	// ControlPlaneOnly leaves out all that carries packets. Nodes and pods are then
	// only API objects and northbound ports.
	ControlPlaneOnly bool
	// NoFlowCache has each switch take every packet through its OpenFlow tables, for tests that count
	// single lost packets. The userspace datapath empties its route table to reload it whenever a link or
	// route of the node changes, and a cached tunnel flow that is checked in that instant drops for a while.
	// The kernel datapath has no such fault, and keeps its cache.
	NoFlowCache bool
	// DummyDatapath lets a switch have bridges with datapath_type=dummy, and so two types of datapath.
	DummyDatapath bool
	// Raft makes the northbound database a cluster of three.
	Raft bool
	// TLS makes both databases demand a certificate on their TCP ports; see Lab.TLSDir.
	TLS bool
	// WithoutCRDs names CRDs to leave out, by kind ("SwitchLBRule", "ServiceL2Status"). See AllCRDs.
	WithoutCRDs []string
	// NoRuleConditions leaves status.conditions out of the SwitchLBRule CRD, as Kube-OVN did before v1.16.
	NoRuleConditions bool
	// Workloads adds the scheduler, and the controllers of workloads and of namespaces. Someone must then play the kubelets.
	Workloads bool
	// ServiceCIDR is the API server's --service-cluster-ip-range.
	ServiceCIDR string
}

// Lab is a running cluster.
type Lab struct {
	// Dir holds the lab's files, in memory and out of sight of other processes.
	Dir string

	// Kubeconfig, Config, Kube and Dynamic act as the cluster's administrator.
	Kubeconfig string
	Config     *rest.Config
	Kube       kubernetes.Interface
	Dynamic    dynamic.Interface

	// NBAddr and SBAddr are the databases' TCP or TLS endpoints, in Kube-OVN's syntax.
	NBAddr, SBAddr string
	// NBSocket and SBSocket are their unix: endpoints, which never need a certificate.
	NBSocket, SBSocket string
	// TLSDir holds cacert, cert and key, as Kube-OVN's secret does. It is empty without Options.TLS.
	TLSDir string
	// TLSAuthority signed the certificate in TLSDir.
	TLSAuthority *Authority

	// NativeLocality is whether this northd acts on options:prefer_local_backend, as only
	// Kube-OVN's does. It is false with Options.ControlPlaneOnly, which has no chassis to prefer.
	NativeLocality bool
	// PlainUnderlay is whether this northd delivers balanced packets on a switch with no router port.
	PlainUnderlay bool

	Etcd, APIServer, ControllerManager *Process
	NB                                 []*Process
	SB, Northd                         *Process

	// Nodes starts as node-1 and node-2 in zone-a, and node-3 in zone-b.
	Nodes []*Node
	// Outside is a host on every underlay subnet; see Subnet.Outside.
	Outside *Host
	// Remote is a host beyond the nodes, which overlay pods of the default VPC reach through node-1.
	Remote *Host

	options   Options
	ctx       context.Context
	cancel    context.CancelFunc
	mapper    *restmapper.DeferredDiscoveryRESTMapper
	lan       *lan
	providers map[string]*Provider
	vips      *vipAllocator
	// Each of these acts only the first time.
	manifests, proxyManifests, linkHostTools func() error
	nodeCount                                int
	// realMetalLB is set by StartMetalLB.
	realMetalLB bool
	// realKubeOVN is set by StartKubeOVN.
	realKubeOVN bool
	ids         atomic.Int64
	closed      atomic.Bool

	mu        sync.Mutex
	crds      map[string]bool
	subnets   map[string]*Subnet
	processes []*Process
	closers   []func() error
}

// inUse keeps a process to one lab at a time, since a lab's ports and paths are fixed.
var inUse atomic.Bool

// Start builds a lab. It starts neither of ovnlb's programs.
func Start(options Options) (*Lab, error) {
	if outerPID == 0 {
		return nil, errors.New("lab.Isolate must be called first")
	}
	if !inUse.CompareAndSwap(false, true) {
		return nil, errors.New("this process already has a lab: close it first")
	}
	if options.ServiceCIDR == "" {
		options.ServiceCIDR = ServiceCIDR
	}
	l := &Lab{
		Dir: filepath.Join(sharedDir, "lab"), options: options,
		crds: map[string]bool{}, subnets: map[string]*Subnet{}, providers: map[string]*Provider{},
	}
	l.Kubeconfig = filepath.Join(l.Dir, "admin.kubeconfig")
	l.ctx, l.cancel = context.WithCancel(context.Background())
	l.manifests = sync.OnceValue(func() error { return l.ApplyFile(RepoPath("yamls", "ovnlb.yaml")) })
	l.proxyManifests = sync.OnceValue(func() error { return l.ApplyFile(RepoPath("yamls", "proxy.yaml")) })
	l.linkHostTools = sync.OnceValue(l.linkKubeProxy)

	err := inOrder(
		func() error { return os.MkdirAll(filepath.Join(l.Dir, "log"), 0o755) },
		l.linkPrograms,
		func() error {
			return together(l.startKubernetes, func() error { return inOrder(l.startOVN, l.startLAN) })
		},
		l.buildCluster,
		l.detectPatches,
	)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("starting the lab: %w", err), l.Close())
	}
	return l, nil
}

func (l *Lab) buildCluster() error {
	if err := l.AddVPC(DefaultVPC); err != nil {
		return err
	}
	for _, spec := range []SubnetSpec{{Name: JoinSubnet, CIDR: joinCIDR}, {Name: DefaultSubnet, CIDR: defaultCIDR}} {
		if _, err := l.AddSubnet(spec); err != nil {
			return err
		}
	}
	for i, zone := range []string{"zone-a", "zone-a", "zone-b"} {
		if _, err := l.addNode(fmt.Sprintf("node-%d", i+1), zone); err != nil {
			return err
		}
	}
	return inOrder(l.routeClusterEgress, l.startVipAllocator, l.Sync)
}

// Env is the environment of the lab's programs. In it, kubectl, ovn-nbctl and ovn-sbctl find the lab.
func (l *Lab) Env() []string {
	env := []string{
		"PATH=" + l.Program("") + ":" + os.Getenv("PATH"),
		"HOME=" + l.Dir,
		"KUBECONFIG=" + l.Kubeconfig,
		"OVN_NB_DB=" + strings.Join(l.nbSockets(), ","),
		"OVN_SB_DB=unix:" + l.socket("sb"),
	}
	for _, name := range []string{"GORACE", "GOCOVERDIR"} {
		if value, set := os.LookupEnv(name); set {
			env = append(env, name+"="+value)
		}
	}
	return append(env, ovsEnv(l.Dir)...)
}

func ovsEnv(dir string) []string {
	var env []string
	for _, name := range []string{"RUNDIR", "DBDIR", "LOGDIR", "SYSCONFDIR"} {
		env = append(env, "OVS_"+name+"="+dir, "OVN_"+name+"="+dir)
	}
	return env
}

// Processes returns every program that the lab has started, running or not.
func (l *Lab) Processes() []*Process {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.processes)
}

// DumpLogs writes the last lines of every running program's log, and then any crashes.
func (l *Lab) DumpLogs(w io.Writer, lines int) error {
	for _, p := range l.Processes() {
		if !p.Running() {
			continue
		}
		if _, err := fmt.Fprintf(w, "--- %s\n%s\n", p.Name, p.Tail(lines)); err != nil {
			return err
		}
	}
	if crashes := l.Crashes(); crashes != nil {
		_, err := fmt.Fprintln(w, crashes)
		return err
	}
	return nil
}

// Crashes returns an error for each program that lies dead of a segmentation fault or an abort.
func (l *Lab) Crashes() error {
	var errs []error
	for _, p := range l.Processes() {
		if signal, crashed := p.crashed(); crashed {
			errs = append(errs, fmt.Errorf("%s crashed (%s); its log ends:\n%s", p.Name, signal, p.Tail(5)))
		}
	}
	return errors.Join(errs...)
}

// Races returns an error that quotes the first race report in each log.
func (l *Lab) Races() error {
	var errs []error
	for _, p := range l.Processes() {
		if _, report, found := strings.Cut(p.Log(), "WARNING: DATA RACE"); found {
			report, _, _ = strings.Cut(report, "==================")
			errs = append(errs, fmt.Errorf("data race in %s:%s", p.Name, report))
		}
	}
	return errors.Join(errs...)
}

// Close ends the lab and removes its files. Its error includes those of Crashes and Races.
// If OVNLB_LAB_LOGS names a directory, the logs are first copied into it.
func (l *Lab) Close() error {
	if l.closed.Swap(true) {
		return nil
	}
	defer inUse.Store(false)
	l.cancel()
	var errs []error
	for _, p := range slices.Backward(l.Processes()) {
		errs = append(errs, p.Kill())
	}
	l.mu.Lock()
	closers := l.closers
	l.mu.Unlock()
	for _, closer := range slices.Backward(closers) {
		errs = append(errs, closer())
	}
	return errors.Join(append(errs, l.Crashes(), l.Races(), l.keepLogs(), os.RemoveAll(l.Dir))...)
}

func (l *Lab) keepLogs() error {
	parent := os.Getenv("OVNLB_LAB_LOGS")
	if parent == "" {
		return nil
	}
	if err := os.MkdirAll(fromRoot(parent), 0o755); err != nil {
		return err
	}
	dir, err := os.MkdirTemp(fromRoot(parent), "lab-")
	if err != nil {
		return err
	}
	return os.CopyFS(dir, os.DirFS(filepath.Join(l.Dir, "log")))
}

func (l *Lab) onClose(closer func() error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closers = append(l.closers, closer)
}

func (l *Lab) nextID() int { return int(l.ids.Add(1)) }

func (l *Lab) hasDataplane() bool { return !l.options.ControlPlaneOnly }
