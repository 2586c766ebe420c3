// Package locality_test shows with packets that ovnlb finds the rendering of locality that fits the
// running OVN, spares northd, and takes over what other releases stored.
package locality_test

import (
	"fmt"
	"slices"
	"strconv"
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
	// n1 and n2 are in one zone, and n3 in another.
	n1, n2, n3 *lab.Node
	// clients has one pod on each node.
	clients []*lab.Pod
	// web has two pods on n1 and then one on n3, so that each behaviour gives n2 something else.
	web []*lab.Pod
	// abilities are those of the build that the lab started with.
	abilities lab.Abilities

	// everyBehaviour makes rules local first, and keeps internalTrafficPolicy: Local local only.
	everyBehaviour = []string{PreferLocal, "--strict-internal-traffic-policy"}
)

func TestMain(m *testing.M) {
	lab.Isolate()
	m.Run()
}

func TestLocality(t *testing.T) {
	SetDefaultConsistentlyDuration(500 * time.Millisecond)
	SetDefaultConsistentlyPollingInterval(100 * time.Millisecond)
	Run(t, "Locality")
}

var _ = l.Register(lab.Options{NoFlowCache: true}, populate)

func populate() {
	GinkgoHelper()
	n1, n2, n3 = l.Nodes[0], l.Nodes[1], l.Nodes[2]
	pods := Must(l.AddPods(slices.Concat(Replicas("client", lab.PodSpec{}, n1, n2, n3), Replicas("web", lab.PodSpec{}, n1, n1, n3))...))
	clients, web = pods[:3:3], pods[3:]
	abilities = Must(l.NorthdAbilities())
}

// use leaves a controller running under which each of the owners has its own behaviour.
func use(flags ...string) {
	GinkgoHelper()
	l.Use(slices.Concat(everyBehaviour, flags)...)
}

// A spec that has slowed or paused northd leaves a controller that paces as in a large cluster. The next one gets its own.
var _ = BeforeEach(func() {
	const usual = 0.1
	if l.Controller != nil && l.Controller.Running() && gauge("ovnlb_recompute_seconds") > usual {
		l.StopController()
	}
})

// restart is use with a new process.
func restart() {
	GinkgoHelper()
	l.StopController()
	use()
}

// paused freezes a process until resume is called, or the spec ends.
func paused(p *lab.Process) (resume func()) {
	GinkgoHelper()
	DeferCleanup(p.Resume)
	Do(p.Pause())
	return func() { Do(p.Resume()) }
}

// samples returns the lines of one of the controller's metrics, without the metric's name.
func samples(metric string) []string {
	GinkgoHelper()
	_, body, err := l.Controller.Get("/metrics")
	Do(err)
	var found []string
	for line := range strings.Lines(body) {
		if strings.HasPrefix(line, metric+"{") || strings.HasPrefix(line, metric+" ") {
			found = append(found, strings.TrimSpace(strings.TrimPrefix(line, metric)))
		}
	}
	return found
}

// gauge returns a metric that has no labels.
func gauge(metric string) float64 {
	GinkgoHelper()
	values := samples(metric)
	Expect(values).To(HaveLen(1), metric)
	return Must(strconv.ParseFloat(values[0], 64))
}

// promised is how long ovnlb may take to follow a port or an upgrade.
const promised = 2 * time.Second

// expectPrompt prints what measure returns, and wants it within the promise. A busy machine can only
// add to a time, so it takes the best of three.
func expectPrompt(what string, measure func() time.Duration) {
	GinkgoHelper()
	var times []time.Duration
	for range 3 {
		times = append(times, measure().Round(time.Millisecond))
		if slices.Min(times) < promised {
			break
		}
	}
	report("%s: %v", what, times)
	Expect(slices.Min(times)).To(BeNumerically("<", promised), what)
}

// report prints a measurement, also when the spec passes.
func report(format string, args ...any) {
	fmt.Printf("\nMEASURED "+format+"\n", args...)
}
