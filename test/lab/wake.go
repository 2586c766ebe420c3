package lab

import (
	"context"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// controlSocket is where the node's running ovn-controller takes ovs-appctl's commands.
func (n *Node) controlSocket() string {
	return filepath.Join(n.RunDir, fmt.Sprintf("ovn-controller.%d.ctl", n.OVNController.PID()))
}

// OlderThan reports whether the lab's ovn-controller is older than a release.
func (l *Lab) OlderThan(year, month, patch int) (bool, error) {
	output, err := l.Run("ovn-controller", "--version")
	if err != nil {
		return false, err
	}
	running := make([]int, 3)
	_, err = fmt.Sscanf(output, "ovn-controller %d.%d.%d", &running[0], &running[1], &running[2])
	return slices.Compare(running, []int{year, month, patch}) < 0, err
}

// DelaysHealthResults reports whether an ovn-controller that nothing wakes can keep a health check's result to itself.
func (l *Lab) DelaysHealthResults() (bool, error) { return l.OlderThan(25, 3, 3) }

// WakeChassis makes each ovn-controller go round its main loop every second, as the changes in a live cluster do,
// until stop is called. A connection to its control socket is enough for that.
func (l *Lab) WakeChassis() (stop func()) {
	ctx, stop := context.WithCancel(l.ctx)
	nodes := slices.Clone(l.Nodes)
	go wait.UntilWithContext(ctx, func(context.Context) {
		for _, n := range nodes {
			// A test may have stopped the program, and then there is nothing to wake.
			if conn, err := net.Dial("unix", n.controlSocket()); err == nil {
				_ = conn.Close()
			}
		}
	}, time.Second)
	return stop
}
