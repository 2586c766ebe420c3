package underlay_test

import (
	"fmt"
	"net"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

func only(sources lab.Addrs) string {
	return fmt.Sprintf(`loadBalancerSourceRanges: [" %s/32", "%s/128"], `, sources.V4(), sources.V6())
}

var _ = Describe("loadBalancerSourceRanges", func() {
	// Each of these specs names its source, so they can have a second one.
	var stranger lab.Addrs
	BeforeEach(func() {
		if stranger == nil {
			walled.pods = Must(l.AddPods(Replicas(walled.Name, lab.PodSpec{Subnet: walled.Name}, n1, n2)...))
			stranger = Must(walled.AddOutsideAddress())
		}
	})

	InBothModes(func(mode, _ string) {
		It("admit their sources alone, however a frame is addressed, and no unlisted pod", func() {
			steerIn(mode)
			a := walled.expose(n1, only(walled.Outside))
			friend, foe := From(l.Outside, AllProtocols(a.IPs).As(walled.Outside)), From(l.Outside, AllProtocols(a.IPs).As(stranger))
			l.Await(friend.Reaches(walled.pods[0]).SeenAs(walled.Outside))
			walled.awaitGuards(a)
			checks := []Check{foe.IsDropped()}
			for _, client := range overlay {
				checks = append(checks, From(client.Host, Port80(a.IPs, lab.TCP, lab.UDP)).IsDropped())
			}
			Verify(checks...)

			unknown, broadcast := net.HardwareAddr{2, 0, 0, 0, 0x99, 0x99}, net.HardwareAddr{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}
			for _, mac := range []net.HardwareAddr{walled.pods[0].Interfaces[0].MAC, walled.pods[1].Interfaces[0].MAC, walled.RouterMAC, unknown, broadcast} {
				By("sending to " + mac.String())
				for _, vip := range a.IPs {
					Do(walled.SendToMAC(vip, mac))
				}
				Verify(foe.IsDropped())
			}
			for _, vip := range a.IPs {
				Do(walled.SendToMAC(vip, nil))
			}

			By("restricting only IPv4, which leaves IPv6 open")
			l.Given(balancer(walled.Name, walled.Name, "Local", fmt.Sprintf("loadBalancerSourceRanges: [%s/32], ", stranger.V4())))
			l.Await(foe.Reaches(walled.pods[0]),
				From(l.Outside, Port80(a.IPs[1:]).As(walled.Outside)).Reaches(walled.pods[0]),
				From(l.Outside, Port80(a.IPs[:1]).As(walled.Outside)).IsDropped())
		})
	})

	for _, marked := range []bool{false, true} {
		It(fmt.Sprint("hold for pods of any Subnet, also of one that comes later; marker: ", marked), func() {
			steer()
			if marked {
				walled.annotate(marker, "true")
			}
			const later = "10.19.0.0/24,fd00:10:19::/64"
			neighbours := l.GivenPods(Replicas("neighbour", lab.PodSpec{Subnet: walled.Name}, n1, n1, n2, n2)...)
			friends, foes := []*lab.Pod{neighbours[0], neighbours[2], overlay[0]}, []*lab.Pod{neighbours[1], neighbours[3], overlay[1], overlay[2]}
			ranges := `"10.19.0.2/32", "fd00:10:19::2/128"`
			for _, pod := range friends {
				ranges += fmt.Sprintf(`, "%s/32", "%s/128"`, pod.IPs.V4(), pod.IPs.V6())
			}
			requests := Port80(walled.expose(n1, "loadBalancerSourceRanges: ["+ranges+"], ").IPs, lab.TCP, lab.UDP)
			expectRanges := func() {
				var checks []Check
				for _, pod := range friends {
					checks = append(checks, From(pod.Host, requests).Briefly().SticksToOneOf(walled.pods...).SeenAs(pod.IPs))
				}
				for _, pod := range foes {
					checks = append(checks, From(pod.Host, requests).IsDropped())
				}
				l.Await(checks...)
			}
			expectRanges()

			DeferCleanup(Must(l.AddSubnet(lab.SubnetSpec{Name: "later", CIDR: later})).Delete)
			newcomers := l.GivenPods(
				lab.PodSpec{Name: "listed", Node: n2, Subnet: "later", IPs: IPs("10.19.0.2", "fd00:10:19::2")},
				lab.PodSpec{Name: "unlisted", Node: n2, Subnet: "later", IPs: IPs("10.19.0.3", "fd00:10:19::3")})
			friends, foes = newcomers[:1], newcomers[1:]
			expectRanges()

			Do(l.Delete(balancer(walled.Name, walled.Name, "Local", "")))
			Eventually(l.NBList).WithArguments("ACL", "name=ovnlb-source-ranges").Should(BeEmpty())
		})
	}
})
