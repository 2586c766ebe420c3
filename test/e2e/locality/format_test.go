package locality_test

import (
	"fmt"
	"slices"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
)

// pathsUnder returns the paths that the rows of both formats keep to. Those that format 1
// has in its native mode are not local first on a northd that lacks the option.
func pathsUnder(mode string) []path {
	all := slices.Clone(everyOwner)
	if mode == Native && !abilities.PreferLocal {
		all[0].prefers = []nearness{anywhere}
	}
	return all.paths(web...)
}

// awaitFormat waits until the nodes forward by rows of one format, for all of the owners.
func awaitFormat(format string) {
	GinkgoHelper()
	for _, o := range everyOwner {
		Eventually(l.Rows).WithArguments(o.key).Should(And(Not(BeEmpty()), HaveEach(HaveField("ExternalIDs", HaveKeyWithValue(formatKey, format)))))
	}
	Do(l.Sync())
}

// awaitTakenOver waits until the rows fit this OVN, and no list of backends is left in a variable.
func awaitTakenOver() {
	GinkgoHelper()
	awaitFormat("3")
	everyOwner.awaitRendered(fitting(abilities))
	Eventually(variables).Should(HaveEach(Not(ContainElement(ContainSubstring(":80")))))
	Do(l.Sync())
}

var _ = Describe("Rows of format 1", func() {
	for _, mode := range []string{Native, Template} {
		Context("written with --locality="+mode, func() {
			BeforeEach(func() {
				wipe()
				everyOwner.given("web")
			})

			It("are taken over from a fixture, under traffic and with no connection lost", func() {
				// Format 1 had this Service for the rule too, and Kubernetes had listed its endpoints.
				use()
				everyOwner.awaitBackends(web...)
				wipe()
				readFixture("format-1-"+mode, nil).load()
				paths := pathsUnder(mode)
				steady, expectAlive := send(lossless, paths).flowing(), hold(paths)

				use()
				awaitTakenOver()
				steady.flowing().expectNoConnectionLost(1)
				expectAlive()
				Verify(everyOwner.checks(web...)...)
			})
		})
	}
})

var _ = Describe("A row of a newer format", func() {
	It("is left alone and reported, also once its owner is gone", func() {
		use()
		newer, witness := owners{onlyService}, owners{zoneService}
		slices.Concat(newer, witness).serve()
		l.StopController()
		for _, row := range newer.rows() {
			Must(l.NBCtl("set", "Load_Balancer", row.UUID, fmt.Sprintf("external_ids:%q=4", formatKey), "options:from_the_future=true"))
			DeferCleanup(func() { Must(l.NBCtl("--if-exists", "destroy", "Load_Balancer", row.UUID)) })
		}
		rows := newer.rows()

		use()
		l.AwaitEvent(onlyService.key, "NewerFormat", "format 4")
		DeferCleanup(web[0].SetReady, true)
		Do(web[0].SetReady(false))
		witness.awaitBackends(web[1:]...)
		Expect(newer.rows()).To(Equal(rows))

		By("its owner goes")
		Do(l.Delete(onlyService.manifest("web")))
		Do(web[0].SetReady(true))
		witness.awaitBackends(web...)
		restart()
		Eventually(samples).WithArguments("ovnlb_problems").Should(ContainElement(`{reason="NewerFormat"} 1`))
		Expect(l.Controller.Log()).To(MatchRegexp(`(?m)^.*NewerFormat.*$`))
		Consistently(newer.rows).Should(Equal(rows))
		Verify(newer.checks(web...)...)
	})
})
