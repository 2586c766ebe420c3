package check

import (
	"net/netip"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic/fake"

	"github.com/ovnlb/ovnlb/pkg/doctor"
	"github.com/ovnlb/ovnlb/pkg/program/agent/probe"
)

func TestWhatTheJudgesRefuse(t *testing.T) {
	pod := func(name, node, ip string) corev1.Pod {
		return corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.PodSpec{NodeName: node}, Status: corev1.PodStatus{PodIPs: []corev1.PodIP{{IP: ip}}}}
	}
	f := &fleet{clients: []corev1.Pod{pod("client", "n1", "10.0.0.1")}, backends: []corev1.Pod{pod("near", "n1", "10.0.0.2"), pod("far", "n2", "10.0.0.3")}}
	by := func(name, seenAs string) probe.Result {
		return probe.Result{Outcome: probe.Answered, Backend: name, SeenAs: netip.MustParseAddr(seenAs)}
	}
	near, far := by("near", "10.0.0.1"), by("far", "10.0.0.1")
	for want, c := range map[string]struct {
		judge   judge
		results []probe.Result
	}{
		"is not answered (timed out)":         {f.ownNode, []probe.Result{near, {Outcome: probe.TimedOut}}},
		"answered by none of the 2 backends":  {f.oneBackend, []probe.Result{by("stranger", "10.0.0.1")}},
		"a host's proxy balances":             {f.ownNode, []probe.Result{by("near", "100.64.0.2")}},
		"no client reaches the backend on n2": {f.everyBackend, []probe.Result{near, near}},
		"reaches 2 backends":                  {f.oneBackend, []probe.Result{near, near, far}},
		"reaches a backend on n2":             {f.ownNode, []probe.Result{near, far}},
		"stays with a backend":                {f.only(&f.backends[1]), []probe.Result{near}},
	} {
		reached, err := f.reached([][]probe.Result{c.results}, netip.MustParseAddr("192.0.2.1"))
		if err == nil {
			err = c.judge(reached)
		}
		NewWithT(t).Expect(err).To(MatchError(ContainSubstring(want)))
	}
}

func TestWhichNodesAreChosen(t *testing.T) {
	node := func(name, label, value string) corev1.Node {
		return corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{label: value}}}
	}
	all := []corev1.Node{
		node("down", "", ""), node("cordoned", "", ""), node("windows", corev1.LabelOSStable, "windows"),
		node("unwired", "lan.provider-network.kubernetes.io/exclude", "true"), node("b", "", ""), node("a", "", ""),
	}
	all[0].Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionUnknown}}
	all[1].Spec.Unschedulable = true
	g := NewWithT(t)
	g.Expect(chooseNodes(all, nil, 2, "")).To(Equal([]string{"b", "unwired"}))
	g.Expect(chooseNodes(all, nil, 5, "lan")).To(Equal([]string{"a", "b"}))
	g.Expect(chooseNodes(all, []string{"cordoned"}, 5, "")).To(Equal([]string{"cordoned"}))

	all = append(all, node("edge", "role", "edge"))
	speakers := &doctor.Speakers{Advertisements: []doctor.Advertisement{{NodeSelectors: []labels.Selector{labels.Set{"role": "edge"}.AsSelector()}}}}
	g.Expect(chooseNodes(announcersFirst(all, speakers, &doctor.Pool{}), nil, 2, "")).To(Equal([]string{"edge", "unwired"}))
}

func TestARunRemovesWhatAKilledOneLeft(t *testing.T) {
	pod := func(name string, age time.Duration, labels map[string]string) runtime.Object {
		return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels, CreationTimestamp: metav1.NewTime(time.Now().Add(-age))}}
	}
	g, scheme := NewWithT(t), runtime.NewScheme()
	g.Expect(corev1.AddToScheme(scheme)).To(Succeed())
	pods := fake.NewSimpleDynamicClient(scheme,
		pod("own", 0, map[string]string{labelRun: "a"}), pod("running", time.Minute, map[string]string{labelRun: "b"}),
		pod("abandoned", 2*lifetime, map[string]string{labelRun: "c"}), pod("unrelated", 2*lifetime, nil),
	).Resource(corev1.SchemeGroupVersion.WithResource("pods"))

	r := &run{id: "a"}
	g.Expect(r.remove(t.Context(), pods)).To(MatchError("not gone yet: own"))
	g.Expect(r.remove(t.Context(), pods)).To(Succeed())
	g.Expect(pods.List(t.Context(), metav1.ListOptions{})).To(HaveField("Items", ConsistOf(HaveField("GetName()", "running"), HaveField("GetName()", "unrelated"))))
}
