// Package matrix_test crosses situations, and judges each by packets against pairs/oracle.go.
package matrix_test

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	"github.com/onsi/ginkgo/v2/types"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/e2e/matrix/pairs"
	"github.com/ovnlb/ovnlb/test/lab"
)

// eventsInShare makes a share take about a minute.
const eventsInShare = 2

var (
	whole    = flag.Bool("whole", false, "run every case, and not a share")
	seed     = flag.Uint64("seed", 0, "chooses the cases and the share; 0 takes OVNLB_SEED, or else a new one")
	only     = flag.String("only", "", "run those of all the seed's cases that match this regular expression")
	patience = flag.Duration("patience", 20*time.Second, "how long a batch waits for a change to take effect")

	l          *Lab
	n1, n2, n3 *lab.Node
	// ran and failed count cases.
	ran, failed int
)

func TestMain(m *testing.M) {
	lab.Isolate()
	m.Run()
}

func TestMatrix(t *testing.T) {
	if *seed == 0 {
		*seed, _ = strconv.ParseUint(os.Getenv("OVNLB_SEED"), 10, 64) // It is zero if the variable is not set.
	}
	if *seed == 0 {
		*seed = 1 + rand.Uint64N(1_000_000)
	}
	if _, err := regexp.Compile(*only); err != nil {
		t.Fatalf("-only: %v", err)
	}
	fmt.Printf("The matrix's seed is %d. To repeat a case: make matrix SEED=%[1]d TESTFLAGS=\"-only='TEXT'\"\n", *seed)
	Run(t, "Matrix")
	if *only != "" && len(chosenCases()) == 0 && !selected(examplesCase) {
		t.Fatalf("no case of the seed %d matches %q", *seed, *only)
	}
}

func selected(name string) bool { return regexp.MustCompile(*only).MatchString(name) }

func isShare() bool { return !*whole && *only == "" }

func chosenCases() []pairs.Case {
	cases := pairs.Generate(*seed)
	if isShare() {
		return pairs.Share(cases, eventsInShare, *seed)
	}
	return slices.DeleteFunc(cases, func(c pairs.Case) bool { return !selected(c.String()) })
}

// promisedTime is how long UDP may take to follow a change, and the daemons to mend a bridge.
// A share runs beside other suites, and so may be as late as any single trial of a promised time.
func promisedTime() time.Duration {
	if isShare() {
		return lab.Stretch(8 * time.Second)
	}
	return lab.Stretch(2 * time.Second)
}

var _ = Describe("A batch", Ordered, ContinueOnFailure, func() {
	cases := chosenCases()
	var net *network
	BeforeAll(func() {
		startLab()
		net = buildNetwork(cases)
	})
	for _, b := range pairs.Batches(cases) {
		It(fmt.Sprintf("of %d cases, %s, with kubeProxyReplacement=%t: %s", len(b.Cases), b.Surroundings, b.Proxies, b.Event), func() { runBatch(net, b) })
	}
})

// startLab starts a lab with ovnlb in it, for the length of the spec or of its ordered container.
func startLab(controllerArgs ...string) {
	l = &Lab{Lab: Must(lab.Start(lab.Options{ServiceCIDR: serviceCIDR}))}
	DeferCleanup(l.Close)
	n1, n2, n3 = l.Nodes[0], l.Nodes[1], l.Nodes[2]
	Do(l.StartDaemons(lab.ProgramOptions{}))
	l.Use(controllerArgs...)
}

// startKubeOVN starts the real kube-ovn-controller. It collects garbage at its start, and not again within a run.
func startKubeOVN(skip lab.ConntrackSkip) *lab.Process {
	return Must(l.StartKubeOVN(append(skip.Flags(), "--enable-lb=false", "--enable-np=true", "--gc-interval=3600")...))
}

// outcome is a case's name and its probes.
type outcome struct {
	name   string
	probes []*probe
}

const failedPrefix = "FAILED "

// report fails the spec with a line for each case that has failed.
func report(outcomes ...outcome) {
	GinkgoHelper()
	var lines []string
	for _, o := range outcomes {
		if text := describeFailures(o.probes); text != "" {
			lines = append(lines, failedPrefix+o.name+": "+text)
		}
	}
	ran += len(outcomes)
	failed += len(lines)
	if crashes := l.Crashes(); crashes != nil {
		AbortSuite(crashes.Error())
	}
	if len(lines) > 0 {
		Fail(strings.Join(lines, "\n"))
	}
}

var _ = ReportAfterSuite("cases", func(suite Report) {
	fmt.Println()
	for _, spec := range suite.SpecReports {
		switch message := spec.Failure.Message; {
		case strings.HasPrefix(message, failedPrefix):
			fmt.Println(message)
		case spec.State.Is(types.SpecStateFailureStates):
			fmt.Printf("%s%s\n%s: %.1500s\n", failedPrefix, spec.FullText(), spec.Failure.Location, message)
		case message != "":
			fmt.Printf("SKIPPED %s: %s\n", spec.FullText(), message)
		}
	}
	fmt.Printf("%d of %d cases passed, with the seed %d.\n", ran-failed, ran, *seed)
})

// each acts on all items at once.
func each[T any](items []T, act func(T) error) error {
	errs := make([]error, len(items))
	var running sync.WaitGroup
	for i, item := range items {
		running.Go(func() { errs[i] = act(item) })
	}
	running.Wait()
	return errors.Join(errs...)
}
