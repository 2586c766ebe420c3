package harness

import (
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"github.com/onsi/gomega/types"

	"github.com/ovnlb/ovnlb/test/lab"
)

// heldTimeout leaves TCP the time to send again what a node dropped while its flows were being replaced.
const heldTimeout = 10 * time.Second

// Hold opens a connection for each request, for the length of the spec.
func Hold(client *lab.Host, requests Requests) []*lab.Conn {
	ginkgo.GinkgoHelper()
	var held []*lab.Conn
	for _, request := range requests {
		conn := Must(client.Open(request.Within(lab.Stretch(heldTimeout))))
		ginkgo.DeferCleanup(conn.Close)
		held = append(held, conn)
	}
	return held
}

// BeAnsweredBy asks on each of some held connections, and matches if the pod answers them all.
func BeAnsweredBy(pod *lab.Pod) types.GomegaMatcher {
	return gomega.HaveEach(gomega.WithTransform((*lab.Conn).Ask, gomega.HaveField("Server", pod.Name)))
}

// ExpectToOutlastRestart keeps connections to a pod busy while a node's ovn-controller restarts. None may break.
func (l *Lab) ExpectToOutlastRestart(node *lab.Node, held []*lab.Conn, pod *lab.Pod) {
	ginkgo.GinkgoHelper()
	Do(node.OVNController.Restart())
	synced := make(chan error, 1)
	go func() { synced <- l.Sync() }()
	// Sync has a deadline of its own.
	for len(synced) == 0 {
		gomega.Expect(held).To(BeAnsweredBy(pod))
	}
	Do(<-synced)
	gomega.Expect(held).To(BeAnsweredBy(pod))
}
