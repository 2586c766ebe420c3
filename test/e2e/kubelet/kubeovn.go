package kubelet

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/onsi/ginkgo/v2"

	h "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

// linkPrograms makes a directory of programs that Kube-OVN's image has in every version from v1.14 to v1.17: its own,
// Ubuntu's essential ones, and openssl, on which Open vSwitch's package depends. v1.17 has no ncat.
func linkPrograms(l *lab.Lab) string {
	dir := ginkgo.GinkgoT().TempDir()
	for _, name := range []string{"ovs-appctl", "ovs-ofctl", "ovs-vsctl", "ovsdb-client", "ovn-appctl", "ovn-nbctl", "ovn-sbctl", "ovn-trace"} {
		h.Do(os.Symlink(l.Program(name), filepath.Join(dir, name)))
	}
	for _, name := range []string{"bash", "sh", "cat", "env", "grep", "head", "nsenter", "openssl", "sed", "sleep", "timeout"} {
		h.Do(os.Symlink(h.Must(exec.LookPath(name)), filepath.Join(dir, name)))
	}
	for _, name := range []string{"iptables", "ip6tables"} {
		h.Do(os.Symlink(h.Must(l.HostTool(name)), filepath.Join(dir, name)))
	}
	return dir
}

// confine gives a command only those programs, and takes SYS_ADMIN from it, as v1.17 does.
func (k *Kubelet) confine(cmd *exec.Cmd, env ...string) (err error) {
	cmd.Args = slices.Concat([]string{"setpriv", "--bounding-set=-sys_admin", "--inh-caps=-sys_admin", "env", "PATH=" + k.programs}, cmd.Args)
	cmd.Env = append(k.lab.Env(), env...)
	cmd.Path, err = exec.LookPath("setpriv")
	return err
}

func (k *Kubelet) runInCentral(cmd *exec.Cmd) error {
	for i, arg := range cmd.Args {
		cmd.Args[i] = strings.ReplaceAll(arg, "/var/run/tls", k.lab.TLSDir)
	}
	if err := k.confine(cmd, fmt.Sprint("ENABLE_SSL=", k.lab.TLSDir != "")); err != nil {
		return err
	}
	return cmd.Run()
}

func (k *Kubelet) runInCNI(node *lab.Node, cmd *exec.Cmd) error {
	// A real pod always has a process, and the lab's have none. So one is lent to each pod that the command names.
	for _, arg := range cmd.Args {
		name, isSandbox := strings.CutPrefix(arg, "/run/netns/")
		if !isSandbox {
			continue
		}
		pause := exec.Command("setpriv", "--bounding-set=-all", "--inh-caps=-all", "sleep", "infinity")
		if err := k.lab.Sandbox(name).Do(pause.Start); err != nil {
			return err
		}
		defer stop(pause)
		// Until it has dropped its capabilities, a process with fewer may not look at it.
		if err := lab.Poll(h.Patience, func() error { return checkRuns(pause, "sleep") }); err != nil {
			return err
		}
	}
	if err := k.confine(cmd, "OVS_RUNDIR="+node.RunDir); err != nil {
		return err
	}
	return node.Do(cmd.Run)
}

func checkRuns(cmd *exec.Cmd, program string) error {
	name, err := os.ReadFile(fmt.Sprintf("/proc/%d/comm", cmd.Process.Pid))
	if err == nil && strings.TrimSpace(string(name)) != program {
		return fmt.Errorf("%s has not started yet", program)
	}
	return err
}

func stop(cmd *exec.Cmd) {
	_ = cmd.Process.Kill() // It may have ended.
	_ = cmd.Wait()
}

// runInProxy runs ovnlb-daemon as in the node's pod of ovnlb-proxy.
func runInProxy(node *lab.Node, cmd *exec.Cmd) (err error) {
	if cmd.Args[0], err = lab.Binary(cmd.Args[0]); err != nil {
		return err
	}
	cmd.Args = append(lab.WithNetAdmin(), cmd.Args...)
	cmd.Path = cmd.Args[0]
	return node.Do(cmd.Run)
}
