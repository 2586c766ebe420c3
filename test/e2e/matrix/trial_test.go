package matrix_test

import (
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/ovnlb/ovnlb/test/e2e/matrix/pairs"
	"github.com/ovnlb/ovnlb/test/lab"
)

// trial is a case in the lab.
type trial struct {
	pairs.Case
	net  *network
	site *site
	team *team
	// number gives the owner its name, and ports for which no node has old connections or pins.
	number  int
	vips    lab.Addrs
	callers []caller
	probes  []*probe
}

// caller is a pod or a host that calls a trial's address.
type caller struct {
	name   string
	client pairs.Client
	host   *lab.Host
	// A caller in the cluster is a pod or a node.
	pod  *lab.Pod
	node *lab.Node
	// from are its addresses, and seenAs what they are translated to.
	from, seenAs lab.Addrs
	listed       bool
}

func podCaller(client pairs.Client, pod *lab.Pod) caller {
	return caller{name: pod.Name, client: client, host: pod.Host, pod: pod, from: pod.IPs, seenAs: pod.IPs, listed: true}
}

func hostCaller(client pairs.Client, host *lab.Host, from lab.Addrs) caller {
	return caller{name: host.Name, client: client, host: host, from: from, seenAs: from, listed: true}
}

func (c caller) translatedTo(addrs lab.Addrs) caller {
	c.seenAs = addrs
	return c
}

func newTrial(net *network, c pairs.Case) *trial {
	t := &trial{Case: c, net: net, site: net.siteOf(c), team: net.teams[net.backendsKey(c)], number: net.next()}
	t.callers = t.ownCallers()
	if !c.Reaches(c.Client) {
		// Silence proves nothing unless someone is answered.
		t.callers = append(t.callers, podCaller(t.neighbour(), t.pods(t.neighbour()).near))
	}
	if c.Setting == pairs.Ranges || c.Setting == pairs.Policy || c.Setting == pairs.Private {
		stranger := t.stranger()
		stranger.name, stranger.listed = "unlisted "+stranger.name, false
		t.callers = append(t.callers, stranger)
	}
	return t
}

// neighbour is the kind of pod that is closest to the backends.
func (t *trial) neighbour() pairs.Client {
	if t.Home() == pairs.InUnderlay {
		return pairs.UnderlayPod
	}
	return pairs.OverlayPod
}

func (t *trial) pods(client pairs.Client) *clients {
	switch {
	case client == pairs.UnderlayPod:
		return t.site.clients
	case t.Home() == pairs.InTenant:
		return t.site.tenant.clients
	}
	return t.net.overlay
}

// ownCallers are of the case's kind of client. Pods call from a node with backends, and from one without.
func (t *trial) ownCallers() []caller {
	switch t.Client {
	case pairs.Itself:
		return []caller{podCaller(t.Client, t.team.pods[second])}
	case pairs.LAN:
		return []caller{hostCaller(t.Client, l.Outside, t.site.Outside)}
	case pairs.Host:
		return []caller{t.nodeCaller(n1), t.nodeCaller(n2)}
	case pairs.Beyond:
		return []caller{hostCaller(t.Client, t.net.far, t.net.far.IPs)}
	case pairs.OtherVPC:
		if t.Setting.IsFIP() {
			own := t.net.teams[t.net.floatingClientKey(t.Case)]
			return []caller{podCaller(t.Client, own.pods[remote]).translatedTo(own.floating)}
		}
		// The VPC's pods leave under one address, so to the balancer they are one client.
		other := t.net.sites[otherSite(t.Case)].tenant
		return []caller{podCaller(t.Client, other.clients.near).translatedTo(other.snat)}
	}
	pods := t.pods(t.Client)
	return []caller{podCaller(t.Client, pods.near), podCaller(t.Client, pods.away)}
}

// nodeCaller calls from the node's address on the underlay.
func (t *trial) nodeCaller(node *lab.Node) caller {
	c := hostCaller(pairs.Host, node.Host, t.site.NodeIPs(node))
	c.node = node
	return c
}

// addressesOf returns those under which a node can appear to a backend.
func (t *trial) addressesOf(node *lab.Node) []netip.Addr {
	return slices.Concat(node.JoinIPs, t.site.NodeIPs(node))
}

// balancingNode returns the node whose host balances a caller's connections.
func (t *trial) balancingNode(c caller) *lab.Node {
	if t.Address == pairs.NodePort {
		return n2
	}
	return c.node
}

