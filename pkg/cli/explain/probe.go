package explain

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/program/agent/probe"
)

// Probe asks for real connections to one Frontend. The caller fills in the Results,
// and the Zones if a connection was not answered, and then calls Evaluate.
type Probe struct {
	Address lb.Address
	Request probe.Request
	Steered bool
	// Entry and Vlan say where a frame for a steered address comes in. They are empty if its announcer is not known.
	Entry, Vlan string

	Results []probe.Result
	// Injected means that frames stood in for the client, so that only the Zones know of an answer.
	Injected bool
	Zones    []*Zone

	// complete means that every backend has a Zone.
	complete, outside bool
}

// Zone asks for the connections that conntrack has at one logical port.
type Zone struct {
	Node, Port string

	Entries []probe.Entry
	Err     error

	// backend is zero for the client's port.
	backend netip.AddrPort
}

// Probed is what became of the connections to one address.
type Probed struct {
	Address string `json:"address"`
	// By says who sent them.
	By       string `json:"by"`
	Sent     int    `json:"sent"`
	Answered int    `json:"answered"`
	// Came says how far a connection came that was not answered.
	Came string `json:"came,omitempty"`
}

// maxConnections bounds the connections to one Frontend.
const maxConnections = 16

// Probes returns the connections to make for a Question with a pod or an outside host as its client.
func (reader *Reader) Probes(q Question, r *Report) []*Probe {
	if r.Broken != nil {
		r.skip(CheckProbe, afterFault)
		return nil
	}
	if q.From.Port != nil && q.From.Port.VM {
		r.skip(CheckProbe, "the address is the virtual machine's, so no container of its pod can connect from it")
		return nil
	}
	var probes []*Probe
	for i := range r.Frontends {
		switch f := &r.Frontends[i]; {
		case !q.From.hasFamily(f.address.Addr()):
		case f.address.Protocol == lb.SCTP:
			r.skip(CheckProbe, "SCTP is not probed")
		case f.onHost:
			if p := hostProbeOf(&q, f); p != nil {
				probes = append(probes, p)
			}
		default:
			probes = append(probes, reader.probeOf(&q, f))
		}
	}
	if len(probes) == 0 {
		r.skip(CheckProbe, "OVN balances no such address for this client")
	}
	return bounded(probes, r, CheckProbe)
}

func (c *Client) hasFamily(like netip.Addr) bool {
	if c.Port != nil {
		return addressOfFamily(c.Port.IPs, like).IsValid()
	}
	return !c.Source.IsValid() || c.Source.Is4() == like.Is4()
}

func (reader *Reader) probeOf(q *Question, f *Frontend) *Probe {
	backends := f.reached()
	p := &Probe{Address: f.address, complete: len(backends) > 0 && len(backends) <= maxQueries, outside: q.From.Outside}
	p.Steered = f.planned != nil && f.planned.Steering != nil
	p.Request = probe.Request{To: f.address.AddrPort, UDP: f.address.Protocol == lb.UDP, Count: 1, Source: q.From.Source}
	if len(backends) > 1 {
		// OVN chooses by a hash, so it takes several connections for each backend to meet most of them.
		p.Request.Count = min(4*len(backends), maxConnections)
	}
	if announcers := q.Announcing[f.address.Addr()].Nodes; p.Steered && len(announcers) > 0 {
		p.Entry = announcers[0]
		p.Vlan = cluster.Get[*cluster.Subnet](reader.Cluster, cluster.Name{Name: f.planned.Steering.Subnet}).Vlan
	}
	for _, e := range backends[:min(len(backends), maxQueries)] {
		if e.Port == "" || e.Node == "" {
			p.complete = false
			continue
		}
		p.Zones = append(p.Zones, &Zone{Node: e.Node, Port: e.Port, backend: e.Backend})
	}
	if q.From.Port != nil {
		p.Zones = append(p.Zones, &Zone{Node: q.From.Node.Name, Port: q.From.Port.Name})
	}
	return p
}

// Open returns the source ports of the connections about which the Zones may have more to say.
func (p *Probe) Open() []uint16 {
	var ports []uint16
	for _, result := range p.Results {
		zone, _ := p.furthest(result.SourcePort)
		if delivered := p.Request.UDP && zone != nil; !delivered && !p.isAnswered(result) {
			ports = append(ports, result.SourcePort)
		}
	}
	return ports
}

func (p *Probe) isAnswered(result probe.Result) bool {
	if !p.Injected {
		return result.Outcome == probe.Answered
	}
	zone, entry := p.furthest(result.SourcePort)
	return zone != nil && entry.Replied
}

