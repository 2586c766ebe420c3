package proxy_test

import (
	"fmt"
	"net"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/examples"
	"github.com/ovnlb/ovnlb/test/lab"
)

const (
	nodePort      = "type: NodePort"
	localNodePort = "type: NodePort, externalTrafficPolicy: Local"
	balancer      = "type: LoadBalancer"
	localBalancer = "type: LoadBalancer, externalTrafficPolicy: Local"
)

func everyKindOfBackend() []*lab.Pod { return []*lab.Pod{web1, onLAN, onHost, offCluster} }

var _ = Describe("A host", func() {
	It("reaches overlay, underlay, host-network and off-cluster backends by a cluster IP", Label("kernel"), func() {
		var checks []Check
		for _, pod := range everyKindOfBackend() {
			requests := everyWay(given("", pod).clusterIPs)
			checks = append(checks, from(n1.Host, requests).Reaches(pod), from(n2.Host, requests).Reaches(pod))
		}
		l.Await(checks...)
	})

	It("reaches ingress IPs, external IPs and the default VPC's rules", func() {
		ingress, external, vips := IPs("203.0.113.1", "2001:db8:113::1"), IPs("203.0.113.2", "2001:db8:113::2"), IPs("203.0.113.3", "2001:db8:113::3")
		s := given(fmt.Sprintf("%s, externalIPs: [%s, %q]", localBalancer, external.V4(), external.V6()), web1, web2)
		Do(l.SetIngress("default", s.name, ingress...))
		l.Given(Rule("web", fmt.Sprintf(`vip: %q, selector: ["app:web"], %s`, vips, HTTPPort)))
		// Its own connections get any backend, even under Local.
		l.Await(From(n3.Host, everyWay(ingress)).Reaches(web1, web2), From(n1.Host, everyWay(external)).Reaches(web1, web2), From(n3.Host, Port80(vips)).Reaches(web1, web2))
	})

	It("reaches no stranger by the address of another VPC's backend", func() {
		theirs := given(nodePort, tenant)
		ours := given(nodePort, web1)
		l.Await(from(n2.Host, everyWay(ours.clusterIPs)).Reaches(web1),
			from(n2.Host, everyWay(theirs.clusterIPs)).Misses(web1, tenant), from(l.Outside, theirs.at(lan.NodeIPs(n1))).Misses(web1, tenant))
	})

	It("reaches the API server while its switch is dead, and while it has no controller", func() {
		l.StopController()
		Do(n2.VSwitchd.Pause())
		DeferCleanup(n2.VSwitchd.Resume)
		restart(n2)
		vip := Must(l.ClusterIPs("default", "kubernetes")).V4()
		// The API server says so when it is asked without TLS.
		Expect(n2.Get("http://" + net.JoinHostPort(vip.String(), "443"))).To(HaveField("Body", ContainSubstring("HTTPS server")))
	})
})

