package owners_test

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

// serial numbers the ports of markers, and the logs of histories.
var serial = 1000

// settle returns once the controller has dealt with all that it has seen, and the nodes forward by the result.
// It edits a Service that is there only to be waited for.
func settle() {
	GinkgoHelper()
	Eventually(controllerMetric).WithArguments("ovnlb_queue_depth").Should(BeZero())
	serial++
	Do(l.Apply(singleStack("marker", fmt.Sprintf("ports: [{name: mark, port: %d}]", serial))))
	Eventually(servedKeys).WithArguments(ServiceOwner("marker")).Should(ConsistOf(HaveSuffix(":%d", serial)))
	Eventually(controllerMetric).WithArguments("ovnlb_queue_depth").Should(BeZero())
}

func servedKeys(owner string) (keys []string, err error) {
	rows, err := l.Rows(owner)
	for _, row := range rows {
		keys = slices.AppendSeq(keys, maps.Keys(row.VIPs))
	}
	return keys, err
}

func controllerMetric(series string) float64 {
	GinkgoHelper()
	_, page, err := l.Controller.Get("/metrics")
	Do(err)
	Expect(page).To(ContainSubstring("\n" + series + " "))
	return sumOf(page, series+" ")
}

// sumOf adds up the samples, on a page of metrics, whose lines have all of the parts.
func sumOf(page string, parts ...string) (sum float64) {
	GinkgoHelper()
	for line := range strings.Lines(page) {
		lacks := func(part string) bool { return !strings.Contains(line, part) }
		if !strings.HasPrefix(line, "#") && !slices.ContainsFunc(parts, lacks) {
			fields := strings.Fields(line)
			sum += Must(strconv.ParseFloat(fields[len(fields)-1], 64))
		}
	}
	return sum
}

// history sees every write to the Load_Balancer table, even one that is undone at once.
type history struct{ monitor *lab.Process }

// recordHistory records from now until the end of the spec.
func recordHistory() history {
	GinkgoHelper()
	settle()
	serial++
	monitor := Must(l.Spawn(fmt.Sprint("history-", serial), nil, l.Program("ovsdb-client"), "--format=csv", "--data=bare",
		"monitor", l.NBSocket, "OVN_Northbound", "Load_Balancer", "name,vips,options,ip_port_mappings,external_ids"))
	DeferCleanup(monitor.Kill)
	Eventually(monitor.Log).Should(ContainSubstring(",initial,"))
	return history{monitor}
}

// of settles, and returns the rows as they were after each write, for owners whose names begin with prefix.
func (h history) of(prefix string) (writes []string) {
	GinkgoHelper()
	settle()
	Eventually(h.monitor.Log).Should(ContainSubstring(":%d=", serial), "the monitor has not caught up")
	for line := range strings.Lines(h.monitor.Log()) {
		if strings.Contains(line, ",ovnlb/"+prefix) && !strings.Contains(line, ",initial,") && !strings.Contains(line, ",old,") {
			writes = append(writes, line)
		}
	}
	return writes
}

// served is of without deletions.
func (h history) served(prefix string) []string {
	GinkgoHelper()
	return slices.DeleteFunc(h.of(prefix), func(line string) bool { return strings.Contains(line, ",delete,") })
}

// sendTo matches writes of which some has a pod as a backend.
func sendTo(pod *lab.Pod) OmegaMatcher { return ContainElement(hasBackend(pod)) }

// hasBackend matches a write that has a pod as a backend. One that is only remembered as being out has a protocol after its port.
func hasBackend(pod *lab.Pod) OmegaMatcher {
	return MatchRegexp(`[=,]%s:80[^/]`, regexp.QuoteMeta(pod.IPs.V4().String()))
}

// awaitOnline waits until the pods pass their checks.
func awaitOnline(pods ...*lab.Pod) {
	GinkgoHelper()
	l.AwaitVerdict("passing", pods...)
}
