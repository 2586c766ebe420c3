package northbound

import (
	"slices"

	guuid "github.com/google/uuid"
	libovsdb "github.com/ovn-kubernetes/libovsdb/ovsdb"

	"github.com/ovnlb/ovnlb/pkg/ovn"
	"github.com/ovnlb/ovnlb/pkg/ovsdb"
)

// transaction gathers the operations of several changes. Each mutation of a set
// or a map costs the server the size of that column, so there is one for each
// group, switch and chassis, however many owners take part.
type transaction struct {
	*Mirror
	operations []libovsdb.Operation
	newGroups  map[string]uuid
	links      map[linkColumn]*linkEdit
	variables  map[string]*variableEdit
}

type linkColumn struct {
	table, column string
	id            uuid
}

type linkEdit struct{ attach, detach []uuid }

type variableEdit struct {
	remove []string
	set    map[string]string
}

// appendOperations adds the operations that make changes.
func (m *Mirror) appendOperations(operations []libovsdb.Operation, changes []Change) []libovsdb.Operation {
	m.mu.Lock()
	defer m.mu.Unlock()
	t := transaction{m, operations, map[string]uuid{}, map[linkColumn]*linkEdit{}, map[string]*variableEdit{}}
	for i := range changes {
		for _, r := range changes[i].Rows {
			t.writeRow(r)
		}
		for _, l := range changes[i].Links {
			t.noteLink(l)
		}
		for _, v := range changes[i].Variables {
			t.noteVariable(v)
		}
		for _, a := range changes[i].ACLs {
			t.writeACL(changes[i].Owner, a)
		}
		for _, p := range changes[i].Ports {
			t.writePort(p)
		}
	}
	if slices.ContainsFunc(changes, func(c Change) bool { return c.BumpNbCfg }) {
		t.operations = append(t.operations, bumpNbCfg(byID(m.globalID)))
	}
	t.writeLinks()
	t.writeVariables()
	// The conditions skip the deletion if someone has added to the group or the chassis' row since we read it.
	for i := range changes {
		if name := changes[i].DropGroup; name != "" {
			t.delete(tableGroup, equals("name", name), equals("load_balancer", ovsdb.EncodeUUIDs(nil)))
		}
		for _, name := range changes[i].DropChassis {
			t.delete(tableChassis, equals("chassis", name), equals("variables", ovsdb.EncodeMap(nil)))
		}
	}
	return t.operations
}

func equals[T string | ovsdb.Encoded](column string, value T) libovsdb.Condition {
	return libovsdb.NewCondition(column, libovsdb.ConditionEqual, value)
}

// bumpNbCfg raises NB_Global's nb_cfg.
func bumpNbCfg(where []libovsdb.Condition) libovsdb.Operation {
	raise := libovsdb.Mutation{Column: "nb_cfg", Mutator: libovsdb.MutateOperationAdd, Value: 1}
	return libovsdb.Operation{Op: libovsdb.OperationMutate, Table: tableGlobal, Where: where, Mutations: []libovsdb.Mutation{raise}}
}

func byID(id uuid) []libovsdb.Condition {
	return []libovsdb.Condition{equals("_uuid", ovsdb.EncodeUUID(id))}
}

func (t *transaction) insert(table string, id uuid, row libovsdb.Row) {
	t.operations = append(t.operations, libovsdb.Operation{Op: libovsdb.OperationInsert, Table: table, UUID: id.String(), Row: row})
}

func (t *transaction) delete(table string, where ...libovsdb.Condition) {
	t.operations = append(t.operations, libovsdb.Operation{Op: libovsdb.OperationDelete, Table: table, Where: where})
}

// mutation takes remove out of a column and then puts add in.
func mutation(table string, id uuid, column string, remove, add ovsdb.Encoded) libovsdb.Operation {
	return libovsdb.Operation{Op: libovsdb.OperationMutate, Table: table, Where: byID(id), Mutations: []libovsdb.Mutation{
		{Column: column, Mutator: libovsdb.MutateOperationDelete, Value: remove},
		{Column: column, Mutator: libovsdb.MutateOperationInsert, Value: add},
	}}
}

