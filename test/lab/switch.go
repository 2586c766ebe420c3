package lab

import (
	"os"
	"path/filepath"
)

// Switch is one machine's Open vSwitch, on the userspace datapath.
type Switch struct {
	// RunDir holds db.sock and each bridge's .mgmt socket.
	RunDir          string
	OVSDB, VSwitchd *Process

	lab *Lab
}

func (l *Lab) startSwitch(name string, ns *namespace) (*Switch, error) {
	s := &Switch{lab: l, RunDir: filepath.Join(l.Dir, name)}
	file, socket := filepath.Join(s.RunDir, "conf.db"), filepath.Join(s.RunDir, "db.sock")
	s.OVSDB = l.newProcess(name+"-ovsdb-server", ns, ovsEnv(s.RunDir),
		append([]string{l.Program("ovsdb-server"), file, "--remote=punix:" + socket}, ovsLogging...)...)
	s.OVSDB.ready = func() error { return reachable("unix", socket) }
	s.VSwitchd = l.newProcess(name+"-ovs-vswitchd", ns, ovsEnv(s.RunDir),
		append([]string{l.Program("ovs-vswitchd"), "unix:" + socket, "--disable-system", "--unixctl=" + s.control()}, ovsLogging...)...)
	s.VSwitchd.ready = func() error { return reachable("unix", s.control()) }
	settings := []string{"other_config:n-handler-threads=1", "other_config:n-revalidator-threads=1"}
	if l.options.NoFlowCache {
		settings = append(settings, "other_config:flow-limit=0")
	}
	return s, inOrder(
		func() error { return os.MkdirAll(s.RunDir, 0o755) },
		func() error { return errOnly(l.Run("ovsdb-tool", "create", file, l.Program("vswitch.ovsschema"))) },
		s.OVSDB.Start,
		func() error {
			return errOnly(s.VSCtl(append([]string{"--no-wait", "init", "--", "set", "Open_vSwitch", "."}, settings...)...))
		},
		s.VSwitchd.Start,
	)
}

func (s *Switch) control() string { return filepath.Join(s.RunDir, "ovs-vswitchd.ctl") }

// VSCtl runs ovs-vsctl.
func (s *Switch) VSCtl(args ...string) (string, error) {
	return s.lab.runWith(patience, ovsEnv(s.RunDir), "ovs-vsctl", args...)
}

// OFCtl runs ovs-ofctl.
func (s *Switch) OFCtl(args ...string) (string, error) {
	return s.lab.runWith(patience, ovsEnv(s.RunDir), "ovs-ofctl", args...)
}

// AppCtl sends an ovs-appctl command to ovs-vswitchd.
func (s *Switch) AppCtl(args ...string) (string, error) {
	return s.lab.Run("ovs-appctl", append([]string{"-t", s.control()}, args...)...)
}

func (c *commands) addBridge(name string, settings ...string) {
	c.add("--may-exist", "add-br", name)
	c.add(append([]string{"set", "Bridge", name, "datapath_type=netdev"}, settings...)...)
}
