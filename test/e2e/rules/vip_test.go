package rules_test

import (
	"fmt"

	. "github.com/onsi/ginkgo/v2"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

// answering is the manifest of a Vip that answers for a rule's addresses in red's Subnet.
func answering(name string, ips lab.Addrs, more string) string {
	return fmt.Sprintf(`{apiVersion: kubeovn.io/v1, kind: Vip, metadata: {name: %s},
		spec: {type: switch_lb_vip, namespace: default, subnet: %s, v4ip: %q, v6ip: %q, %s}}`, name, red.subnet, ips.V4(), ips.V6(), more)
}

func givenSubnet(spec lab.SubnetSpec) *lab.Subnet {
	GinkgoHelper()
	subnet := Must(l.AddSubnet(spec))
	DeferCleanup(subnet.Delete)
	return subnet
}

var _ = Describe("A rule's VIP", func() {
	BeforeEach(func() { l.Use(checking()...) })

	It("gives way to a pod that gets its address, in that pod's VPC alone, and is served again when the pod goes", func() {
		taken := IPs("10.50.0.210", "fd00:10:50::210")
		l.Given(Rule("yields", selecting(taken, "red"), unchecked), Rule("stays", selecting(taken, "blue"), unchecked))
		l.AwaitAddresses(RuleOwner("yields"), taken, red.pods...)

		pod := l.GivenPods(lab.PodSpec{Name: "owner", Node: n1, Subnet: red.subnet, IPs: taken})[0]
		awaitReady("yields", "False", "AddressRefused", "the address of port owner.default")
		l.Await(From(red.client, Port80(taken)).Reaches(pod))
		l.AwaitAddresses(RuleOwner("stays"), taken, blue.pods...)

		Do(pod.Delete())
		awaitReady("yields", "True", "Programmed", "")
		l.AwaitAddresses(RuleOwner("yields"), taken, red.pods...)
	})

	It("reaches a backend in another Subnet if its Vip has the router's MAC, and is otherwise not ready", func() {
		far := givenSubnet(lab.SubnetSpec{Name: "far", VPC: red.vpc, CIDR: "10.54.0.0/24,fd00:10:54::/64"})
		pods := l.GivenPods(Replicas("far", lab.PodSpec{Subnet: far.Name}, n1)...)
		routed, stranded := IPs("10.50.0.211", "fd00:10:50::211"), IPs("10.50.0.212", "fd00:10:50::212")
		l.Given(answering("routed", routed, ""), Rule("routed", selecting(routed, "far"), unchecked),
			answering("stranded", stranded, `macAddress: "02:00:00:00:02:12"`), Rule("stranded", selecting(stranded, "far"), unchecked))

		awaitReady("routed", "True", "Programmed", "")
		awaitReady("stranded", "False", "BackendUnreachable", "02:00:00:00:02:12")
		l.Await(From(red.client, Port80(routed)).Reaches(pods...), From(red.client, Port80(stranded)).IsDropped())
	})

	It("is served in a peered VPC's Subnet while its Vip attaches that", func() {
		green := givenSubnet(lab.SubnetSpec{Name: "green", VPC: "green-vpc", CIDR: "10.53.0.0/24,fd00:10:53::/64"})
		DeferCleanup(Must(l.Peer(l.Subnet(red.subnet), green)))
		pods := l.GivenPods(Replicas("green", lab.PodSpec{Subnet: green.Name}, n3, n1)...)
		client, offered := pods[0].Host, IPs("10.50.0.213", "fd00:10:50::213")
		l.Await(From(client, Port80(red.pods[0].IPs)).Reaches(red.pods[0]))

		l.Given(answering("offered", offered, "attachSubnets: [green, gren]"), Rule("offered", selecting(offered, "red"), unchecked))
		l.Await(From(client, Port80(offered)).Reaches(red.pods...).SeenAs(pods[0].IPs), From(red.client, Port80(offered)).Reaches(red.pods...))
		l.AwaitEvent(RuleOwner("offered"), "SubnetNotAttached", `"gren": there is no such Subnet`)

		By("a rule of that VPC has the address for a while")
		own := Rule("own", fmt.Sprintf("vip: %q, endpoints: [%q, %q], %s", offered, pods[1].IPs.V4(), pods[1].IPs.V6(), HTTPPort), unchecked)
		l.Given(own)
		l.Await(From(client, Port80(offered)).Reaches(pods[1]), From(red.client, Port80(offered)).Reaches(red.pods...))
		Do(l.Delete(own))
		l.Await(From(client, Port80(offered)).Reaches(red.pods...))

		By("the Vip attaches it no more")
		Must(l.Kubectl("patch", lab.Vips.GroupResource().String(), "offered", "--type=merge", `--patch={"spec": {"attachSubnets": null}}`))
		l.Await(From(client, Port80(offered)).Misses(red.pods...), From(red.client, Port80(offered)).Reaches(red.pods...))
	})
})
