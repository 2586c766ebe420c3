package resilience_test

import (
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

var _ = Describe("A Raft database", func() {
	It("named by Kube-OVN's variables is followed through a transfer, a kill and the loss of its quorum, under churn", func() {
		controller := launch(lab.ProgramOptions{NoNorthbound: true, Args: alone, Env: []string{"OVN_DB_IPS=127.0.0.1,127.0.0.2,127.0.0.3", "ENABLE_SSL=true"}})
		l.Given(webService("steady", 80))
		expectWeb("steady", 80)
		Do(l.Sync())
		steady := Must(l.Rows(ServiceOwner("steady")))
		for _, member := range l.NB {
			DeferCleanup(member.Start)
		}
		churn := func(port int, fault func()) {
			GinkgoHelper()
			names := make([]string, 6)
			for i := range names {
				if i == len(names)/2 {
					fault()
				}
				// Half are changed, and half are new.
				names[i] = fmt.Sprintf("churned-%d-%d", i, port*(i%2))
				l.Given(webService(names[i], port))
			}
			for _, name := range names {
				expectWeb(name, port)
			}
			Eventually(controller.Ready).Should(Succeed())
		}

		leader := Must(l.NBLeader())
		churn(81, func() {
			Expect(l.TransferNBLeadership()).To(Succeed())
			Eventually(l.NBLeader).ShouldNot(Equal(leader))
		})
		leader = Must(l.NBLeader())
		churn(82, func() { Expect(l.NB[leader].Kill()).To(Succeed()) })
		churn(83, func() {
			Expect(l.NB[Must(l.NBLeader())].Kill()).To(Succeed())
			expectWaiting(controller, "northbound")
			Consistently(controller.Ready).ShouldNot(Succeed())
			Expect(client.Connect(lab.To(lab.TCP, Must(l.ClusterIPs("default", "steady")).V4(), 80)).Outcome).To(Equal(lab.Answered))
			for _, member := range l.NB {
				Expect(member.Start()).To(Succeed())
			}
		})
		Expect(l.Rows(ServiceOwner("steady"))).To(Equal(steady))
	})

	It("whose leader still accepts connections but says nothing is left for the next leader", func() {
		controller := start(alone, impatient)
		silent := l.NB[Must(l.NBLeader())]
		DeferCleanup(silent.Resume)
		Expect(silent.Pause()).To(Succeed())
		l.Given(webService("unheard", 80))
		// The time without a database can be too short for a probe to see.
		Eventually(controller.Log).Should(MatchRegexp(`(?s)No connection.*northbound.*` + ServiceOwner("unheard")))
		Expect(silent.Resume()).To(Succeed())
		expectWeb("unheard", 80)
	})

	It("whose dump takes longer than the timeout is loaded in the end, and is not taken for empty meanwhile", func() {
		earlier := start(alone)
		l.Given(webService("dumped", 80))
		expectWeb("dumped", 80)
		Expect(earlier.Stop()).To(Succeed())
		before := Must(l.Rows(ServiceOwner("dumped")))

		nb := newRelay()
		var dumps atomic.Int32
		nb.onRequest(func(m message) bool {
			if m.has(`"monitor_cond"`, "Load_Balancer") {
				dumps.Add(1)
				time.Sleep(1600 * time.Millisecond)
			}
			return true
		})
		controller := launch(flags(nb.flags, alone, impatient))
		Eventually(dumps.Load).Should(BeNumerically(">", 1))
		expectWaiting(controller, "northbound")
		Expect(nb.written()).To(BeEmpty())

		l.Given(webService("after", 80))
		expectWeb("after", 80)
		Expect(l.Rows(ServiceOwner("dumped"))).To(Equal(before))
	})

	DescribeTable("that commits a row and whose reply is lost gets no second row", func(hangs bool) {
		nb := newRelay()
		controller := start(nb.flags, alone, []string{"--ovn-timeout=1"})
		var lost atomic.Bool
		never := newGate()
		nb.onReply(func(m message) bool {
			// The notification comes before the reply, and is lost with it.
			if !m.has("Service/default/unanswered") || lost.Swap(true) {
				return true
			}
			if hangs {
				never.wait()
			}
			return false
		})
		l.Given(webService("unanswered", 80))
		Eventually(controller.Log).Should(MatchRegexp(`(?s)No connection.*Connected.*northbound`))
		l.Given(webService("after", 80))
		expectWeb("after", 80)
		expectWeb("unanswered", 80)
		Expect(nb.written()).To(haveExactlyOne(And(ContainSubstring(`"op":"insert"`), ContainSubstring("Service/default/unanswered"))))
	}, Entry("with the connection", false), Entry("on a connection that stays open", true))
})

// haveExactlyOne matches a list in which one element matches.
func haveExactlyOne(matcher OmegaMatcher) OmegaMatcher {
	return And(ContainElement(matcher), Not(ContainElements(matcher, matcher)))
}

var _ = Describe("TLS", func() {
	It("refuses a server from another CA, and picks up rotated files without a restart", func() {
		dir := GinkgoT().TempDir()
		other := Must(lab.NewAuthority("other"))
		Expect(other.WriteSecret(dir)).To(Succeed())
		// The servers would accept this client, so only its own check can refuse.
		for _, name := range []string{"cert", "key"} {
			Expect(os.WriteFile(filepath.Join(dir, name), Must(os.ReadFile(filepath.Join(l.TLSDir, name))), 0o600)).To(Succeed())
		}
		controller := launch(flags(alone, []string{"--tls-dir=" + dir}))
		l.Given(webService("secret", 80))
		expectWaiting(controller, "not from the CA")
		Expect(entries("secret")).To(BeEmpty())

		Expect(l.TLSAuthority.WriteSecret(dir)).To(Succeed())
		expectWeb("secret", 80)
		Eventually(controller.Ready).Should(Succeed())
	})
})
