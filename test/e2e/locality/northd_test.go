package locality_test

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

// recomputes returns how often northd has made all its logical flows anew.
func recomputes() int {
	GinkgoHelper()
	return Must(strconv.Atoi(Must(l.AppCtl(l.Northd, "inc-engine/show-stats", "lflow", "recompute"))))
}

// awaitQuietNorthd waits until ovnlb holds nothing back and northd has stopped recomputing, and returns the count.
func awaitQuietNorthd() int {
	GinkgoHelper()
	count := -1
	Eventually(func() bool {
		last := count
		count = recomputes()
		return count == last && gauge("ovnlb_paced_owners") == 0
	}).WithPolling(300*time.Millisecond).MustPassRepeatedly(2).Should(BeTrue(), "northd keeps recomputing, or ovnlb keeps pacing")
	return count
}

// givenCostlyRecompute gives northd the work of a large cluster, on a switch that no node has, and returns what a recompute then takes.
func givenCostlyRecompute() time.Duration {
	GinkgoHelper()
	const name = "ballast"
	args := []string{"--wait=sb", "ls-add", name}
	for i := range 2500 {
		port := fmt.Sprint(name, "-", i)
		args = append(args, "--", "lsp-add", name, port,
			"--", "lsp-set-addresses", port, fmt.Sprintf("0a:00:00:00:%02x:%02x 10.99.%[1]d.%[2]d fd00:99::%[1]x:%[2]x", i/256, i%256))
	}
	Must(l.NBCtl(args...))
	DeferCleanup(func() { Must(l.NBCtl("--wait=sb", "ls-del", name)) })
	var times []time.Duration
	for range 3 {
		began := time.Now()
		Must(l.AppCtl(l.Northd, "inc-engine/recompute"))
		Must(l.NBCtl("--wait=sb", "sync"))
		times = append(times, time.Since(began))
	}
	return slices.Min(times)
}

// checkedRules are health-checked rules over the same pods. Each has a port of its own, and selects by a label of its own.
type checkedRules struct {
	count int
	pods  []*lab.Pod
}

// churn takes a backend out of each rule and then puts each back, at ten changes a second. It returns
// the longest time that one took to leave, and how many left their serving rows before their probe rows.
func (r checkedRules) churn() (slowest time.Duration, overtaken int) {
	GinkgoHelper()
	beat := time.NewTicker(100 * time.Millisecond)
	defer beat.Stop()
	for change := range 2 * r.count {
		<-beat.C
		i, leaves := change%r.count, change < r.count
		r.label(i, map[bool]string{true: "out", false: "in"}[leaves])
		changed := time.Now()
		Eventually(func() bool {
			serving, probing := r.holds(i)
			if !serving && probing && leaves {
				overtaken++
			}
			return serving
		}).WithPolling(20 * time.Millisecond).Should(Equal(!leaves))
		if leaves {
			slowest = max(slowest, time.Since(changed))
		}
	}
	return slowest, overtaken
}

func checkedName(i int) string { return fmt.Sprint("checked-", i) }

func givenCheckedRules(count int) checkedRules {
	GinkgoHelper()
	template := lab.PodSpec{Labels: map[string]string{}}
	var manifests []string
	for i := range count {
		name, port := checkedName(i), uint16(8000+i)
		template.Ports = append(template.Ports, lab.Port{Protocol: lab.TCP, Number: port})
		template.Labels[name] = "in"
		manifests = append(manifests, Rule(name, fmt.Sprintf(`vip: 203.0.113.%d, selector: ["%s:in"], ports: [{name: http, port: %d}]`, 100+i, name, port)))
		DeferCleanup(l.AwaitNoRows, RuleOwner(name))
	}
	specs := Replicas("checked", template, n1, n2)
	for i := range specs {
		specs[i].Labels = template.Labels
	}
	rules := checkedRules{count: count, pods: l.GivenPods(specs...)}
	l.Given(manifests...)
	rules.awaitOnline()
	return rules
}

func (r checkedRules) awaitOnline() {
	GinkgoHelper()
	// Probe rows wait for the pacer, whose turns are 40 recomputes apart.
	turn := time.Duration(40 * gauge("ovnlb_recompute_seconds") * float64(time.Second))
	l.NeedHealthResults()
	Eventually(l.SBList, Patience+turn).WithArguments("Service_Monitor", "status=online").Should(HaveLen(r.count * len(r.pods)))
}