var _ = Describe("A node port", func() {
	It("under Cluster takes outside hosts, pods and other nodes to every kind of backend", func() {
		for _, pod := range everyKindOfBackend() {
			var checks []Check
			s := given(nodePort, pod)
			for _, node := range []*lab.Node{n1, n2} {
				checks = append(checks, from(l.Outside, s.at(lan.NodeIPs(node))).Reaches(pod),
					from(client.Host, s.at(node.IPs)).Reaches(pod), from(n3.Host, s.at(node.IPs)).Reaches(pod))
			}
			l.Await(append(checks, from(web1.Host, s.at(n1.IPs)).Reaches(pod))...)
		}
	})

	It("under Local keeps the address of an outside host or of another node, and uses only the node's backends", Label("kernel"), func() {
		overlay, hosted := given(localNodePort, web1, web2), given(localNodePort, onHost)
		l.Await(
			From(l.Outside, overlay.at(lan.NodeIPs(n2))).Reaches(web2).SeenAs(lan.Outside),
			From(n3.Host, overlay.at(n2.IPs)).Reaches(web2).SeenAs(n3.IPs),
			From(n1.Host, overlay.at(n2.IPs)).Reaches(web2).SeenAs(n1.IPs),
			from(l.Outside, hosted.at(lan.NodeIPs(n1))).Reaches(onHost).SeenAs(lan.Outside),
			from(n3.Host, hosted.at(n1.IPs)).Reaches(onHost).SeenAs(n3.IPs),
			from(l.Outside, overlay.at(lan.NodeIPs(n3))).IsDropped(),
			from(n1.Host, overlay.at(n3.IPs)).IsDropped(),
			From(n3.Host, overlay.at(n3.IPs)).Reaches(web1, web2).SeenAs(n3.IPs))
	})

	It("under Local takes the node's own pods to any backend, and other nodes' pods only to its own", func() {
		s := given(localNodePort, web1, web2)
		l.Await(From(client.Host, s.at(n3.IPs)).Reaches(web1, web2),
			From(client.Host, s.at(n2.IPs)).Reaches(web2),
			from(twin.Host, s.at(n3.IPs)).IsDropped())
		newcomer := Must(l.AddPods(lab.PodSpec{Name: "newcomer", Node: n3}))[0]
		l.Await(From(newcomer.Host, s.at(n3.IPs)).Reaches(web1, web2))
	})

	It("under Local hides the client where the answer would pass the node by", Label("kernel"), func() {
		underlay, gatewayed, overlay := given(localNodePort, onLAN), given(localNodePort, central), given(localNodePort, web1)
		l.Await(
			from(l.Outside, underlay.at(lan.NodeIPs(n1))).Reaches(onLAN).SeenAs(lan.NodeIPs(n1)),
			from(l.Outside, gatewayed.at(lan.NodeIPs(n1))).Reaches(central).SeenAs(n1.JoinIPs),
			from(n3.Host, underlay.at(lan.NodeIPs(n1))).Reaches(onLAN),
			from(n3.Host, gatewayed.at(n1.IPs)).Reaches(central),
			from(n3.Host, overlay.at(n1.JoinIPs)).Reaches(web1))
	})

	It("hides no UDP client behind a tunnel's port", func() {
		requests := given(nodePort, web2).at(n3.IPs)
		l.Await(from(client.Host, requests).Reaches(web2))
		for _, request := range requests {
			if request.FromPort = genevePort; request.Protocol == lab.UDP {
				Verify(from(client.Host, Requests{request}).Reaches(web2))
			}
		}
	})

	It("answers on the chosen addresses only, and never on the loopback", func() {
		s := given(nodePort, web1)
		tcp := func(ips lab.Addrs) Requests { return Port80(ips).OnPort(s.at(ips)[0].To.Port()) }
		l.Await(from(l.Outside, tcp(lan.NodeIPs(n2))).Reaches(web1), from(n2.Host, tcp(IPs("127.0.0.1", "::1"))).IsRefused())
		restart(n2, "--nodeport-addresses=primary")
		Verify(from(l.Outside, tcp(lan.NodeIPs(n2))).IsRefused(), from(n3.Host, tcp(n2.IPs)).Reaches(web1))
		restart(n2, "--nodeport-addresses="+lan.CIDR)
		Verify(from(l.Outside, tcp(lan.NodeIPs(n2))).Reaches(web1), from(n3.Host, tcp(n2.IPs)).IsRefused())
	})

	It("carries large transfers", Label("kernel"), func() {
		s := given(nodePort, web1)
		l.Await(from(l.Outside, s.at(lan.NodeIPs(n2))).Reaches(web1))
		for _, request := range Port80(lan.NodeIPs(n2)).OnPort(s.at(n2.IPs)[0].To.Port()) {
			conn := Must(l.Outside.Open(request))
			Expect(conn.Download()).To(BeEquivalentTo(lab.DownloadSize))
			Do(conn.Close())
		}
	})
})

var _ = Describe("An address that OVN leaves to the host", func() {
	It("is served under both policies, to outside hosts and to pods", func() {
		anywhere, local, underlay := given(balancer, web1, onLAN).announce(n2), given(localBalancer, web1, web2).announce(n2), given(localBalancer, onLAN).announce(n1)
		l.Await(
			From(l.Outside, everyWay(anywhere)).Reaches(web1, onLAN),
			From(l.Outside, everyWay(local)).Reaches(web2).SeenAs(lan.Outside),
			from(l.Outside, everyWay(underlay)).Reaches(onLAN),
			From(client.Host, everyWay(local)).Reaches(web1, web2))
	})

	It("admits only its source ranges, which do not restrict its node ports", Label("kernel"), func() {
		stranger := Must(lan.AddOutsideAddress())
		s := given(fmt.Sprintf(`%s, loadBalancerSourceRanges: ["%s/32", "%s/128", 10.99.0.0/16]`, balancer, lan.Outside.V4(), lan.Outside.V6()), web1)
		requests := everyWay(s.announce(n2))
		l.Await(
			from(l.Outside, requests.As(lan.Outside)).Reaches(web1),
			from(l.Outside, s.at(lan.NodeIPs(n2)).As(stranger)).Reaches(web1),
			from(l.Outside, requests.As(stranger)).IsDropped(),
			from(client.Host, requests).IsDropped(),
			from(n1.Host, requests).Misses(web1))
	})

	It("may be the node's own, or a free one of an underlay, but not a pod's", func() {
		free := lan.Pool(15)
		s := given(fmt.Sprintf("externalIPs: [%s, %s, %s]", n2.IPs.V4(), free.V4(), twin.IPs.V4()), web1)
		Do(lan.RouteFromOutside(free[:1], n2))
		l.Await(from(n3.Host, Port80(s.clusterIPs)).Reaches(web1), from(n3.Host, Port80(n2.IPs[:1])).Reaches(web1), from(l.Outside, Port80(free[:1])).Reaches(web1))
		Verify(from(n3.Host, Port80(twin.IPs)).Reaches(twin))
	})
})

var _ = Describe("The example", func() {
	It("does what it says", func() { Do(examples.PlayWithoutKubeProxy(l.Lab)) })
})
