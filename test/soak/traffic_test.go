package soak_test

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/ovnlb/ovnlb/test/lab"
)

const (
	clock           = "15:04:05.000"
	requestInterval = 100 * time.Millisecond
	// retransmitted is how long an answer takes when a packet was lost on the way.
	retransmitted = time.Second
)

// route is a client of a Service that is not churned. Each has one right backend, so the nodes
// that a failed connection went through are known.
type route struct {
	name    string
	client  *lab.Host
	request lab.Request
	server  *lab.Pod
	nodes   []*lab.Node
	// held keeps one connection open, in place of a new one for each request.
	held bool
}

func (r route) check(result lab.Result) error {
	if result.Outcome != lab.Answered || result.Server != r.server.Name {
		return fmt.Errorf("%s, from %s to %s/%s: want %s, got %s", r.name, r.client.Name, r.request.To, r.request.Protocol, r.server.Name, result)
	}
	return nil
}

func (c *cluster) addSteadyServices(clients []*lab.Pod) ([]route, error) {
	add := func(name, spec string) (lab.Addrs, error) {
		err := c.Apply(fmt.Sprintf(`{apiVersion: v1, kind: Service, metadata: {name: %s}, spec: {ipFamilyPolicy: RequireDualStack, %s,
			ports: [{name: tcp, port: 80, targetPort: %d}, {name: udp, port: 80, targetPort: %[3]d, protocol: UDP}]}}`, name, spec, backendPort))
		if err != nil {
			return nil, err
		}
		return c.ClusterIPs("default", name)
	}
	local, err := add("steady-local", "selector: {app: web}, internalTrafficPolicy: Local")
	if err != nil {
		return nil, err
	}
	ruleVIP := netip.MustParseAddr("203.0.113.1")
	err = c.Apply(fmt.Sprintf(`{apiVersion: kubeovn.io/v1, kind: SwitchLBRule, metadata: {name: steady},
		spec: {vip: %s, selector: ["app:web"], ports: [{name: tcp, port: 80, targetPort: %d, protocol: TCP}]}}`, ruleVIP, backendPort))
	if err != nil {
		return nil, err
	}
	var routes []route
	for i, n := range c.Nodes {
		web, near, far, here := c.overlayPods[i], clients[i].Host, clients[(i+1)%len(clients)], []*lab.Node{n}
		remote, err := add("steady-"+web.Name, fmt.Sprintf("type: NodePort, selector: {app: web, node: %s}", n.Name))
		if err != nil {
			return nil, err
		}
		nodePorts, _, err := c.NodePorts("default", "steady-"+web.Name)
		if err != nil {
			return nil, err
		}
		shop, ingress := "steady-shop-"+n.Name, c.underlay.Pool(i)
		if _, err := add(shop, "selector: {app: shop}, type: LoadBalancer, externalTrafficPolicy: Local"); err != nil {
			return nil, err
		}
		if _, err := c.underlay.Announce("default", shop, ingress, n); err != nil {
			return nil, err
		}
		across := []*lab.Node{n, far.Node}
		routes = append(routes,
			route{"a cluster IP", far.Host, lab.To(lab.TCP, remote.V4(), 80), web, across, false},
			route{"a cluster IP", far.Host, lab.To(lab.UDP, remote.V6(), 80), web, across, false},
			route{"a held connection", far.Host, lab.To(lab.TCP, remote.V4(), 80), web, across, true},
			route{"a Local cluster IP", near, lab.To(lab.TCP, local[i%2], 80), web, here, false},
			route{"a rule", near, lab.To(lab.TCP, ruleVIP, 80), web, here, false},
			route{"a host's held connection", far.Node.Host, lab.To(lab.TCP, remote.V4(), 80), web, across, true},
			route{"a host's rule", n.Host, lab.To(lab.TCP, ruleVIP, 80), web, here, false},
			route{"a node port", c.Outside, lab.To(lab.TCP, c.underlay.NodeIPs(far.Node)[i%2], nodePorts[lab.TCP]), web, across, false},
			route{"an ingress IP", c.Outside, lab.To(lab.TCP, ingress[i%2], 80), c.underlayPods[i], here, false})
	}
	return routes, nil
}

// awaitRoutes wants several right answers, since a balancer that ignores locality gives some by chance.
func awaitRoutes(routes []route) error {
	return lab.Poll(patience, func() error {
		for _, r := range slices.Repeat(routes, 3) {
			if err := r.check(r.client.Connect(r.request.Within(300 * time.Millisecond))); err != nil {
				return err
			}
		}
		return nil
	})
}

// outage is a time in which a node's switch was dead or had not got its flows back.
type outage struct {
	node *lab.Node
	// to is zero while it lasts.
	from, to time.Time
}

// traffic makes requests along every route, and keeps the score.
type traffic struct {
	routes []route

	mu                      sync.Mutex
	outages                 []*outage
	answered, slow, excused int
	failures                []error
}

func (t *traffic) start() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var group sync.WaitGroup
	for _, r := range t.routes {
		group.Go(func() {
			for ctx.Err() == nil {
				t.converse(ctx, r)
				time.Sleep(requestInterval)
			}
		})
	}
	return func() {
		cancel()
		group.Wait()
	}
}

// converse makes one connection. It asks once, or if the route is held, until it fails.
func (t *traffic) converse(ctx context.Context, r route) {
	opened := time.Now()
	if !r.held {
		t.record(r, opened, r.client.Connect(r.request))
		return
	}
	conn, err := r.client.Open(r.request)
	if err != nil {
		t.record(r, opened, lab.Result{Outcome: lab.Failed, Err: err})
		return
	}
	defer conn.Close() //nolint:errcheck // The answers are what counts.
	for began := time.Now(); ctx.Err() == nil && t.record(r, began, conn.Ask()); began = time.Now() {
		time.Sleep(requestInterval)
	}
}

func (t *traffic) record(r route, began time.Time, result lab.Result) (answered bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	excused := slices.ContainsFunc(t.outages, func(o *outage) bool {
		return slices.Contains(r.nodes, o.node) && (o.to.IsZero() || o.to.After(began))
	})
	err := r.check(result)
	switch {
	case err == nil:
		if t.answered++; result.Elapsed >= retransmitted && !excused {
			t.slow++
		}
	case excused:
		t.excused++
	default:
		t.failures = append(t.failures, fmt.Errorf("%s: %w", began.Format(clock), err))
	}
	return err == nil
}

func (t *traffic) excuse(node *lab.Node) (end func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	o := &outage{node: node, from: time.Now()}
	t.outages = append(t.outages, o)
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		o.to = time.Now()
	}
}

func (t *traffic) downtime() (total time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, o := range t.outages {
		total += o.to.Sub(o.from)
	}
	return total
}

func (t *traffic) tally() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return fmt.Sprintf("%d requests answered (%d took over %s), %d lost with a killed switch, %d failed",
		t.answered, t.slow, retransmitted, t.excused, len(t.failures))
}

func (t *traffic) verdict() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.answered == 0 {
		return errors.New("no request was answered")
	}
	return errors.Join(t.failures[:min(len(t.failures), 40)]...)
}
