package services_test

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

var _ = Describe("Endpoints that go", func() {
	It("are used while they drain, by each node and the cluster separately, and then connections are refused", func() {
		l.Use()
		pods := l.GivenPods(Replicas("drain", lab.PodSpec{}, n1, n2)...)
		clusterIPs := l.GivenService("cluster", "selector: {app: drain}, "+AllPorts)
		localIPs := l.GivenService("local", "selector: {app: drain}, "+localPolicy+AllPorts)
		l.GivenKubeProxy(localIPs...)
		cluster, local := Port80(clusterIPs), Port80(localIPs)
		l.Await(From(c1, cluster).Reaches(pods...), From(c1, local).Reaches(pods[0]))
		var held []*lab.Conn
		for _, request := range slices.Concat(cluster, local) {
			held = append(held, openTo(c1, request, pods[0]))
		}
		expectHeld := func() {
			GinkgoHelper()
			for _, conn := range held {
				Expect(conn.Ask()).To(HaveField("Server", pods[0].Name))
			}
		}

		By("a node keeps its draining backend, although another has a ready one")
		Do(pods[0].Terminate())
		l.AwaitAddresses(ServiceOwner("cluster"), clusterIPs, pods[1])
		Verify(From(c1, cluster).Reaches(pods[1]), From(c1, local).Reaches(pods[0]))
		expectHeld()

		By("with none ready, the cluster uses those that drain")
		Do(pods[1].Terminate())
		l.Await(From(c1, cluster).Reaches(pods...), From(c2, local).Reaches(pods[1]))

		By("one that stops serving keeps only its open connections")
		Do(pods[0].SetReady(false))
		l.Await(From(c1, cluster).Reaches(pods[1]), From(c1, local).IsDropped())
		expectHeld()

		By("with no endpoint at all, every policy refuses")
		Do(pods[1].SetReady(false))
		everything := AllProtocols(slices.Concat(clusterIPs, localIPs))
		l.Await(From(c1, everything).IsRefused(), From(c3, everything).IsRefused())
		expectHeld()
	})

	InBothModes(func(mode, flag string) {
		It("lose no connection in a rolling update under load", func() {
			l.NeedLocalFirst(mode)
			l.Use(flag, PreferLocal)
			pods := l.GivenPods(Replicas("roll", lab.PodSpec{}, n1, n2)...)
			services := map[string]lab.Addrs{
				"cluster": l.GivenService("cluster", "selector: {app: roll}, "+HTTPPort),
				"local":   l.GivenService("local", "selector: {app: roll}, "+localPolicy+HTTPPort),
			}
			settle := func() {
				GinkgoHelper()
				for name, vips := range services {
					l.AwaitAddresses(ServiceOwner(name), vips, pods...)
				}
			}
			settle()
			traffic := startLoad([]*lab.Host{c1, c3}, Port80(slices.Concat(services["cluster"], services["local"])))
			served := lab.Names(pods...)
			for i, old := range slices.Clone(pods) {
				traffic.awaitRounds()
				// The old pod goes first, so that its node is without a ready backend for a while.
				Do(old.Terminate())
				pods[i] = l.GivenPods(lab.PodSpec{Name: fmt.Sprint("rolled-", i), Node: old.Node, Labels: map[string]string{"app": "roll"}})[0]
				served = append(served, pods[i].Name)
				settle()
				// This is the pod's grace period.
				traffic.awaitRounds()
				Do(old.Delete())
			}
			traffic.awaitRounds()
			sample := traffic.stop()
			AddReportEntry("connections", len(sample), ReportEntryVisibilityFailureOrVerbose)
			Expect(sample.Servers()).To(Equal(served), "%s", sample)
		})

		It("hand a UDP client with a fixed source port to a live backend", func() {
			l.NeedLocalFirst(mode)
			l.Use(flag, PreferLocal)
			const udp = "selector: {app: udp}, ports: [{port: 80, protocol: UDP}]"
			pods := l.GivenPods(Replicas("udp", lab.PodSpec{Unready: true}, n1, n1, n2)...)
			services := map[string]lab.Addrs{"cluster": l.GivenService("cluster", udp), "local": l.GivenService("local", localPolicy+udp)}
			var sockets []*lab.Conn
			for _, request := range Port80(slices.Concat(services["cluster"], services["local"]), lab.UDP) {
				conn := Must(c1.Open(request))
				DeferCleanup(conn.Close)
				sockets = append(sockets, conn)
			}
			// The pods stay up, so only a flush can move a client. The clients are silent meanwhile,
			// because OVN can miss a datagram that is sent as it flushes; see docs/behaviour.md.
			expect := func(field string, want any, ready ...*lab.Pod) {
				GinkgoHelper()
				for _, pod := range ready {
					Do(pod.SetReady(true))
				}
				for _, pod := range pods {
					Do(pod.SetReady(slices.Contains(ready, pod)))
				}
				for name, vips := range services {
					l.AwaitAddresses(ServiceOwner(name), vips, ready...)
				}
				Must(n1.AppCtl("revalidator/wait"))
				for i, conn := range sockets {
					Expect(conn.Ask()).To(HaveField(field, want), "socket %d", i)
				}
			}
			expect("Outcome", lab.Refused)
			expect("Server", pods[0].Name, pods[0])
			// The local Service's VIPs may move to template rows here, which can flush its flows too.
			expect("Server", BeElementOf(pods[0].Name, pods[1].Name), pods...)
			for _, conn := range sockets[:len(services["cluster"])] {
				Expect(conn.Ask()).To(HaveField("Server", pods[0].Name))
			}
			expect("Server", BeElementOf(pods[1].Name, pods[2].Name), pods[1:]...)
			expect("Server", pods[2].Name, pods[2])
			expect("Outcome", lab.Refused)
		})
	})
})

// openTo opens connections until one lands on the pod, and keeps that one for the length of the spec.
func openTo(client *lab.Host, request lab.Request, pod *lab.Pod) (conn *lab.Conn) {
	GinkgoHelper()
	Eventually(func() string {
		if conn != nil {
			Do(conn.Close())
		}
		conn = Must(client.Open(request))
		return conn.Ask().Server
	}).Should(Equal(pod.Name))
	DeferCleanup(conn.Close)
	return conn
}

// load is clients that connect again and again.
type load struct {
	stopped atomic.Bool
	running sync.WaitGroup
	rounds  []atomic.Int64
	samples []lab.Sample
}

func startLoad(clients []*lab.Host, requests Requests) *load {
	traffic := &load{rounds: make([]atomic.Int64, len(clients)), samples: make([]lab.Sample, len(clients))}
	for i, client := range clients {
		traffic.running.Go(func() {
			// The pace keeps the source ports from wrapping round to old conntrack entries.
			ticker := time.NewTicker(10 * time.Millisecond)
			defer ticker.Stop()
			for ; !traffic.stopped.Load(); <-ticker.C {
				for _, request := range requests {
					traffic.samples[i] = append(traffic.samples[i], client.Connect(request))
				}
				traffic.rounds[i].Add(1)
			}
		})
	}
	DeferCleanup(func() { traffic.stop() })
	return traffic
}

// awaitRounds returns when every connection that is open now has ended, and several more have been made.
func (d *load) awaitRounds() {
	GinkgoHelper()
	for i := range d.rounds {
		Eventually(d.rounds[i].Load).Should(BeNumerically(">", d.rounds[i].Load()+5))
	}
}

func (d *load) stop() lab.Sample {
	d.stopped.Store(true)
	d.running.Wait()
	return slices.Concat(d.samples...)
}
