package cli_test

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	. "github.com/onsi/gomega/gstruct"
	corev1 "k8s.io/api/core/v1"

	"github.com/ovnlb/ovnlb/pkg/cli/top"
	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/node/ovs"
	"github.com/ovnlb/ovnlb/pkg/node/traffic"
	h "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

// topSums adds up what a running top prints.
type topSums struct {
	mu      sync.Mutex
	reports int
	// counts holds connections by VIP and by backend, and local the latest share of each VIP that had any.
	counts, local map[string]float64
}

// startTop returns once top has printed its first interval.
func startTop(args ...string) *topSums {
	GinkgoHelper()
	ctx, stop := context.WithCancel(context.Background())
	cmd := exec.CommandContext(ctx, h.Must(lab.Binary("kubectl-ovnlb")), append([]string{"top", "--interval=300ms", "-o=json"}, args...)...)
	cmd.Env, cmd.Stderr = l.Env(), GinkgoWriter
	decoder := json.NewDecoder(h.Must(cmd.StdoutPipe()))
	DeferCleanup(func() {
		stop()
		_ = cmd.Wait() // It was killed.
	})
	h.Do(cmd.Start())
	sums := &topSums{counts: map[string]float64{}, local: map[string]float64{}}
	go func() {
		for report := (top.Report{}); decoder.Decode(&report) == nil; report = (top.Report{}) {
			sums.add(report)
		}
	}()
	sums.awaitReports(1)
	return sums
}

// awaitReports waits for so many more intervals.
func (s *topSums) awaitReports(more int) {
	GinkgoHelper()
	reports := func() int {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.reports
	}
	Eventually(reports).Should(BeNumerically(">=", reports()+more))
}

func (s *topSums) add(report top.Report) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.reports++
	for _, vip := range report.VIPs {
		s.counts[vip.Address] += float64(vip.Connections)
		if vip.Local != nil {
			s.local[vip.Address] = *vip.Local
		}
	}
	for _, backend := range report.Backends {
		s.counts[backend.Address] += float64(backend.Connections)
	}
}

func (s *topSums) read() (counts, local map[string]float64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.counts), maps.Clone(s.local)
}

func withinOnePercent(want map[string]float64) OmegaMatcher {
	keys := Keys{}
	for key, count := range want {
		keys[key] = BeNumerically("~", count, count/100)
	}
	return MatchKeys(IgnoreExtras, keys)
}

const (
	localSeries  = `ovnlb_daemon_connections_total{backend="local"}`
	remoteSeries = `ovnlb_daemon_connections_total{backend="remote"}`
)

func ownerSeries(service string) string {
	return fmt.Sprintf(`ovnlb_daemon_owner_connections_total{owner=%q}`, h.ServiceOwner(service))
}

