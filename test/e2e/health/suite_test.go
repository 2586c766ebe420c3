// Package health_test shows with packets that the daemons' health checks take out exactly the backends that fail, and
// that weights give each backend its share. The programs have their default settings, but for local first.
package health_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

const (
	httpPort  = 8081
	tcpAndUDP = "ports: [{name: tcp, port: 80}, {name: udp, port: 80, protocol: UDP}]"
)

var (
	l          = &Lab{}
	n1, n2, n3 *lab.Node
	// c1 and c3 are clients on those nodes, in the default VPC. No backend is on n3.
	c1, c3 *lab.Host
	// red and blue are VPCs with the same range.
	red, blue *lab.Subnet
	// stranded is a backend on an underlay whose gateway does not answer, and neighbour is its client.
	stranded, neighbour *lab.Pod
)

func TestMain(m *testing.M) {
	lab.Isolate()
	m.Run()
}

func TestHealth(t *testing.T) { Run(t, "Health checks and weights") }

var _ = l.Register(lab.Options{}, func() {
	n1, n2, n3 = l.Nodes[0], l.Nodes[1], l.Nodes[2]
	Do(l.StartDaemons(lab.ProgramOptions{}))
	l.Use(PreferLocal)
	red = Must(l.AddSubnet(lab.SubnetSpec{Name: "red", VPC: "red-vpc", CIDR: "10.50.0.0/24,fd00:10:50::/64"}))
	blue = Must(l.AddSubnet(lab.SubnetSpec{Name: "blue", VPC: "blue-vpc", CIDR: red.CIDR}))
	lan := Must(l.AddSubnet(lab.SubnetSpec{Name: "lan", CIDR: "198.51.100.0/26,2001:db8:100::/64", Provider: "lan"}))
	Do(lan.RemoveGateway())
	pods := Must(l.AddPods(slices.Concat(Replicas("client", lab.PodSpec{}, n1, n3),
		Replicas("stranded", lab.PodSpec{Subnet: lan.Name}, n3), Replicas("neighbour", lab.PodSpec{Subnet: lan.Name}, n3))...))
	c1, c3, stranded, neighbour = pods[0].Host, pods[1].Host, pods[2], pods[3]
	// Its spec takes half a minute to come true, which passes meanwhile.
	Do(l.Apply(Rule("stranded", selecting(nthVIPs(99), "stranded", HTTPPort))))
})

var _ = BeforeEach(func() { l.Use(PreferLocal) })

func nthVIPs(n int) lab.Addrs {
	return IPs(fmt.Sprint("203.0.113.", n), fmt.Sprint("2001:db8:113::", n))
}

func selecting(vips lab.Addrs, app, ports string) string {
	return fmt.Sprintf(`vip: %q, selector: ["app:%s"], %s`, vips, app, ports)
}

// probe is the annotation for a field of a rule's health check.
func probe[T int | string](field string, value T) string {
	return fmt.Sprintf("ovnlb.io/health-check.%s: %q", field, fmt.Sprint(value))
}

// hasty has a single probe decide, each second.
var hasty = []string{probe("periodSeconds", 1), probe("successThreshold", 1), probe("failureThreshold", 1)}

// verdicts returns the message of a rule's condition BackendsHealthy.
func verdicts(rule string) (string, error) {
	return l.Condition(rule, "BackendsHealthy")
}

// awaitAll waits until a rule's backends have the verdict, for some reason.
func awaitAll(rule, verdict, reason string, pods ...*lab.Pod) {
	GinkgoHelper()
	for _, pod := range pods {
		Eventually(verdicts).WithArguments(rule).Should(MatchRegexp(`%s:80/TCP %s since \S+Z \(%s`, pod.IPs.V4(), verdict, reason))
	}
}

func recomputes() int {
	GinkgoHelper()
	Do(l.Sync())
	return Must(strconv.Atoi(Must(l.AppCtl(l.Northd, "inc-engine/show-stats", "lflow", "recompute"))))
}

// watchRows returns a function that gives all writes to a rule's rows from now on, even those that were undone.
func watchRows(rule string) (writes func() []string) {
	GinkgoHelper()
	monitor := Must(l.Spawn(fmt.Sprint("history-", len(l.Processes())), nil, l.Program("ovsdb-client"), "--format=csv", "--data=bare",
		"monitor", l.NBSocket, "OVN_Northbound", "Load_Balancer", "name,vips"))
	DeferCleanup(monitor.Kill)
	Eventually(monitor.Log).Should(ContainSubstring(",initial,"))
	return func() []string {
		return slices.DeleteFunc(strings.Split(monitor.Log(), "\n"), func(line string) bool {
			return !strings.Contains(line, "/"+rule+"/") || strings.Contains(line, ",initial,")
		})
	}
}

// awaitProbes waits until a node's daemon has made more probes that passed and that failed, so that any wrong verdict is in.
func awaitProbes(node *lab.Node) {
	GinkgoHelper()
	for _, result := range []string{"success", "failure"} {
		count := func() (float64, error) {
			return node.Daemon.Metric(`ovnlb_daemon_probes_total{result="` + result + `"}`)
		}
		Eventually(count).Should(BeNumerically(">=", Must(count())+2))
	}
}
