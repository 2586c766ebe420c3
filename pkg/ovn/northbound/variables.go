package northbound

import (
	"maps"
	"slices"
	"strings"
	"unique"

	guuid "github.com/google/uuid"

	"github.com/ovnlb/ovnlb/pkg/ovn"
	"github.com/ovnlb/ovnlb/pkg/ovsdb"
)

func (m *Mirror) applyChassis(id uuid, in *columns, t *Touched) {
	c := entry(m.chassis, id)
	if c.others == nil {
		c.id, c.others = id, map[string]string{}
	}
	if m.chassisNamed[c.name] == c {
		delete(m.chassisNamed, c.name)
	}
	if in == nil {
		m.takeVariables(c, t)
		delete(m.chassis, id)
		t.Attachments = true
		return
	}
	if in.Chassis != nil {
		moved := m.takeVariables(c, t)
		c.name = *in.Chassis
		m.toggleVariables(c, moved, t)
	}
	m.chassisNamed[c.name] = c
	c.externalIDs = in.ExternalIDs.Patched(c.externalIDs)
	m.toggleVariables(c, in.Variables, t)
	t.Attachments = t.Attachments || c.ourCount+len(c.others) == 0
}

// takeVariables removes our variables from a chassis, and returns them.
func (m *Mirror) takeVariables(c *chassis, t *Touched) ovsdb.Map {
	if c.ourCount == 0 {
		return nil
	}
	taken := ovsdb.Map{}
	for _, variables := range m.variables {
		for v, value := range variables {
			if v.Chassis == c.name {
				taken[v.Name] = value
			}
		}
	}
	m.toggleVariables(c, taken, t)
	return taken
}

func (m *Mirror) toggleVariables(c *chassis, diff ovsdb.Map, t *Touched) {
	for name, value := range diff {
		owner, ours := ovn.VariableOwner(name)
		if !ours {
			toggle(c.others, name, value)
			continue
		}
		t.owner(owner)
		if m.variables[owner] == nil {
			m.variables[owner] = map[ovn.Variable]string{}
		}
		// Most chassis have the same names and values.
		v := ovn.Variable{Chassis: c.name, Name: unique.Make(name).Value()}
		c.ourCount += toggle(m.variables[owner], v, unique.Make(value).Value())
		if len(m.variables[owner]) == 0 {
			delete(m.variables, owner)
		}
	}
}

// toggle applies one pair of a map's difference, and returns the change in size.
func toggle[K comparable](m map[K]string, key K, value string) int {
	before := len(m)
	if had, ok := m[key]; ok && had == value {
		delete(m, key)
	} else {
		m[key] = value
	}
	return len(m) - before
}

// VariableChange adds a template variable, sets it or removes it.
type VariableChange struct {
	ovn.Variable
	Before, After string
	// Add means that the variable does not exist before the change, and Remove that it does not afterwards.
	Add, Remove bool
}

func diffVariables(have, want map[ovn.Variable]string) []VariableChange {
	if maps.Equal(have, want) {
		return nil
	}
	changes := make([]VariableChange, 0, max(len(have), len(want)))
	for v, before := range have {
		if _, wanted := want[v]; !wanted {
			changes = append(changes, VariableChange{Variable: v, Before: before, Remove: true})
		}
	}
	for v, after := range want {
		if before, had := have[v]; !had || before != after {
			changes = append(changes, VariableChange{Variable: v, Before: before, After: after, Add: !had})
		}
	}
	// OVN handles a chassis' variables as a whole, so Split should take whole chassis.
	slices.SortFunc(changes, func(a, b VariableChange) int {
		if order := strings.Compare(a.Chassis, b.Chassis); order != 0 {
			return order
		}
		return strings.Compare(a.Name, b.Name)
	})
	return changes
}

// chassisRowID returns the same UUID each time that a chassis' row is created. northd copies it to the southbound
// database, so ovn-controller takes a recreated row for the one that it knew. It would abort on a row with a new UUID
// while it still holds the variables of the old one.
func chassisRowID(chassis string) uuid {
	return guuid.NewSHA1(guuid.NameSpaceURL, []byte("ovnlb.io/chassis/"+chassis))
}
