package proxy_test

import (
	"errors"
	"fmt"

	. "github.com/onsi/ginkgo/v2"
	"github.com/vishvananda/netlink"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

// playDNSCache does on a node what NodeLocal DNSCache does: it takes some addresses, answers there in the node's
// name, and exempts that traffic from conntrack, and so from NAT. Port 80 stands for 53.
func playDNSCache(node *lab.Node, ips lab.Addrs) {
	GinkgoHelper()
	// A veth stands for the cache's dummy link, which not every kernel has.
	link := &netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: "nodelocaldns"}, PeerName: "dns-peer"}
	Do(node.Do(func() error {
		errs := []error{netlink.LinkAdd(link)}
		for _, ip := range ips {
			errs = append(errs, netlink.AddrAdd(link, &netlink.Addr{IPNet: netlink.NewIPNet(ip.AsSlice())}))
		}
		return errors.Join(errs...)
	}))
	DeferCleanup(node.Do, func() error { return netlink.LinkDel(link) })

	rules := fmt.Sprintf("ip daddr {%s} th dport 80 notrack; ip saddr {%[1]s} th sport 80 notrack;", ips)
	Must(node.NFT(fmt.Sprintf(`table ip cache {
		chain incoming { type filter hook prerouting priority raw; %s }
		chain outgoing { type filter hook output priority raw; %[1]s }
	}`, rules)))
	DeferCleanup(func() { Must(node.NFT("delete table ip cache")) })

	server := Must(node.Serve(ips, lab.Port{Protocol: lab.TCP, Number: 80}, lab.Port{Protocol: lab.UDP, Number: 80}))
	DeferCleanup(server.Close)
}

var _ = Describe("A node with a DNS cache", func() {
	It("has its pods' queries for the cluster IP balanced past the cache, and leaves the cache all else", func() {
		kubeDNS, upstream := given("", web1).clusterIPs[:1], given("", web1).clusterIPs[:1]
		own := IPs("203.0.113.53")
		playDNSCache(n3, append(own, kubeDNS...))
		queries := func(ips lab.Addrs) Requests { return Port80(ips, lab.TCP, lab.UDP) }

		// The lab's route from the client to its node is like the one for --node-local-dns-ip.
		l.Await(
			from(client.Host, queries(kubeDNS)).Reaches(web1),
			from(client.Host, queries(own)).AnsweredBy(n3.Name),
			from(n3.Host, queries(kubeDNS)).AnsweredBy(n3.Name),
			from(n3.Host, queries(upstream)).Reaches(web1),
		)
	})
})
