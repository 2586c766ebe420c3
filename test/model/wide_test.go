package model_test

import (
	"fmt"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"pgregory.net/rapid"

	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/ovn"
)

// wideNodes is enough for a Frontend to need more keys than it may have.
const wideNodes = ovn.MaxKeysPerFrontend + 24

// wide makes a large cluster with one Service, whose backends are on a few nodes or on nearly all.
func wide() []maker {
	makers := []maker{subnetMaker("overlay", apis.SubnetSpec{CIDRBlock: "10.16.0.0/16,fd00:10:16::/64"})}
	for i := range wideNodes {
		makers = append(makers, maker{"Node/" + nodeName(i), func(t *rapid.T) runtime.Object { return drawNode(t, i) }})
	}
	makers = append(makers, maker{"Service/wide", func(t *rapid.T) runtime.Object {
		s := &corev1.Service{ObjectMeta: meta("default", "wide"), Spec: corev1.ServiceSpec{ClusterIPs: clusterIPs(0), Ports: ports[:1]}}
		s.Spec.InternalTrafficPolicy = new(pick(t, "internal", corev1.ServiceInternalTrafficPolicyLocal, corev1.ServiceInternalTrafficPolicyCluster))
		s.Spec.SessionAffinity = pick(t, "affinity", corev1.ServiceAffinityNone, corev1.ServiceAffinityClientIP)
		return s
	}})
	for family := range 2 {
		name := fmt.Sprint("wide-", family)
		makers = append(makers, maker{"EndpointSlice/" + name, func(t *rapid.T) runtime.Object { return drawWideSlice(t, name, family) }})
	}
	return makers
}

func wideDestinations() []destination {
	var list []destination
	for _, ip := range clusterIPs(0) {
		list = append(list, destination{netip.AddrPortFrom(netip.MustParseAddr(ip), 80), corev1.ProtocolTCP})
	}
	return list
}

// drawWideSlice has one backend on each of the first nodes. Two draws differ on a few nodes, or on all.
func drawWideSlice(t *rapid.T, name string, family int) *discoveryv1.EndpointSlice {
	s := &discoveryv1.EndpointSlice{ObjectMeta: meta("default", name), AddressType: addressTypes[family]}
	s.Labels = map[string]string{discoveryv1.LabelServiceName: "wide"}
	s.Ports = []discoveryv1.EndpointPort{{Name: &ports[0].Name, Protocol: &ports[0].Protocol, Port: new(pick[int32](t, "target", 9000, 9000, 9000, 9001))}}
	count := pick(t, "backends", wideNodes-4, wideNodes, wideNodes-12, 60, 5)
	draining, replaced := rapid.IntRange(0, wideNodes).Draw(t, "draining"), rapid.IntRange(0, wideNodes).Draw(t, "replaced")
	for i := range count {
		block := 1
		if i == replaced {
			block = 2
		}
		ips := [2]string{fmt.Sprintf("10.16.%d.%d", block, i+1), fmt.Sprintf("fd00:10:16::%d:%d", block, i+1)}
		s.Endpoints = append(s.Endpoints, discoveryv1.Endpoint{
			Addresses: []string{ips[family]}, NodeName: new(nodeName(i)),
			Conditions: discoveryv1.EndpointConditions{Ready: new(i != draining), Terminating: new(i == draining)},
			Hints: &discoveryv1.EndpointHints{
				ForNodes: []discoveryv1.ForNode{{Name: nodeName(i)}}, ForZones: []discoveryv1.ForZone{{Name: zones[i%2]}},
			},
		})
	}
	return s
}
