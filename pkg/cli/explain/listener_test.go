package explain

import (
	"net/netip"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

func TestWhichSocketsServeABackend(t *testing.T) {
	const (
		anyIPv4   = "0: 00000000:0050 00000000:0000 0A"
		anyIPv6   = "0: 00000000000000000000000000000000:0050 00000000000000000000000000000000:0000 0A"
		loopback  = "0: 0100007F:0050 00000000:0000 0A"
		connected = "0: 0100000A:0050 0200000A:C000 01"
	)
	forwarder := &corev1.SecurityContext{Capabilities: &corev1.Capabilities{Add: []corev1.Capability{"NET_ADMIN"}}}
	broken := func(text string) OmegaMatcher { return HaveField("Broken.What", HaveSuffix(text)) }
	for name, c := range map[string]struct {
		backend, sockets string
		security         *corev1.SecurityContext
		want             OmegaMatcher
	}{
		"every IPv4 address":     {"10.0.0.1:80", anyIPv4, nil, BeZero()},
		"both families":          {"10.0.0.1:80", anyIPv6, nil, BeZero()},
		"the other family":       {"[fd00::1]:80", anyIPv4, nil, broken("listens on 0.0.0.0:80")},
		"loopback":               {"10.0.0.1:80", loopback, nil, broken("listens on 127.0.0.1:80")},
		"an old connection":      {"10.0.0.1:80", connected, nil, broken("listens on no port")},
		"a pod that can forward": {"10.0.0.1:80", "", forwarder, And(HaveField("Broken", BeNil()), HaveField("Unchecked", HaveLen(1)))},
	} {
		backend := netip.MustParseAddrPort(c.backend)
		pod := corev1.Pod{
			Spec:   corev1.PodSpec{Containers: []corev1.Container{{SecurityContext: c.security}}},
			Status: corev1.PodStatus{PodIPs: []corev1.PodIP{{IP: backend.Addr().String()}}},
		}
		var r Report
		l := Listener{Sockets: c.sockets, backend: lb.Address{AddrPort: backend, Protocol: lb.TCP}}
		l.evaluate(&r, &Selection{Pods: []corev1.Pod{pod}})
		NewWithT(t).Expect(r).To(c.want, name)
	}
}
