package model_test

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/utils/ptr"

	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// destination is what a client connects to.
type destination struct {
	addr     netip.AddrPort
	protocol corev1.Protocol
}

// verdict is the fate of a new connection: one of the words below, or a sorted list of backends.
type verdict string

const (
	untouched verdict = "untouched"
	rejected  verdict = "rejected"
	dropped   verdict = "dropped"
)

func anyOf(backends []string) verdict {
	return verdict(strings.Join(slices.Sorted(slices.Values(backends)), " "))
}

// flags are the controller's settings.
type flags struct {
	PreferLocal, Strict, ExternalIPs bool
	Mode                             lb.Mode
}

type policy int

const (
	hinted policy = iota
	anywhere
	localFirst
	localOnly
	// steered is localFirst, except that a node keeps its draining backends.
	steered
	// leftToHost is an ingress IP that OVN must not touch, whoever else asks for it.
	leftToHost
)

// The ranks of claims to one destination, best first.
const (
	rankClusterIP = iota
	rankRule
	rankIngress
	rankExternal
)

type claim struct {
	owner   lb.Owner
	rank    int
	created int64
	policy  policy
	// service names the slices, and port the port in them.
	service, port string
	affinity      bool
	// These are for a steered claim. A restricted one has source ranges.
	restricted bool
	announcer  string
}

// winner returns the best claim to a destination. A refused owner has one only if keeps says so, and then wins a tie.
func (w world) winner(f flags, to destination, refused, keeps func(lb.Owner) bool) (claim, bool) {
	claims := where(slices.Concat(w.serviceClaims(f, to), w.ruleClaims(f, to)), func(c claim) bool {
		return !refused(c.owner) || keeps(c.owner) && c.policy != leftToHost
	})
	if len(claims) == 0 {
		return claim{}, false
	}
	age := func(c claim) int64 {
		if refused(c.owner) {
			return 0
		}
		return c.created
	}
	return slices.MinFunc(claims, func(a, b claim) int { return cmp.Or(cmp.Compare(a.rank, b.rank), cmp.Compare(age(a), age(b))) }), true
}

// meet says what a client meets, on a node and a switch of the default VPC.
func (c claim) meet(endpoints []endpoint, node *corev1.Node, from string) outcome {
	if c.policy == steered {
		// Where the announcing node has a backend, the underlay's other nodes send to it over the wire.
		announced := slices.ContainsFunc(endpoints, func(e endpoint) bool { return e.node == c.announcer }) && c.announcer != ""
		if from == "underlay" && announced && node.Name != c.announcer {
			return outcome{verdict: untouched}
		}
	}
	result := choose(endpoints, c.policy, node)
	return outcome{result, c.affinity && result != rejected && result != dropped, c.restricted}
}

func isProxied(s *corev1.Service) bool {
	_, foreign := s.Labels["service.kubernetes.io/service-proxy-name"]
	return !foreign && s.Spec.Type != corev1.ServiceTypeExternalName && s.Spec.ClusterIP != corev1.ClusterIPNone
}

// hasFamily is there because a proxy for one family never sees a Service that has no cluster IP in it.
func hasFamily(s *corev1.Service, ip netip.Addr) bool {
	return slices.ContainsFunc(s.Spec.ClusterIPs, func(c string) bool { return strings.Contains(c, ":") == ip.Is6() })
}

func hasIngress(s *corev1.Service, ip netip.Addr) bool {
	return s.Spec.Type == corev1.ServiceTypeLoadBalancer && slices.ContainsFunc(s.Status.LoadBalancer.Ingress, func(in corev1.LoadBalancerIngress) bool {
		return in.IP == ip.String() && ptr.Deref(in.IPMode, corev1.LoadBalancerIPModeVIP) == corev1.LoadBalancerIPModeVIP
	})
}

func isRestricted(s *corev1.Service, ip netip.Addr) bool {
	return slices.ContainsFunc(s.Spec.LoadBalancerSourceRanges, func(r string) bool { return strings.Contains(r, ":") == ip.Is6() })
}

