package explain

import (
	"cmp"
	"fmt"
	"net/netip"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/program/agent/probe"
)

// Trace asks ovn-trace about one packet.
//
// ovn-trace knows no chassis, so it cannot expand template variables or choose a local backend.
// But the rows already show which backends a client gets. So a connection is traced in legs: to
// the VIP, for the ACLs that come before the balancer, and then to each backend, for all the rest.
type Trace struct {
	Switch, Microflow string

	// Output is what ovn-trace printed, and Policy names what the DroppingACL belongs to.
	Output, Policy string
	Err            error

	leg leg
	// what describes the packet, and port is the logical port by which it should leave.
	what, port string
}

type leg uint8

const (
	toVIP leg = iota
	toBackend
	// outOfItself and intoItself are the halves of a hairpin connection, between which the VIP becomes the source.
	outOfItself
	intoItself
	// toClient is a backend's answer.
	toClient
)

// Conntrack returns the state that conntrack gives the packet, as ovn-trace spells it.
func (t *Trace) Conntrack() string {
	if t.leg == toClient {
		return "est,rpl"
	}
	return "new"
}

// packet is the first one of a connection, as it enters a switch.
type packet struct {
	subnet, port   string
	fromMAC, toMAC lb.MAC
	from           netip.Addr
	// fromPort is clientPort unless it is set.
	fromPort uint16
	to       lb.Address
}

const clientPort = 49152

const needsSource = "ACLs depend on the source; name one with --from outside/ADDRESS"

func (p packet) trace(leg leg, what, backendPort string) *Trace {
	ip := "ip6"
	if p.from.Is4() {
		ip = "ip4"
	}
	microflow := fmt.Sprintf("inport == %q && eth.src == %s && eth.dst == %s && ip.ttl == 64", p.port, p.fromMAC, p.toMAC)
	microflow += fmt.Sprintf(" && %[1]s.src == %[2]s && %[1]s.dst == %[3]s", ip, p.from, p.to.Addr())
	microflow += fmt.Sprintf(" && %[1]s.src == %[2]d && %[1]s.dst == %[3]d", p.to.Protocol, cmp.Or(p.fromPort, clientPort), p.to.Port())
	return &Trace{Switch: p.subnet, Microflow: microflow, leg: leg, what: what, port: backendPort}
}

// firstPacket returns the packet that the client sends to a Frontend, or false if it cannot be built.
func (reader *Reader) firstPacket(c *Client, f *lb.Frontend, r *Report) (packet, bool) {
	p := packet{to: f.Address, fromMAC: probe.ExternalMAC, toMAC: probe.ExternalMAC}
	switch {
	case c.isInside() && c.Port != nil:
		p.subnet, p.port, p.fromMAC = c.Subnet, c.Port.Name, c.Port.MAC
		p.from = addressOfFamily(c.Port.IPs, f.Address.Addr())
	case c.isOutside() && f.Steering != nil && c.Source.IsValid():
		p.subnet, p.port = f.Steering.Subnet, lb.LocalnetPrefix+f.Steering.Subnet
		p.from = addressOfFamily([]netip.Addr{c.Source}, f.Address.Addr())
	case c.isOutside() && f.Steering != nil:
		r.skip(CheckPipeline, needsSource)
	}
	return p, p.from.IsValid()
}

func (reader *Reader) routerMAC(subnet string) (lb.MAC, bool) {
	if reader.RouterMAC == nil {
		return lb.MAC{}, false
	}
	mac := reader.RouterMAC(reader.vpcOf(subnet), subnet)
	return mac, mac != lb.MAC{}
}

func (reader *Reader) addTraceQueries(queries *Queries, f *Frontend, r *Report) {
	c := queries.question.From
	if c.isOutside() && queries.question.Balancer.OnRouter {
		reader.addGatewayTraces(queries, f, r)
		return
	}
	first, sends := reader.firstPacket(c, f.planned, r)
	if !sends {
		return
	}
	router, routed := reader.routerMAC(first.subnet)
	if routed {
		first.toMAC = router
	}
	queries.Traces = append(queries.Traces, first.trace(toVIP, fmt.Sprintf("connections from %s to %s", first.from, f.Address), ""))
	for _, e := range f.reached() {
		next := first
		next.to.AddrPort = e.Backend
		what := fmt.Sprintf("connections from %s to the backend %s", first.from, next.to)
		backend := cluster.Get[*cluster.SwitchPort](reader.Cluster, cluster.Name{Name: e.Port})
		switch {
		case backend != nil && backend.Name == first.port:
			back := reader.hairpinTrace(next, f.address.Addr(), backend)
			queries.Traces = append(queries.Traces, next.trace(outOfItself, what, ""), back)
			continue
		case routed:
		case backend != nil && backend.Subnet == first.subnet:
			next.toMAC = backend.MAC
		default:
			r.skip(CheckPipeline, "the way to %s leads through the physical network", e.Backend.Addr())
			continue
		}
		queries.Traces = append(queries.Traces, next.trace(toBackend, what, e.Port))
	}
}

// hairpinTrace traces the second half of a pod's connection to itself. It enters by a port without port security.
func (reader *Reader) hairpinTrace(p packet, vip netip.Addr, pod *cluster.SwitchPort) *Trace {
	p.port, p.fromMAC = lb.LocalnetPrefix+p.subnet, probe.ExternalMAC
	if router, routed := reader.routerMAC(p.subnet); routed {
		p.port, p.fromMAC = p.subnet+"-"+reader.vpcOf(p.subnet), router
	}
	p.from, p.toMAC = vip, pod.MAC
	return p.trace(intoItself, fmt.Sprintf("the pod's connections to itself, which have the VIP %s as their source", vip), pod.Name)
}
