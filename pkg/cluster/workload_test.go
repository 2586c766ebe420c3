package cluster

import (
	"strings"
	"testing"
)

func TestALauncherLeadsToItsVMWhateverTheLengthOfTheName(t *testing.T) {
	for _, letters := range []string{"a", "a-", "ab-", "a.b"} {
		for length := 1; length <= 63; length++ {
			vm := strings.Repeat(letters, length)[:length-1] + "z"
			base := "virt-launcher-" + vm + "-"
			pod, port := base[:min(len(base), 58)]+"x7k2p", &SwitchPort{Namespace: "ns", Pod: vm, VM: true}
			if got := WorkloadOf("ns", pod); got != port.Workload() || !MayLaunch(pod, vm) || MayLaunch(pod, "b"+vm) {
				t.Errorf("%s is of the workload %s, and its VM %s of %s", pod, got, vm, port.Workload())
			}
		}
	}
}
