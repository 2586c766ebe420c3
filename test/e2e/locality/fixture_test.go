package locality_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	. "github.com/onsi/ginkgo/v2"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
	"github.com/ovnlb/ovnlb/test/lab"
)

const (
	formatKey = "ovnlb.io/format"
	// canaryPrefix begins the UUID of each canary row.
	canaryPrefix = "6f766e6c"
)

// fixture is what a released commit stored in this suite's lab. The files in testdata must never be written anew.
// Format 1 is that of commit a01300b, once for each of its modes, and format 2 is that of commit 7a2e24e.
type fixture struct {
	// Group was on the default Subnet's switch, and on the switches in AlsoOn.
	Group  string
	AlsoOn []string `json:",omitempty"`
	Rows   []fixtureRow
	// Variables are by the name of the chassis' Node.
	Variables map[string]map[string]string
	// ACL holds ovn-nbctl's settings for the ACL on the default Subnet's switch.
	ACL []string `json:",omitempty"`
	// Flows are those of each Node's provider bridge.
	Flows map[string][]string `json:",omitempty"`
}

// fixtureRow is in the group, unless it has health checks or names a switch.
type fixtureRow struct {
	Name, Protocol                             string
	VIPs, Options, IPPortMappings, ExternalIDs map[string]string `json:",omitempty"`
	Checks                                     []fixtureCheck    `json:",omitempty"`
	Switch                                     string            `json:",omitempty"`
}

type fixtureCheck struct {
	VIP                  string
	Options, ExternalIDs map[string]string
}

// readFixture replaces each ${name} in a file by a value that differs from run to run.
func readFixture(name string, values map[string]string) fixture {
	GinkgoHelper()
	text := string(Must(os.ReadFile(filepath.Join("testdata", name+".json"))))
	for key, value := range values {
		text = strings.ReplaceAll(text, "${"+key+"}", value)
	}
	var f fixture
	Do(json.Unmarshal([]byte(text), &f))
	return f
}

// load writes the fixture's part of the northbound database in one transaction.
func (f fixture) load() {
	GinkgoHelper()
	var args, members []string
	for i, row := range f.Rows {
		id := fmt.Sprintf("00000000-0000-4000-8000-%012d", i)
		if row.ExternalIDs["ovnlb.io/owner"] == "Service/_ovnlb/cluster" {
			id = canaryPrefix + id[len(canaryPrefix):]
		}
		args = append(args, row.commands(id)...)
		if row.Switch == "" && len(row.Checks) == 0 {
			members = append(members, id)
		}
	}
	args = append(args, "--", "--id=@group", "create", "Load_Balancer_Group", "name="+f.Group, "load_balancer="+strings.Join(members, ","))
	for _, name := range append(f.AlsoOn, lab.DefaultSubnet) {
		args = append(args, "--", "add", "Logical_Switch", name, "load_balancer_group", "@group")
	}
	if len(f.ACL) > 0 {
		args = slices.Concat(args, []string{"--", "--id=@acl", "create", "ACL"}, f.ACL)
		args = append(args, "--", "set", "Logical_Switch", lab.DefaultSubnet, "acls=@acl")
	}
	Must(l.NBCtl(append(args, f.variableCommands()...)...))
	Do(l.Sync())
}

func (r fixtureRow) commands(id string) []string {
	var args, checks []string
	for i, check := range r.Checks {
		checks = append(checks, fmt.Sprint("@", id, "-check", i))
		args = append(args, "--", "--id="+checks[i], "create", "Load_Balancer_Health_Check", "vip="+strconv.Quote(check.VIP))
		args = slices.Concat(args, settings("options", check.Options), settings("external_ids", check.ExternalIDs))
	}
	args = append(args, "--", "--id="+id, "create", "Load_Balancer", "name="+strconv.Quote(r.Name), "protocol="+r.Protocol)
	args = append(args, "health_check=["+strings.Join(checks, ",")+"]")
	args = slices.Concat(args, settings("vips", r.VIPs), settings("options", r.Options))
	args = slices.Concat(args, settings("ip_port_mappings", r.IPPortMappings), settings("external_ids", r.ExternalIDs))
	if r.Switch != "" {
		args = append(args, "--", "add", "Logical_Switch", r.Switch, "load_balancer", id)
	}
	return args
}

func (f fixture) variableCommands() []string {
	existing := variables()
	mark := settings("external_ids", map[string]string{formatKey: f.Rows[0].ExternalIDs[formatKey]})
	var args []string
	for node, values := range f.Variables {
		chassis := chassisOf(node)
		write := []string{"--", "create", "Chassis_Template_Var", "chassis=" + chassis}
		if _, exists := existing[chassis]; exists {
			write = []string{"--", "set", "Chassis_Template_Var", chassis}
		}
		args = slices.Concat(args, write, settings("variables", values), mark)
	}
	return args
}

// chassisOf returns the chassis of a Node. One that is only an API object has a chassis of its own name.
func chassisOf(name string) string {
	for _, node := range l.Nodes {
		if node.Name == name {
			return node.Chassis
		}
	}
	return name
}

// settings returns ovn-nbctl's arguments that put pairs into a column.
func settings(column string, pairs map[string]string) []string {
	var args []string
	for key, value := range pairs {
		args = append(args, fmt.Sprintf("%s:%q=%q", column, key, value))
	}
	return args
}
