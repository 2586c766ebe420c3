package southbound

import (
	"fmt"
	"iter"

	"github.com/go-json-experiment/json/jsontext"
	libovsdb "github.com/ovn-kubernetes/libovsdb/ovsdb"

	"github.com/ovnlb/ovnlb/pkg/ovn"
	"github.com/ovnlb/ovnlb/pkg/ovsdb"
)

const (
	tableBinding  = "Port_Binding"
	tableChassis  = "Chassis"
	tableTemplate = "Chassis_Template_Var"
	tableFlow     = "Logical_Flow"
)

// keyOfNewChassis is in the other_config of every chassis of OVN 26.03, and of none of 25.03. It stands in for support
// of the option "distributed", which no chassis advertises.
const keyOfNewChassis = "ovn-evpn-local-ip"

// monitored takes only the canaries' flows, and only the template rows that are empty.
func monitored() (ovsdb.Columns, ovsdb.Where) {
	columns := ovsdb.Columns{
		tableBinding:  {"logical_port", "chassis", "additional_chassis", "virtual_parent", "options"},
		tableChassis:  {"name", "hostname", "other_config"},
		tableTemplate: {"chassis"},
		tableFlow:     {"match", "actions"},
	}
	return columns, ovsdb.Where{
		tableTemplate: {libovsdb.NewCondition("variables", libovsdb.ConditionEqual, ovsdb.EncodeMap(nil))},
		tableFlow:     {libovsdb.NewCondition("external_ids", libovsdb.ConditionIncludes, ovsdb.EncodeMap(map[string]string{"stage-hint": ovn.CanaryHint}))},
	}
}

// update is a dump or a notification.
type update struct {
	Bindings ovsdb.Table[bindingColumns] `json:"Port_Binding"`
	Chassis  ovsdb.Table[struct {
		Name     *string   `json:"name"`
		Hostname *string   `json:"hostname"`
		Config   ovsdb.Map `json:"other_config"`
	}] `json:"Chassis"`
	Templates ovsdb.Table[struct {
		Chassis *string `json:"chassis"`
	}] `json:"Chassis_Template_Var"`
	Flows ovsdb.Table[struct {
		Match   *string `json:"match"`
		Actions *string `json:"actions"`
	}] `json:"Logical_Flow"`
}

type chassis struct {
	name, hostname string
	config         map[string]string
}

// isLocal is false for a chassis that stands for a machine with no ovn-controller of this cluster.
func (c chassis) isLocal() bool {
	return c.config["is-remote"] != "true" && c.config["is-vtep"] != "true"
}

// tables is what one connection has read.
type tables struct {
	chassis map[ovsdb.UUID]chassis
	emptied map[ovsdb.UUID]string
	flows   map[ovsdb.UUID]ovn.LogicalFlow
	bindings
}

func newTables() *tables {
	return &tables{
		chassis: map[ovsdb.UUID]chassis{},
		emptied: map[ovsdb.UUID]string{}, flows: map[ovsdb.UUID]ovn.LogicalFlow{},
		bindings: newBindings(),
	}
}

func decode(data jsontext.Value) (*update, error) {
	in, err := ovsdb.Decode[update](data)
	if err != nil {
		return nil, fmt.Errorf("read the southbound database's update: %w", err)
	}
	return &in, nil
}

// deletionsFirst yields a table's rows, which are nil if deleted. A new row may take over the name of a deleted one.
func deletionsFirst[R any](table ovsdb.Table[R]) iter.Seq2[ovsdb.UUID, *R] {
	return func(yield func(ovsdb.UUID, *R) bool) {
		for _, deleted := range []bool{true, false} {
			for id, row := range table {
				if (row.Row() == nil) == deleted && !yield(id, row.Row()) {
					return
				}
			}
		}
	}
}

// apply returns the ports and the floating addresses that may have changed.
func (t *tables) apply(in *update) Changed {
	t.applyChassis(in)
	t.applyFlows(in)
	return t.applyBindings(in.Bindings)
}

func (t *tables) applyChassis(in *update) {
	for id, row := range deletionsFirst(in.Chassis) {
		if row == nil {
			delete(t.chassis, id)
			continue
		}
		c := t.chassis[id]
		ovsdb.Assign(&c.name, row.Name)
		ovsdb.Assign(&c.hostname, row.Hostname)
		c.config = row.Config.Patched(c.config)
		t.chassis[id] = c
	}
	for id, row := range deletionsFirst(in.Templates) {
		if row == nil {
			delete(t.emptied, id)
		} else if row.Chassis != nil {
			t.emptied[id] = *row.Chassis
		}
	}
}

func (t *tables) applyFlows(in *update) {
	for id, row := range deletionsFirst(in.Flows) {
		if row == nil {
			delete(t.flows, id)
			continue
		}
		flow := t.flows[id]
		ovsdb.Assign(&flow.Match, row.Match)
		ovsdb.Assign(&flow.Actions, row.Actions)
		t.flows[id] = flow
	}
}

// newChassis reports whether there are chassis, and all are new enough for distributed rows.
func (t *tables) newChassis() bool {
	found := false
	for _, c := range t.chassis {
		if !c.isLocal() {
			continue
		}
		if _, isNew := c.config[keyOfNewChassis]; !isNew {
			return false
		}
		found = true
	}
	return found
}
