// Package harness is what the Ginkgo suites share: one lab for a suite, objects that last for a
// spec, and expectations about packets that are checked side by side.
package harness

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/ginkgo/v2/types"
	"github.com/onsi/gomega"

	"github.com/ovnlb/ovnlb/test/lab"
)

// Patience bounds every wait. Only a failing spec spends it.
const Patience = 30 * time.Second

// The values of --locality.
const (
	Auto     = "auto"
	Native   = "native"
	Template = "template"
)

// PreferLocal is the flag that turns "local first" on.
const PreferLocal = "--enable-ovn-lb-prefer-local"

// LongIf labels a spec that repeats another's steps for one more variant. OVNLB_SHORT leaves those out.
func LongIf(repeats bool) ginkgo.Labels {
	if repeats {
		return ginkgo.Label("long")
	}
	return ginkgo.Label()
}

// Run runs a package's specs, in an order that OVNLB_SEED chooses if it is set.
func Run(t *testing.T, description string) {
	gomega.RegisterFailHandler(ginkgo.Fail)
	gomega.SetDefaultEventuallyTimeout(lab.Stretch(Patience))
	gomega.SetDefaultEventuallyPollingInterval(50 * time.Millisecond)
	config, reporting := ginkgo.GinkgoConfiguration()
	if seed, err := strconv.ParseInt(os.Getenv("OVNLB_SEED"), 10, 64); err == nil {
		config.RandomSeed = seed
	}
	if os.Getenv("OVNLB_SHORT") != "" && config.LabelFilter == "" {
		config.LabelFilter = "!long"
	}
	var report ginkgo.Report
	ginkgo.ReportAfterSuite("causes", func(r ginkgo.Report) { report = r })
	ginkgo.RunSpecs(t, description, config, reporting)
	printCauses(report)
}

// Lab is a suite's lab and its one controller.
type Lab struct {
	*lab.Lab
	Controller *lab.Program
	running    string
}

// Register has the lab started, and setUp called, before the suite. Call it at the top level.
func (l *Lab) Register(options lab.Options, setUp func()) bool {
	ginkgo.BeforeSuite(func() {
		l.Lab = Must(lab.Start(options))
		ginkgo.DeferCleanup(l.Close)
		setUp()
	})
	return ginkgo.JustAfterEach(func() {
		if ginkgo.CurrentSpecReport().Failed() && l.Controller != nil {
			ginkgo.GinkgoWriter.Println(l.NBCtl("--columns=name,vips,options,ip_port_mappings", "list", "Load_Balancer"))
			ginkgo.GinkgoWriter.Println(l.NBCtl("--columns=chassis,variables", "list", "Chassis_Template_Var"))
			ginkgo.GinkgoWriter.Println(l.Controller.Tail(15))
			Do(l.DumpLogs(ginkgo.GinkgoWriter, 4))
		}
		if err := l.Crashes(); err != nil {
			ginkgo.AbortSuite(err.Error())
		}
	})
}

// printCauses says why specs were skipped or failed. It follows Ginkgo's summary, which only names them,
// so that the end of a log is enough.
func printCauses(report ginkgo.Report) {
	for _, spec := range report.SpecReports.WithState(types.SpecStateSkipped) {
		if spec.Failure.Message != "" {
			fmt.Printf("SKIPPED %s: %s\n", spec.FullText(), spec.Failure.Message)
		}
	}
	for _, spec := range report.SpecReports.WithState(types.SpecStateFailureStates) {
		fmt.Printf("FAILED %s\n%s: %.1500s\n", spec.FullText(), spec.Failure.Location, spec.Failure.Message)
	}
}

// Must fails the spec on an error.
func Must[T any](value T, err error) T {
	ginkgo.GinkgoHelper()
	Do(err)
	return value
}

// Do fails the spec on an error.
func Do(err error) {
	ginkgo.GinkgoHelper()
	if err != nil {
		ginkgo.Fail(err.Error())
	}
}

// Use leaves one ready controller running, with these flags.
func (l *Lab) Use(args ...string) {
	ginkgo.GinkgoHelper()
	l.UseProgram(lab.ProgramOptions{Args: args})
}

// UseProgram is Use with all of a program's options.
func (l *Lab) UseProgram(options lab.ProgramOptions) {
	ginkgo.GinkgoHelper()
	wanted := fmt.Sprint(options)
	if l.running == wanted {
		return
	}
	l.StopController()
	options.Args = append(slices.Clone(options.Args), "--leader-elect=false")
	l.Controller, l.running = Must(l.StartController(options)), wanted
	Do(l.Controller.WaitReady())
}

// StopController stops the controller until the next Use.
func (l *Lab) StopController() {
	ginkgo.GinkgoHelper()
	if l.running != "" {
		l.running = ""
		Do(l.Controller.Stop())
	}
}

// InBothModes declares specs once for the default mode, which on a stock OVN gives keyed rows as
// Template does, and once for Native. The two differ only with local first. body gets the mode and its flag.
func InBothModes(body func(mode, flag string)) {
	for _, mode := range []string{Auto, Native} {
		ginkgo.Context("with --locality="+mode, func() { body(mode, "--locality="+mode) })
	}
}

const needsKubeOVN = "needs Kube-OVN's build of OVN (set OVN_BIN_DIR): "

// NeedLocalFirst skips a spec that sends packets through native rows, where northd would ignore their option.
func (l *Lab) NeedLocalFirst(mode string) {
	if mode == Native && !l.NativeLocality {
		ginkgo.Skip(needsKubeOVN + "this northd ignores prefer_local_backend")
	}
}

// NeedKernel skips a spec about what only the kernel datapath does.
func NeedKernel(because string) {
	if !lab.InKernel() {
		ginkgo.Skip("needs the kernel datapath (make test-kernel): " + because)
	}
}

// Given applies manifests for the length of the spec.
func (l *Lab) Given(manifests ...string) {
	ginkgo.GinkgoHelper()
	stream := strings.Join(manifests, "\n---\n")
	Do(l.Apply(stream))
	ginkgo.DeferCleanup(l.Delete, stream)
}

// GivenService makes a dual-stack Service for the length of the spec, and returns its cluster IPs.
func (l *Lab) GivenService(name, spec string) lab.Addrs {
	ginkgo.GinkgoHelper()
	l.Given(Service(name, spec))
	return Must(l.ClusterIPs("default", name))
}

// GivenPods starts pods for the length of the spec.
func (l *Lab) GivenPods(specs ...lab.PodSpec) []*lab.Pod {
	ginkgo.GinkgoHelper()
	pods := Must(l.AddPods(specs...))
	ginkgo.DeferCleanup(func() error { return lab.DeletePods(pods...) })
	return pods
}

// Replicas describes a pod like template on each of the nodes. They are named app-0, app-1 and so on, and labelled with app.
func Replicas(app string, template lab.PodSpec, nodes ...*lab.Node) []lab.PodSpec {
	var specs []lab.PodSpec
	for i, node := range nodes {
		template.Name, template.Node, template.Labels = fmt.Sprint(app, "-", i), node, map[string]string{"app": app}
		specs = append(specs, template)
	}
	return specs
}