func topSpecs() {
	It("counts every connection by VIP, by backend and by place, across changes of backends", func() {
		node, client := l.Nodes[0], clients[0]
		specs := h.Replicas("counted", lab.PodSpec{}, node, l.Nodes[1], l.Nodes[2])
		specs[2].Unready = true
		backends := l.GivenPods(specs...)
		const selector, affinity = "selector: {app: counted}, ", "sessionAffinity: ClientIP, "
		// These have Open vSwitch's two ways to choose a bucket, and the flows of pinned clients.
		services := map[string]lab.Addrs{
			"spread": l.GivenService("spread", selector+"ports: [{name: http, port: 80}, {name: udp, port: 80, protocol: UDP}]"),
			"hashed": l.GivenService("hashed", selector+affinity+h.HTTPPort),
			"pinned": l.GivenService("pinned", selector+affinity+h.HTTPPort),
		}
		h.Must(l.Kubectl("annotate", "service/hashed", apis.AnnotationHashAffinity+"=true"))
		Eventually(l.Rows).WithArguments(h.ServiceOwner("hashed")).Should(ContainElement(HaveField("SelectionFields", Not(BeEmpty()))))

		_, page, err := node.Daemon.Get("/metrics")
		Expect(page, err).To(ContainSubstring(localSeries))
		Expect(page).NotTo(Or(ContainSubstring("default"), ContainSubstring("192.0.2."), ContainSubstring("10.16.")), "no tenant is named unless asked for")
		DeferCleanup(func() { h.Do(h.Must(node.StartDaemon(lab.ProgramOptions{})).WaitReady()) })
		daemon := h.Must(node.StartDaemon(lab.ProgramOptions{Args: []string{"--owner-metrics=" + h.ServiceOwner("pinned")}}))
		Eventually(daemon.Metric).WithArguments(ownerSeries("pinned")).Should(BeZero())
		sums := startTop("--node", node.Name)
		counted := func() map[string]float64 {
			counts, _ := sums.read()
			for _, series := range []string{localSeries, remoteSeries, ownerSeries("pinned")} {
				counts[series] = h.Must(daemon.Metric(series))
			}
			return counts
		}

		made := map[string]float64{}
		connect := func(name string, connections int, protocols ...corev1.Protocol) {
			GinkgoHelper()
			for _, request := range h.Port80(services[name], protocols...) {
				for _, result := range client.Sample(request, connections) {
					Expect(result.Outcome).To(Equal(lab.Answered))
					backend := backends[slices.Index(lab.Names(backends...), result.Server)]
					ip := backend.IPs[slices.Index(services[name], request.To.Addr())]
					made[fmt.Sprintf("%s/%s", request.To, request.Protocol)]++
					made[netip.AddrPortFrom(ip, 80).String()]++
					made[map[bool]string{true: localSeries, false: remoteSeries}[backend.Node == node]]++
					if name == "pinned" {
						made[ownerSeries(name)]++
					}
				}
			}
		}
		// Open vSwitch forgets what its cache has counted on a path that changes, as at a change of backends or a
		// new pin. No reader can make up for that, so the connections here are made between such moments.
		round := func(connections int, ready ...*lab.Pod) {
			GinkgoHelper()
			for name, ips := range services {
				l.AwaitAddresses(h.ServiceOwner(name), ips, ready...)
			}
			h.Must(node.AppCtl("revalidator/purge"))
			connect("pinned", 1)
			h.Must(node.AppCtl("revalidator/purge"))
			connect("pinned", connections)
			connect("hashed", connections)
			connect("spread", connections, lab.TCP, lab.UDP)
			Eventually(counted).Should(withinOnePercent(made))
		}
		// Each round is smaller than the last: a flow's counter is known to have restarted only if it is found lower.
		round(60, backends[:2]...)
		h.Do(backends[2].SetReady(true))
		round(30, backends...)
		h.Do(backends[1].SetReady(false))
		round(15, backends[0], backends[2])
		Expect(counted()).To(withinOnePercent(made), "nothing is counted twice")
	})

	It("counts traffic that never stops to within 1%, with a change of backends each minute", Label("long"), func() {
		backends := l.GivenPods(h.Replicas("steady", lab.PodSpec{}, l.Nodes[0], l.Nodes[1], l.Nodes[2])...)
		ips := l.GivenService("steady", "selector: {app: steady}, "+h.HTTPPort)
		l.AwaitAddresses(h.ServiceOwner("steady"), ips, backends...)
		h.Do(l.Sync())
		request, sums := lab.To(lab.TCP, ips.V4(), 80), startTop("--node", l.Nodes[0].Name)
		daemon := l.Nodes[0].Daemon
		total := func() float64 { return h.Must(daemon.Metric(localSeries)) + h.Must(daemon.Metric(remoteSeries)) }
		before := total()

		traffic := l.NewTraffic()
		traffic.AddNew(clients[0].Host, request, backends...)
		goOn := func() {
			const connectionsInAMinute = 1200
			Eventually(traffic.Total, 5*time.Minute).Should(BeNumerically(">=", traffic.Total()+connectionsInAMinute))
		}
		for _, ready := range []bool{false, true} {
			goOn()
			h.Do(backends[2].SetReady(ready))
		}
		goOn()
		traffic.Stop()

		h.Must(l.Nodes[0].AppCtl("revalidator/purge"))
		sums.awaitReports(3)
		counts, _ := sums.read()
		made, shown, exported := float64(traffic.Total()), counts[request.To.String()+"/TCP"], total()-before
		AddReportEntry("connections", fmt.Sprintf("%.0f made, %.0f shown by top, %.0f in the metrics", made, shown, exported))
		Expect([]float64{shown, exported}).To(HaveEach(BeNumerically("~", made, made/100)))
	})

	It("shows the share that stayed on the client's node, and the connections still open to a draining backend", func() {
		backends := l.GivenPods(h.Replicas("leaving", lab.PodSpec{}, l.Nodes[0], l.Nodes[1])...)
		ips := l.GivenService("leaving", "selector: {app: leaving}, internalTrafficPolicy: Local, "+h.HTTPPort)
		l.AwaitAddresses(h.ServiceOwner("leaving"), ips, backends...)
		request, near := lab.To(lab.TCP, ips.V4(), 80), lab.To(lab.TCP, netip.MustParseAddr("203.0.113.10"), 80)
		sums := startTop()
		Expect(clients[0].Sample(request, 10).Servers()).To(Equal(lab.Names(backends[0])))
		// The rule prefers local backends, and the third node has none that is ready.
		clients[2].Sample(near, 10)
		Eventually(func() map[string]float64 { _, local := sums.read(); return local }).
			Should(Equal(map[string]float64{request.To.String() + "/TCP": 1, near.To.String() + "/TCP": 0}))

		for range 3 {
			conn := h.Must(clients[1].Open(request))
			DeferCleanup(conn.Close)
			Expect(conn.Ask().Server).To(Equal(backends[1].Name))
		}
		clients[1].Sample(request, 5)
		h.Do(backends[1].Terminate())
		Eventually(ovnlb).WithArguments("top", "svc/leaving", "--count=1", "--interval=10ms").Should(exit(0, "clients on 3 nodes",
			fmt.Sprintf(`%s/TCP +svc/leaving +\S+ +\S+\n`, request.To),
			fmt.Sprintf(`%s:80 +svc/leaving +\S+ +\S+ +node-2 +draining +3\n`, backends[1].IPs.V4())))
		Expect(ovnlb("top", "svc/absent")).To(exit(2, "Service/default/absent not found"))
	})

	It("reads groups that are larger than an OpenFlow message, and those that follow them", func() {
		const bridge, bucketsAtOnce = "br-groups", 500
		node := l.Nodes[2]
		h.Must(node.VSCtl("add-br", bridge, "--", "set", "Bridge", bridge, "datapath_type="+h.Must(node.VSCtl("get", "Bridge", "br-int", "datapath_type"))))
		DeferCleanup(node.VSCtl, "del-br", bridge)
		want := map[uint32][]netip.AddrPort{}
		for group, size := range map[uint32]int{1: 2, 2: 4200, 3: 1000, 4: 2} {
			h.Must(node.OFCtl("-O", "OpenFlow15", "add-group", bridge, fmt.Sprintf("group_id=%d,type=select", group)))
			var buckets []string
			for i := range size {
				backend := netip.AddrPortFrom(netip.MustParseAddr("2001:db8::1"), uint16(1+i))
				want[group] = append(want[group], backend)
				buckets = append(buckets, fmt.Sprintf("bucket=bucket_id=%d,actions=ct(nat(dst=%s),commit)", i, backend))
			}
			for some := range slices.Chunk(buckets, bucketsAtOnce) {
				h.Must(node.OFCtl("-O", "OpenFlow15", "insert-buckets", bridge, fmt.Sprintf("group_id=%d,command_bucket_id=last,%s", group, strings.Join(some, ","))))
			}
		}
		flows, sizes := ovs.Flows{RunDir: node.RunDir}, map[uint32]int{}
		h.Do(flows.EachGroupStats(context.Background(), bridge, nil, func(stats traffic.GroupStats) { sizes[stats.ID] = len(stats.Packets) }))
		Expect(sizes).To(Equal(map[uint32]int{1: 2, 2: 4200, 3: 1000, 4: 2}))
		Expect(flows.GroupBackends(context.Background(), bridge, []uint32{1, 2, 3, 4, 5})).To(Equal(want))
	})
}
