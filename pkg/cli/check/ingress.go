package check

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ovnlb/ovnlb/pkg/cli/live"
	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/doctor"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/program/agent"
	"github.com/ovnlb/ovnlb/pkg/program/agent/probe"
)

// ingress is a LoadBalancer Service with backends in an underlay Subnet.
type ingress struct {
	subnet   *cluster.Subnet
	service  *corev1.Service
	backends []corev1.Pod
}

// startIngress is given the families that the cluster's Services can have.
func (r *run) startIngress(ctx context.Context, u *underlay, possible []corev1.IPFamily) (*ingress, error) {
	if u == nil {
		return nil, skip("MetalLB has no pool that is open to this namespace, on an underlay Subnet with enableExternalLBAddress")
	}
	families := slices.DeleteFunc(slices.Clone(possible), func(family corev1.IPFamily) bool { return !slices.Contains(u.families, family) })
	if len(u.nodes) == 0 || len(families) == 0 {
		return nil, skip("the Subnet " + u.subnet.Name + " is on none of these nodes, or its pool has no family that Services have")
	}
	if err := r.startPods(ctx, underlayBackend, u.subnet, u.nodes); err != nil {
		return nil, err
	}
	backends, err := r.awaitPods(ctx, underlayBackend, len(u.nodes))
	if err != nil {
		return nil, err
	}
	service := r.newService("ingress", corev1.ProtocolTCP, r.selector(underlayBackend))
	// MetalLB has had two prefixes.
	service.Annotations = map[string]string{"metallb.io/address-pool": u.pool.Name, "metallb.universe.tf/address-pool": u.pool.Name}
	service.Spec.Type, service.Spec.ExternalTrafficPolicy = corev1.ServiceTypeLoadBalancer, corev1.ServiceExternalTrafficPolicyLocal
	service.Spec.AllocateLoadBalancerNodePorts = new(false)
	service.Spec.IPFamilies, service.Spec.IPFamilyPolicy = families, new(corev1.IPFamilyPolicySingleStack)
	if len(families) > 1 {
		service.Spec.IPFamilyPolicy = new(corev1.IPFamilyPolicyRequireDualStack)
	}
	service, err = r.createService(ctx, service)
	return &ingress{u.subnet, service, backends}, err
}

// checkIngress has two Cases, since the tool's machine may have no way to the underlay. startErr is that of startIngress.
func (r *run) checkIngress(ctx context.Context, in *ingress, startErr error) {
	if startErr != nil {
		r.record(ctx, "metallb", "", func() (string, error) { return "", startErr })
		return
	}
	for _, family := range in.service.Spec.IPFamilies {
		var vip netip.AddrPort
		r.record(ctx, "metallb", family, func() (saw string, err error) {
			from := netip.AddrPortFrom(addressOf([]string{"203.0.113.254", "2001:db8:ffff::fffe"}, family), agent.RandomPort())
			err = eventually(ctx, r.deadline, func() (err error) {
				if vip, err = r.ingressIP(ctx, in, family); err == nil {
					saw, err = r.inject(ctx, in, from, vip)
				}
				return err
			})
			return saw, err
		})
		r.record(ctx, "metallb-outside", family, func() (string, error) { return r.connectFromHere(ctx, in, vip) })
	}
}

func (r *run) ingressIP(ctx context.Context, in *ingress, family corev1.IPFamily) (netip.AddrPort, error) {
	service, err := r.finder.Kube.CoreV1().Services(r.Namespace).Get(ctx, in.service.Name, metav1.GetOptions{})
	if err != nil {
		return netip.AddrPort{}, err
	}
	for _, given := range service.Status.LoadBalancer.Ingress {
		if ip := addressOf([]string{given.IP}, family); ip.IsValid() {
			return netip.AddrPortFrom(ip, vipPort), nil
		}
	}
	return netip.AddrPort{}, errors.New("MetalLB gives the Service no address; is its pool full?")
}