// announcer returns the one node that announces a Service, if the underlay asks for the marker and that node is in OVN.
func (w world) announcer(s *corev1.Service, ip netip.Addr) string {
	statuses := where(all[*apis.ServiceL2Status](w), func(l2 *apis.ServiceL2Status) bool { return l2.Status.ServiceName == s.Name })
	if len(statuses) != 1 || w.subnetAt(ip).Annotations[apis.AnnotationMarker] != "true" || w.chassisOf(statuses[0].Status.Node) == "" {
		return ""
	}
	return statuses[0].Status.Node
}

func (w world) serviceClaims(f flags, to destination) []claim {
	var claims []claim
	ip := to.addr.Addr()
	for _, s := range all[*corev1.Service](w) {
		if !isProxied(s) || !hasFamily(s, ip) {
			continue
		}
		for _, port := range s.Spec.Ports {
			if port.Protocol != to.protocol || port.Port != int32(to.addr.Port()) {
				continue
			}
			add := func(rank int, p policy) {
				c := claim{owner: lb.ServiceOwner(s.Namespace, s.Name), rank: rank, created: s.CreationTimestamp.Unix(), policy: p, service: s.Name, port: port.Name}
				c.affinity = s.Spec.SessionAffinity == corev1.ServiceAffinityClientIP
				if p == steered {
					c.restricted, c.announcer = isRestricted(s, ip), w.announcer(s, ip)
				}
				claims = append(claims, c)
			}
			if slices.Contains(s.Spec.ClusterIPs, ip.String()) {
				add(rankClusterIP, internalPolicy(f, s))
			}
			if hasIngress(s, ip) {
				add(rankIngress, w.ingressPolicy(s, ip))
			}
			if f.ExternalIPs && slices.Contains(s.Spec.ExternalIPs, ip.String()) && !w.isNode(ip) && w.subnetAt(ip) == nil && !inAny(serviceRanges, ip) {
				add(rankExternal, hinted)
			}
		}
	}
	return claims
}

func internalPolicy(f flags, s *corev1.Service) policy {
	switch {
	case ptr.Deref(s.Spec.InternalTrafficPolicy, "") != corev1.ServiceInternalTrafficPolicyLocal:
		return hinted
	case f.PreferLocal && !f.Strict:
		return localFirst
	}
	return localOnly
}

func (w world) ingressPolicy(s *corev1.Service, ip netip.Addr) policy {
	subnet := w.subnetAt(ip)
	underlay := subnet != nil && subnet.Spec.Vlan != ""
	switch {
	case w.isNode(ip):
		return leftToHost
	case underlay && subnet.Spec.EnableExternalLBAddress && s.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal:
		return steered
	case underlay || isRestricted(s, ip):
		return leftToHost
	}
	return hinted
}

func (w world) ruleClaims(f flags, to destination) []claim {
	var claims []claim
	p := anywhere
	if f.PreferLocal {
		p = localFirst
	}
	for _, r := range all[*apis.SwitchLBRule](w) {
		for _, port := range r.Spec.Ports {
			listed := slices.Contains(strings.Split(r.Spec.VIP, ","), to.addr.Addr().String())
			if listed && port.Port == int64(to.addr.Port()) && port.Protocol == string(to.protocol) {
				claims = append(claims, claim{
					owner: lb.Owner{Kind: lb.Rule, Name: r.Name}, rank: rankRule, created: r.CreationTimestamp.Unix(), policy: p,
					service: "slr-" + r.Name, port: port.Name, affinity: r.Spec.SessionAffinity == "ClientIP",
				})
			}
		}
	}
	return claims
}

func (w world) isNode(ip netip.Addr) bool {
	return slices.ContainsFunc(all[*corev1.Node](w), func(n *corev1.Node) bool {
		return slices.ContainsFunc(n.Status.Addresses, func(a corev1.NodeAddress) bool { return a.Address == ip.String() })
	})
}

func (w world) subnetAt(ip netip.Addr) *apis.Subnet {
	for _, s := range all[*apis.Subnet](w) {
		if inAny(strings.Split(s.Spec.CIDRBlock, ","), ip) {
			return s
		}
	}
	return nil
}

