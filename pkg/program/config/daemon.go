package config

import (
	"strings"

	"github.com/spf13/pflag"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

// maxOwnerMetrics caps the series that each node exports for single owners.
const maxOwnerMetrics = 100

// Daemon are the settings of ovnlb-daemon.
type Daemon struct {
	Common
	NodeName      string `json:"nodeName"`
	OVSRunDir     string `json:"ovsRunDir"`
	FlushStaleUDP bool   `json:"flushStaleUDP"`
	OwnerMetrics  string `json:"ownerMetrics"`
}

// DefaultDaemon returns the defaults, with what getenv adds to them.
func DefaultDaemon(getenv func(string) string) *Daemon {
	return &Daemon{Common: defaultCommon(), NodeName: getenv("NODE_NAME"), OVSRunDir: "/var/run/openvswitch", FlushStaleUDP: true}
}

func (*Daemon) program() program {
	return program{"ovnlb-daemon", "DaemonConfiguration", "ovnlb-daemon steers MetalLB's VIPs on underlay Subnets to this node's pods, keeping the client's address.\n" +
		"It also health-checks rules' backends, keeps session affinity exact, and moves UDP flows off backends that have gone.\n" +
		"Its flows stay when it exits; \"ovnlb-daemon cleanup\" removes them. \"ovnlb-daemon proxy\" takes kube-proxy's place."}
}

func (d *Daemon) groups() []group {
	return []group{
		newGroup("Cluster", d.clusterFlags),
		newGroup("Node", func(f *pflag.FlagSet) {
			nodeNameFlag(f, &d.NodeName)
			f.StringVar(&d.OVSRunDir, "ovs-run-dir", d.OVSRunDir, "The `directory` with Open vSwitch's sockets and ovs-vswitchd.pid.")
			f.BoolVar(&d.FlushStaleUDP, "flush-stale-udp", d.FlushStaleUDP, "Delete the conntrack entries that hold a UDP client on a backend which OVN no longer chooses.")
			f.StringVar(&d.OwnerMetrics, "owner-metrics", d.OwnerMetrics,
				"Export the connections of each of these owners, under its name: a comma `list` of up to 100 Service/NAMESPACE/NAME or SwitchLBRule/NAME.")
		}),
		d.servingGroup(),
	}
}

func (d *Daemon) validate() []error {
	var m mistakes
	d.check(&m)
	m.nodeName(d.NodeName)
	if d.OVSRunDir == "" {
		m.add("ovs-run-dir", "ovsRunDir", errRequired)
	}
	d.parseOwnerMetrics(&m)
	return m
}

// CountedOwners returns the owners in OwnerMetrics.
func (d *Daemon) CountedOwners() []lb.Owner { return d.parseOwnerMetrics(new(mistakes)) }

func (d *Daemon) parseOwnerMetrics(m *mistakes) (owners []lb.Owner) {
	const flag, key = "owner-metrics", "ownerMetrics"
	if d.OwnerMetrics == "" {
		return nil
	}
	for text := range strings.SplitSeq(d.OwnerMetrics, ",") {
		owner, _ := lb.ParseOwner(strings.TrimSpace(text))
		// The daemon does not watch other kinds of rule.
		m.unless(owner.Kind == lb.Service || owner.Kind == lb.Rule, flag, key, "%q is not Service/NAMESPACE/NAME or SwitchLBRule/NAME", text)
		owners = append(owners, owner)
	}
	m.unless(len(owners) <= maxOwnerMetrics, flag, key, "has %d owners; the limit is %d", len(owners), maxOwnerMetrics)
	m.unless(d.EnableMetrics && d.ListenAddress != "", flag, key, "needs --listen-address and --enable-metrics")
	return owners
}
