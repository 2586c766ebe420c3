package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ovnlb/ovnlb/pkg/ovn/northbound"
	"github.com/ovnlb/ovnlb/test/lab"
)

// Each of checkedPorts rules has the same checkedPods pods behind it, on a port of its own.
const (
	checkedPods, checkedPorts = 50, 20
	firstCheckedPort          = 8000
)

// benchChecks has one node probe 1,000 backends over HTTP, which is the costliest kind, with the default timing.
func benchChecks(s *settings) {
	heading("Health checks: %d backends on one node, over HTTP, beside the slices of %d Services", checkedPods*checkedPorts, s.services)
	withLab(lab.Options{}, func(l *lab.Lab) {
		c, node := newAPI(l), l.Nodes[0]
		apps := newApps(0, s.services)
		inParallel(len(apps), func(i int) {
			must(c.kube.DiscoveryV1().EndpointSlices(namespace).Create(context.Background(), apps[i].slice(), metav1.CreateOptions{}))
		})
		// The rules' slices are Kubernetes' own.
		check(l.ControllerManager.Start())
		pods, server := addCheckedBackends(l, node)
		controller := must(l.StartController(lab.ProgramOptions{}))
		daemon := must(node.StartDaemon(lab.ProgramOptions{}))
		count := func(verdict string) float64 {
			return metric(controller, `ovnlb_checked_backends{verdict="`+verdict+`"}`)
		}
		awaitFailing := func(failing float64) {
			every(10*time.Millisecond, "the verdicts", func() bool {
				return count("failing") == failing && count("passing") == checkedPods*checkedPorts-failing
			})
		}
		check(controller.WaitReady())
		awaitFailing(0)
		every(time.Second, "the rules' status", func() bool {
			return strings.Count(must(l.Kubectl("get", "slr", "-o=jsonpath={..reason}")), "Passing") == checkedPorts
		})

		probes := func() float64 { return metric(daemon, `ovnlb_daemon_probes_total{result="success"}`) }
		writes, sent, used, began := apiWrites(l), probes(), cpuTime(daemon.Process), time.Now()
		time.Sleep(s.idle)
		took := time.Since(began)
		bound("The daemon's share of a core", 100*ratio(cpuTime(daemon.Process)-used, took), 5, "%")
		figure("Probes a second", "%.0f", (probes()-sent)/took.Seconds())
		bound("Writes to the API server meanwhile", apiWrites(l)-writes, 0, "")

		var out, back, written samples
		rows := lookForBackends(northbound.Database, l.NBSocket)
		for range 3 {
			began = time.Now()
			check(pods[1].SetSilent(true))
			awaitFailing(checkedPorts)
			out, began = append(out, time.Since(began)), time.Now()
			check(pods[1].SetSilent(false))
			awaitFailing(0)
			back = append(back, time.Since(began))

			server.SetStatus(http.StatusServiceUnavailable)
			awaitFailing(1)
			// The backend passes with the third request from now on.
			before := server.Requests()
			returned := rows.expect(fmt.Sprint(pods[0].IPs.V4(), ":", firstCheckedPort))
			server.SetStatus(http.StatusOK)
			every(time.Millisecond, "three probes", func() bool { return server.Requests() >= before+3 })
			began = time.Now()
			written = append(written, returned().Sub(began))
		}
		bound("A silent backend is out after, at worst", slices.Max(out).Seconds(), 10, " s")
		bound("It is back after, at worst", slices.Max(back).Seconds(), 10, " s")
		bound("From a verdict to the rows, at worst", slices.Max(written).Seconds(), 1, " s")
		bound("The daemon's peak memory", peakMiB(daemon.Process), 64, " MiB")

		withProbes := shareOfCore(node.VSwitchd)
		check(daemon.Stop())
		figure("ovs-vswitchd's share of a core: with probes, without", "%.1f%%, %.1f%%", withProbes, shareOfCore(node.VSwitchd))
	})
}

// addCheckedBackends returns the pods, and the server of the first pod's first port.
func addCheckedBackends(l *lab.Lab, node *lab.Node) ([]*lab.Pod, *lab.HTTPServer) {
	var specs []lab.PodSpec
	for i := range checkedPods {
		specs = append(specs, lab.PodSpec{Name: fmt.Sprint("checked-", i), Node: node, Labels: map[string]string{"app": "checked"}})
	}
	pods := must(l.AddPods(specs...))
	var servers []*lab.HTTPServer
	for port := range uint16(checkedPorts) {
		for _, pod := range pods {
			servers = append(servers, must(pod.ServeHTTP(firstCheckedPort+port)))
		}
		check(l.Apply(fmt.Sprintf(`{apiVersion: kubeovn.io/v1, kind: SwitchLBRule,
			metadata: {name: checked-%d, annotations: {ovnlb.io/health-check.httpGet.path: /healthz}},
			spec: {vip: 203.0.113.1, selector: ["app:checked"], ports: [{port: %[1]d}]}}`, firstCheckedPort+port)))
	}
	return pods, servers[0]
}

func shareOfCore(p *lab.Process) float64 {
	used, began := cpuTime(p), time.Now()
	time.Sleep(5 * time.Second)
	return 100 * ratio(cpuTime(p)-used, time.Since(began))
}

var writeCounter = regexp.MustCompile(`(?m)^apiserver_request_total\{.*resource="(?:nodechecks|switch-lb-rules|services|events)".*verb="(?:POST|PUT|PATCH|DELETE)".*\} (\S+)$`)

// apiWrites counts the requests to change anything that health checks concern, also those that changed nothing.
func apiWrites(l *lab.Lab) (sum float64) {
	page := must(l.Kube.Discovery().RESTClient().Get().AbsPath("/metrics").DoRaw(context.Background()))
	for _, match := range writeCounter.FindAllSubmatch(page, -1) {
		sum += must(strconv.ParseFloat(string(match[1]), 64))
	}
	if sum == 0 {
		check(errors.New("the API server counts no writes at all"))
	}
	return sum
}
