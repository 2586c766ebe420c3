package main

import (
	"context"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ovnlb/ovnlb/test/lab"
)

// benchKubeOVN gives Kube-OVN's controller the lightest form of the same
// Services: no pods, IP objects or targetRefs for it to look up.
func benchKubeOVN(s *settings) {
	heading("kube-ovn-controller: %d Services, %d backends each, real API server", s.kubeOVNServices, backendsPer)
	withLab(lab.Options{ControlPlaneOnly: true, ServiceCIDR: serviceCIDR}, func(l *lab.Lab) {
		c, north, south := newAPI(l), observeNorth(l), observeSouth(l)
		// The lab stamps false, and rows on no switch never reach southbound.
		must(l.Kubectl("patch", "subnet", lab.DefaultSubnet, "--type=merge", "--patch", `{"spec": {"enableLb": true}}`))
		// The first start sets up the cluster, which is not part of a cold start.
		check(must(l.StartKubeOVN()).Stop())
		bare := func(a app) *discoveryv1.EndpointSlice {
			slice := a.slice()
			for i := range slice.Endpoints {
				slice.Endpoints[i].TargetRef = nil
			}
			return slice
		}
		apps := newApps(0, s.kubeOVNServices)
		inParallel(len(apps), func(i int) {
			must(c.kube.DiscoveryV1().EndpointSlices(namespace).Create(context.Background(), bare(apps[i]), metav1.CreateOptions{}))
			c.createService(apps[i].service())
		})
		quiesce(l, 300*time.Millisecond)
		began := time.Now()
		controller := must(l.StartKubeOVN())
		figure("Cold start, until northbound has every VIP", "%s", short(north.awaitAll(apps).Sub(began)))
		quiesce(l, time.Second)
		var toNorth, toSouth samples
		for i := range s.samples {
			a, backend := apps[i%len(apps)].replaced(i)
			quiesce(l, settleWindow)
			began = time.Now()
			c.updateSlice(bare(a))
			toNorth = append(toNorth, north.awaitBackend(a.key(), backend).Sub(began))
			toSouth = append(toSouth, south.awaitBackend(a.key(), backend).Sub(began))
		}
		figure("Endpoint change: to northbound", "%v", toNorth)
		figure("Endpoint change: to southbound", "%v", toSouth)
		figure("Peak memory", "%.0f MiB", peakMiB(controller))
	})
}
