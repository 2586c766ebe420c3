package lab

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

// Record is a database row, by column. It is decoded here, and not by ovnlb's
// own models, so that a mistake in those cannot hide itself.
type Record map[string]any

// NBList returns the rows of a northbound table that meet ovn-nbctl's conditions, if any are given.
func (l *Lab) NBList(table string, conditions ...string) ([]Record, error) {
	return l.list("ovn-nbctl", table, conditions)
}

// SBList is NBList for the southbound database.
func (l *Lab) SBList(table string, conditions ...string) ([]Record, error) {
	return l.list("ovn-sbctl", table, conditions)
}

func (l *Lab) list(program, table string, conditions []string, options ...string) ([]Record, error) {
	out, err := l.Run(program, slices.Concat(options, []string{"--format=json", "find", table}, conditions)...)
	if err != nil {
		return nil, err
	}
	var reply struct {
		Headings []string
		Data     [][]any
	}
	decoder := json.NewDecoder(strings.NewReader(out))
	decoder.UseNumber()
	if err := decoder.Decode(&reply); err != nil {
		return nil, fmt.Errorf("reading table %s: %w", table, err)
	}
	records := make([]Record, len(reply.Data))
	for i, cells := range reply.Data {
		records[i] = Record{}
		for j, cell := range cells {
			records[i][reply.Headings[j]] = cell
		}
	}
	return records, nil
}

// Text returns a scalar column, or "" if it is optional and unset.
func (r Record) Text(column string) string { return strings.Join(r.Set(column), ",") }

// Set returns a set column, sorted.
func (r Record) Set(column string) []string {
	members, isSet := tagged(r[column], "set")
	if !isSet {
		return []string{atom(r[column])}
	}
	var set []string
	for _, member := range members {
		set = append(set, atom(member))
	}
	slices.Sort(set)
	return set
}

// Map returns a map column.
func (r Record) Map(column string) map[string]string {
	pairs, _ := tagged(r[column], "map")
	m := map[string]string{}
	for _, item := range pairs {
		if pair, ok := item.([]any); ok && len(pair) == 2 {
			m[atom(pair[0])] = atom(pair[1])
		}
	}
	return m
}

func tagged(cell any, tag string) (items []any, ok bool) {
	if pair, isPair := cell.([]any); isPair && len(pair) == 2 && pair[0] == tag {
		items, ok = pair[1].([]any)
	}
	return items, ok
}

func atom(value any) string {
	if uuid, ok := value.([]any); ok && len(uuid) == 2 {
		value = uuid[1]
	}
	return fmt.Sprint(value)
}

// Row is a Load_Balancer row.
type Row struct {
	UUID, Name, Protocol                       string
	VIPs, Options, IPPortMappings, ExternalIDs map[string]string
	SelectionFields, HealthChecks              []string
}

// Owner is "Service/<namespace>/<name>" or "SwitchLBRule/<name>" on ovnlb's rows, and empty on others.
func (r Row) Owner() string { return r.ExternalIDs["ovnlb.io/owner"] }

// Rows returns an owner's Load_Balancer rows, or every row if owner is empty, sorted by name.
func (l *Lab) Rows(owner string) ([]Row, error) {
	var conditions []string
	if owner != "" {
		conditions = []string{fmt.Sprintf(`external_ids:"ovnlb.io/owner"=%q`, owner)}
	}
	records, err := l.NBList("Load_Balancer", conditions...)
	var rows []Row
	for _, r := range records {
		rows = append(rows, Row{
			UUID: r.Text("_uuid"), Name: r.Text("name"), Protocol: r.Text("protocol"),
			VIPs: r.Map("vips"), Options: r.Map("options"), IPPortMappings: r.Map("ip_port_mappings"), ExternalIDs: r.Map("external_ids"),
			SelectionFields: r.Set("selection_fields"), HealthChecks: r.Set("health_check"),
		})
	}
	slices.SortFunc(rows, func(a, b Row) int { return strings.Compare(a.Name+a.UUID, b.Name+b.UUID) })
	return rows, err
}
