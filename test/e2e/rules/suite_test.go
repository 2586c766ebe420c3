// Package rules_test shows with packets how SwitchLBRules behave across VPCs, VMs and health checks.
package rules_test

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

const (
	tenantCIDR = "10.50.0.0/24,fd00:10:50::/64"
	unchecked  = `ovn.kubernetes.io/service_health_check: "false"`
)

// tenant is a VPC with one subnet. Every tenant has the same addresses, in the same namespace.
type tenant struct {
	vpc, subnet string
	// pods are on n1 and n2, and labelled with the subnet's name. The client is on n3.
	pods   []*lab.Pod
	client *lab.Host
}

var (
	l          = &Lab{}
	n1, n2, n3 *lab.Node
	// c1, c2 and c3 are clients on those nodes, in the default VPC.
	c1, c2, c3 *lab.Host
	// web has two pods on n1, and then one on n2.
	web       []*lab.Pod
	red, blue tenant

	vips = IPs("203.0.113.10", "2001:db8:113::10")
	vip  = vips[:1]
)

func TestMain(m *testing.M) {
	lab.Isolate()
	m.Run()
}

func TestRules(t *testing.T) { Run(t, "SwitchLBRules") }

var _ = l.Register(lab.Options{}, func() {
	n1, n2, n3 = l.Nodes[0], l.Nodes[1], l.Nodes[2]
	Do(l.StartDaemons(lab.ProgramOptions{}))
	pods := Must(l.AddPods(slices.Concat(Replicas("client", lab.PodSpec{}, n1, n2, n3), Replicas("web", lab.PodSpec{}, n1, n1, n2))...))
	c1, c2, c3, web = pods[0].Host, pods[1].Host, pods[2].Host, pods[3:]
	red, blue = addTenant("red"), addTenant("blue")
})

func addTenant(name string) tenant {
	GinkgoHelper()
	subnet := Must(l.AddSubnet(lab.SubnetSpec{Name: name, VPC: name + "-vpc", CIDR: tenantCIDR}))
	in := lab.PodSpec{Subnet: name}
	pods := Must(l.AddPods(slices.Concat(Replicas(name, in, n1, n2), Replicas(name+"-client", in, n3))...))
	return tenant{vpc: subnet.VPC, subnet: name, pods: pods[:2], client: pods[2].Host}
}

// checking is the controller's flags with health checks that decide within seconds.
func checking(flags ...string) []string {
	return append(flags, "--health-check-interval=1s", "--health-check-timeout=2s", "--health-check-success-count=1", "--health-check-failure-count=2")
}

// selecting is the spec of a rule for port 80 of an app's pods.
func selecting(vips lab.Addrs, app string) string {
	return fmt.Sprintf(`vip: %q, selector: ["app:%s"], %s`, vips, app, HTTPPort)
}

func awaitReady(rule, status, reason, text string) {
	GinkgoHelper()
	Eventually(l.ReadyCondition).WithArguments(rule).
		Should(And(HavePrefix("%s %s ", status, reason), ContainSubstring(text)), "the Ready condition of %s", rule)
}

// awaitProbed waits until exactly these addresses of the pods are checked, and pass.
func awaitProbed(addrs lab.Addrs, pods ...*lab.Pod) {
	GinkgoHelper()
	want := []string{}
	for _, pod := range pods {
		for _, ip := range pod.IPs {
			if slices.ContainsFunc(addrs, func(a netip.Addr) bool { return a.Is4() == ip.Is4() }) {
				want = append(want, fmt.Sprint(pod.Interfaces[0].Port, " ", ip, " passing"))
			}
		}
	}
	Eventually(func() (got []string) {
		for _, check := range Must(l.Checks()) {
			got = append(got, fmt.Sprint(check.Port, " ", check.Backend.Addr(), " ", check.Verdict))
		}
		slices.Sort(got)
		return slices.Compact(got)
	}).Should(ConsistOf(want))
}

// stored is a rule's rows, by identity, so a row that was written again differs.
func stored(rule string) []lab.Row {
	GinkgoHelper()
	return Must(l.Rows(RuleOwner(rule)))
}
