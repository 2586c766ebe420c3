// Package explain says what a client gets from a VIP and why, and what a plan
// would change for it. It is pure.
package explain

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/ovn"
)

// Outcome is what OVN does with a new connection.
type Outcome string

// The outcomes.
const (
	Forwarded Outcome = "forwarded"
	Refused   Outcome = "refused"
	Dropped   Outcome = "dropped"
	// Unbalanced packets are routed like any others.
	Unbalanced Outcome = "not balanced"
	// Conflicting means that an owner's rows conflict on a node, and ovn-controller may use either answer.
	Conflicting Outcome = "contested"
)

// Answer is an Outcome, with its backends sorted.
type Answer struct {
	Outcome  Outcome          `json:"outcome"`
	Backends []netip.AddrPort `json:"backends,omitempty"`
}

func (a Answer) equal(b Answer) bool {
	return a.Outcome == b.Outcome && slices.Equal(a.Backends, b.Backends)
}

func (a Answer) String() string {
	switch {
	case a.Outcome != Forwarded:
		return string(a.Outcome)
	case len(a.Backends) == 1:
		return "forwarded to " + a.Backends[0].String()
	}
	return "forwarded to " + strconv.Itoa(len(a.Backends)) + " backends"
}

// route gives the Answer of some rows for one Address on each node. It reads rows
// as northd and ovn-controller do, independently of the code that rendered them.
type route func(lb.Node) Answer

// flow is what one entry of a row does on one node. The zero value is no flow.
type flow struct {
	Answer
	// local is for the flows of prefer_local_backend, which outrank all others.
	local   bool
	foreign bool
}

// rank orders the flows that have the same match. At equal priority, ovn-controller prefers the one that
// does not drop. Between ours and a foreign one it may take either, which diagnosis.rows reports as a Fault.
func (f flow) rank() int {
	rank := 0
	for _, better := range []bool{f.Outcome != "", f.local, f.Outcome != Dropped, !f.foreign} {
		rank *= 2
		if better {
			rank++
		}
	}
	return rank
}

// entry is one key of a row's vips, as each node sees it.
type entry func(lb.Node) flow

// route reads rows that are all on the client's switch, whoever owns them.
func (reader *Reader) route(rows []*ovn.Row, variables variables, f *lb.Frontend) route {
	var entries []entry
	for _, row := range rows {
		if row.Protocol != f.Address.Protocol || !row.Chooses() {
			continue
		}
		if row.IsTemplate() {
			entries = append(entries, templateEntries(row, variables, f.Address.AddrPort)...)
		} else if list, has := row.VIPs[f.Address.AddrPort.String()]; has {
			entries = append(entries, reader.fixedEntry(row, list, f.Address.AddrPort))
		}
	}
	announcer := reader.announcerOf(f)
	return func(node lb.Node) Answer {
		answer := decideAmong(entries, node)
		if answer.Outcome == Unbalanced && announcer != nil {
			// A packet that this node does not balance crosses the underlay to the announcing node.
			return decideAmong(entries, announcer.Node)
		}
		return answer
	}
}

func (reader *Reader) announcerOf(f *lb.Frontend) *cluster.Node {
	if f.Steering == nil {
		return nil
	}
	return cluster.Get[*cluster.Node](reader.Cluster, cluster.Name{Name: f.Steering.Announcer})
}

func decideAmong(entries []entry, node lb.Node) Answer {
	var best flow
	conflict := false
	for _, e := range entries {
		switch next := e(node); {
		case next.Outcome == "":
		case next.rank() > best.rank():
			best, conflict = next, false
		case next.rank() == best.rank() && !next.foreign && !next.equal(best.Answer):
			conflict = true
		}
	}
	switch {
	case conflict:
		return Answer{Outcome: Conflicting}
	case best.Outcome == "":
		return Answer{Outcome: Unbalanced}
	}
	return best.Answer
}

func flowOf(row *ovn.Row, list string) flow {
	f := flow{Answer: Answer{Outcome: Dropped}, foreign: row.ExternalIDs[ovn.KeyOwner] == ""}
	f.Backends = ovn.ParseBackends(list)
	slices.SortFunc(f.Backends, netip.AddrPort.Compare)
	f.Backends = slices.Compact(f.Backends)
	switch {
	case len(f.Backends) > 0:
		f.Outcome = Forwarded
	case row.Options["reject"] == "true":
		f.Outcome = Refused
	}
	return f
}

func (reader *Reader) fixedEntry(row *ovn.Row, list string, vip netip.AddrPort) entry {
	all := flowOf(row, list)
	prefersLocal := row.PrefersLocal() && supportFor(reader.Features.PreferLocal, vip.Addr()) != ovn.Ignored
	distributed := row.IsDistributed() && supportFor(reader.Features.Distributed, vip.Addr()) != ovn.Ignored
	if all.Outcome != Forwarded || !prefersLocal && !distributed {
		return func(lb.Node) flow { return all }
	}
	byNode := map[string][]netip.AddrPort{}
	for _, backend := range all.Backends {
		if node := reader.nodeOf(row.MappedPort(backend.Addr())); node != "" {
			byNode[node] = append(byNode[node], backend)
		}
	}
	marked := prefersLocal && row.MarkedPort(vip) != "" && reader.Features.Marker != ovn.Ignored
	return func(node lb.Node) flow {
		own := all
		own.Backends, own.local = byNode[node.Name], prefersLocal
		if marked {
			// Other nodes do not balance a marked VIP, so its packets cross the underlay to the marked node.
			own.Backends = byNode[reader.nodeOf(row.MarkedPort(vip))]
		}
		switch {
		case len(own.Backends) > 0:
		case marked:
			own.Outcome = Unbalanced
		case distributed:
			own.Outcome = Dropped
		default:
			return all
		}
		return own
	}
}

func supportFor(support ovn.ByFamily, ip netip.Addr) ovn.Support {
	if ip.Is6() {
		return support.IPv6
	}
	return support.IPv4
}

// nodeOf returns the node that has a logical port, or "". It prefers the port's binding to its IP object.
func (reader *Reader) nodeOf(port string) string {
	if reader.Observations != nil && reader.Observations.Binding(port).Known {
		chassis, _ := reader.Cluster.Topology().WithID(reader.Observations.Binding(port).ChassisID)
		return chassis.Name
	}
	if p := cluster.Get[*cluster.SwitchPort](reader.Cluster, cluster.Name{Name: port}); p != nil {
		return p.Node
	}
	if node, isNode := strings.CutPrefix(port, lb.JoinPort("")); isNode {
		return node
	}
	return ""
}
