package northbound

import (
	"fmt"
	"maps"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/ovn"
	"github.com/ovnlb/ovnlb/pkg/ovsdb"
)

// monitored leaves out the ports of pods, which change all the time. It includes other writers' rows, so that one of
// ours stays visible if its owner key is removed.
func monitored(schema lb.Schema) (ovsdb.Columns, ovsdb.Where) {
	columns := ovsdb.Columns{
		tableGlobal:     {"external_ids", "options", "nb_cfg", "sb_cfg"},
		tableBalancer:   {"name", "protocol", "vips", "options", "ip_port_mappings", "external_ids", "selection_fields", "health_check"},
		tableGroup:      {"name", "load_balancer"},
		tableSwitch:     {"name", "load_balancer", "load_balancer_group", "acls"},
		tableACL:        {"name", "direction", "priority", "match", "action", "options", "external_ids"},
		tableNAT:        {"external_ip", "logical_port", "external_mac"},
		tableSwitchPort: {"name", "options"},
		tableChassis:    {"chassis", "variables", "external_ids"},
		tableRouter:     {"name", "load_balancer"},
		tableRouterPort: {"name", "mac"},
	}
	if schema.ACLTiers {
		columns[tableACL] = append(columns[tableACL], "tier")
	}
	where := ovsdb.Where{tableNAT: {equals("type", "dnat_and_snat")}, tableSwitchPort: {equals("type", "localnet")}}
	for _, name := range ovn.ACLNames() {
		where[tableACL] = append(where[tableACL], equals("name", name))
	}
	return columns, where
}

// columns are those of every monitored table.
type columns struct {
	Name            *string           `json:"name"`
	Chassis         *string           `json:"chassis"`
	MAC             *string           `json:"mac"`
	Protocol        ovsdb.Set[string] `json:"protocol"`
	SelectionFields ovsdb.Set[string] `json:"selection_fields"`
	VIPs            ovsdb.Map         `json:"vips"`
	Options         ovsdb.Map         `json:"options"`
	Mappings        ovsdb.Map         `json:"ip_port_mappings"`
	ExternalIDs     ovsdb.Map         `json:"external_ids"`
	Variables       ovsdb.Map         `json:"variables"`
	Checks          ovsdb.Set[uuid]   `json:"health_check"`
	Rows            ovsdb.Set[uuid]   `json:"load_balancer"`
	Groups          ovsdb.Set[uuid]   `json:"load_balancer_group"`
	ACLs            ovsdb.Set[uuid]   `json:"acls"`
	Direction       *string           `json:"direction"`
	Tier            *int              `json:"tier"`
	ExternalIP      *string           `json:"external_ip"`
	LogicalPort     ovsdb.Set[string] `json:"logical_port"`
	ExternalMAC     ovsdb.Set[string] `json:"external_mac"`
	Priority        *int              `json:"priority"`
	Match           *string           `json:"match"`
	Action          *string           `json:"action"`
	Sequence        *int64            `json:"nb_cfg"`
	Compiled        *int64            `json:"sb_cfg"`
}

// Touched describes what a notification changed.
type Touched struct {
	Owners map[lb.Owner]struct{}
	// Attachments is set if DiffSwitches, RouterMAC, Foreign or GlobalOptions may have a new answer.
	// That includes each deletion of a group, a switch or a chassis' row.
	Attachments bool
	// Compiled is the Sequence that northd has just reached, or zero.
	Compiled int64
	// routers is set if a router is new or a floating IP has changed, which can concern any owner on a router.
	routers bool
}

func (t *Touched) owner(o lb.Owner) {
	if o == (lb.Owner{}) {
		t.Attachments = true
		return
	}
	t.Owners[o] = struct{}{}
}

