package features_test

import (
	"fmt"
	"net/netip"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

func needPlayedKubeOVN() {
	if realKubeOVN {
		Skip("the lab's pods have attachments without Multus, which a real kube-ovn-controller does not accept")
	}
}

var _ = Describe("With Kube-OVN as a secondary network", func() {
	It("a Service's backends are its pods' Kube-OVN addresses, and an annotation chooses among several", func() {
		needPlayedKubeOVN()
		l.Use("--non-primary-cni-mode")
		for i, name := range []string{"net-a", "net-b"} {
			cidr := fmt.Sprintf("10.4%d.0.0/24,fd00:10:4%[1]d::/64", i)
			Must(l.AddSubnet(lab.SubnetSpec{Name: name, CIDR: cidr, CNIProvider: name + ".default.ovn"}))
		}
		app := map[string]string{"app": "attached"}
		pods := l.GivenPods(
			lab.PodSpec{Name: "single", Node: n1, Labels: app, Subnet: "net-a", ForeignIPs: IPs("10.244.0.5", "fd00:244::5")},
			lab.PodSpec{Name: "double", Node: n2, Labels: app, Subnet: "net-a", Attachments: []string{"net-b"}, ForeignIPs: IPs("10.244.0.6", "fd00:244::6")},
			lab.PodSpec{Name: "caller", Node: n3, Subnet: "net-a"})
		single, double, caller := pods[0], pods[1], pods[2]
		vips := l.GivenService("attached", "selector: {app: attached}, "+httpPorts)
		l.AwaitAddresses(ServiceOwner("attached"), vips, single, double)
		l.Await(From(caller.Host, both(vips)).Reaches(single, double))
		l.AwaitEvent(ServiceOwner("attached"), "AmbiguousNetwork", `the pod "double" has several Kube-OVN addresses, and that in Subnet "net-a" is used`)

		Must(l.Kubectl("annotate", "service", "attached", "ovnlb.io/backend-subnet=net-b"))
		Eventually(l.Addresses).WithArguments(ServiceOwner("attached")).Should(ConsistOf(append(vips[:2:2], double.Interfaces[1].IPs...)))
		l.Await(From(caller.Host, both(vips)).Reaches(double))
		l.AwaitEvent(ServiceOwner("attached"), "BackendUnplaced", `the pod "single" is not used`)
	})

	It("a VM whose name is too long for its launcher's is a backend at its Kube-OVN address", func() {
		needPlayedKubeOVN()
		l.Use("--non-primary-cni-mode")
		vm := l.GivenPods(lab.PodSpec{
			Name: "database-of-the-accounting-department-in-the-north", VM: true, Node: n1, Subnet: red.Name,
			Labels: map[string]string{"app": "long"}, ForeignIPs: IPs("10.244.0.7", "fd00:244::7"),
		})[0]
		l.Await(From(red.client.Host, both(l.GivenService("long", "selector: {app: long}, "+httpPorts))).Reaches(vm))
	})
})

var _ = Describe("A pod that forwards", func() {
	BeforeEach(func() { l.Use() })

	It("as a NAT gateway brings outside hosts to a rule's VIP and to a cluster IP", func() {
		needPlayedKubeOVN()
		l.Given(Rule("inner", `vip: 203.0.113.20, selector: ["app:red-web"], `+httpPorts))
		clusterIP := l.GivenService("inner", "selector: {app: red-web}, "+httpPorts).V4()
		Must(l.AddSubnet(lab.SubnetSpec{Name: "nat", Provider: "provider", VLAN: 100, CIDR: "198.51.100.128/26", CNIProvider: "nat.default.ovn"}))
		gateway := l.GivenPods(lab.PodSpec{Name: "nat-gateway", Node: n3, Subnet: red.Name, Attachments: []string{"nat"}})[0]
		outer := gateway.Interfaces[1].IPs
		for port, target := range map[uint16]netip.Addr{8080: IPs("203.0.113.20")[0], 8081: clusterIP} {
			Do(gateway.Forward(netip.AddrPortFrom(outer[0], port), netip.AddrPortFrom(target, 80)))
			l.Await(From(l.Outside, both(outer).OnPort(port)).Reaches(red.web...).SeenAs(gateway.IPs))
		}
	})

	It("as an lb-svc keeps its address, which is the Service's ingress IP, and no Event is sent", func() {
		pod := l.GivenPods(lab.PodSpec{Name: "lb-svc-front-6d4b75cb6d-x2x9k", Node: n3, Subnet: red.Name})[0]
		vips := l.GivenService("front", "type: LoadBalancer, selector: {app: red-web}, "+httpPorts)
		Do(l.SetIngress("default", "front", pod.IPs.V4()))
		// Events are sent in order, so this one shows that the Service has had its turn.
		l.Given(Service("marker", "sessionAffinity: ClientIP, sessionAffinityConfig: {clientIP: {timeoutSeconds: 86400}}, "+httpPorts))
		l.AwaitEvent(ServiceOwner("marker"), "AffinityClamped", "")
		l.AwaitAddresses(ServiceOwner("front"), vips, red.web...)
		Verify(From(red.client.Host, both(pod.IPs[:1])).Reaches(pod), From(pod.Host, both(vips)).Reaches(red.web...))
		Expect(l.Events("Service", "default", "front")).To(BeEmpty())
	})
})

var _ = Describe("An ingress IP that is routed to two nodes", func() {
	It("is steered on both once its pool names the Subnet, and keeps the client's address", func() {
		l.Use()
		far := Must(l.AddFarHost())
		pods := l.GivenPods(Replicas("routed", lab.PodSpec{Subnet: wire.Name}, n1, n2, n3)...)
		ips := IPs("203.0.113.200", "2001:db8:113::200")
		l.Given(Service("routed", "type: LoadBalancer, externalTrafficPolicy: Local, selector: {app: routed}, "+httpPorts))
		Do(l.SetIngress("default", "routed", ips...))
		Do(wire.RouteTo(ips, n1, n2))
		l.Await(From(far, both(ips)).Misses(pods...))

		l.Given(`{apiVersion: metallb.io/v1beta1, kind: IPAddressPool, metadata: {name: routed, annotations: {ovnlb.io/subnet: wire}},
			spec: {addresses: [203.0.113.192/26, "2001:db8:113::100-2001:db8:113::2ff"]}}`)
		l.Await(From(far, both(ips)).Reaches(pods[:2]...).SeenAs(far.IPs))

		By("one of the nodes withdraws its route")
		Do(wire.RouteTo(ips, n2))
		l.Await(From(far, both(ips)).Reaches(pods[1]).SeenAs(far.IPs))
	})
})
