package lab

import (
	"fmt"
	"net"
	"path/filepath"
	"time"
)

// controlSocket is where the node's running ovn-controller takes ovs-appctl's commands.
func (n *Node) controlSocket() string {
	return filepath.Join(n.RunDir, fmt.Sprintf("ovn-controller.%d.ctl", n.OVNController.PID()))
}

// keepAwake makes ovn-controller go round its main loop every second, until the lab closes. A connection is enough for that.
func (n *Node) keepAwake() {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for {
		select {
		case <-n.lab.ctx.Done():
			return
		case <-ticker.C:
		}
		// A test may have stopped the program, and then there is nothing to wake.
		if conn, err := net.Dial("unix", n.controlSocket()); err == nil {
			_ = conn.Close()
		}
	}
}
