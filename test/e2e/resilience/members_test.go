package resilience_test

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
	"sync/atomic"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/vishvananda/netlink"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

// giveAddresses puts addresses on the control plane's host, for the length of the spec.
func giveAddresses(ips []netip.Addr) {
	GinkgoHelper()
	loopback := Must(netlink.LinkByName("lo"))
	for _, ip := range ips {
		address := Must(netlink.ParseAddr(ip.String() + "/32"))
		Do(netlink.AddrAdd(loopback, address))
		DeferCleanup(netlink.AddrDel, loopback, address)
	}
}

// givenNodeAt makes a Node object with these addresses, for the length of the spec.
func givenNodeAt(ips []netip.Addr) {
	GinkgoHelper()
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "central"}}
	for _, ip := range ips {
		node.Status.Addresses = append(node.Status.Addresses, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: ip.String()})
	}
	Must(l.Kube.CoreV1().Nodes().Create(ctx, node, metav1.CreateOptions{}))
	DeferCleanup(func() error { return l.Kube.CoreV1().Nodes().Delete(ctx, node.Name, metav1.DeleteOptions{}) })
}

// relocate has a server take its clients at a new address, and no longer at the old one, for the length of the spec.
func relocate(server *lab.Process, port int, from string, to netip.Addr) {
	GinkgoHelper()
	before, after := fmt.Sprintf("pssl:%d:%s", port, from), fmt.Sprintf("pssl:%d:%s", port, to)
	Must(l.AppCtl(server, "ovsdb-server/add-remote", after))
	DeferCleanup(l.AppCtl, server, "ovsdb-server/remove-remote", after)
	Must(l.AppCtl(server, "ovsdb-server/remove-remote", before))
	DeferCleanup(l.AppCtl, server, "ovsdb-server/add-remote", before)
}

// publish lists addresses as the endpoints of a database's Service.
func publish(namespace, service string, ips ...netip.Addr) {
	GinkgoHelper()
	l.Given(strings.Replace(slice(service, service, "", ips...), "metadata: {", "metadata: {namespace: "+namespace+", ", 1))
}

// countCalls counts the connections to the northbound port of some addresses.
func countCalls(ips ...netip.Addr) *atomic.Int32 {
	GinkgoHelper()
	calls := &atomic.Int32{}
	for _, ip := range ips {
		listener := Must(net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(ip, 6641))))
		DeferCleanup(listener.Close)
		go func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				calls.Add(1)
				_ = conn.Close() // Nothing was written.
			}
		}()
	}
	return calls
}

var _ = Describe("Members of ovn-central at new addresses", func() {
	It("are found, also by a controller that starts when all the old ones are gone, and no tenant's address is tried", func() {
		// The first is no Node's, and the second is named only in a tenant's namespace. Both sort before the members'.
		ips := addresses("203.0.113.201", 5)
		noNode, tenants, members := ips[0], ips[1], ips[2:]
		giveAddresses(ips)
		givenNodeAt(ips[1:])
		calls := countCalls(noNode, tenants)
		publish("default", "ovn-nb", tenants)
		relocateNorthbound := func(i int) { relocate(l.NB[i], 6641, fmt.Sprint("127.0.0.", i+1), members[i]) }
		installed := lab.ProgramOptions{
			NoNorthbound: true, NoSouthbound: true, Args: alone, Env: []string{"OVN_DB_IPS=127.0.0.1,127.0.0.2,127.0.0.3", "ENABLE_SSL=true"},
		}
		foundSouthbound := ContainSubstring(`"Connected" peer="southbound" endpoint="ssl:%s:6642"`, members[0])
		controller := launch(installed)
		Do(controller.WaitReady())

		By("the leaders move")
		leader := Must(l.NBLeader())
		relocateNorthbound(leader)
		relocate(l.SB, 6642, "127.0.0.1", members[0])
		publish("kube-system", "ovn-nb", noNode, members[leader])
		publish("kube-system", "ovn-sb", members[0])
		l.Given(webService("moved", 80))
		expectWeb("moved", 80)
		Eventually(controller.Log).Should(foundSouthbound)

		By("the others follow, and the controller restarts")
		Do(controller.Stop())
		relocateNorthbound((leader + 1) % 3)
		relocateNorthbound((leader + 2) % 3)
		publish("kube-system", "ovn-nb", append([]netip.Addr{noNode}, members...)...)
		controller = launch(installed)
		l.Given(webService("moved", 81))
		expectWeb("moved", 81)
		beforeWriting, _, _ := strings.Cut(controller.Log(), "Caches synced")
		Expect(beforeWriting).To(foundSouthbound)
		Expect(calls.Load()).To(BeZero())
	})
})