// announcer returns the node that announces the Service. It returns "" where MetalLB may not say.
func (r *run) announcer(ctx context.Context, in *ingress) (string, error) {
	name := cluster.Name{Namespace: r.Namespace, Name: in.service.Name}
	statuses, err := r.finder.Dynamic.Resource(apis.MetalLB.WithResource("servicel2statuses")).List(ctx, metav1.ListOptions{
		LabelSelector: "metallb.io/service-name=" + name.Name,
	})
	if err == nil && len(statuses.Items) > 0 {
		return statuses.Items[0].GetLabels()["metallb.io/node"], nil
	}
	speakers, err := r.finder.Speakers(ctx)
	if err != nil {
		return "", err
	}
	if speakers.KeepsL2Status && !slices.ContainsFunc(speakers.Advertisements, func(a doctor.Advertisement) bool { return a.BGP }) {
		return "", errors.New("no MetalLB speaker announces the address")
	}
	return "", nil
}

// inject puts a SYN on the announcing node's bridge, and looks in conntrack for the answer of that node's backend.
// The source is reserved for documentation, so that the answer goes to nobody.
func (r *run) inject(ctx context.Context, in *ingress, from, vip netip.AddrPort) (saw string, err error) {
	node, err := r.announcer(ctx, in)
	if err != nil {
		return "", err
	}
	at := slices.IndexFunc(in.backends, func(pod corev1.Pod) bool { return node == "" || pod.Spec.NodeName == node })
	if at < 0 {
		return "", fmt.Errorf("%s announces %s, but it has no backend", node, vip.Addr())
	}
	pod := &in.backends[at]
	node = pod.Spec.NodeName
	uplink, err := r.finder.UplinkFor(ctx, node, in.subnet.Vlan, lb.Address{AddrPort: vip})
	if err != nil {
		return "", err
	}
	if err := r.finder.Inject(ctx, uplink, from); err != nil {
		return "", err
	}
	entries, err := r.finder.Tracked(ctx, node, pod.Name+"."+pod.Namespace, []uint16{from.Port()})
	if err != nil {
		return "", err
	}
	if !slices.ContainsFunc(entries, func(e probe.Entry) bool { return e.Replied }) {
		return "", fmt.Errorf("a frame for %s on the bridge of %s is not answered by that node's backend", vip, node)
	}
	return fmt.Sprintf("a frame on the bridge of %s is answered by that node's backend, in %s", node, in.subnet.Name), nil
}

// connectFromHere takes silence for a fault only if this machine is on the underlay. Elsewhere it may just have no way there.
func (r *run) connectFromHere(ctx context.Context, in *ingress, vip netip.AddrPort) (string, error) {
	if !vip.IsValid() {
		return "", skip("the Service has no address")
	}
	if live.RunsInCluster(r.state) {
		return "", skip("this machine is in the cluster, so it is no outside client")
	}
	ranges := slices.DeleteFunc(slices.Clone(in.subnet.Ranges), func(p netip.Prefix) bool { return p.Addr().Is4() != vip.Addr().Is4() })
	onLink, silent := live.HasAddressIn(ranges...), false
	var seenAs netip.Addr
	err := eventually(ctx, r.deadline, func() error {
		results := agent.Connect(ctx, []probe.Request{{To: vip, Count: connections}})[0]
		silent = !onLink && !slices.ContainsFunc(results, func(result probe.Result) bool { return result.Backend != "" })
		if silent {
			return nil
		}
		seenAs = results[0].SeenAs
		return r.judgeOutside(ctx, in, results)
	})
	switch {
	case silent:
		return "", skip(fmt.Sprintf("%s does not answer this machine, which is not on the Subnet %s", vip, in.subnet.Name))
	case err != nil:
		return "", fmt.Errorf("%s: from this machine, %w", vip, err)
	}
	return fmt.Sprintf("this machine is answered, and is seen as %s", seenAs), nil
}

func (r *run) judgeOutside(ctx context.Context, in *ingress, results []probe.Result) error {
	announcer, err := r.announcer(ctx, in)
	if err != nil {
		return err
	}
	for _, result := range results {
		pod, err := answerer(result, in.backends)
		if err != nil {
			return err
		}
		if announcer != "" && pod.Spec.NodeName != announcer {
			return fmt.Errorf("a backend on %s answers, although %s announces", pod.Spec.NodeName, announcer)
		}
	}
	return nil
}
