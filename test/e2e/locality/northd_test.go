package locality_test

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

// recomputes returns how often northd has made all its logical flows anew.
func recomputes() int {
	GinkgoHelper()
	return Must(strconv.Atoi(Must(l.AppCtl(l.Northd, "inc-engine/show-stats", "lflow", "recompute"))))
}

// awaitQuietNorthd waits until ovnlb holds nothing back and northd has stopped recomputing, and returns the count.
func awaitQuietNorthd() int {
	GinkgoHelper()
	count := -1
	Eventually(func() bool {
		last := count
		count = recomputes()
		return count == last && gauge("ovnlb_paced_owners") == 0
	}).WithPolling(300*time.Millisecond).MustPassRepeatedly(2).Should(BeTrue(), "northd keeps recomputing, or ovnlb keeps pacing")
	return count
}

var _ = Describe("northd", func() {
	It("recomputes nothing as backends come and go under local first, local only and hints", func() {
		use()
		extra := l.GivenPods(lab.PodSpec{Name: "web-extra", Node: n2, Labels: map[string]string{"app": "web"}, Unready: true})[0]
		everyOwner.serve()
		DeferCleanup(web[0].SetReady, true)
		DeferCleanup(web[2].SetReady, true)
		before := awaitQuietNorthd()
		for _, step := range []struct {
			what    string
			changes *lab.Pod
			ready   []*lab.Pod
		}{
			{"a node loses one of two backends", web[0], web[1:]},
			{"a node gets its first", extra, []*lab.Pod{web[1], web[2], extra}},
			{"a node and a zone lose their last", web[2], []*lab.Pod{web[1], extra}},
			{"they get it back", web[2], []*lab.Pod{web[1], web[2], extra}},
		} {
			By(step.what)
			Do(step.changes.SetReady(slices.Contains(step.ready, step.changes)))
			everyOwner.awaitBackends(step.ready...)
			Verify(everyOwner.checks(step.ready...)...)
			Expect(recomputes()).To(Equal(before), step.what)
		}
		Expect(awaitQuietNorthd()).To(Equal(before))
	})

	It("recomputes nothing for new IPv6 addresses with keys, however they are spelled", func() {
		use("--locality=" + Template)
		before := awaitQuietNorthd()
		var fresh owners
		for i, vip := range IPs("2001:db8::", "2001:db8:1a2b:0:f00:10:d0e:abcd", "2001:db8:0:1e3::b") {
			fresh = append(fresh, rule(fmt.Sprint("fresh-", i), lab.Addrs{vip}))
		}
		fresh.given("web")
		l.Await(fresh.checks(web...)...)
		// A pod that reaches itself needs ovn-controller to read the key in the row, and not only in the flows.
		Verify(From(web[2].Host, Port80(fresh[1].vips)).Reaches(web[2]))
		Expect(awaitQuietNorthd()).To(Equal(before))
	})
})
