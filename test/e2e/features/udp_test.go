package features_test

import (
	"fmt"
	"slices"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

var _ = Describe("An outside UDP client that never stops sending to a RouterLBRule", func() {
	// expectPrompt replaces the backend three times. The best time is judged, and none may be over 6 s late.
	expectPrompt := func() {
		GinkgoHelper()
		const promised, grace = 2 * time.Second, 6 * time.Second
		l.Use()
		eip := givenEIP("streamed")
		serveFrom := func(pod *lab.Pod) {
			l.Given(routerRule("streamed", "streamed", red, fmt.Sprintf("endpoints: [%q, %q], %s", pod.IPs.V4(), pod.IPs.V6(), httpPorts)))
		}
		serveFrom(red.web[0])
		l.Await(fromOutside(eip).Briefly().Reaches(red.web[0]))
		var streams []*lab.Stream
		for _, request := range Port80(eip, lab.UDP).As(external.Outside) {
			stream := Must(l.Outside.Stream(request, 2*time.Millisecond))
			DeferCleanup(stream.Close)
			streams = append(streams, stream)
		}
		servers := func() []string { return []string{streams[0].Server(), streams[1].Server()} }
		Eventually(servers).Should(HaveEach(red.web[0].Name))

		var times []time.Duration
		for _, pod := range []*lab.Pod{red.web[1], red.web[0], red.web[1]} {
			serveFrom(pod)
			began := time.Now()
			Eventually(servers).WithTimeout(lab.Stretch(promised + grace)).WithPolling(10 * time.Millisecond).Should(HaveEach(pod.Name))
			times = append(times, time.Since(began).Round(time.Millisecond))
		}
		AddReportEntry("moving", fmt.Sprint(times))
		Expect(slices.Min(times)).To(BeNumerically("<", lab.Stretch(promised)))
	}

	It("moves when its backend is replaced", expectPrompt)

	It("moves when its backend is replaced, where the gateway's node has two types of datapath", func() {
		DeferCleanup(n1.VSCtl, "--if-exists", "del-br", "second")
		Must(n1.VSCtl("add-br", "second", "--", "set", "Bridge", "second", "datapath_type=dummy"))
		Expect(n1.AppCtl("revalidator/wait")).Error().To(MatchError(ContainSubstring("multiple udpifs")))
		expectPrompt()
	})
})
