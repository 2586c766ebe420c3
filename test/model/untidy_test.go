package model_test

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"pgregory.net/rapid"

	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

var listedBackends = []string{overlayPods[0].ips[0], overlayPods[4].ips[0]}

// untidy adds what the oracle has no opinion on: a second VPC with the same addresses, ports that
// move, nodes without a chassis, unpinned rules and listed backends.
func untidy() []maker {
	backends := slices.Concat(overlayPods[:2], tenantPods[:2], strangers)
	makers := slices.Concat(network(), owners(backends, slices.Concat(underlayPods, overlayPods[:1])))
	makers = append(makers, subnetMaker("tenant", apis.SubnetSpec{VPC: "tenant-vpc", CIDRBlock: "10.16.0.0/16,fd00:10:16::/64"}))
	for _, p := range tenantPods[:2] {
		makers = append(makers, maker{"IP/" + p.name, func(*rapid.T) runtime.Object { return p.ipObject(p.node) }})
	}
	for i, m := range makers {
		makers[i].draw = func(t *rapid.T) runtime.Object { return disturb(t, m.draw(t)) }
	}
	makers = append(makers, maker{"Vlan/vlan", func(*rapid.T) runtime.Object {
		return &apis.Vlan{ObjectMeta: meta("", "vlan"), Spec: apis.VlanSpec{Provider: "physical"}}
	}})
	return append(makers, maker{"Service/slr-rule-0", func(t *rapid.T) runtime.Object {
		s := &corev1.Service{ObjectMeta: meta("default", "slr-rule-0"), Spec: corev1.ServiceSpec{ClusterIP: corev1.ClusterIPNone}}
		s.Annotations = map[string]string{lb.AnnotationRuleVIP: pick(t, "annotated", contested...)}
		return s
	}})
}

func disturb(t *rapid.T, object runtime.Object) runtime.Object {
	switch o := object.(type) {
	case *corev1.Node:
		if oneIn(t, 5, "no chassis") {
			o.Annotations = nil
		}
	case *apis.IP:
		o.Spec.MACAddress = "02:00:00:00:01:01"
		o.Spec.NodeName = pick(t, "bound to", o.Spec.NodeName, nodeName(3))
	case *apis.Subnet:
		o.Spec.U2OInterconnection, o.Spec.EnableLB = o.Spec.Vlan != "", true
		o.Annotations = pick(t, "annotations", o.Annotations, o.Annotations, map[string]string{apis.AnnotationEnabled: "false"})
	case *apis.SwitchLBRule:
		o.Annotations = pick(t, "annotations", nil, o.Annotations, map[string]string{apis.AnnotationSwitch: "tenant"})
		o.Spec.Endpoints = pick(t, "listed", nil, nil, listedBackends)
	}
	return object
}
