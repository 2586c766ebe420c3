// Package healthcheck probes a node's backends. It sends frames straight to their ports on the integration bridge, and
// its flows take the answers before OVN does. So no VPC, policy or route is in the way. It has no clock and does no I/O.
package healthcheck

import (
	"cmp"
	"maps"
	"net/netip"
	"time"

	"github.com/gopacket/gopacket"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/node/openflow"
)

// TickInterval is how often Tick must be called.
const TickInterval = 100 * time.Millisecond

const (
	// maxProbesPerTick keeps a burst of answers within the switch's queues.
	maxProbesPerTick = 200
	// firstProbes is the time over which the first probes of new checks are spread.
	firstProbes = 2 * time.Second
	// An interface may send so many frames in a second. Past that it loses its flows for floodPenalty, because the
	// switch would otherwise drop the answers of others.
	framesPerPort, framesPerCheck = 100, 20
	floodPenalty                  = 2 * Grace
	// maxOwed is the length of a VM's queue. One that has been paused answers all the probes in it at once.
	maxOwed = 1000
	// framesPerUDPProbe are a solicitation, a ping and the datagram.
	framesPerUDPProbe = 3
	// questionTime is how long a backend that has asked for the gateway's MAC is taken to be waiting for it.
	questionTime = 2 * time.Second
	// Linux sends one ICMP error a second. So for refusalTime after one, a backend gets datagrams no faster.
	errorInterval, refusalTime = 1200 * time.Millisecond, 10 * time.Second
)

// Sender takes a frame for an interface. It must not keep the frame.
type Sender interface {
	Frame(port int, frame []byte)
}

// Prober runs a node's checks. It is not safe for concurrent use.
type Prober struct {
	observer Observer
	checks   map[lb.Check]*check
	// numbers holds the interface of each logical port, and ports those that have checks.
	numbers map[string]int
	ports   map[int]*port
	// installed is the flows that are known to be on the bridge.
	installed openflow.Table
	inFlight  map[connectionKey]*check
	loopback  loopback
	encoder   encoder
	decoder   *decoder
}

// Observer is told what a Prober does.
type Observer interface {
	Probed(Result)
	// VerdictsChanged and FlowsChanged say that Verdicts and Flows may have a new answer.
	VerdictsChanged()
	FlowsChanged()
}

type check struct {
	lb.Check
	verdict
	// port is nil if the logical port has no working interface here. flows are then empty too.
	port  *port
	flows openflow.Table
	// captured means that its flows are on the bridge.
	captured bool
	next     time.Time
	// started counts its probes, and so takes the source ports in turn.
	started uint16
	// hasTurn means that next is a time that awaitTurn has reserved. excused means that its last silence was put down to a flood.
	hasTurn, excused bool
	// probe is set while one is in flight.
	probe *probe
}

type probe struct {
	key             connectionKey
	began, deadline time.Time
	// doubtful means that its answer may have been lost on our side, so that silence is no failure.
	doubtful bool
	// crowded means that another interface flooded the switch meanwhile.
	crowded bool
	connection
}

// connectionKey ties an answer to the interface that it came from, so that no backend can answer for another.
type connectionKey struct {
	port       int
	backend    netip.AddrPort
	sourcePort uint16
	isUDP      bool
}

// port is an interface of the bridge.
type port struct {
	number int
	// addresses has those of its checks' backends and sources. No frame adds one.
	addresses map[netip.Addr]*address
	// frames counts those that it has sent in the current second, which began at the time second.
	frames, limit        int
	second, floodedUntil time.Time
	// owed is how many answers it has not given in time. It may send that many frames past its limit.
	owed int
}

// address is what an interface has last sent about an IP.
type address struct {
	// alive and refused are about a backend, and asked is about a gateway.
	alive, refused, asked time.Time
	// nextTurn is when a backend that has refused a datagram can have the next.
	nextTurn time.Time
}

// New returns a Prober that has no checks.
func New(observer Observer) *Prober {
	return &Prober{observer: observer, inFlight: map[connectionKey]*check{}, encoder: encoder{gopacket.NewSerializeBuffer()}, decoder: newDecoder()}
}

// SetChecks replaces the checks. A new one starts from the Health that is given, so a restart changes no verdict.
func (p *Prober) SetChecks(checks map[lb.Check]lb.Health, now time.Time) {
	if maps.EqualFunc(p.checks, checks, func(*check, lb.Health) bool { return true }) {
		return
	}
	before := p.checks
	p.checks = make(map[lb.Check]*check, len(checks))
	for spec, health := range checks {
		p.checks[spec] = before[spec]
		delete(before, spec)
		if p.checks[spec] == nil {
			delay := time.Duration(len(p.checks)-1) * TickInterval % min(spec.Period, firstProbes)
			p.checks[spec] = &check{Check: spec, verdict: verdict{health: health}, next: now.Add(delay)}
		}
	}
	for _, gone := range before {
		p.abandon(gone)
	}
	p.attach()
}

// SetPorts takes the number of each logical port's interface. One that is not above zero has lost its device.
func (p *Prober) SetPorts(numbers map[string]int) {
	if !maps.Equal(p.numbers, numbers) {
		p.numbers = numbers
		p.attach()
	}
}

// attach joins the checks to their interfaces.
func (p *Prober) attach() {
	before := p.ports
	p.ports = map[int]*port{}
	for _, c := range p.checks {
		var at *port
		if number := p.numbers[c.Port]; number > 0 {
			at = p.ports[number]
			if at == nil {
				at = cmp.Or(before[number], &port{number: number, addresses: map[netip.Addr]*address{}})
				p.ports[number], at.limit = at, framesPerPort
			}
			at.limit += framesPerCheck
			for _, ip := range []netip.Addr{c.Backend.Addr(), c.Source} {
				at.addresses[ip] = cmp.Or(at.addresses[ip], &address{})
			}
		}
		if at == c.port {
			continue
		}
		p.abandon(c)
		c.port, c.flows = at, nil
		if at != nil {
			c.flows = flowsOf(c.Check, at.number)
		}
		c.captured = p.isInstalled(c.flows)
	}
	p.observer.FlowsChanged()
}

// Flows returns those that the checks need.
func (p *Prober) Flows() openflow.Table {
	flows := openflow.Table{}
	for _, c := range p.checks {
		if c.port != nil && c.port.floodedUntil.IsZero() {
			maps.Copy(flows, c.flows)
		}
	}
	return flows
}

// SetInstalled takes our flows as they are on the bridge. It is nil while answers cannot arrive at all.
func (p *Prober) SetInstalled(flows openflow.Table) {
	p.installed = flows
	for _, c := range p.checks {
		c.captured = p.isInstalled(c.flows)
		if !c.captured && c.probe != nil {
			c.probe.doubtful = true
		}
	}
}

func (p *Prober) isInstalled(flows openflow.Table) bool {
	for match, actions := range flows {
		if p.installed[match] != actions {
			return false
		}
	}
	return p.installed != nil
}

// Doubt says that answers to the probes in flight may be lost or late, as when the switch has stalled.
func (p *Prober) Doubt() {
	for _, c := range p.inFlight {
		c.probe.doubtful = true
	}
}

// Verdicts returns the Health of each check.
func (p *Prober) Verdicts() map[lb.Check]lb.Health {
	verdicts := make(map[lb.Check]lb.Health, len(p.checks))
	for spec, c := range p.checks {
		verdicts[spec] = c.health
	}
	return verdicts
}
