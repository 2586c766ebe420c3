package main

import (
	"strings"
	"time"

	"github.com/ovnlb/ovnlb/test/lab"
)

// benchCounting measures what counting connections costs the daemon and the switch, once every Service has had some.
func benchCounting(s *settings) {
	heading("The daemon: counting the connections to %d Services", s.services)
	withLab(lab.Options{ServiceCIDR: serviceCIDR}, func(l *lab.Lab) {
		c, node := newAPI(l), l.Nodes[0]
		client := must(l.AddPod(lab.PodSpec{Name: "client", Node: node}))
		// Only one node's flows are of interest.
		for _, other := range l.Nodes[1:] {
			check(other.OVNController.Kill())
		}
		apps := newApps(0, s.services)
		c.createApps(apps)
		controller := must(l.StartController(lab.ProgramOptions{}))
		every(time.Second, "the node's groups", func() bool {
			return strings.Count(must(node.OFCtl("-O", "OpenFlow15", "dump-group-stats", "br-int")), "group_id=") >= len(apps)
		})
		check(controller.Stop())

		daemon := must(node.StartDaemon(lab.ProgramOptions{}))
		check(daemon.WaitReady())
		counted := func() float64 { return metric(daemon, `ovnlb_daemon_connections_total{backend="remote"}`) }
		// The backends do not exist, so each connection is one packet.
		connect := func(i int) { client.Connect(lab.To(lab.TCP, apps[i].vip, 80).Within(20 * time.Millisecond)) }
		every(time.Second, "the counting to start", func() bool { connect(0); return counted() > 0 })
		inParallel(len(apps), connect)
		every(time.Second, "the connections to be counted", func() bool { return counted() >= 0.99*float64(len(apps)) })
		// The daemon makes up for reading the groups' backends with a long pause, which is not to be measured.
		before := counted()
		connect(0)
		every(time.Second, "the next reading", func() bool { return counted() > before })
		with := idleShare(s, l, daemon.Process, node.VSwitchd)
		bound("Peak memory", peakMiB(daemon.Process), 50, " MiB")

		daemon = must(node.StartDaemon(lab.ProgramOptions{Args: []string{"--enable-metrics=false"}}))
		check(daemon.WaitReady())
		without := idleShare(s, l, daemon.Process, node.VSwitchd)
		figure("CPU of the daemon and the switch", "%.2f%% of a core, and %.2f%% without counting", with, without)
		bound("CPU for counting", with-without, 2, "%")
	})
}

// idleShare returns the percentage of a core that some programs use while nothing changes.
func idleShare(s *settings, l *lab.Lab, processes ...*lab.Process) float64 {
	quiesce(l, time.Second, processes...)
	before := cpuTime(processes...)
	time.Sleep(s.idle)
	return 100 * ratio(cpuTime(processes...)-before, s.idle)
}
