package cli

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ovnlb/ovnlb/pkg/cli/explain"
	"github.com/ovnlb/ovnlb/pkg/controller/rules"
	"github.com/ovnlb/ovnlb/pkg/doctor"
	"github.com/ovnlb/ovnlb/pkg/ovn"
	"github.com/ovnlb/ovnlb/pkg/ovn/northbound"
)

// diffOf writes a Change as lines that start with +, - or ~.
func diffOf(c *northbound.Change) []string {
	var diff []string
	for _, r := range c.Rows {
		sign := "~"
		if r.Before == nil {
			sign = "+"
		} else if r.After == nil {
			sign = "-"
		}
		diff = append(diff, sign+" row "+cmp.Or(r.After, r.Before).Name)
		before, after := rowLines(r.Before), rowLines(r.After)
		diff = slices.Concat(diff, subtract("-   ", before, after), subtract("+   ", after, before))
	}
	for _, v := range c.Variables {
		if !v.Add {
			diff = append(diff, "- variable "+v.Name+" on chassis "+v.Chassis+" = "+visible(v.Before))
		}
		if !v.Remove {
			diff = append(diff, "+ variable "+v.Name+" on chassis "+v.Chassis+" = "+visible(v.After))
		}
	}
	signs := map[bool]string{true: "+ ", false: "- "}
	for _, link := range c.Links {
		diff = append(diff, signs[link.Attach]+link.String())
	}
	for _, acl := range c.ACLs {
		diff = append(diff, signs[acl.Add]+"ACL "+acl.Name+" on switch "+acl.Switch)
	}
	for _, port := range c.Ports {
		diff = append(diff, "~ "+port.String())
	}
	if c.DropGroup != "" {
		diff = append(diff, "- group "+c.DropGroup)
	}
	for _, chassis := range c.DropChassis {
		diff = append(diff, "- empty template row of chassis "+chassis)
	}
	return diff
}

// summaryOf says what a Change does to an owner's addresses and backends, once for all its rows.
func summaryOf(c *northbound.Change, stored, want *ovn.Plan) []string {
	if c.Empty() {
		return nil
	}
	var lines []string
	compare := func(noun string, before, after []string) {
		if gone := subtract("", before, after); len(gone) > 0 {
			lines = append(lines, "- "+noun+" "+doctor.Some(gone))
		}
		if added := subtract("", after, before); len(added) > 0 {
			lines = append(lines, "+ "+noun+" "+doctor.Some(added))
		}
	}
	compare("VIP", texts(explain.Addresses(stored)), texts(explain.Addresses(want)))
	compare("backend", backendIPs(stored), backendIPs(want))
	if len(c.Rows) == 0 && len(c.Links) > 0 {
		lines = append(lines, "~ "+doctor.Some(texts(c.Links)))
	}
	if len(lines) == 0 {
		return []string{"~ how the same VIPs and backends are written; -o wide has the rows"}
	}
	return lines
}

// backendIPs returns the addresses that a Plan forwards to, with repeats.
func backendIPs(p *ovn.Plan) []string {
	lists := slices.Collect(maps.Values(p.Variables))
	for _, row := range p.Rows {
		if row.Attached() {
			lists = slices.AppendSeq(lists, maps.Values(row.VIPs))
		}
	}
	var ips []string
	for _, list := range lists {
		for _, backend := range ovn.ParseBackends(list) {
			ips = append(ips, backend.Addr().String())
		}
	}
	return ips
}

// visible makes a variable's empty value visible.
func visible(value string) string { return cmp.Or(value, `""`) }

// commonDiff sums up a change of ovn.ClusterOwner in one line, since it has a dozen variables for each node.
func commonDiff(c *northbound.Change) string {
	var parts []string
	rows := map[string]bool{}
	for _, r := range c.Rows {
		rows[cmp.Or(r.After, r.Before).Name] = true
	}
	for _, link := range c.Links {
		rows[link.Row] = true
	}
	if len(rows) > 0 {
		parts = append(parts, count(len(rows), "canary row"))
	}
	chassis := map[string]bool{}
	for _, v := range c.Variables {
		chassis[v.Chassis] = true
	}
	if len(chassis) > 0 {
		parts = append(parts, fmt.Sprintf("the node variables of %d chassis", len(chassis)))
	}
	return "~ " + strings.Join(parts, ", and ")
}

// ruleObjectDiff lists the writes to a rule's Service and Endpoints.
func ruleObjectDiff(work *rules.RuleWork) []string {
	var diff []string
	for _, service := range work.Stale {
		diff = append(diff, "- Service "+service.Namespace+"/"+service.Name)
	}
	if work.Rule == nil {
		return diff
	}
	name := work.Rule.ServiceName().String()
	switch {
	case work.Service == nil:
	case work.Have == nil && work.Rule.Selector != nil:
		diff = append(diff, "+ Service "+name+"; the rule's backends are known only once it exists")
	case work.Have == nil:
		diff = append(diff, "+ Service "+name)
	case !work.Have.Generated():
		diff = append(diff, "~ Service "+name+": adopt")
	default:
		diff = append(diff, "~ Service "+name)
	}
	if work.Endpoints != nil {
		diff = append(diff, "~ Endpoints "+name)
	}
	return diff
}

// subtract returns the lines that are not in others, each with a prefix.
func subtract(prefix string, lines, others []string) []string {
	others = slices.Sorted(slices.Values(others))
	var out []string
	for _, line := range lines {
		if _, found := slices.BinarySearch(others, line); !found {
			out = append(out, prefix+line)
		}
	}
	return out
}

// rowLines lists a row's columns. It leaves out the owner and protocol if the name has them, and a current format.
func rowLines(r *ovn.Row) []string {
	if r == nil {
		return nil
	}
	lines := slices.Concat(pairs("vip ", r.VIPs, " -> "), pairs("option ", r.Options, "="), pairs("port of ", r.Mappings, " = "))
	for _, id := range pairs("", r.ExternalIDs, "=") {
		owner, isOwner := strings.CutPrefix(id, ovn.KeyOwner+"=")
		if implied := id == ovn.KeyFormat+"="+ovn.CurrentFormat || isOwner && strings.Contains(r.Name, owner+"/"); !implied {
			lines = append(lines, "external_id "+id)
		}
	}
	if !strings.Contains(r.Name, "/"+r.Protocol.String()) {
		lines = append(lines, "protocol "+r.Protocol.String())
	}
	if len(r.SelectionFields) > 0 {
		lines = append(lines, "selection_fields "+strings.Join(r.SelectionFields, ","))
	}
	if r.HasChecks {
		lines = append(lines, "OVN's health checks")
	}
	return lines
}
