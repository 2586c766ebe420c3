package daemon

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ovnlb/ovnlb/pkg/node/openflow"
	"github.com/ovnlb/ovnlb/pkg/resolve"
)

func TestTheFlowsOfAMigratingVMEndOnTimeWithNoOtherChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		launcher := func(suffix string, ready bool) string {
			return fmt.Sprintf(`{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, addressType: IPv4, ports: [{port: 80}],
				metadata: {name: s0, namespace: default, labels: {kubernetes.io/service-name: s0}},
				endpoints: [{addresses: [198.51.100.100], nodeName: n1, targetRef: {name: virt-launcher-vm-%s}, conditions: {ready: %t}}]}`, suffix, ready)
		}
		n := newNode(t, openflow.Table{}, "")
		n.put(`{apiVersion: kubeovn.io/v1, kind: IP, metadata: {name: vm.default},
			spec: {podName: vm, podType: VirtualMachine, namespace: default, subnet: lan, ipAddress: 198.51.100.100}}`)
		n.put(launcher("aaaaa", true))
		n.expectCost("a ready VM", -1, -1)
		n.put(launcher("bbbbb", false))
		n.expectCost("its migration", 0, 0)

		expiry, _ := n.planner.NextExpiry()
		if left := time.Until(expiry); left != resolve.MigrationGrace {
			t.Fatalf("the loop is to wake in %s", left)
		}
		time.Sleep(resolve.MigrationGrace)
		n.expectCost("the end of its grace", 0, -1)
		if _, expires := n.planner.NextExpiry(); expires || n.bridge.written == 0 {
			t.Errorf("%d flows were changed, and the loop is to wake again: %t", n.bridge.written, expires)
		}
	})
}