// stranger is as like a caller that is answered as it can be, but for its address.
func (t *trial) stranger() caller {
	switch {
	case t.Client == pairs.Itself || !t.Reaches(t.Client):
		return podCaller(t.neighbour(), t.pods(t.neighbour()).stranger)
	case t.Client == pairs.Host && !t.Reaches(pairs.LAN):
		return podCaller(t.neighbour(), t.pods(t.neighbour()).stranger)
	case t.Client == pairs.Beyond:
		return hostCaller(pairs.Beyond, t.net.far, t.net.farStranger)
	case t.Client == pairs.LAN || t.Client == pairs.OtherVPC || t.Client == pairs.Host:
		return hostCaller(pairs.LAN, l.Outside, t.site.stranger)
	}
	return podCaller(t.Client, t.pods(t.Client).stranger)
}

// listed returns the addresses that a setting admits.
func listed(trials ...*trial) []netip.Addr {
	var addrs []netip.Addr
	for _, t := range trials {
		for _, c := range t.callers {
			if c.listed {
				addrs = append(addrs, c.seenAs...)
			}
			if t.SeesNode(c.client) {
				addrs = append(addrs, t.addressesOf(t.balancingNode(c))...)
			}
		}
	}
	return distinct(addrs)
}

func distinct(addrs []netip.Addr) []netip.Addr {
	return slices.Compact(slices.SortedFunc(slices.Values(addrs), netip.Addr.Compare))
}

// describe is a caller as the oracle needs it now.
func (t *trial) describe(c caller) pairs.Caller {
	from := pairs.Caller{Client: c.client, Name: c.host.Name, Listed: c.listed, InSubnet: t.team.key.subnet.Contains(c.seenAs.V4())}
	if c.pod != nil {
		c.node = c.pod.Node // A VM may have moved.
	}
	if c.node != nil {
		from.Node, from.Zone = c.node.Name, c.node.Zone
	}
	return from
}

// addProbes gives each caller, and the floating address of a backend, a probe for each family and protocol.
func (t *trial) addProbes() {
	for _, c := range t.callers {
		t.addProbesFor(c, t.vips, t.port(), func(p *probe, _ int) {
			p.promise = func() pairs.Promise {
				world := pairs.World{Backends: t.team.backends(), Announcer: n1.Name, Gateway: t.net.gatewayNode.Name}
				return t.Promised(world, t.describe(c))
			}
			p.mayBreak = func(backend string) bool { return t.LosesHairpin() && pairs.SeesVIP(t.describe(c), backend) }
			p.holdsNothing = t.Event == pairs.ControllerRestart && t.describe(c).Client == pairs.Itself && p.request.Protocol == lab.UDP
			p.sources = func(backend string) []netip.Addr {
				switch {
				case t.SeesNode(c.client):
					return t.addressesOf(t.balancingNode(c))
				case pairs.SeesVIP(t.describe(c), backend):
					return t.vips
				}
				return c.seenAs
			}
		})
	}
	if !t.BackendFloats() {
		return
	}
	c := hostCaller(pairs.LAN, l.Outside, t.site.Outside)
	c.name += " to the floating address"
	t.addProbesFor(c, t.team.floating, t.targetPort(), func(p *probe, family int) {
		p.expect(pairs.Promise{Backends: []string{t.team.pods[remote].Name}}, c.from[family])
		p.holdsNothing = true
		if reason := t.FloatingExcuse(); reason != "" {
			p.excused = func() bool { return t.hasEvent(reason) == nil }
		}
	})
}

func (t *trial) addProbesFor(c caller, to lab.Addrs, port uint16, complete func(p *probe, family int)) {
	for family, addr := range to {
		for _, protocol := range []corev1.Protocol{lab.TCP, lab.UDP} {
			p := &probe{caller: c.name, host: c.host, request: lab.To(protocol, addr, port)}
			p.request.From = c.from[family]
			complete(p, family)
			t.probes = append(t.probes, p)
		}
	}
}

func probesOf(trials []*trial) []*probe {
	var probes []*probe
	for _, t := range trials {
		probes = append(probes, t.probes...)
	}
	return probes
}

func (t *trial) hasEvent(reason string) error {
	events, err := l.Events(t.kind(), "default", t.name())
	if err == nil && !slices.ContainsFunc(events, func(e corev1.Event) bool { return e.Reason == reason }) {
		err = fmt.Errorf("want the Event %s, got none", reason)
	}
	return err
}
