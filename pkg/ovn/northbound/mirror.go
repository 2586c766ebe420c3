// Package northbound keeps a copy of what the OVN northbound database holds,
// compares it with plans, and writes the difference.
package northbound

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/ovn"
	"github.com/ovnlb/ovnlb/pkg/ovsdb"
)

// Database is the name of the northbound schema.
const Database = "OVN_Northbound"

const (
	tableGlobal     = "NB_Global"
	tableBalancer   = "Load_Balancer"
	tableGroup      = "Load_Balancer_Group"
	tableSwitch     = "Logical_Switch"
	tableChassis    = "Chassis_Template_Var"
	tableRouter     = "Logical_Router"
	tableRouterPort = "Logical_Router_Port"
	tableACL        = "ACL"
	tableNAT        = "NAT"
	tableSwitchPort = "Logical_Switch_Port"
)

type uuid = ovsdb.UUID

// Mirror is a copy of the northbound tables that concern us. Maps and slices
// inside its rows are replaced, never changed, so they can be handed out. It is
// safe for concurrent use.
type Mirror struct {
	mu sync.Mutex

	globalID      uuid
	globalIDs     map[string]string
	globalOptions map[string]string
	// sequence is nb_cfg.
	sequence int64

	rows    map[uuid]*row
	owned   map[lb.Owner][]*row
	foreign map[uuid]*row
	// acls holds only ours.
	acls   map[uuid]*acl
	aclsOf map[lb.Owner][]*acl

	commonOptions []map[string]string

	groups, switches, routers map[uuid]*attachment
	groupNamed, routerNamed   map[string]*attachment

	chassis      map[uuid]*chassis
	chassisNamed map[string]*chassis
	variables    map[lb.Owner]map[ovn.Variable]string

	routerPorts map[uuid]*routerPort
	localnets   map[uuid]*localnet
	nats        map[uuid]*nat
	// natsOfPort holds only the distributed ones.
	natsOfPort map[string][]*nat
}

// row is a Load_Balancer.
type row struct {
	id uuid
	// owner is zero for a row of someone else's.
	owner                                lb.Owner
	name, protocol                       string
	vips, options, mappings, externalIDs map[string]string
	selectionFields                      []string
	checks                               []uuid
	attachedTo                           []*attachment
}

// attachment is a Load_Balancer_Group, a Logical_Switch or a Logical_Router.
type attachment struct {
	id                uuid
	name              string
	isGroup, isRouter bool
	rows              map[uuid]struct{}
	// groups and acls are for a switch.
	groups []uuid
	acls   map[uuid]bool
}

// ours reports whether ovnlb manages the attachment of its rows here. Only another writer's group is exempt.
func (a *attachment) ours() bool { return !a.isGroup || ovn.IsGroup(a.name) }

// chassis is a Chassis_Template_Var. Our variables are kept by owner instead.
type chassis struct {
	id          uuid
	name        string
	externalIDs map[string]string
	others      map[string]string
	ourCount    int
}

type routerPort struct {
	name, mac string
}

// NewMirror returns the Mirror of an empty database.
func NewMirror() *Mirror {
	return &Mirror{
		rows: map[uuid]*row{}, owned: map[lb.Owner][]*row{}, foreign: map[uuid]*row{},
		groups: map[uuid]*attachment{}, switches: map[uuid]*attachment{}, groupNamed: map[string]*attachment{},
		routers: map[uuid]*attachment{}, routerNamed: map[string]*attachment{},
		chassis: map[uuid]*chassis{}, chassisNamed: map[string]*chassis{},
		variables: map[lb.Owner]map[ovn.Variable]string{}, routerPorts: map[uuid]*routerPort{},
		acls: map[uuid]*acl{}, aclsOf: map[lb.Owner][]*acl{},
		localnets: map[uuid]*localnet{}, nats: map[uuid]*nat{}, natsOfPort: map[string][]*nat{},
	}
}

