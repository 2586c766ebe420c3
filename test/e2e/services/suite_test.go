// Package services_test shows with packets what Kubernetes promises of a Service.
package services_test

import (
	"slices"
	"testing"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

const (
	selectWeb   = "selector: {app: web}, "
	localPolicy = "internalTrafficPolicy: Local, "
)

var (
	l = &Lab{}
	// n1 and n2 are in zone-a, and n3 in zone-b.
	n1, n2, n3 *lab.Node
	// c1, c2 and c3 are clients on those nodes.
	c1, c2, c3 *lab.Host
	// web has two pods on n1, and then one on n2.
	web []*lab.Pod
)

func TestMain(m *testing.M) {
	lab.Isolate()
	m.Run()
}

func TestServices(t *testing.T) { Run(t, "Services") }

var _ = l.Register(lab.Options{}, func() {
	n1, n2, n3 = l.Nodes[0], l.Nodes[1], l.Nodes[2]
	pods := Must(l.AddPods(slices.Concat(Replicas("client", lab.PodSpec{}, n1, n2, n3), Replicas("web", lab.PodSpec{}, n1, n1, n2))...))
	c1, c2, c3, web = pods[0].Host, pods[1].Host, pods[2].Host, pods[3:]
})
