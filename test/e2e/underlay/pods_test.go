package underlay_test

import (
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

const marker = "ovnlb.io/announcing-node-marker"

// awaitMarker waits until the nodes forward by rows that reserve the Subnet's switch for exactly these nodes.
func awaitMarker(service string, nodes ...*lab.Node) {
	GinkgoHelper()
	want := []string{}
	for _, node := range nodes {
		want = append(want, node.Port())
	}
	Eventually(func() []string { return markedPorts(Must(l.Rows(ServiceOwner(service)))) }).Should(ConsistOf(want))
	Do(l.Sync())
}

// markedPorts reads Kube-OVN's marker or, where northd does not know that, the keys of the row that is on the Subnet's switch alone.
func markedPorts(rows []lab.Row) []string {
	var ports []string
	for _, row := range rows {
		for key, port := range row.ExternalIDs {
			if strings.HasPrefix(key, "kube-ovn.io/local-external-vip/") {
				ports = append(ports, port)
			}
		}
		for key := range row.VIPs {
			_, node, keyed := strings.Cut(key, "^ovnlb.n.")
			if keyed && strings.Contains(row.Name, "@") {
				ports = append(ports, "node-"+strings.ReplaceAll(node, "_", "-"))
			}
		}
	}
	slices.Sort(ports)
	return slices.Compact(ports)
}

// localFirst expects of clients on n1, n2 and n3 that each uses its node's backend, or any.
func (n *network) localFirst(clients []*lab.Pod, requests Requests) []Check {
	return []Check{
		From(clients[0].Host, requests).Reaches(n.pods[0]).SeenAs(clients[0].IPs),
		From(clients[1].Host, requests).Reaches(n.pods[1]).SeenAs(clients[1].IPs),
		From(clients[2].Host, requests).Reaches(n.pods...).SeenAs(clients[2].IPs),
	}
}

var _ = Describe("Pods that call a MetalLB address", func() {
	InBothModes(func(mode, _ string) {
		BeforeEach(func() { steerIn(mode) })

		It("are answered on the overlay, from every node", func() {
			l.Await(slices.Concat(
				u2o.localFirst(overlay, Port80(u2o.expose(n1, "").IPs)), gateway.localFirst(overlay, Port80(gateway.expose(n1, "").IPs)))...)
		})

		It("are answered in the address's own Subnet, from every node and from the backends, whoever announces", func() {
			var checks []Check
			var announcements []*lab.Announcement
			for _, n := range []*network{plain, u2o, gateway} {
				a := n.expose(n1, "")
				requests := Port80(a.IPs, lab.TCP, lab.UDP)
				clients := l.GivenPods(Replicas(n.Name+"-neighbour", lab.PodSpec{Subnet: n.Name}, n1, n2, n3)...)
				announcements, checks = append(announcements, a), append(checks, n.localFirst(clients, requests)...)
				checks = append(checks, From(n.pods[0].Host, requests).Briefly().Reaches(n.pods[0]), From(n.pods[1].Host, requests).Briefly().Reaches(n.pods[1]))
			}
			l.Await(checks...)
			for _, a := range announcements {
				Do(a.MoveTo(n2))
			}
			Verify(checks...)
		})
	})

	for _, kind := range []string{"U2O", "a logical gateway"} {
		It("are answered under "+kind+" by the announcing node, given the marker, which leaves overlay pods as they were", func() {
			steer()
			n := u2o
			if kind != "U2O" {
				n = gateway
			}
			n.annotate(marker, "true")
			a := n.expose(n1, "")
			clients := slices.Concat(l.GivenPods(Replicas("neighbour", lab.PodSpec{Subnet: n.Name}, n1, n2, n3)...), n.pods)
			for i, node := range []*lab.Node{n1, n2} {
				Do(a.MoveTo(node))
				awaitMarker(n.Name, node)
				checks := append(n.localFirst(overlay, Port80(a.IPs)), n.serves(a, n.pods[i]))
				for _, client := range clients {
					checks = append(checks, From(client.Host, Port80(a.IPs)).Reaches(n.pods[i]))
				}
				l.Await(checks...)
			}
		})
	}
})

var _ = Describe("The announcing-node marker", func() {
	BeforeEach(needPlayedMetalLB)

	It("is written only for an opted-in Subnet and exactly one status", func() {
		l.Use()
		a := tagged.expose(n1, "")
		l.AwaitAddresses(ServiceOwner(tagged.Name), slices.Concat(a.IPs, Must(l.ClusterIPs("default", tagged.Name))), tagged.pods...)
		awaitMarker(tagged.Name)
		tagged.annotate(marker, "true")
		// No node would balance for a marker that names one without a backend.
		for _, statuses := range [][]*lab.Node{{}, {n1, n2}, {n3}} {
			Do(a.SetStatuses(n2))
			awaitMarker(tagged.Name, n2)
			Do(a.SetStatuses(statuses...))
			awaitMarker(tagged.Name)
		}
	})

	It("is done without while MetalLB's CRD is missing", func() {
		tagged.annotate(marker, "true")
		a := tagged.expose(n1, "")
		l.Use()
		awaitMarker(tagged.Name, n1)
		// A new IPv6 address is written after the IPv4 one, when the pacer allows.
		Eventually(l.Addresses).WithArguments(ServiceOwner(tagged.Name)).Should(ContainElements(a.IPs))
		l.StopController()
		Do(a.SetStatuses())
		Must(l.Kubectl("delete", "crd", lab.ServiceL2Statuses.GroupResource().String()))
		DeferCleanup(func() {
			Do(l.InstallCRDs("ServiceL2Status"))
			l.StopController()
		})
		l.Use()
		awaitMarker(tagged.Name)
		Expect(l.Addresses(ServiceOwner(tagged.Name))).To(ContainElements(a.IPs))
	})

	It("is not needed for a move, whatever the statuses say", func() {
		steer()
		a := tagged.expose(n1, "")
		l.Await(tagged.serves(a, tagged.pods[0]))
		tagged.awaitGuards(a)
		a.NoStatus = true
		for _, statuses := range [][]*lab.Node{{}, {n1, n2}, {n1}} {
			Do(a.MoveTo(n1))
			// These replies come after the node's last gratuitous packet, which would otherwise race the next node's.
			Verify(tagged.serves(a, tagged.pods[0]))
			Do(a.SetStatuses(statuses...))
			Do(a.MoveTo(n2))
			Verify(tagged.serves(a, tagged.pods[1]))
		}
	})

	It("cuts off outside clients for as long as it is stale", func() {
		steer()
		tagged.annotate(marker, "true")
		a := tagged.expose(n1, "")
		awaitMarker(tagged.Name, n1)
		l.Await(tagged.serves(a, tagged.pods[0]))
		a.NoStatus = true
		Do(a.MoveTo(n2))
		// Until it hears of the move, OVN's router may still pass a connection on to the old node.
		l.Await(From(l.Outside, Port80(a.IPs)).Misses(tagged.pods...))
		Do(a.SetStatuses(n1, n2))
		l.Await(tagged.serves(a, tagged.pods[1]))
	})

	It("works with --locality=template too", func() {
		steerIn(Template)
		tagged.annotate(marker, "true")
		a := tagged.expose(n1, "")
		awaitMarker(tagged.Name, n1)
		clients := l.GivenPods(Replicas("neighbour", lab.PodSpec{Subnet: tagged.Name}, n1, n2)...)
		l.Await(tagged.serves(a, tagged.pods[0]),
			From(clients[0].Host, Port80(a.IPs)).Reaches(tagged.pods[0]), From(clients[1].Host, Port80(a.IPs)).Reaches(tagged.pods[0]))
	})
})
