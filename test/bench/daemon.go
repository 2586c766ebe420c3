package main

import (
	"context"
	"fmt"
	"regexp"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ovnlb/ovnlb/test/lab"
)

const bundles = `ovnlb_daemon_bundles_total{result="committed"}`

// benchDaemon runs no controller: the daemon needs none, and the nodes have no use for the rows.
func benchDaemon(s *settings) {
	steered := s.services / 10
	heading("The daemon: %d steered VIPs among %d Services, real API server", steered, s.services)
	withLab(lab.Options{ServiceCIDR: "198.18.0.0/16"}, func(l *lab.Lab) {
		c, node := newAPI(l), l.Nodes[0]
		subnet := must(l.AddSubnet(lab.SubnetSpec{Name: "underlay", CIDR: "198.19.0.0/16", Provider: "physical", U2O: true, EnableExternalLBAddress: true}))
		must(l.AddPod(lab.PodSpec{Name: "anchor", Node: node, Subnet: subnet.Name})) // It brings the patch port.
		apps := newApps(0, s.services)
		inParallel(len(apps), func(i int) {
			a, service := apps[i], apps[i].service()
			if i >= steered {
				// The daemon does not watch the IP objects of other Subnets.
				must(c.kube.DiscoveryV1().EndpointSlices(namespace).Create(context.Background(), a.slice(), metav1.CreateOptions{}))
				c.createService(service)
				return
			}
			for k := range a.pods {
				a.pods[k].subnet, a.pods[k].ip, a.pods[k].node = subnet.Name, offset("198.19.128.0", backendsPer*i+k), l.Nodes[min(k, 2)].Name
			}
			service.Spec.Type, service.Spec.ExternalTrafficPolicy = corev1.ServiceTypeLoadBalancer, corev1.ServiceExternalTrafficPolicyLocal
			service.Spec.AllocateLoadBalancerNodePorts = new(false)
			c.createBackends(a)
			c.createService(service)
			check(l.SetIngress(namespace, a.name, offset("198.19.1.0", i)))
		})
		quiesce(l, 300*time.Millisecond)
		began := time.Now()
		daemon := must(node.StartDaemon(lab.ProgramOptions{Args: []string{fmt.Sprint("--enable-pprof=", s.profiles != "")}}))
		check(daemon.WaitReady())
		flows := func() float64 { return scrape(daemon)["ovnlb_daemon_flows"] }
		total := flows()
		figure("Start, until the bridge has the flows", "%s, %v flows", short(time.Since(began)), total)

		const changes = 20
		before, logged := scrape(daemon)[bundles], len(daemon.Log())
		var took samples
		for _, a := range apps[:changes] {
			a.pods = a.pods[1:] // This node's only backend.
			quiesce(l, 100*time.Millisecond)
			committed := scrape(daemon)[bundles]
			began = time.Now()
			c.updateSlice(a.slice())
			every(10*time.Millisecond, "the flow to go", func() bool { return scrape(daemon)[bundles] > committed })
			took, total = append(took, time.Since(began)), flows()
		}
		figure("A backend leaves the node, until its flow is gone", "%v", took)
		bound("Bundles for each change", (scrape(daemon)[bundles]-before)/changes, 1, "")
		largest := 0
		for _, match := range regexp.MustCompile(`changed=(\d+)`).FindAllStringSubmatch(daemon.Log()[logged:], -1) {
			largest = max(largest, must(strconv.Atoi(match[1])))
		}
		// The flow that lets the Service's frames in goes, and one for its open connections comes.
		bound("Most flows in one of those bundles", float64(largest), 2, "")
		if onBridge := len(must(node.Flows(l.Provider("physical").Bridge))); float64(onBridge) != total {
			check(fmt.Errorf("the daemon counts %v flows and the bridge has %d", total, onBridge))
		}
		bound("Peak memory", peakMiB(daemon.Process), 50, " MiB")
		s.saveProfile(daemon, "heap?gc=1", "daemon-heap")
	})
}