// furthest returns the last Zone that has seen a connection, or nil. The client's Zone is the last in the list.
func (p *Probe) furthest(sourcePort uint16) (*Zone, probe.Entry) {
	for _, zone := range p.Zones {
		to := zone.backend
		if !to.IsValid() {
			to = p.Address.AddrPort
		}
		if at := slices.IndexFunc(zone.Entries, func(e probe.Entry) bool { return e.SourcePort == sourcePort && e.To == to }); at >= 0 {
			return zone, zone.Entries[at]
		}
	}
	return nil, probe.Entry{}
}

// Evaluate adds the results to r. by says who sent the connections.
func (p *Probe) Evaluate(r *Report, by string) {
	probed := Probed{Address: p.Address.String(), By: by, Sent: len(p.Results)}
	for _, result := range p.Results {
		if p.isAnswered(result) {
			probed.Answered++
		}
	}
	at := slices.IndexFunc(p.Results, func(result probe.Result) bool { return !p.isAnswered(result) })
	if at < 0 {
		r.Probes = append(r.Probes, probed)
		return
	}
	if result := p.Results[at]; p.outside && result.Outcome == probe.NoRoute {
		r.skip(CheckProbe, "%s has no route to %s", by, p.Address.Addr())
		return
	}
	came, fix := p.howFar(p.Results[at])
	probed.Came = came
	r.Probes = append(r.Probes, probed)
	if fix == "" {
		r.skip(CheckProbe, "a datagram to %s %s; a UDP server need not answer", p.Address, came)
		return
	}
	r.fail(fix, "a connection to %s %s", p.Address, came)
}

// howFar describes a connection that was not answered. It returns no fix if that need not be a fault.
func (p *Probe) howFar(result probe.Result) (came, fix string) {
	zone, entry := p.furthest(result.SourcePort)
	backend := "a backend"
	if zone != nil {
		backend = "the backend " + entry.Backend.String()
	}
	switch result.Outcome {
	case probe.Hung:
		return fmt.Sprintf("is accepted by the kernel of %s, but its program neither answers nor closes it within %s", backend, probe.Timeout),
			"The server hangs or is overloaded. Read its log, and give it a readiness probe that asks it something."
	case probe.Refused:
		return "is refused", "See that the program listens on the target port, and that no firewall in its pod rejects the client."
	case probe.Failed, probe.NoRoute:
		return "fails at the client: " + result.Error, "Look at the client's routes, its neighbours and its firewall."
	default:
	}
	arrived := zone != nil && zone.backend.IsValid()
	unread := slices.IndexFunc(p.Zones, func(z *Zone) bool { return z.Err != nil })
	unlessUDP := func(fix string) string {
		if p.Request.UDP {
			return ""
		}
		return fix
	}
	switch {
	case arrived && entry.Replied:
		return fmt.Sprintf("is answered by %s on %s, but the answer does not come back", backend, zone.Node),
			"Look at the way back: the backend's routes, the VPC's, the tunnels, and the client's firewall."
	case arrived && p.Injected && p.Request.UDP:
		return fmt.Sprintf("reaches %s on %s, where conntrack would not show an answer", backend, zone.Node), ""
	case arrived:
		return fmt.Sprintf("reaches %s on %s, and no answer is seen", backend, zone.Node),
			unlessUDP("Look inside the backend: a firewall there drops the connection, its queue of connections is full, or it has no way to the client.")
	case unread >= 0:
		return fmt.Sprintf("gets no answer, and conntrack could not be read (%v)", p.Zones[unread].Err), unlessUDP(fixUnseen)
	case !p.complete:
		return "gets no answer, and is at none of the backends that could be looked at", unlessUDP(fixUnseen)
	case zone != nil:
		return fmt.Sprintf("is sent by %s to %s, and does not arrive there", zone.Node, backend),
			"See that the nodes reach each other, by the tunnel's port or on the underlay, and that ovs-ovn is ready on both."
	case p.Injected:
		return "is put on the bridge of " + p.Entry + ", and reaches no backend", "Read the logs of ovnlb-daemon and of ovn-controller on that node."
	case p.outside:
		return "reaches no backend", "See that the network takes this machine's packets to that address. --from outside/ADDRESS can probe a steered one from its node."
	}
	return "is not seen to leave the client's pod", "Look at the client's routes, its neighbours and its firewall."
}

const fixUnseen = "Look for a firewall in the backend, and see that the nodes reach each other."
