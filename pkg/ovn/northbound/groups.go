package northbound

import (
	"cmp"
	"maps"
	"slices"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/ovn"
)

// Groups returns the names of our groups, sorted.
func (m *Mirror) Groups() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.DeleteFunc(slices.Sorted(maps.Keys(m.groupNamed)), func(name string) bool { return !ovn.IsGroup(name) })
}

// DiffSwitches compares our groups, ACLs and empty template rows with what they
// should be. The changes must commit in order, but can fail one by one.
func (m *Mirror) DiffSwitches(want ovn.Attachments) []Change {
	// Spare may take a lock of its own, so it is not called under ours.
	changes, empty := m.diffGroups(want)
	empty = slices.DeleteFunc(empty, want.Spare)
	if len(empty) > 0 {
		changes = append(changes, Change{DropChassis: empty})
	}
	return changes
}

// diffGroups also returns the chassis whose rows we made, and which are empty.
func (m *Mirror) diffGroups(want ovn.Attachments) (changes []Change, empty []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	first := Change{ACLs: m.diffACLs(lb.Owner{}, want.ACLs), Ports: m.diffLocalnets(want.Gateways)}
	needed := map[string]bool{}
	for _, s := range m.switches {
		first.Links = append(first.Links, m.diffSwitch(s, want.VPCs, needed)...)
	}
	first.Links = append(first.Links, m.foreignInOurGroups()...)
	slices.SortFunc(first.Links, func(a, b Link) int { return cmp.Compare(a.String(), b.String()) })
	if !first.Empty() {
		changes = append(changes, first)
	}
	for _, name := range slices.Sorted(maps.Keys(m.groupNamed)) {
		if g := m.groupNamed[name]; g.ours() && !needed[name] && len(g.rows) == 0 {
			changes = append(changes, Change{DropGroup: name})
		}
	}
	for _, c := range m.chassis {
		if c.ourCount+len(c.others) == 0 && c.externalIDs[ovn.KeyFormat] != "" {
			empty = append(empty, c.name)
		}
	}
	slices.Sort(empty)
	return changes, empty
}

// diffSwitch gives a switch its VPC's group and none of our others, and notes that group as needed.
func (m *Mirror) diffSwitch(s *attachment, vpcs map[string]string, needed map[string]bool) []Link {
	vpc, balances := vpcs[s.name]
	want := ""
	if vpc != "" {
		want = ovn.GroupName(vpc)
		needed[want] = true
	}
	var links []Link
	attached := false
	for _, id := range s.groups {
		switch g := m.groups[id]; {
		case g == nil || !g.ours():
		case balances && vpc == "":
			needed[g.name] = true
		case g.name == want:
			attached = true
		default:
			links = append(links, Link{Group: g.name, Switch: s.name, attachmentID: s.id})
		}
	}
	if want != "" && !attached {
		links = append(links, Link{Attach: true, Group: want, Switch: s.name, attachmentID: s.id})
	}
	return links
}

// foreignInOurGroups detaches the rows of others from our groups. It leaves those that a later
// release wrote for a kind of owner that this one does not know.
func (m *Mirror) foreignInOurGroups() []Link {
	var links []Link
	for _, r := range m.foreign {
		for _, a := range r.attachedTo {
			if a.isGroup && a.ours() && ovn.NewerFormat(r.externalIDs) == "" {
				links = append(links, Link{Row: r.name, rowID: r.id, Group: a.name})
			}
		}
	}
	return links
}