// Apply updates the Mirror from an initial dump or a notification.
func (m *Mirror) Apply(data jsontext.Value) (Touched, error) {
	tables, err := ovsdb.Decode[map[string]ovsdb.Table[columns]](data)
	if err != nil {
		return Touched{}, fmt.Errorf("read the database's update: %w", err)
	}
	t := Touched{Owners: make(map[lb.Owner]struct{}, len(tables[tableBalancer]))}
	m.mu.Lock()
	defer m.mu.Unlock()
	// What is referred to comes before what refers to it.
	for _, table := range []struct {
		name  string
		apply func(uuid, *columns, *Touched)
	}{
		{tableGlobal, m.applyGlobal}, {tableBalancer, m.applyRow}, {tableGroup, m.applyGroup},
		{tableACL, m.applyACL}, {tableSwitch, m.applySwitch}, {tableChassis, m.applyChassis},
		{tableRouter, m.applyRouter}, {tableRouterPort, m.applyRouterPort}, {tableNAT, m.applyNAT}, {tableSwitchPort, m.applyLocalnet},
	} {
		// Deletions come first, since a new row may take over a name.
		for id, update := range tables[table.name] {
			if update.Row() == nil {
				table.apply(id, nil, &t)
			}
		}
		for id, update := range tables[table.name] {
			if update.Row() != nil {
				table.apply(id, update.Row(), &t)
			}
		}
	}
	if t.routers {
		m.touchRouterOwners(&t)
	}
	return t, nil
}

func (m *Mirror) touchRouterOwners(t *Touched) {
	for owner := range m.owned {
		if owner.Kind.Info().OnRouter {
			t.owner(owner)
		}
	}
}

func (m *Mirror) applyGlobal(id uuid, in *columns, t *Touched) {
	if in == nil {
		m.globalID, m.globalIDs, m.globalOptions = uuid{}, nil, nil
		return
	}
	m.globalID, m.globalIDs, m.globalOptions = id, in.ExternalIDs.Patched(m.globalIDs), in.Options.Patched(m.globalOptions)
	ovsdb.Assign(&m.sequence, in.Sequence)
	ovsdb.Assign(&t.Compiled, in.Compiled)
	t.Attachments = t.Attachments || len(in.Options) > 0
}

// entry returns m[id], which it makes if need be.
func entry[T any](m map[uuid]*T, id uuid) *T {
	if m[id] == nil {
		m[id] = new(T)
	}
	return m[id]
}

func (m *Mirror) applyRow(id uuid, in *columns, t *Touched) {
	r, known := m.rows[id]
	if known {
		t.owner(r.owner)
		m.indexRow(r, false)
	} else {
		r = &row{id: id}
	}
	if in == nil {
		return
	}
	ovsdb.Assign(&r.name, in.Name)
	in.Protocol.Assign(&r.protocol)
	r.vips, r.options = in.VIPs.Patched(r.vips), m.shareOptions(in.Options.Patched(r.options))
	r.mappings, r.externalIDs = in.Mappings.Patched(r.mappings), in.ExternalIDs.Patched(r.externalIDs)
	r.checks = in.Checks.Toggled(r.checks)
	if len(in.SelectionFields) > 0 {
		r.selectionFields = in.SelectionFields.Toggled(r.selectionFields)
		slices.Sort(r.selectionFields)
	}
	// A row whose owner key is removed stays ours, so the next sync repairs the key.
	if owner, marked := lb.ParseOwner(r.externalIDs[ovn.KeyOwner]); marked {
		r.owner = owner
	}
	m.indexRow(r, true)
	t.owner(r.owner)
}

// shareOptions returns an equal map that another row has already, if it knows
// one. Nearly all rows have one of a few sets of options.
func (m *Mirror) shareOptions(options map[string]string) map[string]string {
	const most = 16
	for _, known := range m.commonOptions {
		if maps.Equal(known, options) {
			return known
		}
	}
	if len(m.commonOptions) < most && options[ovn.OptionPlacement] == "" {
		m.commonOptions = append(m.commonOptions, options)
	}
	return options
}

