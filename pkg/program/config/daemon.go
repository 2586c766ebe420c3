package config

import (
	"github.com/spf13/pflag"
)

// Daemon are the settings of ovnlb-daemon.
type Daemon struct {
	Common
	NodeName      string `json:"nodeName"`
	OVSRunDir     string `json:"ovsRunDir"`
	FlushStaleUDP bool   `json:"flushStaleUDP"`
}

// DefaultDaemon returns the defaults, with what getenv adds to them.
func DefaultDaemon(getenv func(string) string) *Daemon {
	return &Daemon{Common: defaultCommon(), NodeName: getenv("NODE_NAME"), OVSRunDir: "/var/run/openvswitch", FlushStaleUDP: true}
}

func (*Daemon) program() program {
	return program{"ovnlb-daemon", "DaemonConfiguration", "ovnlb-daemon steers MetalLB's VIPs on underlay Subnets to this node's pods, keeping the client's address.\n" +
		"It also health-checks rules' backends, keeps session affinity exact, and moves UDP flows off backends that have gone.\n" +
		"Its flows stay when it exits; \"ovnlb-daemon cleanup\" removes them."}
}

func (d *Daemon) groups() []group {
	return []group{
		newGroup("Cluster", d.clusterFlags),
		newGroup("Node", func(f *pflag.FlagSet) {
			f.StringVar(&d.NodeName, "node-name", d.NodeName, "The `name` of this Node. NODE_NAME sets the default.")
			f.StringVar(&d.OVSRunDir, "ovs-run-dir", d.OVSRunDir, "The `directory` with Open vSwitch's sockets and ovs-vswitchd.pid.")
			f.BoolVar(&d.FlushStaleUDP, "flush-stale-udp", d.FlushStaleUDP, "Delete the conntrack entries that hold a UDP client on a backend which OVN no longer chooses.")
		}),
		d.servingGroup(),
	}
}

func (d *Daemon) validate() []error {
	var m mistakes
	d.check(&m)
	if d.NodeName == "" {
		m.add("node-name", "nodeName", errRequired)
	} else {
		m.name("node-name", "nodeName", d.NodeName)
	}
	if d.OVSRunDir == "" {
		m.add("ovs-run-dir", "ovsRunDir", errRequired)
	}
	return m
}
