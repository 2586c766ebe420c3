package northbound

import (
	"maps"
	"slices"

	guuid "github.com/google/uuid"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/ovn"
)

// Diff compares what the database holds for an owner with what it should. It
// finds nothing to do for an owner that has a row of a newer format.
func (m *Mirror) Diff(owner lb.Owner, want *ovn.Plan) Change {
	c, isNewer := m.diffRows(owner, want)
	if !isNewer {
		// An owner can have very many variables, so a copy of them is compared, with no lock held.
		c.Variables = diffVariables(m.variablesOf(owner), want.Variables)
	}
	return c
}

func (m *Mirror) variablesOf(owner lb.Owner) map[ovn.Variable]string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return maps.Clone(m.variables[owner])
}

func (m *Mirror) diffRows(owner lb.Owner, want *ovn.Plan) (c Change, isNewer bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	c.Owner = owner
	if slices.ContainsFunc(m.owned[owner], func(r *row) bool { return ovn.NewerFormat(r.externalIDs) != "" }) {
		return c, true
	}
	c.ACLs = m.diffACLs(owner, want.ACLs)
	surplus := slices.Clone(m.owned[owner])
	for _, after := range want.Rows {
		at := slices.IndexFunc(surplus, func(r *row) bool { return r.name == after.Name && !r.leavesVPC(after) })
		if at < 0 {
			id := newRowID(owner)
			c.Rows = append(c.Rows, RowChange{After: after, id: id})
			m.diffLinks(&c, &row{id: id}, after)
			continue
		}
		have := surplus[at]
		surplus = slices.Delete(surplus, at, at+1)
		if before := m.export(have); len(ovn.ChangedColumns(before, after)) > 0 {
			c.Rows = append(c.Rows, RowChange{before, after, have.id})
		}
		m.diffLinks(&c, have, after)
	}
	for _, r := range surplus {
		c.Rows = append(c.Rows, RowChange{Before: m.export(r), id: r.id})
	}
	return c, false
}

// leavesVPC reports whether the row must go to another VPC. It is then deleted and made
// anew, because a row that leaves a group and lives on makes northd recompute everything.
func (r *row) leavesVPC(want *ovn.Row) bool {
	vpc := r.externalIDs[ovn.KeyVPC]
	inItsGroup := slices.ContainsFunc(r.attachedTo, func(a *attachment) bool { return a.isGroup && a.name == ovn.GroupName(vpc) })
	return vpc != want.ExternalIDs[ovn.KeyVPC] && inItsGroup
}

// newRowID lets us choose the UUID, so that a server that replays an insert refuses the second copy.
func newRowID(owner lb.Owner) uuid {
	id := guuid.New()
	if owner == ovn.ClusterOwner() {
		return guuid.MustParse(ovn.CanaryHint + id.String()[len(ovn.CanaryHint):])
	}
	return id
}

func (m *Mirror) diffLinks(c *Change, have *row, want *ovn.Row) {
	link := func(attach bool, a *attachment) {
		l := Link{Attach: attach, Row: want.Name, rowID: have.id, attachmentID: a.id}
		switch {
		case a.isGroup:
			l.Group = a.name
		case a.isRouter:
			l.Router = a.name
		default:
			l.Switch = a.name
		}
		c.Links = append(c.Links, l)
	}
	grouped := false
	for _, a := range have.attachedTo {
		grouped = grouped || a.isGroup && a.name == want.Group
		if a.ours() && !a.shouldHold(want) {
			link(false, a)
		}
	}
	if want.Group != "" && !grouped {
		link(true, &attachment{isGroup: true, name: want.Group})
	}
	if router := m.routerNamed[want.Router]; want.Router != "" && router != nil && !slices.Contains(have.attachedTo, router) {
		link(true, router)
	}
	if want.Switch == "" && len(want.Switches) == 0 {
		return
	}
	for _, s := range m.switches {
		if want.OnSwitch(s.name) && !slices.Contains(have.attachedTo, s) {
			link(true, s)
		}
	}
}

func (a *attachment) shouldHold(want *ovn.Row) bool {
	switch {
	case a.isGroup:
		return a.name == want.Group
	case a.isRouter:
		return want.Router != "" && a.name == want.Router
	}
	return want.OnSwitch(a.name)
}