func (m *Mirror) indexRow(r *row, present bool) {
	switch ours := r.owner != (lb.Owner{}); {
	case present && ours:
		m.rows[r.id], m.owned[r.owner] = r, append(m.owned[r.owner], r)
	case present:
		m.rows[r.id], m.foreign[r.id] = r, r
	default:
		delete(m.rows, r.id)
		delete(m.foreign, r.id)
		if m.owned[r.owner] = without(m.owned[r.owner], r); len(m.owned[r.owner]) == 0 {
			delete(m.owned, r.owner)
		}
	}
}

func without[T comparable](values []T, value T) []T {
	return slices.DeleteFunc(values, func(v T) bool { return v == value })
}

func (m *Mirror) applyGroup(id uuid, in *columns, t *Touched) {
	g := entry(m.groups, id)
	if m.groupNamed[g.name] == g {
		delete(m.groupNamed, g.name)
	}
	g.isGroup = true
	if m.applyAttachment(m.groups, id, in, t); in != nil {
		m.groupNamed[g.name] = g
	}
	t.Attachments = t.Attachments || len(g.rows) == 0
}

func (m *Mirror) applySwitch(id uuid, in *columns, t *Touched) {
	s := entry(m.switches, id)
	if m.applyAttachment(m.switches, id, in, t); in == nil {
		return
	}
	s.groups = in.Groups.Toggled(s.groups)
	t.Attachments = t.Attachments || len(in.Groups) > 0
	for _, aclID := range in.ACLs {
		if s.acls[aclID] = !s.acls[aclID]; !s.acls[aclID] {
			delete(s.acls, aclID)
		}
		if a := m.acls[aclID]; a != nil {
			t.owner(a.owner)
		}
	}
	if in.Name == nil {
		return
	}
	// Rows that are attached to switches directly may have been waiting for this one.
	for _, r := range m.rows {
		if ovn.BelongsOn(r.name, s.name) {
			t.owner(r.owner)
		}
	}
}

func (m *Mirror) applyRouter(id uuid, in *columns, t *Touched) {
	router := entry(m.routers, id)
	if m.routerNamed[router.name] == router {
		delete(m.routerNamed, router.name)
	}
	router.isRouter = true
	m.applyAttachment(m.routers, id, in, t)
	if in == nil {
		return
	}
	m.routerNamed[router.name] = router
	// Rules may have been waiting for a new router.
	t.routers = t.routers || in.Name != nil
}

func (m *Mirror) applyAttachment(attachments map[uuid]*attachment, id uuid, in *columns, t *Touched) {
	a := attachments[id]
	if a.rows == nil {
		a.id, a.rows, a.acls = id, map[uuid]struct{}{}, map[uuid]bool{}
	}
	if in == nil || in.Name != nil {
		t.Attachments = true
		for rowID := range a.rows {
			if r := m.rows[rowID]; r != nil {
				t.owner(r.owner)
				if in == nil {
					r.attachedTo = without(r.attachedTo, a)
				}
			}
		}
	}
	if in == nil {
		delete(attachments, id)
		return
	}
	ovsdb.Assign(&a.name, in.Name)
	for _, rowID := range in.Rows {
		_, had := a.rows[rowID]
		if had {
			delete(a.rows, rowID)
		} else {
			a.rows[rowID] = struct{}{}
		}
		if r := m.rows[rowID]; r != nil {
			t.owner(r.owner)
			if r.attachedTo = without(r.attachedTo, a); !had {
				r.attachedTo = append(r.attachedTo, a)
			}
		}
	}
}

func (m *Mirror) applyRouterPort(id uuid, in *columns, t *Touched) {
	t.Attachments = true
	if in == nil {
		delete(m.routerPorts, id)
		return
	}
	p := entry(m.routerPorts, id)
	ovsdb.Assign(&p.name, in.Name)
	ovsdb.Assign(&p.mac, in.MAC)
}
