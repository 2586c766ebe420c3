package resilience_test

import (
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

func expectLeader(controller *lab.Program) {
	GinkgoHelper()
	Must(lab.AwaitLeader(30*time.Second, controller))
}

func lease() coordinationv1.LeaseSpec {
	GinkgoHelper()
	return Must(l.Kube.CoordinationV1().Leases("kube-system").Get(ctx, "ovnlb-controller", metav1.GetOptions{})).Spec
}

// handOver returns the time from a leader's clean stop until its standby has written a change.
func handOver() time.Duration {
	first := start()
	expectLeader(first)
	var lists atomic.Int32
	nb := newRelay()
	second := start(nb.flags, relayAPI(func(_ http.ResponseWriter, r *http.Request) bool {
		if r.URL.Query().Has("limit") {
			lists.Add(1)
		}
		return false
	}))
	l.Given(webService("handed", 80))
	expectWeb("handed", 80)
	Expect(nb.written()).To(BeEmpty())
	listed, want := lists.Load(), webEntry("handed", 81)
	Expect(listed).NotTo(BeZero())

	took := timed(func() {
		Expect(first.Stop()).To(Succeed())
		l.Given(webService("handed", 81))
	}, func(g Gomega) { g.Expect(entries("handed")).To(ConsistOf(want)) })
	Expect(lists.Load()).To(Equal(listed))
	Expect(second.Stop()).To(Succeed())
	return took
}

var _ = Describe("A standby", func() {
	It("writes nothing, and takes over from warm caches within 2 s of a clean stop", func() {
		expectPrompt(2*time.Second, "handover", handOver)
	})

	It("fences a paused leader, whose transaction arrives late and which then wakes up", func() {
		nb := newRelay()
		first := start(nb.flags, shortLease)
		l.Given(webService("fenced", 80))
		expectWeb("fenced", 80)
		second := start(shortLease)

		late := newGate()
		var refused atomic.Bool
		nb.onRequest(func(m message) bool {
			if m.has(`"transact"`, ":81") {
				late.wait()
			}
			return true
		})
		nb.onReply(func(m message) bool {
			refused.CompareAndSwap(false, m.has(`"error":"timed out"`))
			return true
		})
		l.Given(webService("fenced", 81))
		late.expectArrival()
		Expect(first.Pause()).To(Succeed())
		l.Given(webService("fenced", 82))
		expectWeb("fenced", 82)

		// With the successor paused, nothing would repair a stale write.
		Expect(second.Pause()).To(Succeed())
		late.open()
		Eventually(refused.Load).Should(BeTrue())
		Expect(entries("fenced")).To(ConsistOf(webEntry("fenced", 82)))
		Expect(second.Resume()).To(Succeed())

		sent, term := len(nb.written()), lease()
		Expect(first.Resume()).To(Succeed())
		Eventually(first.Log).Should(ContainSubstring("No longer leading"))
		Expect(nb.written()).To(HaveLen(sent))
		Expect(lease().LeaseTransitions).To(Equal(term.LeaseTransitions))
		Expect(first.WaitReady()).To(Succeed())
	})

	It("keeps the Lease when the old leader, which could not renew it, comes to release it", func() {
		var cutOff, releasing atomic.Bool
		taken := newGate()
		var first atomic.Pointer[lab.Program]
		first.Store(start(shortLease, relayAPI(func(w http.ResponseWriter, r *http.Request) bool {
			if !cutOff.Load() || !strings.Contains(r.URL.Path, "/leases") {
				return false
			}
			if !strings.Contains(first.Load().Log(), "Failed to renew lease") {
				w.WriteHeader(http.StatusBadGateway)
				return true
			}
			// Pausing it keeps its request from timing out.
			if !releasing.Swap(true) && first.Load().Pause() == nil {
				taken.wait()
			}
			return false
		}), []string{"--leader-elect-lease-duration=5s", "--leader-elect-renew-deadline=4s"}))
		expectLeader(first.Load())
		second := start(shortLease)
		cutOff.Store(true)
		taken.expectArrival()
		expectLeader(second)
		term := lease()
		taken.open()
		Expect(first.Load().Resume()).To(Succeed())

		Eventually(first.Load().Log).Should(ContainSubstring("No longer leading"))
		Consistently(lease).Should(And(HaveField("HolderIdentity", term.HolderIdentity), HaveField("LeaseTransitions", term.LeaseTransitions)))
	})

	It("takes over from a leader that alone is cut off from the database", func() {
		nb := newRelay()
		first := start(nb.flags, shortLease, impatient)
		expectLeader(first)
		start(shortLease)
		nb.onRequest(func(message) bool { return false })
		l.Given(webService("cut-off", 80))
		expectWeb("cut-off", 80)
		expectWaiting(first, "northbound")
	})
})

var _ = Describe("A leader that loses the Lease and wins it again", func() {
	It("catches up with what changed in between, and keeps a rule's health checks", func() {
		var cutOff atomic.Bool
		controller := start(shortLease, relayAPI(func(w http.ResponseWriter, r *http.Request) bool {
			refused := cutOff.Load() && strings.Contains(r.URL.Path, "/leases")
			if refused {
				w.WriteHeader(http.StatusBadGateway)
			}
			return refused
		}))
		l.Given(webService("doomed", 80), webService("damaged", 80), webRule("checked", "203.0.113.20"))
		expectWeb("doomed", 80)
		expectWeb("damaged", 80)
		expectChecks("checked")
		generations := func() (string, error) {
			return l.Kubectl("get", "nodechecks", "-o=jsonpath={.items[*].metadata.generation}")
		}
		written := Must(generations())

		cutOff.Store(true)
		Eventually(controller.Log).Should(ContainSubstring("No longer leading"))
		nbctl("destroy Load_Balancer %s", Must(l.Rows(ServiceOwner("damaged")))[0].UUID)
		Do(l.Delete(webService("doomed", 80)))
		l.Given(webService("between", 80))
		Consistently(entries).WithArguments("between").Should(BeEmpty())

		cutOff.Store(false)
		expectLeader(controller)
		l.Given(webService("after", 80))
		expectWeb("after", 80)
		Consistently(generations).Should(Equal(written))
		expectWeb("between", 80)
		expectWeb("damaged", 80)
		l.AwaitNoRows(ServiceOwner("doomed"))
	})
})
