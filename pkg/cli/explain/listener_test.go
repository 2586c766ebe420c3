package explain

import (
	"errors"
	"net/netip"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"github.com/ovnlb/ovnlb/pkg/doctor"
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

func TestWhichRoutesLeadBack(t *testing.T) {
	const (
		header   = "Iface Destination Gateway Flags RefCnt Use Metric Mask MTU Window IRTT\n"
		onLink   = "eth0 0000000A 00000000 0001 0 0 0 00FFFFFF 0 0 0\n"
		some     = "eth0 007100CB 0100000A 0003 0 0 0 00FFFFFF 0 0 0\n"
		all      = "eth0 00000000 0100000A 0003 0 0 0 00000000 0 0 0\n"
		zeros    = "00000000000000000000000000000000"
		allIPv6  = zeros + " 00 " + zeros + " 00 fd000000000000000000000000000001 00000400 00000001 00000000 00000003 eth0\n"
		noneIPv6 = zeros + " 00 " + zeros + " 00 " + zeros + " ffffffff 00000001 00000000 00200200 lo\n"
	)
	broken := func(text string) OmegaMatcher { return HaveField("Broken.What", HaveSuffix(text)) }
	for name, c := range map[string]struct {
		clients, routes string
		want            OmegaMatcher
	}{
		"a default route":           {"0.0.0.0/0", onLink + all, BeZero()},
		"only the other family's":   {"0.0.0.0/0", onLink + allIPv6, broken("cannot answer clients outside")},
		"a neighbour":               {"10.0.0.9/32", onLink, BeZero()},
		"a route to the client":     {"203.0.113.9/32", onLink + some, BeZero()},
		"a route to other clients":  {"192.0.2.9/32", onLink + some, broken("nor any other to the client 192.0.2.9")},
		"a route to some clients":   {"0.0.0.0/0", onLink + some, And(HaveField("Broken", BeNil()), HaveField("Unchecked", HaveLen(1)))},
		"a default route of IPv6":   {"::/0", allIPv6 + noneIPv6, BeZero()},
		"only the one that rejects": {"::/0", noneIPv6, broken("cannot answer clients outside")},
	} {
		var r Report
		clients := netip.MustParsePrefix(c.clients)
		l := Listener{Sockets: header + c.routes, clients: clients, backend: lb.Address{AddrPort: netip.AddrPortFrom(clients.Addr(), 80)}}
		l.checkRoute(&r, nil)
		NewWithT(t).Expect(r).To(c.want, name)
	}
}

func TestDeclaredPortsStandInForSocketsThatCannotBeRead(t *testing.T) {
	pod := corev1.Pod{
		Spec:   corev1.PodSpec{Containers: []corev1.Container{{Ports: []corev1.ContainerPort{{ContainerPort: 80, Protocol: corev1.ProtocolTCP}}}}},
		Status: corev1.PodStatus{PodIPs: []corev1.PodIP{{IP: "10.0.0.1"}}},
	}
	for backend, want := range map[string]string{"10.0.0.1:81": "declares only the ports 80/TCP", "10.0.0.1:80": "fails its check"} {
		_, fix := doctor.Advise(lb.NoBackends)
		r := Report{Broken: &Fault{"each backend fails its check", fix}}
		l := Listener{Err: errors.New("no process"), failing: true, backend: lb.Address{AddrPort: netip.MustParseAddrPort(backend)}}
		l.evaluate(&r, &Selection{Pods: []corev1.Pod{pod}})
		NewWithT(t).Expect(r.Broken.What).To(HaveSuffix(want))
	}
}