// writeRow need not check that an update found its row: if someone deleted it, the notification requeues the owner.
func (t *transaction) writeRow(change RowChange) {
	switch {
	case change.After == nil:
		t.delete(tableBalancer, byID(change.id)...)
	case change.Before == nil:
		row := t.encode(change.After, ovn.ChangedColumns(&ovn.Row{}, change.After))
		row["name"], row["protocol"] = change.After.Name, change.After.Protocol.String()
		t.insert(tableBalancer, change.id, row)
	default:
		row := t.encode(change.After, ovn.ChangedColumns(change.Before, change.After))
		t.operations = append(t.operations, libovsdb.Operation{Op: libovsdb.OperationUpdate, Table: tableBalancer, Where: byID(change.id), Row: row})
	}
}

func (t *transaction) encode(r *ovn.Row, columns []string) libovsdb.Row {
	row := libovsdb.Row{}
	for _, column := range columns {
		switch column {
		case "protocol":
			row[column] = r.Protocol.String()
		case "vips":
			row[column] = ovsdb.EncodeMap(r.VIPs)
		case "options":
			row[column] = ovsdb.EncodeMap(r.Options)
		case "ip_port_mappings":
			row[column] = ovsdb.EncodeMap(r.Mappings)
		case "external_ids":
			row[column] = ovsdb.EncodeMap(r.ExternalIDs)
		case "selection_fields":
			row[column] = ovsdb.EncodeStrings(r.SelectionFields)
		case "health_check":
			// The server removes the checks that nothing refers to any more.
			row[column] = ovsdb.EncodeUUIDs(nil)
		}
	}
	return row
}

// group returns a group's UUID, and creates the group if there is none.
func (t *transaction) group(name string) uuid {
	if g := t.groupNamed[name]; g != nil {
		return g.id
	}
	if _, created := t.newGroups[name]; !created {
		t.newGroups[name] = guuid.New()
		t.insert(tableGroup, t.newGroups[name], libovsdb.Row{"name": name})
	}
	return t.newGroups[name]
}

func (t *transaction) noteLink(l Link) {
	column, ref := linkColumn{tableSwitch, "load_balancer", l.attachmentID}, l.rowID
	switch {
	case l.Router != "":
		column.table = tableRouter
	case l.Group == "":
	case l.rowID == uuid{}:
		column.column, ref = "load_balancer_group", t.group(l.Group)
	default:
		column.table, column.id = tableGroup, t.group(l.Group)
	}
	t.noteReference(column, ref, l.Attach)
}

func (t *transaction) noteReference(column linkColumn, ref uuid, attach bool) {
	if t.links[column] == nil {
		t.links[column] = &linkEdit{}
	}
	if edit := t.links[column]; attach {
		edit.attach = append(edit.attach, ref)
	} else {
		edit.detach = append(edit.detach, ref)
	}
}

func (t *transaction) writeLinks() {
	for at, edit := range t.links {
		op := mutation(at.table, at.id, at.column, ovsdb.EncodeUUIDs(edit.detach), ovsdb.EncodeUUIDs(edit.attach))
		if len(edit.detach) == 0 {
			op.Mutations = op.Mutations[1:]
		}
		t.operations = append(t.operations, op)
	}
}

func (t *transaction) noteVariable(v VariableChange) {
	edit := t.variables[v.Chassis]
	if edit == nil {
		edit = &variableEdit{set: map[string]string{}}
		t.variables[v.Chassis] = edit
	}
	// Inserting into a map keeps an existing key, so such a key is removed first.
	if !v.Add {
		edit.remove = append(edit.remove, v.Name)
	}
	if !v.Remove {
		edit.set[v.Name] = v.After
	}
}

// writeVariables mutates only our keys: a chassis' row is shared by all writers.
func (t *transaction) writeVariables() {
	for name, edit := range t.variables {
		if c := t.chassisNamed[name]; c != nil {
			t.operations = append(t.operations, mutation(tableChassis, c.id, "variables", ovsdb.EncodeStrings(edit.remove), ovsdb.EncodeMap(edit.set)))
		} else if len(edit.set) > 0 {
			t.insert(tableChassis, chassisRowID(name), libovsdb.Row{
				"chassis": name, "variables": ovsdb.EncodeMap(edit.set),
				"external_ids": ovsdb.EncodeMap(map[string]string{ovn.KeyFormat: ovn.CurrentFormat}),
			})
		}
	}
}
