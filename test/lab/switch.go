package lab

import (
	"context"
	"os"
	"path/filepath"
	"slices"

	"github.com/ovnlb/ovnlb/pkg/node/ovs"
)

// Switch is one machine's Open vSwitch.
type Switch struct {
	// RunDir holds db.sock, each bridge's .mgmt socket and ovs-vswitchd.pid.
	RunDir          string
	OVSDB, VSwitchd *Process

	lab *Lab
}

// switchesDir is not in Lab.Dir, which a guest shares with the host and so cannot have sockets in.
const switchesDir = "/run/switches"

func (l *Lab) startSwitch(name string, ns *namespace) (*Switch, error) {
	s := &Switch{lab: l, RunDir: filepath.Join(switchesDir, name)}
	l.onClose(func() error { return os.RemoveAll(s.RunDir) })
	file, socket := filepath.Join(s.RunDir, "conf.db"), filepath.Join(s.RunDir, "db.sock")
	s.OVSDB = l.newProcess(name+"-ovsdb-server", ns, ovsEnv(s.RunDir),
		append([]string{l.Program("ovsdb-server"), file, "--remote=punix:" + socket}, ovsLogging...)...)
	s.OVSDB.ready = func() error { return localMachine{}.reach(Socket{"unix", socket}) }
	argv := append([]string{l.Program("ovs-vswitchd"), "unix:" + socket, "--pidfile", "--overwrite-pidfile"}, ovsLogging...)
	if !InKernel() {
		// Every packet passes this process, so a busy machine must not keep it waiting. ovs-ctl gives it the same priority.
		argv = slices.Concat([]string{"/usr/bin/nice", "--adjustment=-10"}, argv, []string{"--disable-system"})
	}
	if l.options.DummyDatapath {
		argv = append(argv, "--enable-dummy")
	}
	s.VSwitchd = l.newProcess(name+"-ovs-vswitchd", ns, ovsEnv(s.RunDir), argv...)
	s.VSwitchd.ready = func() error { return errOnly(s.AppCtl("version")) }
	settings := []string{"other_config:n-handler-threads=1", "other_config:n-revalidator-threads=1"}
	if l.options.NoFlowCache && !InKernel() {
		settings = append(settings, "other_config:flow-limit=0")
	}
	return s, inOrder(
		func() error { return os.MkdirAll(s.RunDir, 0o755) },
		func() error { return errOnly(s.run("ovsdb-tool", "create", file, l.Program("vswitch.ovsschema"))) },
		s.OVSDB.Start,
		func() error {
			return errOnly(s.VSCtl(append([]string{"--no-wait", "init", "--", "set", "Open_vSwitch", "."}, settings...)...))
		},
		s.VSwitchd.Start,
	)
}

func (s *Switch) run(program string, args ...string) (string, error) {
	return s.lab.runOn(localMachine{}, Command{Argv: append([]string{program}, args...), Env: ovsEnv(s.RunDir)})
}

// VSCtl runs ovs-vsctl.
func (s *Switch) VSCtl(args ...string) (string, error) { return s.run("ovs-vsctl", args...) }

// OFCtl runs ovs-ofctl.
func (s *Switch) OFCtl(args ...string) (string, error) { return s.run("ovs-ofctl", args...) }

// AppCtl sends ovs-vswitchd a command of ovs-appctl's. It starts no process, which would be slow in a guest.
func (s *Switch) AppCtl(command string, args ...string) (string, error) {
	return ovs.Control{RunDir: s.RunDir}.Run(context.Background(), command, args...)
}

func datapathType() string {
	if InKernel() {
		return "system"
	}
	return "netdev"
}

func (c *commands) addBridge(name string, settings ...string) {
	c.add("--may-exist", "add-br", name)
	c.add(append([]string{"set", "Bridge", name, "datapath_type=" + datapathType()}, settings...)...)
}
