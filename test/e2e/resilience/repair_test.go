package resilience_test

import (
	"fmt"
	"net/http"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

const group = "ovnlb_" + lab.DefaultVPC

// nbctl runs a command line that has no quoting in it.
func nbctl(format string, args ...any) {
	GinkgoHelper()
	Must(l.NBCtl(strings.Fields(fmt.Sprintf(format, args...))...))
}

// populate makes one of everything: a plain row, a UDP row, template rows and a health-checked rule.
// It returns the state once they are all written.
func populate(controller *lab.Program) []string {
	GinkgoHelper()
	l.Given(webService("plain", 80), webRule("checked", "203.0.113.20"),
		service("dns", "selector: {app: web}, ports: [{port: 53, targetPort: 80, protocol: UDP}]"),
		service("local", "selector: {app: web}, internalTrafficPolicy: Local, ports: [{port: 80}]"))
	expectWeb("plain", 80)
	expectWeb("dns", 53)
	expectChecks("checked")
	l.AwaitAddresses(ServiceOwner("local"), Must(l.ClusterIPs("default", "local")), web...)
	awaitIdle(controller)
	return Must(balancing())
}

var _ = Describe("What someone else does to the database", Ordered, ContinueOnFailure, func() {
	var (
		want    []string
		foreign []lab.Record
	)
	row := func(name string) string { return Must(l.Rows(ServiceOwner(name)))[0].UUID }
	variables := func() lab.Record { return Must(l.NBList("Chassis_Template_Var", "chassis="+l.Nodes[0].Chassis))[0] }

	BeforeAll(func() {
		populate(start())
		nbctl(`--id=@row create Load_Balancer name=foreign vips={"203.0.113.99:80"="10.16.0.99:80"} external_ids:vendor=kube-ovn
			-- create Load_Balancer_Group name=foreign load_balancer=@row -- add Logical_Switch join load_balancer @row
			-- set Chassis_Template_Var %s variables:foreign=1`, l.Nodes[0].Chassis)
		DeferCleanup(func() {
			nbctl("lb-del foreign -- destroy Load_Balancer_Group foreign -- remove Chassis_Template_Var %s variables foreign", l.Nodes[0].Chassis)
		})
		want, foreign = Must(balancing()), Must(l.NBList("Load_Balancer", "name=foreign"))
	})

	DescribeTable("is undone within 1 s, and their own things stay", func(damage func()) {
		within(time.Second, "repair", damage, func(g Gomega) { g.Expect(balancing()).To(Equal(want)) })
		Expect(l.NBList("Load_Balancer", "name=foreign")).To(Equal(foreign))
	},
		Entry("a row deleted", func() { nbctl("destroy Load_Balancer %s", row("plain")) }),
		Entry("a row edited", func() {
			nbctl(`set Load_Balancer %s vips={"192.0.2.250:1"="10.16.0.250:1"} options:skip_snat=true protocol=udp selection_fields=ip_src`, row("plain"))
		}),
		Entry("a row renamed", func() { nbctl("set Load_Balancer %s name=renamed", row("plain")) }),
		Entry("a row's mark removed", func() { nbctl("clear Load_Balancer %s external_ids", row("plain")) }),
		Entry("a row copied", func() {
			nbctl(`create Load_Balancer name=%q external_ids:"ovnlb.io/owner"=%q`, Must(l.Rows(ServiceOwner("plain")))[0].Name, ServiceOwner("plain"))
		}),
		Entry("the UDP row taken out of the group", func() { nbctl("remove Load_Balancer_Group %s load_balancer %s", group, row("dns")) }),
		Entry("the group detached", func() { nbctl("clear Logical_Switch %s load_balancer_group", lab.DefaultSubnet) }),
		Entry("the group deleted", func() {
			nbctl("clear Logical_Switch %s load_balancer_group -- destroy Load_Balancer_Group %s", lab.DefaultSubnet, group)
		}),
		Entry("a health check added", func() {
			nbctl(`--id=@check create Load_Balancer_Health_Check vip="192.0.2.250:1" -- add Load_Balancer %s health_check @check`, row("plain"))
		}),
		Entry("our template variables removed", func() { nbctl("set Chassis_Template_Var %s variables={foreign=1}", variables().Text("_uuid")) }),
		Entry("all of a chassis' variables removed", func() { nbctl("clear Chassis_Template_Var %s variables", l.Nodes[1].Chassis) }),
		Entry("the token removed along with a row", func() { nbctl("clear NB_Global . external_ids -- destroy Load_Balancer %s", row("plain")) }),
		Entry("every row wiped at once", func() {
			var ours []string
			for _, r := range Must(l.Rows("")) {
				if r.Owner() != "" {
					ours = append(ours, r.UUID)
				}
			}
			nbctl("destroy Load_Balancer %s", strings.Join(ours, " "))
		}),
	)

	It("leaves no switch without the UDP row, be it newer than the Service or made anew", func() {
		subnet := Must(l.AddSubnet(lab.SubnetSpec{Name: "late", CIDR: "10.17.0.0/24"}))
		DeferCleanup(subnet.Delete)
		attached := func(g Gomega) { g.Expect(balancing()).To(ContainElement("switch late holds " + group)) }
		Eventually(attached).Should(Succeed())
		within(time.Second, "repair", func() { Expect(subnet.RecreateSwitch()).To(Succeed()) }, attached)

		pod := Must(l.AddPod(lab.PodSpec{Name: "late", Node: l.Nodes[2], Subnet: "late"}))
		DeferCleanup(pod.Delete)
		Expect(pod.Connect(lab.To(lab.UDP, Must(l.ClusterIPs("default", "dns")).V4(), 53)).Server).To(BeElementOf(lab.Names(web...)))
	})
})

var _ = Describe("A restart", func() {
	var converged []string
	BeforeEach(func() {
		earlier := start(alone)
		converged = populate(earlier)
		Eventually(l.Kubectl).WithArguments("get", "slr", "checked", "-o", "jsonpath={.status.conditions[*].status}").Should(ContainSubstring("True"))
		Expect(earlier.Stop()).To(Succeed())
	})

	It("on a converged cluster writes only its token, even if the Nodes are listed late", func() {
		nb, nodes, writes := newRelay(), newGate(), make(chan string, 100)
		controller := launch(flags(nb.flags, relayAPI(func(_ http.ResponseWriter, r *http.Request) bool {
			if r.URL.Path == "/api/v1/nodes" {
				nodes.wait()
			}
			if r.Method != http.MethodGet && !strings.Contains(r.URL.Path, "/leases") && !strings.Contains(r.URL.Path, "/events") {
				writes <- r.Method + " " + r.URL.Path
			}
			return false
		})))
		expectWaiting(controller, `caches not synced: \[Node\]$`)
		Consistently(nb.written).Should(BeEmpty())

		nodes.open()
		Eventually(nb.written).ShouldNot(BeEmpty())
		Consistently(nb.written).Should(ConsistOf(And(ContainSubstring("ovnlb.io/leader"), Not(ContainSubstring("Load_Balancer")))))
		Expect(writes).NotTo(Receive())
		Expect(balancing()).To(Equal(converged))
	})

	It("removes what was deleted meanwhile, with its generated Service and Vip", func() {
		// The garbage collector would remove the Service for us.
		Expect(l.ControllerManager.Pause()).To(Succeed())
		DeferCleanup(l.ControllerManager.Resume)
		Expect(l.Delete(webRule("checked", "203.0.113.20") + "\n---\n" + webService("local", 80))).To(Succeed())
		generated := func() error {
			_, err := l.Kube.CoreV1().Services("default").Get(ctx, "slr-checked", metav1.GetOptions{})
			return err
		}
		Expect(generated()).To(Succeed())
		Expect(l.Checks()).NotTo(BeEmpty())

		start(alone)
		// The variables that name nodes, zones and hashes, and those that spell IPv6 addresses, are no owner's, and stay.
		Eventually(balancing).ShouldNot(ContainElement(MatchRegexp(`checked|default[./]local|^chassis \S+ has ovnlb\.[^nzhc]`)))
		Eventually(generated).Should(MatchError(ContainSubstring("not found")))
		Eventually(l.Checks).Should(BeEmpty())
		expectWeb("plain", 80)
	})
})
