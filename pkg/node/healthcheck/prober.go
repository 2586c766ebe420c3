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
	// questionTime is how long a backend that has asked for the gateway's MAC is taken to be waiting for it.
	questionTime = 2 * time.Second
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
	// probe is set while one is in flight.
	probe *probe
}

type probe struct {
	key             connectionKey
	began, deadline time.Time
	// doubtful means that its answer may have been lost on our side, so that silence is no failure.
	doubtful bool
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
	// advertised holds when it last answered for each of its backends, and asked when it last asked for each gateway.
	advertised, asked map[netip.Addr]time.Time
	// frames counts those since second began.
	frames, limit        int
	second, floodedUntil time.Time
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
				at = cmp.Or(before[number], &port{number: number, advertised: map[netip.Addr]time.Time{}, asked: map[netip.Addr]time.Time{}})
				p.ports[number], at.limit = at, framesPerPort
			}
			at.limit += framesPerCheck
			// Only these keys are ever updated, so a backend cannot grow the maps.
			at.advertised[c.Backend.Addr()], at.asked[c.Source] = at.advertised[c.Backend.Addr()], at.asked[c.Source]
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

// Tick ends the probes that are out of time, and starts those that are due.
func (p *Prober) Tick(now time.Time, out Sender) {
	for _, at := range p.ports {
		if !at.floodedUntil.IsZero() && now.After(at.floodedUntil) {
			at.floodedUntil = time.Time{}
			p.observer.FlowsChanged()
		}
	}
	// Ticks jitter, and what is due just after this one should not wait for the next.
	soon, room := now.Add(TickInterval/4), maxProbesPerTick
	for _, c := range p.checks {
		if c.probe != nil && soon.After(c.probe.deadline) {
			p.expire(c, now, out)
		}
		if c.probe == nil && soon.After(c.next) && room > 0 {
			room--
			p.start(c, now, out)
		}
	}
}

func (p *Prober) start(c *check, now time.Time, out Sender) {
	c.next = now.Add(c.Period)
	if blocked := p.obstacle(c); blocked != (outcome{}) {
		p.finish(c, blocked, now)
		return
	}
	key, found := p.freeKey(c)
	if !found {
		c.next = now
		return
	}
	c.probe = &probe{key: key, began: now, deadline: now.Add(c.Timeout)}
	p.inFlight[key] = c
	if key.isUDP {
		// A UDP server need not answer, so only its host's answer tells it from one that is dead.
		out.Frame(key.port, p.encoder.solicitation(&c.Check))
		out.Frame(key.port, p.encoder.datagram(&c.Check, key.sourcePort))
	} else {
		// Sequence numbers rise with time, so that a backend takes a new SYN for what it is.
		p.send(c, c.probe.open(uint32(now.UnixMicro())), out)
	}
}

// obstacle returns the outcome of a probe that cannot be sent, and otherwise zero.
func (p *Prober) obstacle(c *check) outcome {
	number, exists := p.numbers[c.Port]
	switch {
	case p.installed == nil:
		return unsent("the daemon cannot use the integration bridge")
	case !exists || number == 0:
		return unsent("the port is not on its node's integration bridge")
	case c.port == nil:
		return failure("its interface is gone")
	case !c.port.floodedUntil.IsZero():
		return unsent("the backend sends far more frames than its probes ask for")
	case !c.captured:
		return unsent("the daemon's flows are not on the integration bridge")
	}
	return outcome{}
}

// freeKey fails if other checks of the same backend have every source port in use.
func (p *Prober) freeKey(c *check) (connectionKey, bool) {
	key := connectionKey{port: c.port.number, backend: c.Backend, isUDP: c.Kind == lb.ProbeUDP}
	for range sourcePorts {
		c.started++
		key.sourcePort = firstSourcePort + c.started%sourcePorts
		if p.inFlight[key] == nil {
			return key, true
		}
	}
	return key, false
}

func (p *Prober) send(c *check, r reply, out Sender) {
	out.Frame(c.probe.key.port, p.encoder.segment(&c.Check, c.probe.key.sourcePort, r.header, r.data))
}

// expire judges a probe's silence.
func (p *Prober) expire(c *check, now time.Time, out Sender) {
	isUDP, asked := c.probe.key.isUDP, c.port.asked[c.Source]
	if !isUDP {
		p.send(c, c.probe.reset(), out)
	}
	switch {
	case c.probe.doubtful:
		p.finish(c, unsent("the switch is too busy to return answers in time"), now)
	case !c.probe.established && (asked.After(c.probe.began) || now.Sub(asked) < questionTime):
		p.finish(c, unsent("the Subnet's gateway does not answer ARP or ND"), now)
	case isUDP && !c.port.advertised[c.Backend.Addr()].Before(c.probe.began):
		p.finish(c, success("no ICMP error"), now)
	default:
		p.finish(c, failure("timeout"), now)
	}
}

// Receive takes a frame that a flow has brought from an interface.
func (p *Prober) Receive(now time.Time, number int, frame []byte, out Sender) {
	at := p.ports[number]
	if at == nil || !p.admit(at, now) {
		return
	}
	in := p.decoder.decode(frame)
	c := p.inFlight[connectionKey{number, in.backend, in.sourcePort, in.kind != segmentAnswer}]
	switch {
	case in.kind == advertisement:
		touch(at.advertised, in.backend.Addr(), now)
	case in.kind == question:
		touch(at.asked, in.backend.Addr(), now)
	case c == nil:
	case in.kind == datagramAnswer:
		p.finish(c, success("answered"), now)
	case in.kind == unreachableAnswer:
		p.finish(c, failure("port unreachable"), now)
	case in.kind == segmentAnswer:
		answer, result := c.probe.receive(&c.Check, in.segment)
		if answer != nil {
			p.send(c, *answer, out)
		}
		if result != (outcome{}) {
			p.finish(c, result, now)
		}
	}
}

func touch(times map[netip.Addr]time.Time, ip netip.Addr, now time.Time) {
	if _, known := times[ip]; known {
		times[ip] = now
	}
}

// admit counts a frame, and returns false if its interface is past its limit.
func (p *Prober) admit(at *port, now time.Time) bool {
	if now.Sub(at.second) >= time.Second {
		at.second, at.frames = now, 0
	}
	at.frames++
	if at.frames <= at.limit {
		return true
	}
	// The flood may be crowding out other backends' answers.
	if at.frames%framesPerPort == 1 || at.floodedUntil.IsZero() {
		p.Doubt()
	}
	if at.floodedUntil.IsZero() {
		at.floodedUntil = now.Add(floodPenalty)
		p.observer.FlowsChanged()
	}
	return false
}

func (p *Prober) finish(c *check, o outcome, now time.Time) {
	p.abandon(c)
	p.observer.Probed(o.result)
	if c.count(o, c.Timing, now) {
		p.observer.VerdictsChanged()
	}
}

func (p *Prober) abandon(c *check) {
	if c.probe != nil {
		delete(p.inFlight, c.probe.key)
		c.probe = nil
	}
}
