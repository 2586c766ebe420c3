package lab

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"
)

const (
	nbPort   = 6641
	sbPort   = 6642
	raftPort = 6643
)

// ovsLogging sends a daemon's log to its standard error alone.
var ovsLogging = []string{"-vsyslog:off", "-vconsole:info", "--no-chdir"}

func (l *Lab) socket(name string) string  { return filepath.Join(l.Dir, name+".sock") }
func (l *Lab) control(name string) string { return filepath.Join(l.Dir, name+".ctl") }

func (l *Lab) nbNames() []string {
	if l.options.Raft {
		return []string{"nb-1", "nb-2", "nb-3"}
	}
	return []string{"nb"}
}

func (l *Lab) nbSockets() []string {
	var sockets []string
	for _, name := range l.nbNames() {
		sockets = append(sockets, "unix:"+l.socket(name))
	}
	return sockets
}

func (l *Lab) startOVN() (err error) {
	if l.options.TLS {
		l.TLSDir = filepath.Join(l.Dir, "tls")
		if l.TLSAuthority, err = NewAuthority("ovn-ca"); err != nil {
			return err
		}
		// The servers have their own copy, so that a test can spoil or rotate either side.
		if err := errors.Join(l.TLSAuthority.WriteSecret(l.TLSDir), l.TLSAuthority.WriteSecret(l.ServerTLSDir())); err != nil {
			return err
		}
	}
	l.NBSocket, l.SBSocket = strings.Join(l.nbSockets(), ","), "unix:"+l.socket("sb")

	var endpoints []string
	for i, name := range l.nbNames() {
		host, file := fmt.Sprintf("127.0.0.%d", i+1), filepath.Join(l.Dir, name+".db")
		raft := fmt.Sprintf("tcp:%s:%d", host, raftPort)
		create := []string{"create", file, l.Program("ovn-nb.ovsschema")}
		if l.options.Raft && i == 0 {
			create = []string{"create-cluster", file, l.Program("ovn-nb.ovsschema"), raft}
		} else if l.options.Raft {
			create = []string{"join-cluster", file, "OVN_Northbound", raft, fmt.Sprintf("tcp:127.0.0.1:%d", raftPort)}
		}
		server, endpoint, err := l.startDatabase(name, host, nbPort, create)
		if err != nil {
			return err
		}
		l.NB, endpoints = append(l.NB, server), append(endpoints, endpoint)
	}
	l.NBAddr = strings.Join(endpoints, ",")
	for _, socket := range l.nbSockets() {
		if _, err := l.Run("ovsdb-client", "wait", socket, "OVN_Northbound", "connected"); err != nil {
			return err
		}
	}
	l.SB, l.SBAddr, err = l.startDatabase("sb", "127.0.0.1", sbPort, []string{"create", filepath.Join(l.Dir, "sb.db"), l.Program("ovn-sb.ovsschema")})
	if err != nil {
		return err
	}

	if InKernel() {
		l.SB.argv = append(l.SB.argv, fmt.Sprintf("--remote=ptcp:%d:%s", sbPort, apiServerAddr))
		if err := l.SB.Restart(); err != nil {
			return err
		}
	}

	l.Northd = l.newProcess("ovn-northd", nil, nil, append([]string{
		l.Program("ovn-northd"), "--ovnnb-db=" + l.NBSocket, "--ovnsb-db=" + l.SBSocket, "--unixctl=" + l.control("ovn-northd"),
	}, ovsLogging...)...)
	return inOrder(
		func() error { return errOnly(l.NBCtl("init")) },
		func() error { return errOnly(l.SBCtl("init")) },
		func() error {
			// What Kube-OVN sets when it is installed for MetalLB.
			return errOnly(l.NBCtl("set", "NB_Global", ".",
				"options:ls_dnat_mod_dl_dst=true", "options:ls_ct_skip_dst_lport_ips=false", "options:use_ct_inv_match=false"))
		},
		l.Northd.Start,
	)
}

// chassisRemote is where ovn-controller finds the southbound database. A guest cannot use the host's sockets.
func (l *Lab) chassisRemote() string {
	if InKernel() {
		return fmt.Sprintf("tcp:%s:%d", apiServerAddr, sbPort)
	}
	return l.SBSocket
}

// ServerTLSDir holds the database servers' certificate, laid out like TLSDir. They read it when they start.
func (l *Lab) ServerTLSDir() string { return filepath.Join(l.Dir, "tls-server") }

