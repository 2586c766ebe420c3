package resilience_test

import (
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

// pastTakeover is longer than a standby needs to replace a dead leader.
const pastTakeover = 4 * time.Second

// startListener starts a standby, and waits until it has heard the leader's heartbeat.
func startListener() {
	GinkgoHelper()
	nb := newRelay()
	var heard atomic.Bool
	nb.onReply(func(m message) bool {
		heard.CompareAndSwap(false, m.has(`"stolen"`))
		return true
	})
	start(nb.flags)
	Eventually(heard.Load).Should(BeTrue())
}

// slowLease returns the flag that delays each request for the Lease while slow is set, by more than a takeover takes.
func slowLease(slow *atomic.Bool, delayed *atomic.Int32) []string {
	GinkgoHelper()
	return relayAPI(func(_ http.ResponseWriter, r *http.Request) bool {
		if slow.Load() && strings.Contains(r.URL.Path, "/leases") {
			delayed.Add(1)
			time.Sleep(3500 * time.Millisecond)
		}
		return false
	})
}

// noteTerm returns a function that checks, for a while, that the term in force now has never ended.
func noteTerm(leader *lab.Program) func(time.Duration) {
	GinkgoHelper()
	term := lease()
	return func(duration time.Duration) {
		GinkgoHelper()
		Consistently(lease).WithTimeout(duration).
			Should(And(HaveField("HolderIdentity", term.HolderIdentity), HaveField("LeaseTransitions", term.LeaseTransitions)))
		Expect(leader.Log()).NotTo(ContainSubstring("No longer leading"))
	}
}

var _ = Describe("With the default flags", func() {
	// A frozen process stands for a node that has died: it says nothing, and its connections stay open.
	DescribeTable("a standby writes within 3 s of the leader being", func(strike func(*lab.Process) error) {
		expectPrompt(3*time.Second, "takeover", func() time.Duration {
			first := start()
			expectLeader(first)
			second := start()
			l.Given(webService("orphaned", 80))
			expectWeb("orphaned", 80)
			want := webEntry("orphaned", 81)

			took := timed(func() {
				Expect(strike(first.Process)).To(Succeed())
				l.Given(webService("orphaned", 81))
			}, func(g Gomega) { g.Expect(entries("orphaned")).To(ConsistOf(want)) })
			Expect(first.Kill()).To(Succeed())
			Expect(second.Stop()).To(Succeed())
			return took
		})
	}, Entry("killed", (*lab.Process).Kill), Entry("frozen", (*lab.Process).Pause))

	It("the only replica, killed and started again, leads within 3 s of being ready", func() {
		controller := start()
		expectLeader(controller)
		expectPrompt(3*time.Second, "takeover", func() time.Duration {
			Expect(controller.Kill()).To(Succeed())
			controller = start()
			return timed(func() {}, func(g Gomega) { g.Expect(controller.Log()).To(ContainSubstring(`"Leading"`)) })
		})
	})

	It("a leader that was replaced while frozen stands down within 2 s of waking, and stays a standby", func() {
		leader := start()
		expectLeader(leader)
		standby := start()
		expectPrompt(2*time.Second, "standing down", func() time.Duration {
			ended := strings.Count(leader.Log(), "No longer leading")
			Expect(leader.Pause()).To(Succeed())
			expectLeader(standby)
			term := lease()
			took := timed(func() { Expect(leader.Resume()).To(Succeed()) }, func(g Gomega) {
				g.Expect(strings.Count(leader.Log(), "No longer leading")).To(Equal(ended + 1))
			})
			Consistently(lease).WithTimeout(pastTakeover).Should(HaveField("LeaseTransitions", term.LeaseTransitions))
			leader, standby = standby, leader
			return took
		})
	})

	It("a slow API server changes no leader, not even while the database moves, stalls and restarts", func() {
		var slow atomic.Bool
		var delayed atomic.Int32
		leader := start(slowLease(&slow, &delayed))
		expectLeader(leader)
		startListener()
		expectSameTerm := noteTerm(leader)
		for _, member := range l.NB {
			DeferCleanup(member.Start)
		}
		DeferCleanup(slow.Store, false)

		slow.Store(true)
		Eventually(delayed.Load).Should(BeNumerically(">", 1))
		expectSameTerm(time.Second)

		By("moving the Raft leader")
		before := Must(l.NBLeader())
		Expect(l.TransferNBLeadership()).To(Succeed())
		Eventually(l.NBLeader).ShouldNot(Equal(before))
		expectSameTerm(pastTakeover)

		By("stalling it")
		stalled := l.NB[Must(l.NBLeader())]
		DeferCleanup(stalled.Resume)
		Expect(stalled.Pause()).To(Succeed())
		expectSameTerm(pastTakeover)
		Expect(stalled.Resume()).To(Succeed())
		expectSameTerm(time.Second)

		By("restarting every member")
		for _, member := range l.NB {
			Expect(member.Kill()).To(Succeed())
		}
		expectWaiting(leader, "northbound")
		for _, member := range l.NB {
			Expect(member.Start()).To(Succeed())
		}
		l.Given(webService("restarted", 80))
		expectWeb("restarted", 80)
		expectSameTerm(pastTakeover)
	})

	It("a leader whose heartbeat is held up keeps the Lease while it renews it", func() {
		nb := newRelay()
		leader := start(nb.flags)
		expectLeader(leader)
		startListener()
		expectSameTerm := noteTerm(leader)

		held := newGate()
		nb.onRequest(func(m message) bool {
			if m.has(`"steal"`) {
				held.wait()
			}
			return true
		})
		held.expectArrival()
		expectSameTerm(pastTakeover)
	})
})
