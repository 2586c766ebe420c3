package northbound

import (
	"reflect"

	guuid "github.com/google/uuid"
	libovsdb "github.com/ovn-kubernetes/libovsdb/ovsdb"

	"github.com/ovnlb/ovnlb/pkg/ovn"
	"github.com/ovnlb/ovnlb/pkg/ovsdb"
)

const optionAfterBalancing = "apply-after-lb"

// acl is an ACL that has our name.
type acl struct {
	direction, match, action string
	priority                 int
	options                  map[string]string
}

func probeACL() *acl {
	return &acl{
		direction: "from-lport", match: ovn.ProbeACLMatch, action: "allow", priority: ovn.ProbeACLPriority,
		options: map[string]string{optionAfterBalancing: "true"},
	}
}

// ACLChange adds to a switch the ACL that lets backends answer their probes, or removes one.
type ACLChange struct {
	Add          bool
	Switch       string
	id, switchID uuid
}

func (a ACLChange) String() string {
	if a.Add {
		return "add ACL " + ovn.ProbeACLName + " to switch " + a.Switch
	}
	return "delete ACL " + ovn.ProbeACLName + " of switch " + a.Switch
}

func (m *Mirror) applyACL(id uuid, in *columns, t *Touched) {
	t.Attachments = true
	if in == nil {
		delete(m.acls, id)
		return
	}
	a := entry(m.acls, id)
	ovsdb.Assign(&a.direction, in.Direction)
	ovsdb.Assign(&a.priority, in.Priority)
	ovsdb.Assign(&a.match, in.Match)
	ovsdb.Assign(&a.action, in.Action)
	a.options = in.Options.Patched(a.options)
}

// diffACLs leaves a switch with one intact ACL of ours, or with none.
func (m *Mirror) diffACLs(s *attachment, wanted bool) []ACLChange {
	var changes []ACLChange
	for _, id := range s.acls {
		switch have := m.acls[id]; {
		case have == nil:
		case wanted && reflect.DeepEqual(have, probeACL()):
			wanted = false
		default:
			changes = append(changes, ACLChange{Switch: s.name, id: id, switchID: s.id})
		}
	}
	if wanted {
		changes = append(changes, ACLChange{Add: true, Switch: s.name, id: guuid.New(), switchID: s.id})
	}
	return changes
}

// writeACL deletes an ACL by taking it off its switch, after which the server removes it.
func (t *transaction) writeACL(change ACLChange) {
	remove, add := []uuid{change.id}, []uuid(nil)
	if change.Add {
		remove, add = add, remove
		want := probeACL()
		t.insert(tableACL, change.id, libovsdb.Row{
			"name": ovn.ProbeACLName, "direction": want.direction, "priority": want.priority, "match": want.match, "action": want.action,
			"options": ovsdb.EncodeMap(want.options), "external_ids": ovsdb.EncodeMap(map[string]string{ovn.KeyFormat: ovn.CurrentFormat}),
		})
	}
	t.operations = append(t.operations, mutation(tableSwitch, change.switchID, "acls", ovsdb.EncodeUUIDs(remove), ovsdb.EncodeUUIDs(add)))
}