func inAny(ranges []string, ip netip.Addr) bool {
	return slices.ContainsFunc(ranges, func(r string) bool { return netip.MustParsePrefix(r).Contains(ip) })
}

type endpoint struct {
	ip, addr, node  string
	ready           bool
	toNodes, toZone []string
}

// endpoints returns the ready and the draining endpoints, each address and port once.
func (w world) endpoints(c claim, to destination) []endpoint {
	family := discoveryv1.AddressTypeIPv6
	if to.addr.Addr().Is4() {
		family = discoveryv1.AddressTypeIPv4
	}
	var found []endpoint
	for _, slice := range all[*discoveryv1.EndpointSlice](w) {
		if slice.Labels[discoveryv1.LabelServiceName] != c.service || slice.AddressType != family {
			continue
		}
		for _, port := range slice.Ports {
			if port.Name == nil || *port.Name != c.port || *port.Protocol != to.protocol || ptr.Deref(port.Port, 0) == 0 {
				continue
			}
			for _, e := range slice.Endpoints {
				ready := ptr.Deref(e.Conditions.Ready, true)
				if !ready && (!ptr.Deref(e.Conditions.Serving, true) || !ptr.Deref(e.Conditions.Terminating, false)) {
					continue
				}
				next := endpoint{
					addr: netip.AddrPortFrom(netip.MustParseAddr(e.Addresses[0]), uint16(*port.Port)).String(),
					ip:   e.Addresses[0], node: ptr.Deref(e.NodeName, ""), ready: ready,
				}
				hints := ptr.Deref(e.Hints, discoveryv1.EndpointHints{})
				for _, h := range hints.ForNodes {
					next.toNodes = append(next.toNodes, h.Name)
				}
				for _, h := range hints.ForZones {
					next.toZone = append(next.toZone, h.Name)
				}
				// Slices come in order of name, so a later copy counts only if it is in a better state.
				switch i := slices.IndexFunc(found, func(x endpoint) bool { return x.addr == next.addr }); {
				case i < 0:
					found = append(found, next)
				case ready && !found[i].ready:
					found[i] = next
				}
			}
		}
	}
	return found
}

func choose(endpoints []endpoint, p policy, node *corev1.Node) verdict {
	if len(endpoints) == 0 {
		return rejected
	}
	ready := where(endpoints, func(e endpoint) bool { return e.ready })
	isLocal := func(e endpoint) bool { return e.node == node.Name }

	// The first of these that has a member is the answer.
	var sets [][]endpoint
	switch p {
	case localOnly:
		sets = [][]endpoint{where(ready, isLocal), where(endpoints, isLocal)}
	case steered:
		sets = [][]endpoint{where(ready, isLocal), where(endpoints, isLocal), ready, endpoints}
	case localFirst:
		sets = [][]endpoint{where(ready, isLocal), ready, endpoints}
	case anywhere:
		sets = [][]endpoint{ready, endpoints}
	case hinted:
		sets = [][]endpoint{
			hintedTo(ready, node.Name, func(e endpoint) []string { return e.toNodes }),
			hintedTo(ready, node.Labels[corev1.LabelTopologyZone], func(e endpoint) []string { return e.toZone }),
			ready, endpoints,
		}
	}
	for _, set := range sets {
		var addrs []string
		for _, e := range set {
			addrs = append(addrs, e.addr)
		}
		if len(addrs) > 0 {
			return anyOf(addrs)
		}
	}
	return dropped
}

// hintedTo is empty unless every endpoint has a hint of the kind.
func hintedTo(ready []endpoint, name string, hints func(endpoint) []string) []endpoint {
	if slices.ContainsFunc(ready, func(e endpoint) bool { return len(hints(e)) == 0 }) {
		return nil
	}
	return where(ready, func(e endpoint) bool { return slices.Contains(hints(e), name) })
}

func where[T any](items []T, keep func(T) bool) []T {
	var kept []T
	for _, item := range items {
		if keep(item) {
			kept = append(kept, item)
		}
	}
	return kept
}
