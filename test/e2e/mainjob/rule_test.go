package mainjob_test

import (
	"fmt"
	"net/netip"
	"os"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

const rulePorts = "ports: [{name: http, port: 80, targetPort: 80, protocol: TCP}]"

var _ = Describe("A SwitchLBRule", Ordered, ContinueOnFailure, func() {
	var (
		exampleVIP = netip.MustParseAddr("203.0.113.10")
		example    string
		nginx      []*lab.Pod
		// crowd has several clients on each node. Under affinity, one alone would reach its local backend by luck half the time.
		crowd []*lab.Pod
	)

	BeforeAll(func() {
		example = string(Must(os.ReadFile(lab.RepoPath("yamls", "examples", "switch-lb-rule.yaml"))))
		var specs []lab.PodSpec
		for i := range 12 {
			specs = append(specs, lab.PodSpec{Name: fmt.Sprint("crowd-", i), Node: l.Nodes[i%3]})
		}
		crowd = append(l.GivenPods(specs...), clients...)
		l.Given(example)
		nginx = Must(l.RunDeployment("default", "nginx", l.Nodes[0], l.Nodes[1]))
		DeferCleanup(func() error { return lab.DeletePods(nginx...) })
	})

	for _, locality := range localities {
		Context("with --locality="+locality, func() {
			BeforeEach(func() { preferLocal(locality) })

			It("gets its status and its Service as from Kube-OVN", func() {
				l.Given(Rule("dns", `vip: 203.0.113.53, namespace: default, selector: ["app:web"],
					ports: [{name: a, port: 53, targetPort: 80, protocol: UDP}, {name: b, port: 53, targetPort: 80, protocol: TCP}]`))
				for name, want := range map[string]string{"nginx": "default/slr-nginx 80/TCP", "dns": "default/slr-dns 53/UDP,53/TCP"} {
					Eventually(l.Kubectl).WithArguments("get", "slr", name, "-o=jsonpath={.status.service} {.status.ports}").Should(Equal(want))
				}
				Expect(l.Kubectl("get", "service", "slr-nginx", `-o=jsonpath={.spec.clusterIP} {.spec.selector} {..ovn\.kubernetes\.io/switch_lb_vip}`)).
					To(Equal(`None {"app":"nginx"} 203.0.113.10`))
			})

			if locality == Native {
				It("has a row that prefers local backends and maps each to its port", func() {
					expectNativeRows(RuleOwner("nginx"), map[netip.Addr]string{
						nginx[0].IPs.V4(): "nginx-node-1.default",
						nginx[1].IPs.V4(): "nginx-node-2.default",
					})
				})

				It("gets from northd a flow for each node with a backend", func() {
					l.NeedLocalFirst(locality)
					for _, pod := range nginx {
						Eventually(l.SBCtl).WithArguments("lflow-list", lab.DefaultSubnet).Should(MatchRegexp(
							`\(ls_in_lb *\), priority=140 *, match=\(ct.new && ip4.dst == %s && tcp.dst == 80 && is_chassis_resident\("%s.default"\)\).*backends=%s:80[;)]`,
							exampleVIP, pod.Name, pod.IPs.V4()))
					}
				})
			}

			It("keeps clients on their own node, and sticks those with no local backend to one", func() {
				l.NeedLocalFirst(locality)
				Eventually(func(g Gomega) {
					for _, client := range crowd {
						allowed := on(client.Node, nginx)
						if len(allowed) == 0 {
							allowed = nginx
						}
						sample := client.Sample(http(exampleVIP).Within(Glance), 15)
						g.Expect(sample.Servers()).To(HaveExactElements(BeElementOf(lab.Names(allowed...))), "from %s on %s", client.Name, client.Node.Name)
						g.Expect(sample.Sources()).To(ConsistOf(client.IPs.V4()))
					}
				}).Should(Succeed())
			})

			It("prefers local backends without affinity, in both families, and leaves nothing when it is deleted", func() {
				l.NeedLocalFirst(locality)
				vips := lab.Addrs{netip.MustParseAddr("203.0.113.11"), netip.MustParseAddr("2001:db8:113::11")}
				manifest := Rule("spread", fmt.Sprintf(`vip: %q, namespace: default, selector: ["app:web"], %s`, vips, rulePorts))
				l.Given(manifest)
				for _, vip := range vips {
					expectLocalFirst(http(vip), web)
				}

				Expect(l.Delete(manifest)).To(Succeed())
				l.AwaitNoRows(RuleOwner("spread"))
				Eventually(l.Kubectl).WithArguments("get", "services,endpointslices", "-o=name").ShouldNot(ContainSubstring("slr-spread"))
				expectOutcome(clients[0], http(vips.V4()), lab.TimedOut)
			})

			It("works with endpoints in place of a selector, and follows their edits and a new VIP", func() {
				l.NeedLocalFirst(locality)
				listed := func(vip string, a, b *lab.Pod) {
					l.Given(Rule("listed", fmt.Sprintf("vip: %s, namespace: default, endpoints: [%s, %s], %s", vip, a.IPs.V4(), b.IPs.V4(), rulePorts)))
					expectLocalFirst(http(netip.MustParseAddr(vip)), []*lab.Pod{a, b})
				}
				listed("203.0.113.12", web[0], web[2])
				listed("203.0.113.13", web[1], web[2])
				expectOutcome(clients[0], http(netip.MustParseAddr("203.0.113.12")), lab.TimedOut)
			})
		})
	}

	It("spreads over all backends without --enable-ovn-lb-prefer-local", func() {
		useController()
		l.Given(Rule("anywhere", `vip: 203.0.113.14, namespace: default, selector: ["app:web"], `+rulePorts))
		expectServers(clients[1], http(netip.MustParseAddr("203.0.113.14")), web...)
	})
})
