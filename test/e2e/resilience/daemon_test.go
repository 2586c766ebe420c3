package resilience_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/node/ovs"
	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

var _ = Describe("The daemon", Ordered, ContinueOnFailure, func() {
	const foreign = "cookie=0x1000,priority=10000,ip,nw_dst=203.0.113.98,actions=drop"
	var (
		node       *lab.Node
		provider   *lab.Provider
		subnet     *lab.Subnet
		controller *lab.Program
		pod        *lab.Pod
		count      int
	)
	flows := func() ([]string, error) { return node.Flows(provider.Bridge) }
	// Port numbers change with the bridge, so it is packets that show the flows to be right.
	restored := func(g Gomega) { g.Expect(flows()).To(HaveLen(count)) }
	expectSteered := func() {
		GinkgoHelper()
		Eventually(func() string {
			return l.Outside.Connect(lab.To(lab.TCP, subnet.Pool(0).V4(), 80).Within(200 * time.Millisecond)).Server
		}).Should(Equal("shop"))
	}
	shop := func(name string) string {
		return service(name, "type: LoadBalancer, externalTrafficPolicy: Local, selector: {app: shop}, ports: [{port: 80}]")
	}
	wipe := func() { Must(node.OFCtl("del-flows", provider.Bridge, "cookie="+lab.FlowCookie+"/-1")) }
	// dump and replace are the halves of what Kube-OVN's daemon does every 15 s.
	dump := func() string {
		path := filepath.Join(GinkgoT().TempDir(), "flows")
		Expect(os.WriteFile(path, []byte(Must(node.OFCtl("--no-stats", "--no-names", "dump-flows", provider.Bridge))), 0o600)).To(Succeed())
		return path
	}
	replace := func(path string) { Must(node.OFCtl("--bundle", "replace-flows", provider.Bridge, path)) }

	BeforeAll(func() {
		node = l.Nodes[0]
		subnet = Must(l.AddSubnet(lab.SubnetSpec{Name: "underlay", CIDR: "198.51.100.0/24", Provider: "provider", U2O: true, EnableExternalLBAddress: true}))
		DeferCleanup(subnet.Delete)
		provider = l.Provider("provider")
		pod = l.GivenPods(lab.PodSpec{Name: "shop", Node: node, Subnet: "underlay", Labels: map[string]string{"app": "shop"}})[0]
		l.Given(shop("shop"))
		DeferCleanup(Must(subnet.Announce("default", "shop", subnet.Pool(0), node)).Withdraw)
		controller = start(alone)
		DeferCleanup(Must(node.StartDaemon(lab.ProgramOptions{})).Stop)
		expectSteered()
		count = len(Must(flows()))
	})

	It("restores its flows within 2 s of a wipe or an edit, and leaves those of others", func() {
		want := Must(flows())
		same := func(g Gomega) { g.Expect(flows()).To(ConsistOf(want)) }
		Must(node.OFCtl("add-flow", provider.Bridge, foreign))
		within(2*time.Second, "wipe", wipe, same)
		within(2*time.Second, "edit", func() { Must(node.OFCtl("mod-flows", provider.Bridge, "cookie="+lab.FlowCookie+"/-1,actions=normal")) }, same)
		Expect(node.OFCtl("dump-flows", provider.Bridge, "cookie=0x1000/-1")).To(ContainSubstring("203.0.113.98"))
		expectSteered()
	})

	It("looks again once its watch on a bridge is in place, for what changed before that", func() {
		GinkgoT().Setenv("PATH", l.Program("")+":"+os.Getenv("PATH"))
		watch, stop := context.WithCancel(ctx)
		defer stop()
		var looks atomic.Int32
		ended := make(chan struct{})
		go func() {
			defer close(ended)
			monitor := ovs.Monitor{Changed: func(string) { looks.Add(1) }, Missed: func() { looks.Add(1) }}
			ovs.Flows{RunDir: node.RunDir}.Follow(watch, provider.Bridge, monitor)
		}()
		Eventually(looks.Load).ShouldNot(BeZero())

		// A monitor that cannot start asks for a look at each attempt. One that runs is quiet until a flow changes.
		var quiet int32
		Eventually(func(g Gomega) {
			quiet = looks.Load()
			g.Consistently(looks.Load).WithTimeout(time.Second).Should(Equal(quiet))
		}).Should(Succeed())
		Must(node.OFCtl("add-flow", provider.Bridge, "cookie=0x1001,priority=10000,ip,nw_dst=203.0.113.97,actions=drop"))
		DeferCleanup(node.OFCtl, "del-flows", provider.Bridge, "cookie=0x1001/-1")
		Eventually(looks.Load).Should(BeNumerically(">", quiet))
		stop()
		Eventually(ended).Should(BeClosed())
	})

	It("restores them within 2 s of a restart of ovs-vswitchd, and is not ready meanwhile", func() {
		expectPrompt(2*time.Second, "restart", func() time.Duration {
			Expect(node.VSwitchd.Kill()).To(Succeed())
			expectWaiting(node.Daemon, provider.Bridge)
			return timed(func() { Expect(node.VSwitchd.Start()).To(Succeed()) }, restored)
		})
		expectSteered()
		Eventually(node.Daemon.Ready).Should(Succeed())
	})

	It("restores them within 2 s of the bridge being made anew", func() {
		within(2*time.Second, "new bridge", func() { Expect(node.RecreateBridge(provider)).To(Succeed()) }, restored)
		expectSteered()
	})

	It("has nothing to do after Kube-OVN's dump and replace, and undoes one that raced with a change", func() {
		updates := func() int { return strings.Count(node.Daemon.Log(), `"Updated flows" bridge="`+provider.Bridge+`"`) }
		before, without := updates(), dump()
		Expect(before).NotTo(BeZero())
		replace(without)
		Consistently(updates).Should(Equal(before))

		l.Given(shop("second"))
		Expect(l.SetIngress("default", "second", subnet.Pool(1)...)).To(Succeed())
		both := func(g Gomega) { g.Expect(flows()).To(HaveLen(2 * count)) }
		Eventually(both).Should(Succeed())
		with := dump()
		within(2*time.Second, "lost flows", func() { replace(without) }, both)

		Expect(l.Delete(shop("second"))).To(Succeed())
		Eventually(restored).Should(Succeed())
		within(2*time.Second, "revived flows", func() { replace(with) }, restored)
	})

	It("writes the flows of the most source ranges and ports that are allowed", func() {
		wide := service("wide", "externalTrafficPolicy: Local, "+manyRanges(lb.MaxSourceRanges)+", "+manyPorts(lb.MaxSourceRules/lb.MaxSourceRanges))
		ports := list(lb.MaxSourceRules/lb.MaxSourceRanges, func(i int) string { return fmt.Sprintf("{name: p%d, port: 80}", i+1) })
		l.Given(strings.Replace(slice("wide", "wide", "nodeName: "+node.Name, pod.IPs.V4()), `[{name: "", port: 80}]`, ports, 1), wide)
		Expect(l.SetIngress("default", "wide", subnet.Pool(2)...)).To(Succeed())
		size := func() (int, error) {
			_, n, _ := strings.Cut(Must(node.OFCtl("dump-aggregate", provider.Bridge, "cookie="+lab.FlowCookie+"/-1")), "flow_count=")
			return strconv.Atoi(n)
		}
		Eventually(size).WithPolling(250 * time.Millisecond).Should(BeNumerically(">", lb.MaxSourceRules))
		expectSteered()
		Expect(l.Delete(wide)).To(Succeed())
		Eventually(size).WithPolling(250 * time.Millisecond).Should(Equal(count))
	})

	It("leaves them alone while its database or the API server is away, even if it restarts", func() {
		awaitIdle(controller)
		want, rows := Must(flows()), Must(balancing())
		untouched := func(g Gomega) {
			g.Expect(flows()).To(ConsistOf(want))
			g.Expect(balancing()).To(Equal(rows))
		}
		DeferCleanup(node.OVSDB.Start)
		Expect(node.OVSDB.Kill()).To(Succeed())
		expectWaiting(node.Daemon, "ovsdb")
		Expect(node.OVSDB.Start()).To(Succeed())
		Eventually(node.Daemon.Ready).Should(Succeed())
		untouched(Default)

		DeferCleanup(l.EndAPIOutage)
		Expect(l.APIServer.Kill()).To(Succeed())
		programs := []*lab.Program{controller, node.Daemon}
		for _, program := range programs {
			expectWaiting(program, "API server")
		}
		within(2*time.Second, "wipe", wipe, restored)
		Expect(node.Daemon.Restart()).To(Succeed())
		expectWaiting(node.Daemon, "API server")
		Consistently(untouched).Should(Succeed())
		expectSteered()

		Expect(l.APIServer.Start()).To(Succeed())
		for _, program := range programs {
			Expect(program.WaitReady()).To(Succeed())
		}
		untouched(Default)
	})
})
