package mainjob_test

import (
	"fmt"
	"net/netip"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

// rounds is how often the whole life of a Service is repeated, since a wrong node's answer would come only now and then.
const rounds = 20

// underlay is a subnet with a backend on each node, and a second one on node-1.
type underlay struct {
	*lab.Subnet
	backends []*lab.Pod
}

func addUnderlay(spec lab.SubnetSpec) underlay {
	GinkgoHelper()
	spec.Provider, spec.EnableExternalLBAddress = "provider", true
	subnet := Must(l.AddSubnet(spec))
	DeferCleanup(subnet.Delete)
	var specs []lab.PodSpec
	for i := range 4 {
		specs = append(specs, lab.PodSpec{
			Name: fmt.Sprintf("%s-%d", spec.Name, i), Node: l.Nodes[i%3], Subnet: spec.Name, Labels: map[string]string{"app": spec.Name},
		})
	}
	return underlay{subnet, l.GivenPods(specs...)}
}

// expose makes a LoadBalancer Service, and waits until its rows and flows are there. It returns what undoes that.
func (u underlay) expose(name string, vips lab.Addrs, from *lab.Node) (announcement *lab.Announcement, remove func()) {
	GinkgoHelper()
	manifest := Service(name, fmt.Sprintf("type: LoadBalancer, externalTrafficPolicy: Local, selector: {app: %s}, %s", u.Name, allProtocols))
	l.Given(manifest)
	announcement = Must(u.Announce("default", name, vips, from))
	DeferCleanup(announcement.Withdraw)
	bridge := l.Provider(u.Provider).Bridge
	for _, node := range l.Nodes {
		Eventually(node.Flows).WithArguments(bridge).Should(And(steer(vips.V4()), steer(vips.V6())), "on %s", node.Name)
	}
	awaitProgrammed(ServiceOwner(name), append(addressesOf(u.backends), vips...)...)

	return announcement, func() {
		GinkgoHelper()
		Expect(announcement.Withdraw()).To(Succeed())
		Expect(l.Delete(manifest)).To(Succeed())
		l.AwaitNoRows(ServiceOwner(name))
		for _, node := range l.Nodes {
			Eventually(node.Flows).WithArguments(bridge).Should(BeEmpty(), "on %s", node.Name)
		}
	}
}

func steer(vip netip.Addr) OmegaMatcher {
	return ContainElement(And(ContainSubstring("_dst=%s,", vip), ContainSubstring("output:")))
}

// expectAnnouncingNode allows no second try: every connection must be right.
func (u underlay) expectAnnouncingNode(announcement *lab.Announcement) {
	GinkgoHelper()
	local := lab.Names(on(announcement.Node, u.backends)...)
	for i, vip := range announcement.IPs {
		for _, protocol := range protocols {
			sample := l.Outside.Sample(lab.To(protocol, vip, 80), 5)
			Expect(sample.Servers()).To(HaveEach(BeElementOf(local)), "%s/%s, announced by %s: %s", vip, protocol, announcement.Node.Name, sample)
			Expect(sample.Sources()).To(ConsistOf(u.Outside[i]))
		}
	}
}

var _ = Describe("A MetalLB address", func() {
	for _, spec := range []lab.SubnetSpec{
		{Name: "plain", CIDR: "198.51.100.0/25,2001:db8:100::/64"},
		{Name: "u2o", CIDR: "198.51.100.128/25,2001:db8:101::/64", U2O: true},
	} {
		Context("on a "+spec.Name+" underlay", Ordered, ContinueOnFailure, func() {
			var u underlay
			BeforeAll(func() { u = addUnderlay(spec) })

			It("has native rows that map its backends, and bridge flows that set the right MAC", func() {
				preferLocal(Native)
				_, remove := u.expose(spec.Name, u.Pool(0), l.Nodes[0])
				expectNativeRows(ServiceOwner(spec.Name), portsOf(u.backends))
				mac := "00:00:00:01:00:01"
				if spec.U2O {
					mac = u.RouterMAC.String()
				}
				Expect(l.Nodes[0].Flows(l.Provider(u.Provider).Bridge)).To(ContainElement(ContainSubstring("mod_dl_dst:" + mac)))
				remove()
			})

			for _, locality := range []string{Auto, Native} {
				It(fmt.Sprintf("is answered on the announcing node, also after a move, %d times in a row, with --locality=%s", rounds, locality), func() {
					l.NeedLocalFirst(locality)
					preferLocal(locality)
					for round := range rounds {
						announcement, remove := u.expose(fmt.Sprintf("%s-%s-%d", spec.Name, locality, round), u.Pool(1+round%2), l.Nodes[round%3])
						u.expectAnnouncingNode(announcement)
						Expect(announcement.MoveTo(l.Nodes[(round+1)%3])).To(Succeed())
						u.expectAnnouncingNode(announcement)
						remove()
					}
				})
			}
		})
	}
})
