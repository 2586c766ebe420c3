package lab

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
)

// Balancing describes the balancers, groups and template variables of the northbound database at an
// address. It is sorted lines with no UUID in them, so that two databases can be compared.
func (l *Lab) Balancing(address string) ([]string, error) {
	var lines []string
	// names stands in for the UUIDs of the tables read so far.
	names := map[string]string{}
	named := func(r Record, column string) []string {
		var out []string
		for _, id := range r.Set(column) {
			out = append(out, names[id])
		}
		slices.Sort(out)
		return out
	}
	holds := func(kind string, r Record, column string) {
		for _, name := range named(r, column) {
			lines = append(lines, fmt.Sprintf("%s %s holds %s", kind, r.Text("name"), name))
		}
	}
	for _, table := range []struct {
		name string
		read func(Record)
	}{
		{"Load_Balancer_Health_Check", func(r Record) {
			names[r.Text("_uuid")] = fmt.Sprint(r.Text("vip"), r.Map("options"), r.Map("external_ids"))
		}},
		{"Load_Balancer", func(r Record) {
			names[r.Text("_uuid")] = r.Text("name")
			lines = append(lines, fmt.Sprint("row ", r.Text("name"), " ", r.Set("protocol"), r.Map("vips"), r.Map("options"),
				r.Map("ip_port_mappings"), r.Map("external_ids"), r.Set("selection_fields"), named(r, "health_check")))
		}},
		{"Load_Balancer_Group", func(r Record) {
			names[r.Text("_uuid")] = r.Text("name")
			lines = append(lines, "group "+r.Text("name"))
			holds("group", r, "load_balancer")
		}},
		{"Logical_Switch", func(r Record) {
			holds("switch", r, "load_balancer")
			holds("switch", r, "load_balancer_group")
		}},
		{"Logical_Router", func(r Record) { holds("router", r, "load_balancer") }},
		{"Chassis_Template_Var", func(r Record) {
			for name, value := range r.Map("variables") {
				lines = append(lines, fmt.Sprintf("chassis %s has %s=%s", r.Text("chassis"), name, value))
			}
		}},
	} {
		records, err := l.list("ovn-nbctl", table.name, nil, "--db="+address)
		if err != nil {
			return nil, err
		}
		for _, r := range records {
			table.read(r)
		}
	}
	slices.Sort(lines)
	return lines, nil
}

// ForkNorthbound serves a standalone copy of the northbound database that has no balancers, groups
// or template variables, and that no northd reads.
func (l *Lab) ForkNorthbound() (server *Process, address string, err error) {
	leader, err := l.NBLeader()
	if err != nil {
		return nil, "", err
	}
	backup, err := l.Run("ovsdb-client", "backup", l.nbSockets()[leader], "OVN_Northbound")
	if err != nil {
		return nil, "", err
	}
	name := fmt.Sprintf("nb-fork-%d", l.nextID())
	file := filepath.Join(l.Dir, name+".db")
	server, address = l.newProcess(name, nil, nil, append([]string{
		l.Program("ovsdb-server"), file, "--remote=punix:" + l.socket(name), "--unixctl=" + l.control(name),
	}, ovsLogging...)...), "unix:"+l.socket(name)
	server.ready = func() error { return reachable("unix", l.socket(name)) }
	return server, address, inOrder(
		func() error { return os.WriteFile(file, []byte(backup+"\n"), 0o600) },
		server.Start,
		func() error {
			return errOnly(l.Run("ovsdb-client", "transact", address, `["OVN_Northbound",
				{"op": "update", "table": "Logical_Switch", "where": [], "row": {"load_balancer": ["set", []], "load_balancer_group": ["set", []]}},
				{"op": "update", "table": "Logical_Router", "where": [], "row": {"load_balancer": ["set", []]}},
				{"op": "delete", "table": "Load_Balancer_Group", "where": []},
				{"op": "delete", "table": "Load_Balancer", "where": []},
				{"op": "delete", "table": "Chassis_Template_Var", "where": []}]`))
		},
	)
}

// TransferNBLeadership asks the leader of a Raft northbound database to step down. It does not wait.
func (l *Lab) TransferNBLeadership() error {
	leader, err := l.NBLeader()
	if err != nil {
		return err
	}
	return errOnly(l.AppCtl(l.NB[leader], "cluster/failure-test", "transfer-leadership"))
}
