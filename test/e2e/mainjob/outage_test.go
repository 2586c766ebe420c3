package mainjob_test

import (
	"context"
	"net/netip"
	"slices"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

// deny takes one resource out of the controller's role, so that just that cache cannot sync. It returns what gives it back.
func deny(resource string) (restore func()) {
	GinkgoHelper()
	roles := l.Kube.RbacV1().ClusterRoles()
	setRules := func(rules []rbacv1.PolicyRule) {
		role := Must(roles.Get(context.Background(), "ovnlb-controller", metav1.GetOptions{}))
		role.Rules = rules
		Must(roles.Update(context.Background(), role, metav1.UpdateOptions{}))
	}
	shipped := Must(roles.Get(context.Background(), "ovnlb-controller", metav1.GetOptions{})).Rules
	var reduced []rbacv1.PolicyRule
	for _, rule := range shipped {
		rule.Resources = slices.DeleteFunc(slices.Clone(rule.Resources), func(r string) bool { return r == resource })
		if len(rule.Resources) > 0 {
			reduced = append(reduced, rule)
		}
	}
	Expect(reduced).NotTo(Equal(shipped))
	setRules(reduced)
	restore = func() { setRules(shipped) }
	DeferCleanup(restore)
	return restore
}

var _ = Describe("A controller that starts", func() {
	var (
		vip     netip.Addr
		ruleVIP = netip.MustParseAddr("203.0.113.40")
		// before is every row, among them that of a Service deleted while no controller ran.
		before []lab.Row
	)

	BeforeEach(func() {
		useController()
		vip = l.GivenService("kept", webHTTP).V4()
		l.Given(Rule("kept", `vip: 203.0.113.40, selector: ["app:web"], `+rulePorts))
		awaitProgrammed(ServiceOwner("stale"), l.GivenService("stale", webHTTP)...)
		awaitProgrammed(ServiceOwner("kept"), addressesOf(web)...)
		expectServers(clients[0], http(ruleVIP), web...)
		stopController()
		Expect(l.Delete(Service("stale", webHTTP))).To(Succeed())
		before = Must(l.Rows(""))
	})

	// expectWaiting also shows that traffic does not need the controller.
	expectWaiting := func(alsoHolds func(Gomega)) {
		GinkgoHelper()
		Eventually(l.Controller.Healthy).Should(Succeed())
		Consistently(func(g Gomega) {
			g.Expect(l.Controller.Healthy()).To(Succeed())
			g.Expect(l.Controller.Ready()).To(MatchError(ContainSubstring("is 503")))
			g.Expect(clients[0].Connect(http(vip)).Outcome).To(Equal(lab.Answered))
			alsoHolds(g)
		}).Should(Succeed())
	}
	rowsUntouched := func(g Gomega) { g.Expect(l.Rows("")).To(Equal(before)) }

	expectRecovery := func() {
		GinkgoHelper()
		Expect(l.Controller.WaitReady()).To(Succeed())
		l.AwaitNoRows(ServiceOwner("stale"))
		kept := slices.DeleteFunc(slices.Clone(before), func(row lab.Row) bool { return row.Owner() != ServiceOwner("kept") })
		Expect(l.Rows(ServiceOwner("kept"))).To(Equal(kept))
		expectServers(clients[0], http(ruleVIP), web...)
	}

	It("without the northbound database keeps trying, and catches up", func() {
		DeferCleanup(l.NB[0].Start)
		Expect(l.NB[0].Kill()).To(Succeed())
		startController()
		late := l.GivenService("late", webHTTP)
		expectWaiting(func(g Gomega) { g.Expect(l.Controller.Running()).To(BeTrue()) })

		Expect(l.NB[0].Start()).To(Succeed())
		expectRecovery()
		expectServers(clients[0], http(late.V4()), web...)
	})

	It("without the API server keeps trying, and deletes nothing", func() {
		DeferCleanup(func() {
			// The others would otherwise back off into the next specs' time.
			Expect(l.EndAPIOutage()).To(Succeed())
			Expect(l.StartDaemons(lab.ProgramOptions{})).To(Succeed())
		})
		Expect(l.APIServer.Kill()).To(Succeed())
		startController()
		expectWaiting(rowsUntouched)

		Expect(l.APIServer.Start()).To(Succeed())
		expectRecovery()
	})

	DescribeTable("with one cache unsynced deletes nothing", func(resource string) {
		restore := deny(resource)
		startController()
		Eventually(l.Controller.Log).Should(MatchRegexp(resource + `\S* is forbidden`))
		expectWaiting(rowsUntouched)

		restore()
		expectRecovery()
	}, Entry(nil, "services"), Entry(nil, "endpointslices"), Entry(nil, "switch-lb-rules"), Entry(nil, "ips"))
})
