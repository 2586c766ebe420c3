package model_test

import (
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"
	"pgregory.net/rapid"

	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/node/openflow"
	flowpkg "github.com/ovnlb/ovnlb/pkg/node/underlay"
	"github.com/ovnlb/ovnlb/pkg/ovn"
	"github.com/ovnlb/ovnlb/test/driver"
)

// These are what a run of the property below must have met, for it to have shown anything.
const (
	sawKeptBackend = "a refused owner's backend"
	sawReuse       = "a reused address"
	sawFlowIn      = "a flow into OVN"
)

// After any sequence of edits, refusals, deletions and reuses of addresses, every
// backend in a row or a flow is a current one of that owner, and every VIP is still its own.
func TestEveryBackendInARowOrFlowIsACurrentOne(t *testing.T) { rapid.Check(t, currentCase(tally{})) }

func currentCase(seen tally) func(*rapid.T) {
	return func(t *rapid.T) {
		p := drawPlanner(t, drawFlags(t), slices.Concat(untidy(), reuses()))
		for range rapid.IntRange(5, 20).Draw(t, "syncs") {
			// What waits for the pacer is left waiting, because no backend may depend on it.
			p.Sync()
			p.checkRowsAreCurrent(t, seen)
			for i, d := range p.daemons {
				d.Sync(byte(i + 1))
				p.checkFlowsAreCurrent(t, nodeName(i), d.Plan.Tables[driver.Bridge], seen)
			}
			p.interleave(t)
		}
	}
}

// reuses makes pods of another namespace, which have the addresses of some backends.
func reuses() []maker {
	var makers []maker
	for _, first := range []pod{overlayPods[0], overlayPods[1], underlayPods[0]} {
		makers = append(makers, maker{"IP/next-" + first.name, func(*rapid.T) runtime.Object {
			next := first
			next.name = "next-" + first.name
			ip := next.ipObject(next.node)
			ip.Spec.Namespace = "other"
			return ip
		}})
	}
	return makers
}

// currentBackends returns the node of each address that an owner may send traffic to now.
func (w world) currentBackends(owner lb.Owner, vpc string, seen tally) map[string][]string {
	current := map[string][]string{}
	service := owner.Name
	if rule, isRule := w["SwitchLBRule/"+owner.Name].(*apis.SwitchLBRule); isRule && owner.Kind == lb.Rule {
		service = "slr-" + owner.Name
		// A refused rule has the list of its last accepted spec, which these worlds draw from one choice.
		if len(rule.Spec.Endpoints) > 0 || w["Endpoints/"+service] != nil {
			current[listedBackends[0]], current[listedBackends[1]] = []string{""}, []string{""}
		}
	}
	for _, slice := range all[*discoveryv1.EndpointSlice](w) {
		for _, e := range slice.Endpoints {
			usable := ptr.Deref(e.Conditions.Ready, true) || ptr.Deref(e.Conditions.Serving, true) && ptr.Deref(e.Conditions.Terminating, false)
			if slice.Labels[discoveryv1.LabelServiceName] != service || !usable {
				continue
			}
			if e.TargetRef != nil && vpc == defaultVPC && w.isReused(e.TargetRef.Name) {
				seen[sawReuse]++
				continue
			}
			current[e.Addresses[0]] = append(current[e.Addresses[0]], ptr.Deref(e.NodeName, ""))
		}
	}
	return current
}

// isReused reports whether a pod's IP object has gone, and a pod of another namespace has its address in the same Subnet.
func (w world) isReused(pod string) bool {
	next, exists := w["IP/next-"+pod].(*apis.IP)
	return exists && w["IP/"+pod] == nil && w["Subnet/"+next.Spec.Subnet] != nil
}

// ownsIP reports whether a Service's object still has an IP.
func ownsIP(s *corev1.Service, ip netip.Addr) bool {
	return slices.Contains(s.Spec.ClusterIPs, ip.String()) || hasIngress(s, ip) || slices.Contains(s.Spec.ExternalIPs, ip.String())
}

func (p *planner) checkRowsAreCurrent(t *rapid.T, seen tally) {
	stored := p.stored()
	for _, node := range all[*corev1.Node](p.world) {
		for to, flows := range newDatapath(stored, p.ovn.Build, nil, p.world.chassisOf(node.Name)).flows {
			for _, f := range where(flows, func(f flow) bool { return f.owner != ovn.ClusterOwner() }) {
				p.checkKeyIsCurrent(t, to, f, seen)
			}
		}
	}
}

func (p *planner) checkKeyIsCurrent(t *rapid.T, to destination, f flow, seen tally) {
	owner := p.world[f.owner.Kind.String()+"/"+f.owner.Name]
	if s, isService := owner.(*corev1.Service); owner == nil || isService && !ownsIP(s, to.addr.Addr()) {
		t.Fatalf("%s serves %s, which is no longer its own", f.row.Name, to.addr)
	}
	current := p.world.currentBackends(f.owner, f.row.ExternalIDs[ovn.KeyVPC], seen)
	for backend := range strings.FieldsFuncSeq(f.expanded, func(r rune) bool { return r == ',' }) {
		if current[netip.MustParseAddrPort(backend).Addr().String()] == nil {
			t.Fatalf("%s sends %s to %s, and its owner's backends are %v", f.row.Name, to.addr, backend, current)
		}
		if p.Decisions[f.owner].Refused {
			seen[sawKeptBackend]++
		}
	}
}

// checkFlowsAreCurrent goes by the one Service that has the underlay's addresses.
func (p *planner) checkFlowsAreCurrent(t *rapid.T, node string, table openflow.Table, seen tally) {
	s, exists := p.world["Service/service-2"].(*corev1.Service)
	current := p.world.currentBackends(lb.ServiceOwner("default", "service-2"), defaultVPC, seen)
	isLocal := func(nodes []string) bool { return slices.Contains(nodes, node) }
	for match, actions := range table {
		ip := flowpkg.DestinationOf(match)
		switch {
		case !exists:
			t.Fatalf("%s has the flow %s for a Service that is gone", node, match)
		case !hasIngress(s, ip):
			t.Fatalf("%s has the flow %s for an address that is no longer the Service's", node, match)
		// Open TCP connections, and the ICMP errors about them, are let in on every node.
		case strings.Contains(string(match), "tcp_flags=+ack") || strings.Contains(string(match), "icmp"):
		case strings.HasPrefix(string(actions), "mod_dl_dst"):
			seen[sawFlowIn]++
			if !slices.ContainsFunc(slices.Collect(maps.Values(current)), isLocal) {
				t.Fatalf("%s lets %s into OVN, and the backends are %v", node, match, current)
			}
		}
	}
}
