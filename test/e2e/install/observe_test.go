package install_test

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"sigs.k8s.io/yaml"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

// scrape returns the value of each series, and the names of the families.
func scrape(programs ...*lab.Program) (series map[string]float64, families []string) {
	GinkgoHelper()
	series = map[string]float64{}
	for _, p := range programs {
		status, body, err := p.Get("/metrics")
		Expect(status, err).To(Equal(200))
		for line := range strings.Lines(body) {
			if words := strings.Fields(line); strings.HasPrefix(line, "# TYPE") {
				families = append(families, words[2])
			} else if words[0] != "#" {
				series[strings.Join(words[:len(words)-1], " ")] += Must(strconv.ParseFloat(words[len(words)-1], 64))
			}
		}
	}
	return series, families
}

// seriesOf returns the series that the programs export, sorted.
func seriesOf(programs ...*lab.Program) (names []string) {
	GinkgoHelper()
	series, _ := scrape(programs...)
	for name := range series {
		names = append(names, name)
	}
	slices.Sort(names)
	return names
}

func valueOf(p *lab.Program, name string) float64 {
	GinkgoHelper()
	series, _ := scrape(p)
	Expect(series).To(HaveKey(name))
	return series[name]
}

// queries returns every PromQL expression of the dashboard and the alerts.
func queries() (all []string) {
	GinkgoHelper()
	type query struct{ Expr string }
	var dashboard struct{ Panels []struct{ Targets []query } }
	var alerts struct{ Groups []struct{ Rules []query } }
	Do(json.Unmarshal([]byte(readRepoFile("dist", "dashboard.json")), &dashboard))
	Do(yaml.Unmarshal([]byte(readRepoFile("dist", "alerts.yaml")), &alerts))
	var found []query
	for _, panel := range dashboard.Panels {
		found = append(found, panel.Targets...)
	}
	Expect(found).NotTo(BeEmpty())
	for _, group := range alerts.Groups {
		Expect(group.Rules).NotTo(BeEmpty())
		found = append(found, group.Rules...)
	}
	for _, q := range found {
		all = append(all, q.Expr)
	}
	return all
}

var (
	selectorPattern = regexp.MustCompile(`\b(up|(?:ovnlb|process|go)_\w+)\b(?:\{([^}]*)\})?`)
	matcherPattern  = regexp.MustCompile(`(\w+)[=!~]+"([^"]*)"`)
)

func observeSpecs() {
	It("finds every metric and label value that the dashboard and the alerts use", func() {
		live := seriesOf(kubelet.all()...)
		for _, query := range queries() {
			selectors := selectorPattern.FindAllStringSubmatch(query, -1)
			Expect(selectors).NotTo(BeEmpty(), query)
			for _, selector := range selectors {
				// Prometheus adds the series "up" and the label "job".
				if selector[1] == "up" {
					continue
				}
				Expect(live).To(ContainElement(MatchRegexp(`^%s(\{|$)`, selector[1])), query)
				for _, matcher := range matcherPattern.FindAllStringSubmatch(selector[2], -1) {
					for value := range strings.SplitSeq(matcher[2], "|") {
						if matcher[1] != "job" {
							Expect(live).To(ContainElement(MatchRegexp(`^%s\{.*%s="%s"`, selector[1], matcher[1], value)), query)
						}
					}
				}
			}
		}
	})

	It("finds exactly the live metrics in the reference", func() {
		_, families := scrape(kubelet.all()...)
		families = slices.DeleteFunc(families, func(name string) bool { return !strings.HasPrefix(name, "ovnlb_") })
		slices.Sort(families)
		var documented []string
		for _, match := range regexp.MustCompile("(?m)^\\| `(ovnlb_[a-z_]+)`").FindAllStringSubmatch(readRepoFile("docs", "reference.md"), -1) {
			documented = append(documented, match[1])
		}
		Expect(documented).To(ConsistOf(slices.Compact(families)))
	})

	It("sees rows, problems and repairs counted, and no series more for more Services", func() {
		leader := kubelet.leader()
		before := seriesOf(kubelet.all()...)
		Eventually(valueOf).WithArguments(leader, "ovnlb_rows").Should(BeEquivalentTo(1), "for the Service \"kubernetes\"")
		repairs := valueOf(leader, "ovnlb_repairs_total")

		const count = 20
		manifests := []string{Rule("malformed", "vip: nonsense, selector: ['app:web'], "+HTTPPort)}
		for i := range count {
			manifests = append(manifests, Service(fmt.Sprint("many-", i), "selector: {app: web}, "+HTTPPort))
		}
		timed := valueOf(leader, "ovnlb_programming_duration_seconds_count")
		l.Given(manifests...)
		Eventually(valueOf).WithArguments(leader, "ovnlb_rows").Should(BeEquivalentTo(1 + count))
		Eventually(valueOf).WithArguments(leader, "ovnlb_programming_duration_seconds_count").Should(BeNumerically(">", timed))
		Eventually(valueOf).WithArguments(leader, `ovnlb_problems{reason="InvalidSpec"}`).Should(BeEquivalentTo(1))
		Expect(valueOf(leader, "ovnlb_repairs_total")).To(Equal(repairs))

		l.AwaitAddresses(ServiceOwner("many-0"), Must(l.ClusterIPs("default", "many-0")), web...)
		Must(l.NBCtl("lb-del", "ovnlb/Service/default/many-0/tcp"))
		Eventually(valueOf).WithArguments(leader, "ovnlb_repairs_total").Should(BeNumerically(">", repairs))
		Expect(seriesOf(kubelet.all()...)).To(Equal(before))
	})

	It("finds pprof off", func() {
		for _, p := range kubelet.all() {
			Expect(statusOf(p, "/debug/pprof/")).To(Equal(404), p.Name)
		}
	})
}

func logSpecs() {
	It("reads nothing in the logs while nothing changes, and one line for a change", func() {
		leader := kubelet.leader()
		ips := l.GivenService("logged", "selector: {app: web}, "+HTTPPort)
		l.AwaitAddresses(ServiceOwner("logged"), ips, web...)
		Eventually(valueOf).WithArguments(leader, "ovnlb_rows").Should(BeEquivalentTo(2))
		// A row can be seen a moment before its line is written.
		Eventually(valueOf).WithArguments(leader, "ovnlb_queue_depth").Should(BeZero())
		read := map[*lab.Program]int{}
		news := func() (lines []string) {
			for _, p := range kubelet.all() {
				lines = slices.AppendSeq(lines, strings.Lines(p.Log()[read[p]:]))
			}
			return lines
		}
		for _, p := range kubelet.all() {
			read[p] = len(p.Log())
		}

		Must(l.Kubectl("label", "service/logged", "node/node-1", "subnet/"+lab.DefaultSubnet, "irrelevant=yes"))
		Consistently(news, 2*time.Second, 200*time.Millisecond).Should(BeEmpty())

		Must(l.Kubectl("patch", "service/logged", "--patch", `{"spec": {"externalIPs": ["203.0.113.77"]}}`))
		oneLine := ConsistOf(MatchRegexp(`"Updated OVN" owner="Service/default/logged" change=".+" cause=".*Service.*"`))
		Eventually(news).Should(oneLine)
		Consistently(news, 500*time.Millisecond, 100*time.Millisecond).Should(oneLine)
	})
}
