package daemon

import (
	"maps"
	"net/netip"
	"slices"
	"sync"

	"github.com/ovnlb/ovnlb/pkg/node/openflow"
	"github.com/ovnlb/ovnlb/pkg/node/underlay"
)

// maxDirtyIPs is how many IPs of a bridge are read back one by one. For more, one dump of all is cheaper.
const maxDirtyIPs = 16

// tables holds the flows that the bridges should have, by destination IP, and the IPs for which a bridge may differ.
// So the cost of a change or a repair depends on its size, not on the number of flows. It is safe for concurrent use.
type tables struct {
	mu    sync.Mutex
	plans map[netip.Addr]underlay.Plan
	flows int
	// notes counts the destinations that have each note.
	notes map[string]int
	dirty map[string]dirty
}

// dirty is the part of a bridge that must be read back.
type dirty struct {
	all bool
	ips []netip.Addr
}

func newTables() *tables {
	return &tables{plans: map[netip.Addr]underlay.Plan{}, notes: map[string]int{}, dirty: map[string]dirty{}}
}

// replace sets the flows of one destination. It returns the earlier ones, and the notes that are new on this node.
func (t *tables) replace(ip netip.Addr, next underlay.Plan) (before underlay.Plan, newNotes []string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	before = t.plans[ip]
	t.flows += size(next) - size(before)
	for _, note := range next.Notes {
		if t.notes[note] == 0 {
			newNotes = append(newNotes, note)
		}
		t.notes[note]++
	}
	for _, note := range before.Notes {
		t.notes[note]--
		if t.notes[note] == 0 {
			delete(t.notes, note)
		}
	}
	t.plans[ip] = next
	if size(next)+len(next.Notes) == 0 {
		delete(t.plans, ip)
	}
	return before, newNotes
}

func size(plan underlay.Plan) int {
	flows := 0
	for _, table := range plan.Tables {
		flows += len(table)
	}
	return flows
}

func (t *tables) counts() (flows, notes int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.flows, len(t.notes)
}

func (t *tables) destinations() []netip.Addr {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Keys(t.plans))
}

// at returns a bridge's flows for one destination.
func (t *tables) at(bridge string, ip netip.Addr) openflow.Table {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.plans[ip].Tables[bridge]
}

// of returns all the flows of a bridge.
func (t *tables) of(bridge string) openflow.Table {
	t.mu.Lock()
	defer t.mu.Unlock()
	all := make(openflow.Table, t.flows)
	for _, plan := range t.plans {
		maps.Copy(all, plan.Tables[bridge])
	}
	return all
}

// noteEvent parses a line of a bridge's monitor, and reports whether the bridge must be read
// back. Our own changes do not require that, nor does Kube-OVN's rewriting of the same flows.
func (t *tables) noteEvent(bridge, line string) bool {
	event, ok := underlay.ParseEvent(line)
	if !ok || !event.Departs(t.at(bridge, event.Destination)) {
		return false
	}
	t.markDirty(bridge, event.Destination)
	return true
}

// markDirty makes the next sync read back a bridge's flows for an IP, or all of them for the zero address.
func (t *tables) markDirty(bridge string, ip netip.Addr) {
	t.mu.Lock()
	defer t.mu.Unlock()
	d := t.dirty[bridge]
	if !d.all && !slices.Contains(d.ips, ip) {
		d.ips = append(d.ips, ip)
	}
	if !ip.IsValid() || len(d.ips) > maxDirtyIPs {
		d = dirty{all: true}
	}
	t.dirty[bridge] = d
}

func (t *tables) takeDirty(bridge string) dirty {
	t.mu.Lock()
	defer t.mu.Unlock()
	d := t.dirty[bridge]
	delete(t.dirty, bridge)
	return d
}
