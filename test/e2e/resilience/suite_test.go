// Package resilience_test shows that ovnlb loses nothing when it, or something it needs, fails.
package resilience_test

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

var (
	l = &Lab{}
	// web has the label app=web, and one pod on each of the first two nodes.
	web    []*lab.Pod
	client *lab.Pod

	ctx = context.Background()

	alone      = []string{"--leader-elect=false"}
	shortLease = []string{"--leader-elect-lease-duration=2s", "--leader-elect-renew-deadline=1800ms", "--leader-elect-retry-period=200ms"}
	impatient  = []string{"--ovsdb-con-timeout=1", "--ovsdb-inactivity-timeout=1"}
)

func TestMain(m *testing.M) {
	lab.Isolate()
	m.Run()
}

func TestResilience(t *testing.T) {
	SetDefaultConsistentlyDuration(time.Second)
	SetDefaultConsistentlyPollingInterval(100 * time.Millisecond)
	Run(t, "Resilience")
}

var _ = l.Register(lab.Options{Raft: true, TLS: true}, func() {
	app := map[string]string{"app": "web"}
	pods := Must(l.AddPods(
		lab.PodSpec{Name: "web-1", Node: l.Nodes[0], Labels: app},
		lab.PodSpec{Name: "web-2", Node: l.Nodes[1], Labels: app},
		lab.PodSpec{Name: "client", Node: l.Nodes[2]}))
	web, client = pods[:2:2], pods[2]
})

var _ = JustAfterEach(func() {
	if CurrentSpecReport().Failed() {
		Expect(l.DumpLogs(GinkgoWriter, 10)).To(Succeed())
	}
})

// launch starts a controller for the length of the spec.
func launch(options lab.ProgramOptions) *lab.Program {
	GinkgoHelper()
	controller := Must(l.StartController(options))
	DeferCleanup(controller.Stop)
	return controller
}

func flags(args ...[]string) lab.ProgramOptions {
	return lab.ProgramOptions{Args: slices.Concat(args...)}
}

// start is launch, and waits until the controller is ready.
func start(args ...[]string) *lab.Program {
	GinkgoHelper()
	controller := launch(flags(args...))
	Expect(controller.WaitReady()).To(Succeed())
	return controller
}

// service has one address family, where Service has two.
func service(name, spec string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: Service, metadata: {name: %s}, spec: {%s}}", name, spec)
}

func webService(name string, port int) string {
	return service(name, fmt.Sprintf("selector: {app: web}, ports: [{port: %d, targetPort: 80}]", port))
}

func webRule(name, vip string) string {
	return Rule(name, "vip: "+vip+`, selector: ["app:web"], ports: [{name: http, port: 80, targetPort: 80, protocol: TCP}]`)
}

// slice is a hand-written EndpointSlice for port 80. more goes into each endpoint.
func slice(name, service, more string, addrs ...netip.Addr) string {
	family, endpoints := "IPv4", make([]string, len(addrs))
	for i, addr := range addrs {
		if endpoints[i] = fmt.Sprintf("{addresses: [%q], %s}", addr, more); addr.Is6() {
			family = "IPv6"
		}
	}
	return fmt.Sprintf(`{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, addressType: %s, ports: [{name: "", port: 80}],
		metadata: {name: %s, labels: {kubernetes.io/service-name: %s}}, endpoints: [%s]}`, family, name, service, strings.Join(endpoints, ", "))
}

// addresses returns n consecutive addresses.
func addresses(first string, n int) []netip.Addr {
	addrs := []netip.Addr{netip.MustParseAddr(first)}
	for len(addrs) < n {
		addrs = append(addrs, addrs[len(addrs)-1].Next())
	}
	return addrs
}

// entries returns "VIP=backends" for each entry of a Service's rows, so that a duplicate row shows.
func entries(name string) ([]string, error) {
	rows, err := l.Rows(ServiceOwner(name))
	var found []string
	for _, row := range rows {
		for _, vip := range slices.Sorted(maps.Keys(row.VIPs)) {
			found = append(found, vip+"="+row.VIPs[vip])
		}
	}
	return found, err
}

func webEntry(name string, port int) string {
	GinkgoHelper()
	return fmt.Sprintf("%s:%d=%s:80,%s:80", Must(l.ClusterIPs("default", name)).V4(), port, web[0].IPs.V4(), web[1].IPs.V4())
}

// expectWeb waits until a webService is in the database exactly once.
func expectWeb(name string, port int) {
	GinkgoHelper()
	Eventually(entries).WithArguments(name).Should(ConsistOf(webEntry(name, port)))
}

func balancing() ([]string, error) { return l.Balancing(l.NBSocket) }

// expectChecks waits until a rule's backends' nodes have been given their checks, which is the last thing written for it.
func expectChecks(name string) {
	GinkgoHelper()
	Eventually(l.Addresses).WithArguments(RuleOwner(name)).Should(ContainElements(web[0].IPs.V4(), web[1].IPs.V4()))
	for _, pod := range web {
		Eventually(l.Checks).Should(ContainElement(HaveField("Port", pod.Interfaces[0].Port)))
	}
}

// awaitIdle waits until the controller has nothing left to write. The pacer can hold back
// the removal of what an earlier spec left, long after this spec's own rows are there.
func awaitIdle(controller *lab.Program) {
	GinkgoHelper()
	Eventually(func(g Gomega) {
		g.Expect(controller.Metric("ovnlb_paced_owners")).To(BeZero())
		g.Expect(controller.Metric("ovnlb_queue_depth")).To(BeZero())
	}).MustPassRepeatedly(3).Should(Succeed())
}

// timed returns the time from before act until holds succeeds.
func timed(act func(), holds func(Gomega)) time.Duration {
	GinkgoHelper()
	began := time.Now()
	act()
	Eventually(holds).WithPolling(5 * time.Millisecond).Should(Succeed())
	return time.Since(began).Round(time.Millisecond)
}

// expectPrompt holds a trial to a promised time, and adds the times to the report. A late trial is made again:
// a busy machine delays one of them, and a slow program all. But no trial may be later than a busy machine explains.
func expectPrompt(limit time.Duration, what string, trial func() time.Duration) {
	GinkgoHelper()
	// The slack keeps each cap below the Lease's duration and the programs' periodic checks, which would hide a lost wake-up.
	const trials, slack = 3, 6 * time.Second
	times := []time.Duration{trial()}
	for len(times) < trials && slices.Min(times) >= limit {
		times = append(times, trial())
	}
	AddReportEntry(what, fmt.Sprint(times))
	Expect(times).To(HaveEach(BeNumerically("<", limit+slack)), "%s took %v", what, times)
	Expect(times).To(ContainElement(BeNumerically("<", limit)), "%s took %v", what, times)
}

// within is expectPrompt for an act that can simply be repeated.
func within(limit time.Duration, what string, act func(), holds func(Gomega)) {
	GinkgoHelper()
	expectPrompt(limit, what, func() time.Duration { return timed(act, holds) })
}

// expectWaiting shows that a program owns up to an outage without asking to be restarted.
func expectWaiting(program *lab.Program, reason string) {
	GinkgoHelper()
	Eventually(program.Ready).Should(MatchError(MatchRegexp("is 503: (?s:.*)" + reason)))
	Expect(program.Healthy()).To(Succeed())
}
