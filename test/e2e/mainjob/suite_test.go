// Package mainjob_test shows with packets that Services and SwitchLBRules are balanced, and locally first.
package mainjob_test

import (
	"slices"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

var localities = []string{Auto, Native, Template}

var (
	l = &Lab{}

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
	SetDefaultConsistentlyDuration(time.Second)
	SetDefaultConsistentlyPollingInterval(100 * time.Millisecond)
	Run(t, "The main job")
}

var _ = l.Register(lab.Options{}, func() {
	Expect(l.StartDaemons(lab.ProgramOptions{})).To(Succeed())
	app := map[string]string{"app": "web"}
	pods := Must(l.AddPods(
		lab.PodSpec{Name: "client-1", Node: l.Nodes[0]},
		lab.PodSpec{Name: "client-2", Node: l.Nodes[1]},
		lab.PodSpec{Name: "client-3", Node: l.Nodes[2]},
		lab.PodSpec{Name: "web-1a", Node: l.Nodes[0], Labels: app},
		lab.PodSpec{Name: "web-1b", Node: l.Nodes[0], Labels: app},
		lab.PodSpec{Name: "web-2", Node: l.Nodes[1], Labels: app},
	))
	clients, web = pods[:3:3], pods[3:]
})

// useController leaves one ready controller running, with these flags. Unlike Use, it keeps leader election on.
func useController(args ...string) {
	GinkgoHelper()
	if l.Controller != nil && l.Controller.Running() && slices.Equal(args, controllerArgs) {
		return
	}
	startController(args...)
	Expect(l.Controller.WaitReady()).To(Succeed())
}

func startController(args ...string) {
	GinkgoHelper()
	stopController()
	l.Controller, controllerArgs = Must(l.StartController(lab.ProgramOptions{Args: args})), args
}

func stopController() {
	GinkgoHelper()
	if l.Controller != nil {
		Expect(l.Controller.Stop()).To(Succeed())
	}
}

func preferLocal(locality string) {
	GinkgoHelper()
	useController("--enable-ovn-lb-prefer-local=true", "--locality="+locality)
}
