package rules_test

import (
	"fmt"
	"slices"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

var _ = Describe("Backends whose port is not named after their pod", func() {
	InBothModes(func(mode, flag string) {
		BeforeEach(func() {
			l.NeedLocalFirst(mode)
			l.Use(checking(flag, PreferLocal)...)
		})

		It("are local to the node that a VM has migrated to", func() {
			vms := l.GivenPods(Replicas("vm", lab.PodSpec{VM: true}, n1, n2)...)
			l.Given(Rule("vm", selecting(vips, "vm")))
			both := Port80(slices.Concat(vips, l.GivenService("vm", "internalTrafficPolicy: Local, selector: {app: vm}, "+HTTPPort)))
			awaitProbed(vips, vms...)
			l.Await(From(c1, both).Reaches(vms[0]), From(c3, both).Reaches(vms...), From(vms[0].Host, both).Reaches(vms[0]))
			held := Must(c1.Open(both[0]))
			DeferCleanup(held.Close)

			Do(vms[0].Migrate(n3))
			l.Await(From(c1, both).Reaches(vms...), From(c3, both).Reaches(vms[0]), From(vms[0].Host, both).Reaches(vms[0]))
			Expect(held.Ask()).To(HaveField("Server", vms[0].Name))
			awaitProbed(vips, vms...)
		})

		It("are local and checked on a Multus network, attached first or second", func() {
			side := Must(l.AddSubnet(lab.SubnetSpec{Name: "side", VPC: "side-vpc", CIDR: "10.52.0.0/24", CNIProvider: "side.default.ovn"}))
			DeferCleanup(side.Delete)
			pods := l.GivenPods(slices.Concat(Replicas("attached", lab.PodSpec{Attachments: []string{side.Name}}, n1),
				Replicas("sided", lab.PodSpec{Subnet: side.Name}, n2), Replicas("caller", lab.PodSpec{Subnet: side.Name}, n1, n3))...)
			l.Given(Rule("side", fmt.Sprintf("vip: %s, endpoints: [%s, %s], %s", vip, pods[0].Interfaces[1].IPs, pods[1].IPs, HTTPPort)))
			l.Await(From(pods[2].Host, Port80(vip)).Reaches(pods[0]), From(pods[3].Host, Port80(vip)).Reaches(pods[:2]...))
			Eventually(l.SBList).WithArguments("Service_Monitor", "status=online").Should(ConsistOf(
				HaveKeyWithValue("logical_port", "attached-0.default.side.default.ovn"), HaveKeyWithValue("logical_port", "sided-0.default.side.default.ovn")))
		})
	})
})
