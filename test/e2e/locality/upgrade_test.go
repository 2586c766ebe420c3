package locality_test

import (
	"slices"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

// An upgrade needs the newest schemas from the start, and so a lab of its own. A process
// has one lab at a time, which is why this comes last and ends the other specs' lab.
var _ = Describe("An upgrade of OVN under a running controller", SpecPriority(-1), func() {
	It("is followed there and back, and distributed is used only while northd and every chassis know it", func() {
		older := lab.ChosenBuild
		if abilities.Distributed {
			older = lab.Build("trixie")
		}
		l.StopController()
		Do(l.Close())
		l.Lab = Must(lab.Start(lab.Options{Build: lab.NewestBuild, NoFlowCache: true}))
		DeferCleanup(l.Close)
		populate()
		newest := abilities
		Expect(newest.Distributed).To(BeTrue())
		Do(l.Northd.Replace(older))
		abilities = Must(l.NorthdAbilities())
		Expect(abilities.Distributed).To(BeFalse())
		replaceChassis(older, n1, n2, n3)

		use()
		pid := l.Controller.PID()
		everyOwner.serve()
		Verify(everyOwner.checks(web...)...)

		// The chassis go first, since a newer northd's flows do not work on an older one.
		By("two chassis are upgraded")
		replaceChassis(lab.NewestBuild, n1, n2)
		l.Await(everyOwner.checks(web...)...)
		everyOwner.awaitRendered(fitting(abilities))

		By("northd is upgraded while a chassis is still old")
		Do(l.Northd.Replace(lab.NewestBuild))
		Do(l.Sync())
		everyOwner.awaitRendered(anyOVN)
		Consistently(stored).WithArguments(onlyService).Should(Equal(both(keyed)))

		By("the last chassis is upgraded")
		replaceChassis(lab.NewestBuild, n3)
		everyOwner.awaitRendered(fitting(newest))
		l.Await(everyOwner.checks(web...)...)

		By("northd goes back and forth")
		expectPrompt("the longer gap of a downgrade and an upgrade", func() time.Duration {
			down, up := replaceNorthd(older, abilities), replaceNorthd(lab.NewestBuild, newest)
			report("the gap when northd is downgraded: %v; when it is upgraded: %v", down, up)
			return max(down, up)
		})

		By("one chassis goes back")
		replaceChassis(older, n3)
		everyOwner.awaitRendered(anyOVN)

		By("the rest goes back")
		Do(l.Northd.Replace(older))
		replaceChassis(older, n1, n2)
		everyOwner.awaitRendered(fitting(abilities))
		l.Await(everyOwner.checks(web...)...)
		Expect(l.Controller.Running()).To(BeTrue())
		Expect(l.Controller.PID()).To(Equal(pid))
	})
})

func replaceChassis(build lab.Build, nodes ...*lab.Node) {
	GinkgoHelper()
	for _, node := range nodes {
		Do(node.OVNController.Replace(build))
	}
	Do(l.Sync())
}

// replaceNorthd returns the gap: how long after the replacement a connection still went wrong.
func replaceNorthd(build lab.Build, can lab.Abilities) time.Duration {
	GinkgoHelper()
	steady := send(Glance, everyOwner.paths(web...)).flowing()
	Do(l.Northd.Replace(build))
	replaced := time.Now()
	everyOwner.awaitRendered(fitting(can))
	Do(l.Sync())
	gap := steady.wrongFor(replaced).Round(time.Millisecond)

	// An older northd ignores the option of a distributed row, which then sends to any backend. The gap bounds that too.
	leaks := slices.DeleteFunc(steady.finish(), func(s stray) bool { return s.Server == "" })
	report("%d connections reached a wrong node", len(leaks))
	return gap
}
