package rules_test

import (
	"fmt"
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

var _ = Describe("A rule", func() {
	BeforeEach(func() { l.Use(checking()...) })

	It("gives the same rows however it is typed", func() {
		const clean = `vip: "203.0.113.10,2001:db8:113::a", namespace: default, selector: ["app:web"], ports: [{name: http, port: 80, targetPort: 80, protocol: TCP}]`
		addrs := IPs("203.0.113.10", "2001:db8:113::a")
		rowsOf := func(spec string) []lab.Row {
			GinkgoHelper()
			manifest := Rule("typed", spec, unchecked)
			l.Given(manifest)
			l.AwaitAddresses(RuleOwner("typed"), addrs, web...)
			Verify(From(c3, Port80(addrs)).Reaches(web...))
			rows := Must(l.Rows(RuleOwner("typed")))
			Do(l.Delete(manifest))
			l.AwaitNoRows(RuleOwner("typed"))
			Eventually(l.Kubectl).WithArguments("get", "services", "-o=name").ShouldNot(ContainSubstring("slr-typed"))
			for i := range rows {
				rows[i].UUID = ""
				delete(rows[i].ExternalIDs, "ovnlb.io/uid")
			}
			return rows
		}
		want := rowsOf(clean)
		for _, habits := range [][]string{
			{"app:web", "app: web", "TCP", "tcp", "namespace: default, ", ""},
			{"app:web", "app=web", "targetPort: 80, ", "", "203.0.113.10,2001:db8:113::a", " 2001:DB8:113:0::A , 203.0.113.10 "},
			{`selector: ["app:web"]`, fmt.Sprintf(`endpoints: [" %s "]`, strings.Join(spelled(web), `", "`))},
		} {
			typed := strings.NewReplacer(habits...).Replace(clean)
			Expect(rowsOf(typed)).To(Equal(want), typed)
		}
	})

	It("is reported if it has no VIP, and holds up no other", func() {
		l.Given(Rule("empty", `vip: "", selector: ["app:web"], `+HTTPPort), Rule("good", selecting(vip, "web")))
		awaitReady("empty", "False", "InvalidSpec", "spec.vip")
		l.AwaitEvent(RuleOwner("empty"), "InvalidSpec", "spec.vip")
		Expect(l.Rows(RuleOwner("empty"))).To(BeEmpty())

		l.Await(From(c3, Port80(vip)).Reaches(web...))
		awaitReady("good", "True", "Programmed", "")
		l.AwaitEvent(RuleOwner("good"), "Programmed", "")
		Expect(l.Kubectl("get", "slr,services", "-o=jsonpath={..finalizers}")).To(BeEmpty())
	})

	It("reports through Events alone where its CRD has no conditions", func() {
		const conditions = "/spec/versions/0/schema/openAPIV3Schema/properties/status/properties/conditions"
		rename := func(from, to string) {
			Must(l.Kubectl("patch", "crd", lab.SwitchLBRules.GroupResource().String(), "--type=json", "-p", fmt.Sprintf(`[{"op": "move", "from": %q, "path": %q}]`, from, to)))
		}
		rename(conditions, conditions+"Hidden")
		DeferCleanup(func() {
			rename(conditions+"Hidden", conditions)
			l.StopController()
		})
		l.Given(Rule("old", selecting(vip, "web")))
		l.AwaitEvent(RuleOwner("old"), "Programmed", "")
		Eventually(l.Kubectl).WithArguments("get", "slr", "old", "-o=jsonpath={.status}").Should(MatchJSON(`{"ports": "80/TCP", "service": "default/slr-old"}`))
	})

	It("never takes over an unrelated Service with its Service's name", func() {
		unrelated := Service("slr-taken", "selector: {app: client}, "+HTTPPort)
		l.Given(unrelated)
		version := func() string {
			return Must(l.Kubectl("get", "service", "slr-taken", "-o=jsonpath={.metadata.resourceVersion}"))
		}
		before, rule := version(), Rule("taken", selecting(vip, "web"))
		l.Given(rule)
		awaitReady("taken", "False", "ServiceNameTaken", "default/slr-taken")
		Expect(l.Rows(RuleOwner("taken"))).To(BeEmpty())
		Do(l.Delete(rule))
		l.Given(rule)
		awaitReady("taken", "False", "ServiceNameTaken", "default/slr-taken")
		Expect(version()).To(Equal(before))

		Do(l.Delete(unrelated))
		l.Await(From(c3, Port80(vip)).Reaches(web...))
	})

	It("can have its VIP inside its clients' subnet, once a Vip answers for that", func() {
		inside := IPs("10.50.0.200", "fd00:10:50::200")
		l.Given(Rule("inside", selecting(inside, "red")))
		l.AwaitEvent(RuleOwner("inside"), "AddressUnanswered", "switch_lb_vip")
		l.Given(fmt.Sprintf(`{apiVersion: kubeovn.io/v1, kind: Vip, metadata: {name: inside},
			spec: {type: switch_lb_vip, namespace: default, subnet: %s, v4ip: %q, v6ip: %q}}`, red.subnet, inside[0], inside[1]))
		l.Await(From(red.client, Port80(inside)).Reaches(red.pods...), From(red.pods[0].Host, Port80(inside)).Reaches(red.pods...))
	})
})

// spelled lists the pods' addresses, last first and in capitals.
func spelled(pods []*lab.Pod) []string {
	var texts []string
	for _, pod := range slices.Backward(pods) {
		texts = append(texts, strings.Split(strings.ToUpper(pod.IPs.String()), ",")...)
	}
	return texts
}
