package lab

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// The variables that name a real Kube-OVN.
const (
	// KubeOVNControllerEnv is the path of a kube-ovn-controller binary.
	KubeOVNControllerEnv = "KUBE_OVN_CONTROLLER"
	// KubeOVNCRDsEnv is a directory with the CRDs of the same version, such as charts/kube-ovn-v2/crds.
	KubeOVNCRDsEnv = "KUBE_OVN_CRD_DIR"
)

// The controller chooses what to be by the name that it is run under.
const kubeOVNController = "kube-ovn-controller"

// HasKubeOVN reports whether the environment names a real kube-ovn-controller.
func HasKubeOVN() bool { return os.Getenv(KubeOVNControllerEnv) != "" }

// StartKubeOVN runs a real kube-ovn-controller, and returns once its workers run and its start-up
// garbage collection is over. A flag in args overrides the lab's. Stop one before starting the next.
//
// The first call replaces the lab's CRDs by the real ones, and leaves Vip objects to the controller.
// The lab still makes the nodes, subnets and pods; the controller takes them as it finds them.
func (l *Lab) StartKubeOVN(args ...string) (*Process, error) {
	binary := l.Program(kubeOVNController)
	if _, err := os.Lstat(binary); err != nil {
		if err := l.prepareKubeOVN(binary); err != nil {
			return nil, fmt.Errorf("preparing for %s: %w", kubeOVNController, err)
		}
	}
	name := fmt.Sprintf("%s-%d", kubeOVNController, l.nextID())
	env := []string{"POD_NAME=" + kubeOVNController, "POD_NAMESPACE=kube-system", "KUBE_NAMESPACE=kube-system", "ENABLE_SSL=false"}
	p, err := l.Spawn(name, env, slices.Concat([]string{
		binary, "--kubeconfig=" + l.Kubeconfig, "--ovn-nb-addr=" + l.NBAddr, "--ovn-sb-addr=" + l.SBAddr,
		"--default-cidr=" + defaultCIDR, "--node-switch-cidr=" + joinCIDR, "--service-cluster-ip-range=" + l.options.ServiceCIDR,
		"--ls-ct-skip-dst-lport-ips=false", "--enable-metrics=false", "--enable-np=false", "--enable-eip-snat=false",
	}, args)...)
	if err != nil {
		return nil, err
	}
	return p, p.await(patience, "to finish starting", func() error {
		log := p.Log()
		if !strings.Contains(log, kubeOVNCollected) && !strings.Contains(log, kubeOVNNotCollecting) {
			return errors.New("its log does not say that garbage collection is over")
		}
		return nil
	})
}

// Nothing but its log tells that the controller has finished starting.
const (
	kubeOVNCollected     = "finish to gc ips"
	kubeOVNNotCollecting = "gc is disabled"
)

func (l *Lab) prepareKubeOVN(binary string) error {
	source := os.Getenv(KubeOVNControllerEnv)
	if source == "" {
		return fmt.Errorf("set %s", KubeOVNControllerEnv)
	}
	l.realKubeOVN = true
	l.PauseVips(true)
	return inOrder(
		l.useKubeOVNCRDs,
		// It insists on a log file there. The mount is private to the lab.
		func() error { return errOnly(l.Run("/bin/mount", "-t", "tmpfs", "tmpfs", "/var/log")) },
		func() error { return errOnly(l.Run("/bin/mkdir", "/var/log/kube-ovn")) },
		func() error { return os.Symlink(fromRoot(source), binary) },
	)
}

func (l *Lab) useKubeOVNCRDs() error {
	dir := os.Getenv(KubeOVNCRDsEnv)
	if dir == "" {
		return fmt.Errorf("a real Kube-OVN needs %s", KubeOVNCRDsEnv)
	}
	return l.replaceCRDs(fromRoot(dir))
}

func (l *Lab) replaceCRDs(dir string) error {
	files, err := filepath.Glob(filepath.Join(dir, "*.yaml"))
	if err != nil || len(files) == 0 {
		return errors.Join(fmt.Errorf("%s has no .yaml file", dir), err)
	}
	for _, file := range files {
		if err := l.ApplyFile(file); err != nil {
			return fmt.Errorf("%s: %w", file, err)
		}
	}
	return errOnly(l.Kubectl("wait", "--for=condition=Established", "customresourcedefinitions", "--all"))
}
