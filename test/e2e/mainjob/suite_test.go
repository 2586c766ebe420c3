// Package mainjob_test shows with packets that Services and SwitchLBRules are balanced, and locally first.
package mainjob_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	"github.com/onsi/ginkgo/v2/types"
	. "github.com/onsi/gomega"

	"github.com/ovnlb/ovnlb/test/lab"
)

const (
	native   = "native"
	template = "template"
)

var localities = []string{native, template}

var (
	l *lab.Lab

	controller     *lab.Program
	controllerArgs []string

	// clients has one pod on each node.
	clients []*lab.Pod
	// web has the label app=web: two pods on node-1, one on node-2, and none on node-3.
	web []*lab.Pod
)

func TestMain(m *testing.M) {
	lab.Isolate()
	m.Run()
}

func TestMainJob(t *testing.T) {
	RegisterFailHandler(Fail)
	SetDefaultEventuallyTimeout(45 * time.Second)
	SetDefaultEventuallyPollingInterval(40 * time.Millisecond)
	SetDefaultConsistentlyDuration(time.Second)
	SetDefaultConsistentlyPollingInterval(100 * time.Millisecond)
	RunSpecs(t, "The main job")
}

var _ = BeforeSuite(func() {
	l = must(lab.Start(lab.Options{}))
	DeferCleanup(l.Close)
	Expect(l.StartDaemons(lab.ProgramOptions{})).To(Succeed())
	app := map[string]string{"app": "web"}
	pods := must(l.AddPods(
		lab.PodSpec{Name: "client-1", Node: l.Nodes[0]},
		lab.PodSpec{Name: "client-2", Node: l.Nodes[1]},
		lab.PodSpec{Name: "client-3", Node: l.Nodes[2]},
		lab.PodSpec{Name: "web-1a", Node: l.Nodes[0], Labels: app},
		lab.PodSpec{Name: "web-1b", Node: l.Nodes[0], Labels: app},
		lab.PodSpec{Name: "web-2", Node: l.Nodes[1], Labels: app},
	))
	clients, web = pods[:3:3], pods[3:]
})

var _ = JustAfterEach(func() {
	if CurrentSpecReport().Failed() {
		GinkgoWriter.Println(l.NBCtl("list", "Load_Balancer", "--", "list", "Chassis_Template_Var"))
		Expect(l.DumpLogs(GinkgoWriter, 8)).To(Succeed())
	}
	if err := l.Crashes(); err != nil {
		AbortSuite(err.Error())
	}
})

var _ = ReportAfterSuite("skipped specs", func(report Report) {
	for _, spec := range report.SpecReports.WithState(types.SpecStateSkipped) {
		if spec.Failure.Message != "" {
			fmt.Printf("\nSKIPPED %s: %s", spec.FullText(), spec.Failure.Message)
		}
	}
	fmt.Println()
})

// useController leaves one ready controller running, with these flags.
func useController(args ...string) {
	GinkgoHelper()
	if controller != nil && controller.Running() && slices.Equal(args, controllerArgs) {
		return
	}
	startController(args...)
	Expect(controller.WaitReady()).To(Succeed())
}

func startController(args ...string) {
	GinkgoHelper()
	stopController()
	controller, controllerArgs = must(l.StartController(lab.ProgramOptions{Args: args})), args
}

func stopController() {
	GinkgoHelper()
	if controller != nil {
		Expect(controller.Stop()).To(Succeed())
	}
}

func preferLocal(locality string) {
	GinkgoHelper()
	useController("--enable-ovn-lb-prefer-local=true", "--locality="+locality)
}

const needsKubeOVN = "needs Kube-OVN's build of OVN (set OVN_BIN_DIR): "

// needPackets skips a spec that sends packets through native rows, where northd would ignore their option.
func needPackets(locality string) {
	if locality == native && !l.NativeLocality {
		Skip(needsKubeOVN + "this northd ignores prefer_local_backend")
	}
}