// Owners returns, in no order and perhaps twice, each owner that has rows, variables or ACLs.
func (m *Mirror) Owners() []lb.Owner {
	m.mu.Lock()
	defer m.mu.Unlock()
	owners := slices.AppendSeq(slices.Collect(maps.Keys(m.owned)), maps.Keys(m.variables))
	return without(slices.AppendSeq(owners, maps.Keys(m.aclsOf)), lb.Owner{})
}

// Served returns what an owner's rows say that it serves.
func (m *Mirror) Served(owner lb.Owner) lb.Served {
	m.mu.Lock()
	defer m.mu.Unlock()
	return ovn.ServedBy(m.rowsOf(owner))
}

// Sequence returns NB_Global's nb_cfg. Touched.Compiled says when northd has reached it.
func (m *Mirror) Sequence() int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.sequence
}

// Stored returns what the database holds for an owner.
func (m *Mirror) Stored(owner lb.Owner) ovn.Plan {
	m.mu.Lock()
	defer m.mu.Unlock()
	return ovn.Plan{Rows: m.rowsOf(owner), Variables: maps.Clone(m.variables[owner]), ACLs: m.storedACLs(owner)}
}

func (m *Mirror) rowsOf(owner lb.Owner) []*ovn.Row {
	var rows []*ovn.Row
	for _, r := range m.owned[owner] {
		rows = append(rows, m.export(r))
	}
	slices.SortFunc(rows, func(a, b *ovn.Row) int { return cmp.Compare(a.Name, b.Name) })
	return rows
}

// Foreign returns the rows that are not ours, by name.
func (m *Mirror) Foreign() []*ovn.Row {
	m.mu.Lock()
	defer m.mu.Unlock()
	var rows []*ovn.Row
	for _, r := range m.foreign {
		rows = append(rows, m.export(r))
	}
	slices.SortFunc(rows, func(a, b *ovn.Row) int { return cmp.Compare(a.Name, b.Name) })
	return rows
}

// export names at most one group, however many hold the row.
func (m *Mirror) export(r *row) *ovn.Row {
	protocol, _ := lb.ParseProtocol(r.protocol) // The schema allows no other values.
	out := &ovn.Row{
		Name: r.name, Protocol: protocol, VIPs: r.vips, Options: r.options, Mappings: r.mappings,
		ExternalIDs: r.externalIDs, SelectionFields: r.selectionFields, HasChecks: len(r.checks) > 0,
	}
	var switches []string
	for _, a := range r.attachedTo {
		switch {
		case a.isRouter:
			out.Router = max(out.Router, a.name)
		case !a.isGroup:
			switches = append(switches, a.name)
		case a.ours():
			out.Group = max(out.Group, a.name)
		}
	}
	out.SetSwitches(switches)
	return out
}

// Switches returns the names of our groups on each logical switch.
func (m *Mirror) Switches() map[string][]string {
	m.mu.Lock()
	defer m.mu.Unlock()
	switches := map[string][]string{}
	for _, s := range m.switches {
		names := switches[s.name]
		for _, id := range s.groups {
			if g := m.groups[id]; g != nil && g.ours() {
				names = append(names, g.name)
			}
		}
		slices.Sort(names)
		switches[s.name] = names
	}
	return switches
}

// HasRouter reports whether a logical router exists.
func (m *Mirror) HasRouter(name string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.routerNamed[name] != nil
}

// GlobalOptions returns NB_Global's options.
func (m *Mirror) GlobalOptions() map[string]string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.globalOptions
}

// RouterMAC returns the MAC of the port that joins a VPC's router to a Subnet, or zero.
func (m *Mirror) RouterMAC(vpc, subnet string) lb.MAC {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, p := range m.routerPorts {
		if p.name == vpc+"-"+subnet {
			mac, _ := lb.ParseMAC(p.mac)
			return mac
		}
	}
	return lb.MAC{}
}

// Counts returns the number of our rows and of our template variables, without those that belong to no Service or rule.
func (m *Mirror) Counts() (rows, variables int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, c := range m.chassis {
		variables += c.ourCount
	}
	cluster := ovn.ClusterOwner()
	return len(m.rows) - len(m.foreign) - len(m.owned[cluster]), variables - len(m.variables[cluster])
}
