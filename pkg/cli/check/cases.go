package check

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/ovnlb/ovnlb/pkg/program/agent"
	"github.com/ovnlb/ovnlb/pkg/program/agent/probe"
)

// connections is how many each client makes. With two backends, they all reach the same one by chance twice in a million.
const connections = 20

// fleet is the pods, and the VIPs in front of the backends.
type fleet struct {
	clients, backends         []corev1.Pod
	plain, pinned, local, udp *corev1.Service
	// families are those that both the pods and the Services have.
	families []corev1.IPFamily
	// masqueraded means that the backends need not see the clients' own addresses.
	masqueraded bool
}

func (r *run) check(ctx context.Context, s *site) error {
	r.Progress("Starting the pods in namespace %s", r.Namespace)
	f, err := r.startFleet(ctx, s)
	if err != nil {
		return err
	}
	ruleVIPs, ruleErr := r.createRule(ctx, f.families)
	ingress, ingressErr := r.startIngress(ctx, s.underlay, f.plain.Spec.IPFamilies)
	hosts, hostsErr := r.startHosts(ctx, s, f)
	r.deadline = time.Now().Add(r.Timeout)

	ruleJudge, ruleSaw := f.everyBackend, "every backend is reached; prefer-local is off"
	if r.state.Options().PreferLocal {
		ruleJudge, ruleSaw = f.ownNode, "each client reaches its node's backend"
	}
	for _, c := range []struct {
		name  string
		vips  []string
		err   error
		judge judge
		saw   string
	}{
		{"service", f.plain.Spec.ClusterIPs, nil, f.everyBackend, "every backend is reached, and sees the client's address"},
		{"affinity", f.pinned.Spec.ClusterIPs, nil, f.oneBackend, "each client keeps to one backend"},
		{"internal-traffic-policy", f.local.Spec.ClusterIPs, nil, f.ownNode, "each client reaches its node's backend"},
		{"switch-lb-rule", ruleVIPs, ruleErr, ruleJudge, ruleSaw},
	} {
		for _, family := range f.families {
			request := probe.Request{To: netip.AddrPortFrom(addressOf(c.vips, family), vipPort), Count: connections}
			r.record(ctx, c.name, family, func() (string, error) {
				if c.err != nil {
					return "", c.err
				}
				return c.saw, r.await(ctx, r.deadline, f, request, c.judge)
			})
		}
	}
	r.checkIngress(ctx, ingress, ingressErr)
	r.checkHosts(ctx, f, hosts, hostsErr)
	for _, family := range f.families {
		r.record(ctx, "udp-change", family, func() (string, error) { return r.changeUDP(ctx, f, family) })
	}
	return nil
}

// startFleet makes the Services only once the backends are ready, so that none ever has just some of them.
func (r *run) startFleet(ctx context.Context, s *site) (f *fleet, err error) {
	backendNodes := s.nodes
	if len(s.nodes) == 1 {
		// Affinity and a change need a choice.
		backendNodes = slices.Repeat(s.nodes, 2)
	}
	if err := r.startPods(ctx, client, s.subnet, s.nodes); err != nil {
		return nil, err
	}
	if err := r.startPods(ctx, backend, s.subnet, backendNodes); err != nil {
		return nil, err
	}
	f = &fleet{}
	if f.clients, err = r.awaitPods(ctx, client, len(s.nodes)); err != nil {
		return nil, err
	}
	if f.backends, err = r.awaitPods(ctx, backend, len(backendNodes)); err != nil {
		return nil, err
	}
	backends := r.selector(backend)
	f.plain = r.newService("plain", corev1.ProtocolTCP, backends)
	f.pinned = r.newService("affinity", corev1.ProtocolTCP, backends)
	f.pinned.Spec.SessionAffinity = corev1.ServiceAffinityClientIP
	f.local = r.newService("local", corev1.ProtocolTCP, backends)
	f.local.Spec.InternalTrafficPolicy = new(corev1.ServiceInternalTrafficPolicyLocal)
	f.udp = r.newService("udp", corev1.ProtocolUDP, backends)
	f.udp.Spec.Selector[labelIndex] = "0"
	for _, service := range []*corev1.Service{f.plain, f.pinned, f.local, f.udp} {
		created, err := r.createService(ctx, service)
		if err != nil {
			return nil, err
		}
		*service = *created
	}
	f.families = slices.DeleteFunc(slices.Clone(f.plain.Spec.IPFamilies), func(family corev1.IPFamily) bool { return !ipOf(&f.clients[0], family).IsValid() })
	if len(f.families) == 0 {
		return nil, errors.New("the pods have no address of a family that Services have")
	}
	return f, nil
}

// await has every client connect, until all connections are answered as a judge wants.
func (r *run) await(ctx context.Context, deadline time.Time, f *fleet, request probe.Request, judge judge) error {
	err := eventually(ctx, deadline, func() error {
		results := make([][]probe.Result, len(f.clients))
		var group errgroup.Group
		group.SetLimit(10)
		for i := range f.clients {
			group.Go(func() error {
				answers, err := r.finder.ConnectFromAgent(ctx, &f.clients[i], request)
				if err == nil {
					results[i] = answers[0]
				}
				return err
			})
		}
		if err := group.Wait(); err != nil {
			return err
		}
		reached, err := f.reached(results, request.To.Addr())
		if err != nil {
			return err
		}
		return judge(reached)
	})
	if err != nil {
		return fmt.Errorf("%s: %w", request.To, err)
	}
	return nil
}

// changeUDP replaces a backend under clients that keep their source ports, and so their conntrack entries.
func (r *run) changeUDP(ctx context.Context, f *fleet, family corev1.IPFamily) (string, error) {
	to := netip.AddrPortFrom(addressOf(f.udp.Spec.ClusterIPs, family), vipPort)
	request := probe.Request{To: to, UDP: true, Count: 1, SourcePort: agent.RandomPort()}
	var changed time.Time
	for i := range 2 {
		changed = time.Now()
		if err := r.selectOnly(ctx, f.udp, &f.backends[i]); err != nil {
			return "", err
		}
		if err := r.await(ctx, changed.Add(r.Timeout), f, request, f.only(&f.backends[i])); err != nil {
			return "", err
		}
	}
	return fmt.Sprintf("clients that keep their port follow a new backend, within %.1f s", time.Since(changed).Seconds()), nil
}
