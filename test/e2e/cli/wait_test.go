package cli_test

import (
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	h "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

func waitSpecs() {
	It("waits until a new owner or a deletion is live, and does not wait for a refused one", func() {
		rule := h.Rule("awaited", "vip: 203.0.113.12, selector: ['app:web'], "+h.HTTPPort)
		l.Given(rule, h.Rule("malformed", "vip: nonsense, selector: ['app:web'], "+h.HTTPPort))
		Expect(ovnlb("wait", "slr/awaited")).To(exit(0, "SwitchLBRule/awaited is live on every node"))
		requests := h.Port80(h.IPs("203.0.113.12"))
		h.Verify(h.From(clients[1].Host, requests).Briefly().Reaches(web[2]), h.From(clients[2].Host, requests).Reaches(web[:3]...))
		Expect(ovnlb("wait", "slr/malformed")).To(exit(1, "is not live: it is refused; .*nonsense"))

		h.Do(l.Delete(rule))
		Expect(ovnlb("wait", "slr/awaited")).To(exit(2, "not found; --deleted"))
		Expect(ovnlb("wait", "slr/awaited", "--deleted")).To(exit(0, "is gone on every node"))
		h.Verify(h.From(clients[1].Host, requests).Misses(web...))
	})

	It("names a node whose ovn-controller has stopped, in wait, doctor and a metric", func() {
		const lagging = "ovnlb_lagging_nodes"
		backends := l.GivenPods(h.Replicas("shrinking", lab.PodSpec{}, l.Nodes[0], l.Nodes[0])...)
		requests := h.Port80(l.GivenService("shrinking", "selector: {app: shrinking}, "+h.HTTPPort))
		l.Await(h.From(clients[1].Host, requests).Reaches(backends...))
		stopped := l.Nodes[1].OVNController
		h.Do(stopped.Pause())
		DeferCleanup(stopped.Resume)
		h.Do(backends[1].SetReady(false))
		l.Await(h.From(clients[0].Host, requests).Reaches(backends[0]))
		h.Verify(h.From(clients[1].Host, requests).Reaches(backends...))

		Eventually(ovnlb).WithArguments("doctor").WithPolling(time.Second).Should(exit(1, "error +node-lag: node node-2 has not applied"))
		Eventually(l.Controller.Metric).WithArguments(lagging).Should(BeEquivalentTo(1))
		Eventually(ovnlb).WithArguments("wait", "svc/shrinking", "--timeout=1s").Should(exit(1, "is not live: node node-2 has not applied it.\nFix: .*ovn-controller"))

		h.Do(stopped.Resume())
		Expect(ovnlb("wait", "svc", "shrinking", "-o=json")).To(exit(0, `"live": true`))
		h.Verify(h.From(clients[1].Host, requests).Reaches(backends[0]))
		Eventually(l.Controller.Metric).WithArguments(lagging).Should(BeZero())
	})

	It("asks the nodes to report at no cost of a recompute", func() {
		recomputes := func() string { return h.Must(l.AppCtl(l.Northd, "inc-engine/show-stats", "northd", "recompute")) }
		// The earlier specs' deletions may still cause some.
		Eventually(func(g Gomega) {
			before := recomputes()
			Expect(ovnlb("wait", "svc/shop")).To(exit(0))
			g.Expect(recomputes()).To(Equal(before))
		}).Should(Succeed())
	})
}
