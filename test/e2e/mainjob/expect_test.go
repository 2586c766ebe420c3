package mainjob_test

import (
	"net/netip"
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

// connections is enough that two of three backends do not get them all by chance (1 in 10^7).
const connections = 40

func http(vip netip.Addr) lab.Request { return lab.To(lab.TCP, vip, 80) }

func on(node *lab.Node, pods []*lab.Pod) []*lab.Pod {
	return slices.DeleteFunc(slices.Clone(pods), func(p *lab.Pod) bool { return p.Node != node })
}

// expectServers waits until a client's connections reach all of the pods and nothing else.
func expectServers(client *lab.Pod, request lab.Request, pods ...*lab.Pod) lab.Sample {
	GinkgoHelper()
	var sample lab.Sample
	Eventually(func() []string {
		sample = client.SampleAmong(request.Within(Glance), connections, lab.Names(pods...))
		return sample.Servers()
	}).Should(Equal(lab.Names(pods...)), "%s to %s/%s", client.Name, request.To, request.Protocol)
	return sample
}

// expectLocalFirst checks from every node: its own backends if it has any, else all.
func expectLocalFirst(request lab.Request, backends []*lab.Pod) {
	GinkgoHelper()
	for _, client := range clients {
		want := on(client.Node, backends)
		if len(want) == 0 {
			want = backends
		}
		expectServers(client, request, want...)
	}
}

func expectOutcome(client *lab.Pod, request lab.Request, want lab.Outcome) {
	GinkgoHelper()
	Eventually(func() lab.Outcome { return client.Connect(request.Within(Glance)).Outcome }).
		Should(Equal(want), "%s to %s/%s", client.Name, request.To, request.Protocol)
}

// awaitProgrammed waits, without sending a packet, until the nodes forward by rows that hold
// these addresses. The first connection after it must therefore be right already.
func awaitProgrammed(owner string, addrs ...netip.Addr) {
	GinkgoHelper()
	Eventually(l.Addresses).WithArguments(owner).Should(ContainElements(addrs))
	Expect(l.Sync()).To(Succeed())
}

func addressesOf(pods []*lab.Pod) []netip.Addr {
	var addrs []netip.Addr
	for _, p := range pods {
		addrs = append(addrs, p.IPs...)
	}
	return addrs
}

// expectNativeRows waits until the owner's rows prefer local backends, and map exactly these addresses to their ports.
func expectNativeRows(owner string, ports map[netip.Addr]string) {
	GinkgoHelper()
	want := map[string]string{}
	for addr, port := range ports {
		if addr.Is6() {
			want["["+addr.String()+"]"] = port
		} else {
			want[addr.String()] = port
		}
	}
	Eventually(func(g Gomega) {
		got := map[string]string{}
		for _, row := range Must(l.Rows(owner)) {
			if row.Options["prefer_local_backend"] != "true" {
				continue
			}
			g.Expect(row.Options).NotTo(HaveKey("template"))
			for key, value := range row.IPPortMappings {
				got[key], _, _ = strings.Cut(value, ":")
			}
		}
		g.Expect(got).To(Equal(want))
	}).Should(Succeed())
}

// portsOf maps the pods' addresses to their logical ports.
func portsOf(pods []*lab.Pod) map[netip.Addr]string {
	ports := map[netip.Addr]string{}
	for _, p := range pods {
		for _, addr := range p.IPs {
			ports[addr] = p.Name + "." + p.Namespace
		}
	}
	return ports
}