func (l *Lab) startDatabase(name, host string, port int, create []string) (server *Process, endpoint string, err error) {
	if _, err := l.Run("ovsdb-tool", create...); err != nil {
		return nil, "", err
	}
	argv := append([]string{
		l.Program("ovsdb-server"), filepath.Join(l.Dir, name+".db"), "--remote=punix:" + l.socket(name), "--unixctl=" + l.control(name),
	}, ovsLogging...)
	scheme := "tcp"
	if l.options.TLS {
		scheme = "ssl"
		dir := l.ServerTLSDir()
		argv = append(argv, "--private-key="+dir+"/key", "--certificate="+dir+"/cert", "--ca-cert="+dir+"/cacert")
	}
	server = l.newProcess(name, nil, nil, append(argv, fmt.Sprintf("--remote=p%s:%d:%s", scheme, port, host))...)
	server.ready = func() error { return reachable("unix", l.socket(name)) }
	return server, fmt.Sprintf("%s:[%s]:%d", scheme, host, port), server.Start()
}

// NBCtl runs ovn-nbctl.
func (l *Lab) NBCtl(args ...string) (string, error) { return l.Run("ovn-nbctl", args...) }

// SBCtl runs ovn-sbctl.
func (l *Lab) SBCtl(args ...string) (string, error) { return l.Run("ovn-sbctl", args...) }

// AppCtl sends an ovs-appctl command to one of Lab.NB, Lab.SB and Lab.Northd.
func (l *Lab) AppCtl(p *Process, args ...string) (string, error) {
	return l.Run("ovs-appctl", append([]string{"-t", l.control(p.Name)}, args...)...)
}

// NBLeader waits until a member of Lab.NB leads, and returns its index.
func (l *Lab) NBLeader() (leader int, err error) {
	if !l.options.Raft {
		return 0, nil
	}
	err = Poll(patience, func() error {
		for i, member := range l.NB {
			// A member that is dead or paused fails here, and is no leader.
			status, err := l.runOn(controlPlane(), Command{Argv: []string{"ovs-appctl", "-t", l.control(member.Name), "cluster/status", "OVN_Northbound"}, Timeout: time.Second})
			if err == nil && strings.Contains(status, "Role: leader") {
				leader = i
				return nil
			}
		}
		return errors.New("the northbound cluster has no leader")
	})
	return leader, err
}

// Sync waits until every node forwards by what the northbound database holds now.
// It does not wait for ovnlb to write there.
func (l *Lab) Sync() error {
	if !l.hasDataplane() {
		return errOnly(l.NBCtl("--wait=sb", "sync"))
	}
	// A crashed ovn-controller would keep this waiting.
	if err := l.Crashes(); err != nil {
		return err
	}
	if _, err := l.NBCtl("--wait=hv", "sync"); err != nil {
		return errors.Join(err, l.Crashes())
	}
	// The datapath's cache trails the OpenFlow tables.
	return l.onEveryNode(func(n *Node) error { return errOnly(n.AppCtl("revalidator/purge")) })
}

// detectPatches offers northd a row that only a patched one acts on. No version number tells them apart.
func (l *Lab) detectPatches() error {
	const name, vip = "lab-probe", "203.0.113.254"
	node := l.Nodes[0]
	_, err := l.NBCtl("--wait=sb",
		"--", "ls-add", name,
		"--", "lsp-add", name, name,
		"--", "lsp-set-addresses", name, l.newMAC().String()+" "+vip,
		"--", "--id=@row", "create", "Load_Balancer", "name="+name, "protocol=tcp", "options:prefer_local_backend=true",
		fmt.Sprintf(`vips={"%s:1"="%s:1"}`, vip, node.JoinIPs.V4()),
		fmt.Sprintf(`ip_port_mappings={"%s"="%s:0.0.0.0"}`, node.JoinIPs.V4(), node.Port()),
		"--", "add", "Logical_Switch", name, "load_balancer", "@row")
	if err != nil {
		return err
	}
	flows, err := l.SBCtl("lflow-list", name)
	if err != nil {
		return err
	}
	for flow := range strings.Lines(flows) {
		if !strings.Contains(flow, "ip4.dst == "+vip) {
			continue
		}
		l.NativeLocality = l.NativeLocality || strings.Contains(flow, "is_chassis_resident")
		l.PlainUnderlay = l.PlainUnderlay || strings.Contains(flow, "ls_in_l2_lkup") && strings.Contains(flow, "eth.dst = ")
	}
	return errOnly(l.NBCtl("--wait=sb", "--", "lb-del", name, "--", "ls-del", name))
}

// commands collects the commands of one ovn-nbctl or ovs-vsctl transaction.
type commands []string

func (c *commands) add(words ...string) { *c = append(append(*c, "--"), words...) }
