package healthcheck

import (
	"time"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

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
	if c.Kind == lb.ProbeUDP && !c.awaitTurn(now) {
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
		if c.Source.Is4() {
			out.Frame(key.port, p.encoder.ping(&c.Check))
		}
		out.Frame(key.port, p.encoder.datagram(&c.Check, key.sourcePort))
	} else {
		// Sequence numbers rise with time, so that a backend does not take a new SYN for a retransmission.
		p.send(c, c.probe.open(uint32(now.UnixMicro())), out)
	}
}

// awaitTurn reports whether a UDP probe may go now, and otherwise puts it off. An error that the backend's rate limit
// held back would look like an open port.
func (c *check) awaitTurn(now time.Time) bool {
	backend := c.port.addresses[c.Backend.Addr()]
	if c.hasTurn {
		c.hasTurn = false
		return true
	}
	if now.Sub(backend.refused) < refusalTime && backend.nextTurn.After(now) {
		c.next, c.hasTurn = backend.nextTurn, true
		backend.nextTurn = backend.nextTurn.Add(errorInterval)
		return false
	}
	backend.nextTurn = now.Add(errorInterval)
	return true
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
	isUDP, asked := c.probe.key.isUDP, c.port.addresses[c.Source].asked
	answers := framesPerUDPProbe
	if !isUDP {
		p.send(c, c.probe.reset(), out)
		answers = 1
	}
	c.port.owed = min(c.port.owed+answers, maxOwed)
	switch {
	case c.probe.doubtful:
		p.finish(c, inconclusive, now)
	case c.probe.crowded && !c.excused:
		// Only every other silence is excused, or floods could keep a dead backend in.
		p.finish(c, inconclusive, now)
		c.excused = true
	case !c.probe.established && (asked.After(c.probe.began) || now.Sub(asked) < questionTime):
		p.finish(c, unsent("the Subnet's gateway does not answer ARP or ND"), now)
	case isUDP && !c.port.addresses[c.Backend.Addr()].alive.Before(c.probe.began):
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
	switch about := at.addresses[in.backend.Addr()]; {
	case about == nil:
	case in.kind == signOfLife:
		about.alive = now
	case in.kind == question:
		about.asked = now
	case c == nil:
	case in.kind == datagramAnswer:
		p.finish(c, success("answered"), now)
	case in.kind == unreachableAnswer:
		about.refused = now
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

// admit counts a frame, and returns false if its interface is past its limit.
func (p *Prober) admit(at *port, now time.Time) bool {
	if now.Sub(at.second) >= time.Second {
		at.second, at.frames = now, 0
	}
	at.frames++
	if at.frames <= at.limit {
		return true
	}
	if (at.frames-at.limit)%framesPerPort == 1 {
		for _, c := range p.inFlight {
			c.probe.crowded = true
		}
	}
	if at.owed > 0 {
		at.owed--
		return false
	}
	if at.floodedUntil.IsZero() {
		at.floodedUntil = now.Add(floodPenalty)
		p.observer.FlowsChanged()
	}
	return false
}

func (p *Prober) finish(c *check, o outcome, now time.Time) {
	p.abandon(c)
	c.excused = false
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
