package northbound

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	guuid "github.com/google/uuid"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/plan"
)

// Change is a difference that commits as a whole.
type Change struct {
	// Owner is zero for a change to the attachments.
	Owner     lb.Owner
	Rows      []RowChange
	Variables []VariableChange
	Links     []Link
	// DropGroup names a group that is no longer needed.
	DropGroup string
	// DropChassis names empty Chassis_Template_Var rows that we created, and whose node has gone.
	DropChassis []string
}

// RowChange inserts a row (Before is nil), deletes it (After is nil) or updates it.
type RowChange struct {
	Before, After *plan.Row
	id            uuid
}

// VariableChange sets a variable, or removes it if After is empty.
type VariableChange struct {
	plan.Variable
	Before, After string
}

// Link attaches or detaches: a row and a group, a row and a switch, or a group and a switch.
type Link struct {
	Attach             bool
	Row, Group, Switch string
	rowID, switchID    uuid
}

func (l Link) String() string {
	what, where := "row "+l.Row, "switch "+l.Switch
	if l.rowID == (uuid{}) {
		what = "group " + l.Group
	} else if l.Group != "" {
		where = "group " + l.Group
	}
	if l.Attach {
		return "attach " + what + " to " + where
	}
	return "detach " + what + " from " + where
}

// Empty reports whether there is nothing to write.
func (c *Change) Empty() bool {
	return len(c.Rows)+len(c.Variables)+len(c.Links)+len(c.DropChassis) == 0 && c.DropGroup == ""
}

// Size estimates the bytes that the change takes in a transaction.
func (c *Change) Size() int {
	size := 0
	for _, r := range c.Rows {
		size += 400
		if r.After != nil {
			size += 80*len(r.After.Mappings) + 300*len(r.After.Checks)
			for vip, backends := range r.After.VIPs {
				size += len(vip) + len(backends)
			}
		}
	}
	for _, v := range c.Variables {
		size += 2*len(v.Name) + len(v.After)
	}
	return size
}

// Summary says in a few words what the change does.
func (c *Change) Summary() string {
	const most = 8
	var parts []string
	for _, r := range c.Rows {
		switch {
		case r.Before == nil:
			parts = append(parts, "add "+r.After.Name)
		case r.After == nil:
			parts = append(parts, "delete "+r.Before.Name)
		default:
			parts = append(parts, "set "+strings.Join(changedColumns(r.Before, r.After), "+")+" of "+r.After.Name)
		}
	}
	for _, l := range c.Links {
		if !slices.ContainsFunc(c.Rows, func(r RowChange) bool { return r.Before == nil && r.id == l.rowID }) {
			parts = append(parts, l.String())
		}
	}
	if len(parts) > most {
		parts = append(parts[:most], fmt.Sprintf("%d more", len(parts)-most))
	}
	if len(c.Variables) > 0 {
		parts = append(parts, fmt.Sprintf("write %d template variables", len(c.Variables)))
	}
	if c.DropGroup != "" {
		parts = append(parts, "delete group "+c.DropGroup)
	}
	if len(c.DropChassis) > 0 {
		parts = append(parts, fmt.Sprintf("delete %d empty template rows", len(c.DropChassis)))
	}
	return strings.Join(parts, ", ")
}

// Diff compares what the database holds for an owner with what it should.
func (m *Mirror) Diff(owner lb.Owner, want *plan.Plan) Change {
	m.mu.Lock()
	defer m.mu.Unlock()
	c := Change{Owner: owner}
	surplus := slices.Clone(m.owned[owner])
	for _, after := range want.Rows {
		at := slices.IndexFunc(surplus, func(r *row) bool { return r.name == after.Name })
		if at < 0 {
			// We choose the UUID, so that a server that replays the insert refuses the second copy.
			id := guuid.New()
			c.Rows = append(c.Rows, RowChange{After: after, id: id})
			m.diffLinks(&c, &row{id: id}, after)
			continue
		}
		have := surplus[at]
		surplus = slices.Delete(surplus, at, at+1)
		if before := m.export(have); len(changedColumns(before, after)) > 0 {
			c.Rows = append(c.Rows, RowChange{before, after, have.id})
		}
		m.diffLinks(&c, have, after)
	}
	for _, r := range surplus {
		// A refused owner's probes go, since nothing acts on their results.
		if !want.Keep || len(r.checks) > 0 && len(r.holders) == 0 {
			c.Rows = append(c.Rows, RowChange{Before: m.export(r), id: r.id})
		}
	}
	if !want.Keep {
		c.Variables = diffVariables(m.variables[owner], want.Variables)
	}
	return c
}

