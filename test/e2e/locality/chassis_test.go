package locality_test

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

func templateRow(chassis string) string {
	GinkgoHelper()
	return Must(l.NBCtl("--bare", "--columns=_uuid", "find", "Chassis_Template_Var", "chassis="+chassis))
}

// ours returns the names of ovnlb's variables on a chassis.
func ours(chassis string) []string {
	GinkgoHelper()
	return slices.DeleteFunc(slices.Sorted(maps.Keys(variables()[chassis])), func(name string) bool { return !strings.HasPrefix(name, "ovnlb.") })
}

// expectNoAbort waits until every ovn-controller has caught up, which one that has aborted never does.
func expectNoAbort() {
	GinkgoHelper()
	Eventually(func() error {
		Do(l.Crashes())
		_, err := l.NBCtl("--timeout=1", "--wait=hv", "sync")
		return err
	}).Should(Succeed())
}

// An ovn-controller aborts if its template row is replaced before it has seen the old one empty.
var _ = Describe("No ovn-controller aborts", func() {
	BeforeEach(func() {
		use()
		everyOwner.serve()
	})

	It("when a Node is deleted and registers again, whichever of OVN's programs is slow", func() {
		DeferCleanup(n3.SetZone, n3.Zone)
		for _, round := range []struct {
			what string
			slow []*lab.Process
			// Kube-OVN deletes the Chassis of a deleted Node, and a running ovn-controller registers it again.
			deletesChassis bool
		}{
			{"nothing is slow", nil, false},
			{"northd is slow", []*lab.Process{l.Northd}, false},
			{"ovn-controller is slow", []*lab.Process{n3.OVNController}, false},
			{"the Chassis goes too, and northd is slow", []*lab.Process{l.Northd}, true},
			{"the Chassis goes too, and ovn-controller is slow", []*lab.Process{n3.OVNController}, true},
			{"the Chassis goes too, and both are slow", []*lab.Process{l.Northd, n3.OVNController}, true},
		} {
			By(round.what)
			// Variables that an earlier spec left may still be waiting for their turn to go.
			awaitQuietNorthd()
			had := ours(n3.Chassis)
			var resumes []func()
			for _, process := range round.slow {
				resumes = append(resumes, paused(process))
			}
			Do(l.Kube.CoreV1().Nodes().Delete(context.Background(), n3.Name, metav1.DeleteOptions{}))
			if round.deletesChassis {
				Must(l.SBCtl("chassis-del", n3.Chassis))
			}
			if round.deletesChassis && slices.Contains(round.slow, n3.OVNController) {
				Eventually(ours).WithArguments(n3.Chassis).Should(BeEmpty())
			} else {
				// The chassis is registered, and so is served as one that is no Node.
				Eventually(ours).WithArguments(n3.Chassis).Should(ContainElement(HavePrefix("ovnlb.nx.")))
			}
			if mayGo := round.deletesChassis && !slices.Contains(round.slow, l.Northd); mayGo {
				Eventually(templateRow).WithArguments(n3.Chassis).Should(BeEmpty())
			} else {
				Consistently(templateRow).WithArguments(n3.Chassis).WithTimeout(300 * time.Millisecond).ShouldNot(BeEmpty())
			}

			Do(n3.SetZone(n3.Zone))
			Eventually(ours).WithArguments(n3.Chassis).Should(ContainElements(had))
			for _, resume := range resumes {
				resume()
			}
			expectNoAbort()
			l.Await(From(clients[2].Host, Port80(slices.Concat(firstRule.vips, onlyService.vips, zoneService.vips))).Reaches(web[2]))
		}
		Do(l.Sync())
	})

	It("when the northbound database is restored from a backup", func() {
		backup := Must(l.BackUpNorthbound())
		DeferCleanup(web[0].SetReady, true)
		Do(web[0].SetReady(false))
		later := owners{service("later", 15, localPolicy, localOnly, sameNode)}
		later.given("web")
		all := slices.Concat(everyOwner, later)
		all.awaitBackends(web[1:]...)

		Do(l.RestoreNorthbound(backup))
		expectNoAbort()
		all.awaitBackends(web[1:]...)
		l.Await(all.checks(web[1:]...)...)
	})
})

