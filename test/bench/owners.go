package main

import (
	"context"
	"fmt"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/test/lab"
)

// owner is an app in the API server, whose first pod can change places with spares on the same node, in turn.
// All have their IP objects and ports from the start, so a change costs OVN only what ovnlb writes.
type owner struct {
	app
	spares []pod
	// id is how the rows name the owner.
	id string
}

// swap changes the owner's endpoints, though not yet in the API, and returns the new backend.
func (o *owner) swap() string {
	o.pods[0], o.spares = o.spares[0], append(o.spares[1:], o.pods[0])
	return o.pods[0].ip.String() + ":8080"
}

// cast makes owners and remembers their pods, whose addresses are past those of 10,000 plain apps.
type cast struct {
	*fleet
	pods   []pod
	owners int
	// shared has a pod for each simulated node, if owners have a backend on every node.
	shared []pod
}

func (c *cast) newPod(node int) pod {
	n := len(c.pods)
	p := pod{fmt.Sprintf("local-%d", n), c.nodeName(node), lab.DefaultSubnet, offset("10.16.208.0", n)}
	c.pods = append(c.pods, p)
	return p
}

// shareEveryNode gives later owners a backend on every node. They have the pods
// in common, as Services of one DaemonSet do, apart from the one that changes.
func (c *cast) shareEveryNode() {
	for node := 1; node < c.nodes; node++ {
		c.shared = append(c.shared, c.newPod(node))
	}
}

// newOwner puts the pod that changes on the real node.
func (c *cast) newOwner() *owner {
	c.owners++
	o := &owner{app: app{name: fmt.Sprintf("owner-%d", c.owners), vip: offset("198.19.240.0", c.owners)}, spares: []pod{c.newPod(0)}}
	o.id = "Service/" + namespace + "/" + o.name
	o.pods = append([]pod{c.newPod(0)}, c.shared...)
	for len(o.pods) < backendsPer {
		o.pods = append(o.pods, c.newPod(1+len(c.pods)%(c.nodes-1)))
	}
	return o
}

// addSpares lets an owner change so many times without getting back a pod that it has had.
func (c *cast) addSpares(o *owner, changes int) {
	for len(o.spares) < changes {
		o.spares = append(o.spares, c.newPod(0))
	}
}

func (c api) createSliceOf(a app) {
	must(c.kube.DiscoveryV1().EndpointSlices(namespace).Create(context.Background(), a.slice(), metav1.CreateOptions{}))
}

func (c api) createOwner(o *owner, policy corev1.ServiceInternalTrafficPolicy) {
	service := o.service()
	service.Spec.InternalTrafficPolicy = &policy
	c.createSliceOf(o.app)
	c.createService(service)
}

// createRuleOwner turns an owner into a SwitchLBRule, with a VIP outside the Service range.
func (c api) createRuleOwner(o *owner, checked bool) {
	ip := o.vip.As4()
	ip[0], ip[1] = 10, 253
	o.vip, o.id = netip.AddrFrom4(ip), "SwitchLBRule/"+o.name
	c.createRule(o.name, o.vip, checked, []any{object{"name": "http", "port": int64(80), "targetPort": int64(8080)}})
	o.name = "slr-" + o.name
	c.createSliceOf(o.app)
}

func (c api) createRule(name string, vip netip.Addr, checked bool, ports []any) {
	spec := object{"vip": vip.String(), "namespace": namespace, "selector": []any{"app:" + name}, "ports": ports}
	rule := custom("SwitchLBRule", name, nil, spec)
	if !checked {
		rule.SetAnnotations(map[string]string{apis.AnnotationHealthCheck: "false"})
	}
	c.createCustom("switch-lb-rules", rule)
}
