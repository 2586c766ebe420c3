package model_test

import (
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"

	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/ovn"
)

// build is a kind of OVN.
type build string

const (
	stock   build = "stock 25.03"
	patched build = "Kube-OVN's 25.03"
	// garbling writes wrong flows for prefer_local_backend in IPv6.
	garbling build = "Kube-OVN's 25.03, with garbled IPv6"
	// markless knows prefer_local_backend, and not the announcing-node marker.
	markless build = "Kube-OVN's 25.03, without the marker"
	newest   build = "26.03"
)

func (b build) prefersLocal() bool { return b == patched || b == garbling || b == markless }

// runningOVN is what the running OVN does, and where it has the ports.
type runningOVN struct {
	Build build
	// Blind means that the controller does not read the southbound database.
	Blind bool
	// Moved holds the ports that are not on the node that the objects name. An empty node means unbound.
	Moved   map[string]string
	Failing []lb.Target
}

func drawOVN(t *rapid.T, f flags) runningOVN {
	o := runningOVN{Build: pick(t, "build", patched, newest, stock, garbling, markless), Blind: oneIn(t, 6, "blind"), Moved: map[string]string{}}
	// With --locality=native the operator vouches for all that the controller cannot see.
	if f.Mode == lb.ModeNative && (o.Blind || !o.Build.prefersLocal()) {
		o.Build = patched
	}
	if o.Blind {
		return o
	}
	for range rapid.IntRange(0, 3).Draw(t, "moves") {
		o.Moved[pick(t, "moved", slices.Concat(overlayPods, underlayPods)...).port()] = pick(t, "to", nodeName(3), nodeName(0), "")
	}
	if o.Build == newest && oneIn(t, 4, "node port unbound") {
		o.Moved["node-"+nodeName(0)] = ""
	}
	for _, p := range some(t, "failing", 0, slices.Concat(overlayPods[:2], tenantPods[:2])) {
		backend := netip.AddrPortFrom(netip.MustParseAddr(p.ips[0]), ruleTarget)
		o.Failing = append(o.Failing, lb.Target{Port: p.port(), Address: lb.Address{AddrPort: backend, Protocol: lb.TCP}})
	}
	return o
}

// bindings returns the chassis of every port. A port outlives its IP object.
func (o runningOVN) bindings(w world) map[string]string {
	bound := map[string]string{}
	bind := func(port, node string) {
		if moved, found := o.Moved[port]; found {
			node = moved
		}
		bound[port] = w.chassisOf(node)
	}
	for _, p := range slices.Concat(overlayPods, underlayPods, tenantPods) {
		bind(p.port(), p.node)
	}
	for _, node := range all[*corev1.Node](w) {
		bind("node-"+node.Name, node.Name)
	}
	return bound
}

func (w world) chassisOf(node string) string {
	if n, exists := w["Node/"+node].(*corev1.Node); exists {
		return n.Annotations[apis.AnnotationChassis]
	}
	return ""
}

// seen returns what the controller reads from the southbound database.
func (o runningOVN) seen(w world) (lb.Observed, ovn.Features) {
	if o.Blind {
		return lb.Observed{}, ovn.Features{}
	}
	observed := lb.Observed{Southbound: lb.SouthboundLive, Bindings: o.bindings(w)}
	honoured := ovn.ByFamily{IPv4: ovn.Supported, IPv6: ovn.Supported}
	abilities := ovn.Features{Watched: true, PreferLocal: ovn.ByFamily{IPv4: ovn.Ignored, IPv6: ovn.Ignored}, Marker: ovn.Ignored}
	switch o.Build {
	case patched:
		abilities.PreferLocal, abilities.Marker = honoured, ovn.Supported
	case garbling:
		abilities.PreferLocal, abilities.Marker = ovn.ByFamily{IPv4: ovn.Supported, IPv6: ovn.Broken}, ovn.Supported
	case markless:
		abilities.PreferLocal = honoured
	case newest:
		abilities.NewChassis, abilities.Distributed = true, honoured
	}
	return observed, abilities
}