var _ = Describe("A chassis", func() {
	It("loses no connection as its Node moves to a new zone, goes and comes back, and with no Node has no backends and no zone", func() {
		use()
		everyOwner.serve()
		home, client := n2.Zone, clients[1].Host
		DeferCleanup(n2.SetZone, home)
		hinted := Port80(slices.Concat(nodeService.vips, zoneService.vips))
		all := slices.Concat(hinted, Port80(firstRule.vips))
		steady := send(lossless, []path{{from: client, requests: all, allowed: lab.Names(web...)}}).flowing()

		for _, leave := range []func() error{
			func() error { return n2.SetZone("zone-new") },
			func() error {
				return l.Kube.CoreV1().Nodes().Delete(context.Background(), n2.Name, metav1.DeleteOptions{})
			},
		} {
			Do(leave())
			l.Await(From(client, all).Reaches(web...), From(client, Port80(onlyService.vips)).IsDropped())
			Do(n2.SetZone(home))
			l.Await(From(client, hinted).Reaches(web[:2]...))
		}
		Expect(steady.flowing().finish()).To(BeEmpty())
	})
})

var _ = Describe("Kube-OVN v1.17's variables and rows", func() {
	It("are left alone, in template rows that either of the two made", func() {
		const variable, vip, name = "kube_ovn_svc_backends", "203.0.113.77", "service:default/theirs:tcp:internal:ipv4"
		backend := netip.AddrPortFrom(web[0].IPs.V4(), 80).String()
		setting := fmt.Sprintf("variables:%s=%q", variable, backend)
		use()
		Eventually(ours).WithArguments(n3.Chassis).ShouldNot(BeEmpty())
		for _, node := range l.Nodes {
			Must(l.NBCtl("set", "Chassis_Template_Var", node.Chassis, setting))
			DeferCleanup(func() { Must(l.NBCtl("remove", "Chassis_Template_Var", node.Chassis, "variables", variable)) })
		}
		theirs := Must(l.NBCtl("create", "Chassis_Template_Var", "chassis=shared", setting))
		Must(l.NBCtl("--", "--id=@row", "create", "Load_Balancer", "name="+strconv.Quote(name), "protocol=tcp", "options:template=true",
			fmt.Sprintf(`vips={"%s:80"="^%s"}`, vip, variable), "external_ids:vendor=kube-ovn", `external_ids:"kube-ovn.io/lb-owner-name"=theirs`,
			"--", "add", "Logical_Switch", lab.DefaultSubnet, "load_balancer", "@row"))
		DeferCleanup(func() { Must(l.NBCtl("lb-del", name, "--", "--if-exists", "destroy", "Chassis_Template_Var", theirs)) })
		row := Must(l.NBList("Load_Balancer", "name="+strconv.Quote(name)))

		By("owners and a Node come")
		everyOwner.serve()
		l.Given(absentNode("shared"))
		Eventually(ours).WithArguments("shared").ShouldNot(BeEmpty())
		Verify(everyOwner.checks(web...)...)

		By("they go, and the controller restarts")
		for _, o := range everyOwner {
			Do(l.Delete(o.manifest("web")))
			l.AwaitNoRows(o.key)
		}
		Do(l.Delete(absentNode("shared")))
		Eventually(ours).WithArguments("shared").Should(BeEmpty())
		restart()
		Consistently(func(g Gomega) {
			now := variables()
			for _, chassis := range []string{n1.Chassis, n2.Chassis, n3.Chassis, "shared"} {
				g.Expect(now[chassis]).To(HaveKeyWithValue(variable, backend), "on %s", chassis)
			}
		}).Should(Succeed())
		Expect(templateRow("shared")).To(Equal(theirs))
		Expect(l.NBList("Load_Balancer", "name="+strconv.Quote(name))).To(Equal(row))
		Verify(From(clients[2].Host, Port80(IPs(vip))).Reaches(web[0]))
	})
})