// label puts the second pod into a rule or takes it out.
func (r checkedRules) label(i int, value string) {
	GinkgoHelper()
	patch := fmt.Appendf(nil, `{"metadata": {"labels": {%q: %q}}}`, checkedName(i), value)
	Must(l.Kube.CoreV1().Pods("default").Patch(context.Background(), r.pods[1].ObjectName, types.MergePatchType, patch, metav1.PatchOptions{}))
}

// holds reports, of one moment, whether a rule's serving rows and its probe rows have the second pod.
func (r checkedRules) holds(i int) (serving, probing bool) {
	GinkgoHelper()
	backend := netip.AddrPortFrom(r.pods[1].IPs.V4(), uint16(8000+i)).String()
	for _, row := range Must(l.Rows(RuleOwner(checkedName(i)))) {
		has := slices.Contains(backendsIn([]lab.Row{row}), backend)
		serving = serving || has && len(row.HealthChecks) == 0
		probing = probing || has && len(row.HealthChecks) > 0
	}
	return serving, probing
}

var _ = Describe("northd", func() {
	It("recomputes nothing as backends come and go under local first, local only and hints", func() {
		use()
		extra := l.GivenPods(lab.PodSpec{Name: "web-extra", Node: n2, Labels: map[string]string{"app": "web"}, Unready: true})[0]
		everyOwner.serve()
		DeferCleanup(web[0].SetReady, true)
		DeferCleanup(web[2].SetReady, true)
		before := awaitQuietNorthd()
		for _, step := range []struct {
			what    string
			changes *lab.Pod
			ready   []*lab.Pod
		}{
			{"a node loses one of two backends", web[0], web[1:]},
			{"a node gets its first", extra, []*lab.Pod{web[1], web[2], extra}},
			{"a node and a zone lose their last", web[2], []*lab.Pod{web[1], extra}},
			{"they get it back", web[2], []*lab.Pod{web[1], web[2], extra}},
		} {
			By(step.what)
			Do(step.changes.SetReady(slices.Contains(step.ready, step.changes)))
			everyOwner.awaitBackends(step.ready...)
			Verify(everyOwner.checks(step.ready...)...)
			Expect(recomputes()).To(Equal(before), step.what)
		}
		Expect(awaitQuietNorthd()).To(Equal(before))
	})

	It("recomputes nothing for new IPv6 addresses with keys, however they are spelled", func() {
		use("--locality=" + Template)
		before := awaitQuietNorthd()
		var fresh owners
		for i, vip := range IPs("2001:db8::", "2001:db8:1a2b:0:f00:10:d0e:abcd", "2001:db8:0:1e3::b") {
			fresh = append(fresh, rule(fmt.Sprint("fresh-", i), lab.Addrs{vip}))
		}
		fresh.given("web")
		l.Await(fresh.checks(web...)...)
		// A pod that reaches itself needs ovn-controller to read the key in the row, and not only in the flows.
		Verify(From(web[2].Host, Port80(fresh[1].vips)).Reaches(web[2]))
		Expect(awaitQuietNorthd()).To(Equal(before))
	})

	It("is spared the churn of health-checked rules, whose gone backends still leave at once", func() {
		use("--health-check-interval=1s", "--health-check-success-count=1")
		rules := givenCheckedRules(20)
		// A new controller does not pace the clean-up by the cost of ballast that has gone.
		DeferCleanup(restart)
		cost := givenCostlyRecompute()
		awaitQuietNorthd()

		// The first round spends the turns that the pacer has saved up, so only the second is steady.
		slowest, overtaken := rules.churn()
		before, began := recomputes(), time.Now()
		rules.churn()
		count, elapsed := recomputes()-before, time.Since(began)
		report("%d changes in %v: %d recomputes of %v (ovnlb measured %.3fs); the slowest backend left in %v, and %d left before their probes",
			2*rules.count, elapsed, count, cost, gauge("ovnlb_recompute_seconds"), slowest, overtaken)
		Expect(count).To(BeNumerically("<=", 10))
		Expect(overtaken).To(BeNumerically(">=", rules.count/2), "serving rows waited for their probe rows")
		rules.awaitOnline()
	})
})
