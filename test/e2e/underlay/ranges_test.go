package underlay_test

import (
	"fmt"
	"net"
	"slices"

	. "github.com/onsi/ginkgo/v2"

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
		It("admit their sources alone, however a frame is addressed, and no overlay pod", func() {
			steerIn(mode)
			a := walled.expose(n1, only(walled.Outside))
			friend, foe := From(l.Outside, AllProtocols(a.IPs).As(walled.Outside)), From(l.Outside, AllProtocols(a.IPs).As(stranger))
			l.Await(friend.Reaches(walled.pods[0]).SeenAs(walled.Outside))
			walled.awaitGuards(a)
			checks := []Check{foe.IsDropped()}
			for _, client := range overlay {
				// On the announcing node the host answers, where kube-proxy would enforce the ranges.
				checks = append(checks, From(client.Host, Port80(a.IPs, lab.TCP, lab.UDP)).Misses(walled.pods...))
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

	It("do not hold for pods of the same subnet, whose frames OVN balances before they reach a bridge", func() {
		l.NeedPlainUnderlay()
		steer()
		a := plain.expose(n1, only(plain.Outside))
		clients := l.GivenPods(Replicas("neighbour", lab.PodSpec{Subnet: plain.Name}, n2)...)
		l.Await(plain.serves(a, plain.pods[0]), From(clients[0].Host, Port80(a.IPs)).Reaches(plain.pods[1]))
	})

	It("hold for pods of the same subnet under the marker, except on the announcing node", func() {
		steer()
		walled.annotate(marker, "true")
		a := walled.expose(n1, only(walled.Outside))
		clients := l.GivenPods(Replicas("neighbour", lab.PodSpec{Subnet: walled.Name}, n1, n2, n3)...)
		awaitMarker(walled.Name, n1)
		walled.awaitGuards(a)
		checks := []Check{From(l.Outside, Port80(a.IPs).As(walled.Outside)).Reaches(walled.pods[0]), From(clients[0].Host, Port80(a.IPs)).Reaches(walled.pods[0])}
		l.Await(checks...)
		for _, client := range slices.Concat(clients[1:], overlay) {
			checks = append(checks, From(client.Host, Port80(a.IPs)).Misses(walled.pods...))
		}
		Verify(checks...)
	})
})
