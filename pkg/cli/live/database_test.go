package live

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ovnlb/ovnlb/pkg/program/config"
)

func TestTheToolFindsTheMembersThatTheControllerDoes(t *testing.T) {
	pod := func(ip string, hostNetwork bool) corev1.Pod {
		return corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "ovn"}, Spec: corev1.PodSpec{HostNetwork: hostNetwork}, Status: corev1.PodStatus{PodIP: ip}}
	}
	pods := []corev1.Pod{pod("2001:db8::4", true), pod("10.16.0.9", false)}
	for namespace, want := range map[string]string{
		"ovn": "[ssl:[2001:db8::4]:7641 ssl:192.0.2.1:7641]",
		"":    "[ssl:192.0.2.1:7641]",
	} {
		c := &Controller{Settings: &config.Controller{OVN: config.OVN{NorthboundAddress: "ssl:192.0.2.1:7641", CentralNamespace: namespace}}}
		if got := fmt.Sprint(Northbound().endpoints(c, pods)); got != want {
			t.Errorf("with the namespace %q: got %s, want %s", namespace, got, want)
		}
	}
}
