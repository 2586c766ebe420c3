package northbound

import (
	"cmp"
	"slices"

	guuid "github.com/google/uuid"
	libovsdb "github.com/ovn-kubernetes/libovsdb/ovsdb"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/ovn"
	"github.com/ovnlb/ovnlb/pkg/ovsdb"
)

const optionAfterBalancer = "apply-after-lb"

// acl is an ACL that has one of our names. Several switches can have the same one.
type acl struct {
	ovn.ACL
	id uuid
	// owner is zero for an ACL that all owners share.
	owner                lb.Owner
	options, externalIDs map[string]string
}

// ACLChange puts an ACL on a switch, or takes it off. The server deletes one that no switch has.
type ACLChange struct {
	ovn.ACL
	Add    bool
	Switch string
	// insert is set in the first change for an ACL that does not exist yet.
	insert       bool
	id, switchID uuid
}

func (a ACLChange) String() string {
	if a.Add {
		return "add ACL " + a.Name + " to switch " + a.Switch
	}
	return "delete ACL " + a.Name + " of switch " + a.Switch
}

func (m *Mirror) applyACL(id uuid, in *columns, t *Touched) {
	a, known := m.acls[id]
	if known {
		t.owner(a.owner)
		delete(m.acls, id)
		if m.aclsOf[a.owner] = without(m.aclsOf[a.owner], a); len(m.aclsOf[a.owner]) == 0 {
			delete(m.aclsOf, a.owner)
		}
	} else {
		a = &acl{id: id}
	}
	if in == nil {
		return
	}
	ovsdb.Assign(&a.Name, in.Name)
	ovsdb.Assign(&a.Direction, in.Direction)
	ovsdb.Assign(&a.Tier, in.Tier)
	ovsdb.Assign(&a.Priority, in.Priority)
	ovsdb.Assign(&a.Match, in.Match)
	ovsdb.Assign(&a.Action, in.Action)
	a.options, a.externalIDs = in.Options.Patched(a.options), in.ExternalIDs.Patched(a.externalIDs)
	a.AfterBalancer = a.options[optionAfterBalancer] == "true"
	if owner, marked := lb.ParseOwner(a.externalIDs[ovn.KeyOwner]); marked {
		a.owner = owner
	}
	m.acls[id], m.aclsOf[a.owner] = a, append(m.aclsOf[a.owner], a)
	t.owner(a.owner)
}

// storedACLs returns an owner's ACLs, or nil.
func (m *Mirror) storedACLs(owner lb.Owner) ovn.ACLs {
	if len(m.aclsOf[owner]) == 0 {
		return nil
	}
	stored := ovn.ACLs{}
	for _, a := range m.aclsOf[owner] {
		for _, s := range m.switches {
			if s.acls[a.id] {
				stored[a.ACL] = append(stored[a.ACL], s.name)
			}
		}
		slices.Sort(stored[a.ACL])
	}
	return stored
}

// diffACLs leaves each switch with one copy of each of an owner's ACLs that it should have, and with no other.
func (m *Mirror) diffACLs(owner lb.Owner, want ovn.ACLs) []ACLChange {
	if len(want)+len(m.aclsOf[owner]) == 0 {
		return nil
	}
	ids := map[ovn.ACL]uuid{}
	for _, a := range m.aclsOf[owner] {
		ids[a.ACL] = a.id
	}
	var changes []ACLChange
	for _, s := range m.switches {
		missing := map[ovn.ACL]bool{}
		for wanted, switches := range want {
			if _, belongs := slices.BinarySearch(switches, s.name); belongs {
				missing[wanted] = true
			}
		}
		for _, a := range m.aclsOf[owner] {
			if s.acls[a.id] && !missing[a.ACL] {
				changes = append(changes, ACLChange{ACL: a.ACL, Switch: s.name, id: a.id, switchID: s.id})
			} else if s.acls[a.id] {
				delete(missing, a.ACL)
			}
		}
		for wanted := range missing {
			_, exists := ids[wanted]
			if !exists {
				ids[wanted] = guuid.New()
			}
			changes = append(changes, ACLChange{ACL: wanted, Add: true, Switch: s.name, insert: !exists, id: ids[wanted], switchID: s.id})
		}
	}
	slices.SortFunc(changes, func(a, b ACLChange) int {
		return cmp.Or(cmp.Compare(a.String(), b.String()), cmp.Compare(a.Match, b.Match))
	})
	return changes
}

func (t *transaction) writeACL(owner lb.Owner, change ACLChange) {
	t.noteReference(linkColumn{tableSwitch, "acls", change.switchID}, change.id, change.Add)
	if !change.insert {
		return
	}
	externalIDs := map[string]string{ovn.KeyFormat: ovn.CurrentFormat}
	if owner != (lb.Owner{}) {
		externalIDs[ovn.KeyOwner] = owner.String()
	}
	row := libovsdb.Row{
		"name": change.Name, "direction": change.Direction, "priority": change.Priority, "match": change.Match, "action": change.Action,
		"external_ids": ovsdb.EncodeMap(externalIDs),
	}
	if change.AfterBalancer {
		row["options"] = ovsdb.EncodeMap(map[string]string{optionAfterBalancer: "true"})
	}
	if change.Tier != 0 {
		row["tier"] = change.Tier
	}
	t.insert(tableACL, change.id, row)
}