func changedColumns(a, b *plan.Row) []string {
	var changed []string
	note := func(column string, same bool) {
		if !same {
			changed = append(changed, column)
		}
	}
	note("protocol", a.Protocol == b.Protocol)
	note("vips", maps.Equal(a.VIPs, b.VIPs))
	note("options", maps.Equal(a.Options, b.Options))
	note("ip_port_mappings", maps.Equal(a.Mappings, b.Mappings))
	note("external_ids", maps.Equal(a.ExternalIDs, b.ExternalIDs))
	note("selection_fields", slices.Equal(a.SelectionFields, b.SelectionFields))
	note("health_check", slices.EqualFunc(a.Checks, b.Checks, func(x, y plan.Check) bool {
		return x.VIP == y.VIP && maps.Equal(x.Options, y.Options) && maps.Equal(x.ExternalIDs, y.ExternalIDs)
	}))
	return changed
}

func (m *Mirror) diffLinks(c *Change, have *row, want *plan.Row) {
	link := func(attach bool, h *holder) {
		l := Link{Attach: attach, Row: want.Name, rowID: have.id, Group: h.name}
		if !h.isGroup {
			l.Group, l.Switch, l.switchID = "", h.name, h.id
		}
		c.Links = append(c.Links, l)
	}
	grouped := false
	for _, h := range have.holders {
		switch {
		case h.isGroup && h.name == want.Group:
			grouped = true
		case h.ours() && (h.isGroup || h.name != want.Switch):
			link(false, h)
		}
	}
	if want.Group != "" && !grouped {
		link(true, &holder{isGroup: true, name: want.Group})
	}
	if want.Switch == "" {
		return
	}
	for _, s := range m.switches {
		if s.name == want.Switch && !slices.Contains(have.holders, s) {
			link(true, s)
		}
	}
}

func diffVariables(have, want map[plan.Variable]string) []VariableChange {
	var changes []VariableChange
	for v, before := range have {
		if after, wanted := want[v]; !wanted || after != before {
			changes = append(changes, VariableChange{v, before, after})
		}
	}
	for v, after := range want {
		if _, had := have[v]; !had {
			changes = append(changes, VariableChange{Variable: v, After: after})
		}
	}
	slices.SortFunc(changes, func(a, b VariableChange) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Chassis, b.Chassis))
	})
	return changes
}

// DiffAttachments compares our groups with vpcs, the VPC of each switch that
// should balance. The changes must commit in order, but can fail one by one.
func (m *Mirror) DiffAttachments(vpcs map[string]string, nodes []lb.Node) []Change {
	m.mu.Lock()
	defer m.mu.Unlock()
	var first Change
	needed := map[string]bool{}
	for _, s := range m.switches {
		want, attached := "", false
		if vpc, balances := vpcs[s.name]; balances {
			want = plan.GroupName(vpc)
			needed[want] = true
		}
		for _, id := range s.groups {
			switch g := m.groups[id]; {
			case g == nil || !g.ours():
			case g.name == want:
				attached = true
			default:
				first.Links = append(first.Links, Link{Group: g.name, Switch: s.name, switchID: s.id})
			}
		}
		if want != "" && !attached {
			first.Links = append(first.Links, Link{Attach: true, Group: want, Switch: s.name, switchID: s.id})
		}
	}
	for _, r := range m.foreign {
		for _, h := range r.holders {
			if h.isGroup && h.ours() {
				first.Links = append(first.Links, Link{Row: r.name, rowID: r.id, Group: h.name})
			}
		}
	}
	// A node keeps its row even when that is empty. An ovn-controller that sees its
	// row go with variables still in it aborts when it gets the next one.
	inUse := map[string]bool{}
	for _, node := range nodes {
		inUse[node.Chassis] = true
	}
	for _, c := range m.chassis {
		if !inUse[c.name] && c.ourCount+len(c.others) == 0 && c.externalIDs[plan.KeyFormat] != "" {
			first.DropChassis = append(first.DropChassis, c.name)
		}
	}
	slices.SortFunc(first.Links, func(a, b Link) int { return cmp.Compare(a.String(), b.String()) })
	slices.Sort(first.DropChassis)
	var changes []Change
	if !first.Empty() {
		changes = append(changes, first)
	}
	for _, name := range slices.Sorted(maps.Keys(m.groupNamed)) {
		if g := m.groupNamed[name]; g.ours() && !needed[name] && len(g.rows) == 0 {
			changes = append(changes, Change{DropGroup: name})
		}
	}
	return changes
}
