package lab

import (
	_ "embed"
	"errors"
	"os"
	"path/filepath"
	"strings"
)

// KubeOVNDaemonEnv is the path of a kube-ovn-daemon binary. It needs KubeOVNCRDsEnv too, and iptables and ipset on PATH.
const KubeOVNDaemonEnv = "KUBE_OVN_DAEMON"

//go:embed kubeovndaemon.sh
var kubeOVNDaemonScript string

// HasKubeOVNDaemon reports whether the environment names a real kube-ovn-daemon.
func HasKubeOVNDaemon() bool { return os.Getenv(KubeOVNDaemonEnv) != "" }

// StartKubeOVNDaemons runs a real kube-ovn-daemon on every node. It takes over ovn0, the routes and iptables,
// and rewrites the provider bridges' flows. The lab still makes those bridges, and plugs the pods in.
func (l *Lab) StartKubeOVNDaemons() error {
	if err := l.useKubeOVNCRDs(); err != nil {
		return err
	}
	return l.onEveryNode((*Node).startKubeOVNDaemon)
}

func (n *Node) startKubeOVNDaemon() error {
	l := n.lab
	name := n.Name + "-kube-ovn-daemon"
	env := []string{"NODE_NAME=" + n.Name, "POD_NAME=" + name, "POD_NAMESPACE=kube-system", "POD_IP=" + n.IPs.V4().String()}
	n.KubeOVNDaemon = l.newProcess(name, n.ns, append(env, ovsEnv(n.RunDir)...),
		"/usr/bin/unshare", "--mount", "/bin/sh", "-euc", kubeOVNDaemonScript, name, filepath.Join(l.Dir, name), n.RunDir, n.Chassis,
		fromRoot(os.Getenv(KubeOVNDaemonEnv)), "--kubeconfig="+l.Kubeconfig, "--iface="+tunnelLink(), "--enable-metrics=false",
		"--service-cluster-ip-range="+l.options.ServiceCIDR, "--bind-socket="+filepath.Join(n.RunDir, "kube-ovn-daemon.sock"))
	const started = "Starting OpenFlow sync loop"
	starts := 0
	n.KubeOVNDaemon.ready = func() error {
		if strings.Count(n.KubeOVNDaemon.Log(), started) == starts {
			return errors.New("its log does not say that it has started")
		}
		starts++
		return nil
	}
	return n.KubeOVNDaemon.Start()
}
