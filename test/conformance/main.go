// Command conformance runs Kubernetes' own specs for Services in a lab that has the real Kube-OVN, ovnlb, and no kube-proxy.
// Its arguments go to the suite's program, after its own. docs/testing.md says what it needs.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ovnlb/ovnlb/test/lab"
)

// The variables that name upstream's programs. The last is optional, and only the spec on invalid conntrack states needs it.
const (
	suiteEnv      = "KUBE_E2E_TEST"
	agnhostEnv    = "AGNHOST"
	regressionEnv = "REGRESSION_74839"
)

// The specs on traffic distribution want two nodes in each of three zones.
const (
	nodes = 6
	zones = 3
)

// focus names the groups of specs that are run.
var focus = []string{
	"Services", "EndpointSlice", "Endpoints", "Conntrack", "Traffic Distribution", "Topology Hints",
	"Networking Granular Checks: Services", `\[Feature:IPv6DualStack\] Granular Checks: Services`,
}

// skipped names those of them that are left out. docs/testing.md gives the causes.
var skipped = []string{`\[Disruptive\]`, `\[Serial\]`, "SCTP", "evicted pods", "session affinity timeout work for service with type clusterIP"}

func main() {
	for _, name := range []string{suiteEnv, agnhostEnv, lab.KubeOVNControllerEnv, lab.KubeOVNCRDsEnv} {
		if os.Getenv(name) == "" {
			fmt.Fprintf(os.Stderr, "conformance: set %s; docs/testing.md says what it names\n", name)
			os.Exit(2)
		}
	}
	lab.Isolate()
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "conformance:", err)
		os.Exit(1)
	}
}

func run(args []string) (err error) {
	l, err := lab.Start(lab.Options{Workloads: true})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, l.Close()) }()
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	if err := populate(ctx, l); err != nil {
		return err
	}
	if err := runSuite(l, args); err != nil {
		return err
	}
	return printStrays(l)
}

func populate(ctx context.Context, l *lab.Lab) error {
	// An emulated guest is too slow for more than the lab's first nodes.
	for len(l.Nodes) < nodes && !lab.InKernel() {
		if _, err := l.AddNode(fmt.Sprint("node-", len(l.Nodes)+1), ""); err != nil {
			return err
		}
	}
	for _, node := range l.Nodes {
		if err := countStrays(node); err != nil {
			return err
		}
	}
	if err := errors.Join(l.PublishAPIServer(), l.Nodes[0].CarryAPIServerToPods(), l.StartProxies(lab.ProgramOptions{}), l.StartDaemons(lab.ProgramOptions{})); err != nil {
		return err
	}
	// The lab runs ovnlb's programs itself, so their workloads must not make pods.
	if _, err := l.Kubectl("--namespace=kube-system", "delete", "deployments,daemonsets", "--all"); err != nil {
		return err
	}
	if _, err := l.StartKubeOVN("--enable-lb=false"); err != nil {
		return err
	}
	if lab.HasKubeOVNDaemon() {
		if err := l.StartKubeOVNDaemons(); err != nil {
			return err
		}
	}
	controller, err := l.StartController(lab.ProgramOptions{Args: []string{lab.ReplaceKubeProxy}})
	if err != nil {
		return err
	}
	return errors.Join(controller.WaitReady(), startKubelets(ctx, l))
}

// runSuite runs the program beside the control plane. With GINKGO, several specs run at once.
func runSuite(l *lab.Lab, args []string) error {
	argv := slices.Concat([]string{
		os.Getenv(suiteEnv), "--kubeconfig=" + l.Kubeconfig, "--provider=skeleton", "--e2e-verify-service-account=false", "--disable-log-dump", "--dump-logs-on-failure=false",
		fmt.Sprint("--num-nodes=", len(l.Nodes)), "--kubectl-path=" + l.Program("kubectl"), "--ginkgo.no-color", "--ginkgo.silence-skips", "--ginkgo.timeout=3h", "--ginkgo.skip=" + strings.Join(skipped, "|"),
	}, args)
	if !slices.ContainsFunc(args, func(arg string) bool { return strings.Contains(arg, "ginkgo.focus") }) {
		argv = append(argv, `--ginkgo.focus=\[sig-network\] (`+strings.Join(focus, "|")+")")
	}
	if ginkgo := os.Getenv("GINKGO"); ginkgo != "" {
		argv = inParallel(ginkgo, argv)
	}
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Env, cmd.Dir, cmd.Stdout, cmd.Stderr = l.Env(), filepath.Join(l.Dir, "log"), os.Stdout, os.Stderr
	return cmd.Run()
}

// inParallel moves a suite's own --ginkgo flags to the program that starts several copies of it.
func inParallel(ginkgo string, argv []string) []string {
	const copies = "--procs=6"
	own, suites := []string{ginkgo, copies}, []string{argv[0], "--"}
	for _, arg := range argv[1:] {
		if flag, isOwn := strings.CutPrefix(arg, "--ginkgo."); isOwn {
			own = append(own, "--"+flag)
		} else {
			suites = append(suites, arg)
		}
	}
	return append(own, suites...)
}
