package soak_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/ovnlb/ovnlb/test/lab"
)

const (
	changeInterval = 150 * time.Millisecond
	backendPort    = 80

	// Few names, so that each object is often changed, deleted and made again.
	churnedServices = 12
	steeredServices = 4
	churnedRules    = 6
	churnedEIPs     = 3
	churnedNodes    = 4
)

// churn changes objects at random.
type churn struct {
	*cluster
	random       *rand.Rand
	made, missed int
}

func newChurn(c *cluster, random *rand.Rand) *churn { return &churn{cluster: c, random: random} }

// run goes on through an API server that is away, but not past a manifest that it calls wrong.
func (c *churn) run(ctx context.Context) error {
	changes := []func() error{c.service, c.service, c.slice, c.slice, c.slice, c.rule, c.routerRule, c.eip, c.node}
	for ctx.Err() == nil {
		switch err := pick(c.random, changes...)(); {
		case err == nil:
			c.made++
		case apierrors.IsInvalid(err), apierrors.IsBadRequest(err):
			return err
		default:
			c.missed++
		}
		time.Sleep(changeInterval)
	}
	return nil
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// put applies a manifest, or one time in five deletes it.
func (c *churn) put(format string, args ...any) (present bool, err error) {
	if manifest := fmt.Sprintf(format, args...); c.random.IntN(5) > 0 {
		return true, c.Apply(manifest)
	}
	return false, c.Delete(fmt.Sprintf(format, args...))
}

func (c *churn) ports() string {
	ports := fmt.Sprintf("{name: tcp, port: %d, targetPort: %d, protocol: TCP}", 80+c.random.IntN(2), backendPort)
	if c.random.IntN(2) == 0 {
		ports += fmt.Sprintf(", {name: udp, port: 53, targetPort: %d, protocol: UDP}", backendPort)
	}
	return "ports: [" + ports + "], sessionAffinity: " + pick(c.random, "None", "None", "ClientIP")
}

// service writes a Service without a selector; slice gives it endpoints.
func (c *churn) service() error {
	n := c.random.IntN(churnedServices)
	name, spec := fmt.Sprintf("churned-%d", n), "internalTrafficPolicy: "+pick(c.random, "Cluster", "Local")
	if n < steeredServices {
		spec += ", type: LoadBalancer, externalTrafficPolicy: Local, loadBalancerSourceRanges: " + pick(c.random, "[]", "[198.51.100.0/28]")
	} else if c.random.IntN(3) == 0 {
		// Rules ask for these addresses too, so winners change.
		spec += fmt.Sprintf(", externalIPs: [%s]", c.contestedVIP())
	}
	present, err := c.put("{apiVersion: v1, kind: Service, metadata: {name: %s}, spec: {%s, %s}}", name, spec, c.ports())
	if err != nil || !present || n >= steeredServices {
		return err
	}
	return c.SetIngress("default", name, c.underlay.Pool(len(c.Nodes)+c.random.IntN(2*steeredServices)).V4())
}

func (c *churn) contestedVIP() string { return fmt.Sprintf("203.0.113.%d", 10+c.random.IntN(8)) }

func (c *churn) slice() error {
	n, pods := c.random.IntN(churnedServices), c.overlayPods
	if n < steeredServices {
		pods = c.underlayPods
	}
	var endpoints []string
	add := func(address any, node, more string) {
		if c.random.IntN(3) > 0 {
			endpoints = append(endpoints, fmt.Sprintf("{addresses: [%s], nodeName: %s, hints: {forZones: [{name: %s}]}, conditions: {%s}, %s}",
				address, node, pick(c.random, "zone-a", "zone-b"),
				pick(c.random, "ready: true", "ready: true", "ready: false", "ready: false, serving: true, terminating: true"), more))
		}
	}
	for _, p := range pods {
		add(p.IPs.V4(), p.Node.Name, fmt.Sprintf("targetRef: {kind: Pod, namespace: default, name: %s}", p.Name))
	}
	if n >= steeredServices {
		add(fmt.Sprintf("10.16.200.%d", 1+c.random.IntN(200)), c.spareNode(), "")
	}
	_, err := c.put(`{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, addressType: IPv4,
		metadata: {name: churned-%d-%d, labels: {kubernetes.io/service-name: churned-%[1]d}},
		ports: [{name: tcp, port: %[3]d}, {name: udp, port: %[3]d, protocol: UDP}], endpoints: [%s]}`,
		n, c.random.IntN(2), backendPort, strings.Join(endpoints, ", "))
	return err
}

// rule names its VPC: without backends that would depend on history, which a fresh sync does not have.
func (c *churn) rule() error {
	backends := pick(c.random, `selector: ["app:web"]`, `selector: ["app:web", "node:node-2"]`, `selector: ["app:none"]`,
		fmt.Sprintf("endpoints: [%s]", c.overlayPods[0].IPs.V4()))
	_, err := c.put(`{apiVersion: kubeovn.io/v1, kind: SwitchLBRule,
		metadata: {name: churned-%d, annotations: {ovn.kubernetes.io/logical_router: ovn-cluster}}, spec: {vip: %s, %s, %s}}`,
		c.random.IntN(churnedRules), c.contestedVIP(), backends, c.ports())
	return err
}

func (c *churn) eipName() string { return fmt.Sprintf("churned-%d", c.random.IntN(churnedEIPs)) }

// routerRule shares few EIPs, whose addresses the other rules ask for too.
func (c *churn) routerRule() error {
	// A rule that names a missing EIP keeps the rows that it had, which a fresh sync cannot know. So the EIP comes first.
	eip := c.eipName()
	if err := c.setEIP(eip); err != nil {
		return err
	}
	_, err := c.put(`{apiVersion: kubeovn.io/v1, kind: RouterLBRule, metadata: {name: churned-%d},
		spec: {ovnEip: %s, vpc: ovn-cluster, selector: [%q], %s}}`,
		c.random.IntN(churnedRules), eip, pick(c.random, "app:web", "app:none"), c.ports())
	return err
}

func (c *churn) eip() error { return c.setEIP(c.eipName()) }

func (c *churn) setEIP(name string) error {
	return c.underlay.SetEIP(name, lab.Addrs{netip.MustParseAddr(c.contestedVIP())})
}

func (c *churn) spareNode() string { return fmt.Sprintf("spare-%d", c.random.IntN(churnedNodes)) }

// node writes a Node that has no machine behind it.
func (c *churn) node() error {
	_, err := c.put(`{apiVersion: v1, kind: Node, metadata: {name: %s,
		labels: {topology.kubernetes.io/zone: %s}, annotations: {ovn.kubernetes.io/chassis: %[1]s-chassis-%[3]d}}}`,
		c.spareNode(), pick(c.random, "zone-a", "zone-b"), c.random.IntN(2))
	return err
}
