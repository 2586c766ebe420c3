package daemon

import (
	"context"
	"time"

	"k8s.io/klog/v2"

	"github.com/ovnlb/ovnlb/pkg/node/ovs"
	"github.com/ovnlb/ovnlb/pkg/ovsdb"
)

// keepMonitorAll sets ovs.MonitorAll once this node can take steered connections, and runs until conn ends.
// It never unsets it, since each change makes ovn-controller load or drop much of the southbound database.
func (d *Daemon) keepMonitorAll(conn *ovsdb.Conn, layout *ovs.Layout) {
	ctx := conn.Context()
	for ctx.Err() == nil {
		if layout.LacksMonitorAll() && d.hasSteeredBackend() {
			setMonitorAll(ctx, conn)
		}
		select {
		case <-ctx.Done():
		case <-d.wakeMonitorAll:
		case <-time.After(rescanInterval):
		}
	}
}

func setMonitorAll(ctx context.Context, conn *ovsdb.Conn) {
	err := ovs.SetMonitorAll(ctx, conn)
	switch {
	case err == nil:
		klog.InfoS("Set an option of ovn-controller, so that steered connections outlast its restarts", "option", ovs.MonitorAll)
	case ctx.Err() == nil:
		klog.ErrorS(err, "Cannot set an option of ovn-controller; retrying")
	}
}

// hasSteeredBackend reports whether a steered address has a backend on this node.
func (d *Daemon) hasSteeredBackend() bool {
	switches := d.steered.Load()
	if switches == nil {
		return false
	}
	for _, s := range *switches {
		if len(s.Local) > 0 {
			return true
		}
	}
	return false
}
