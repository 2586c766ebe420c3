package cli

import (
	"cmp"
	"slices"
	"strings"

	"github.com/ovnlb/ovnlb/pkg/northbound"
	"github.com/ovnlb/ovnlb/pkg/plan"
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
		diff = slices.Concat(diff, only("-   ", before, after), only("+   ", after, before))
	}
	for _, v := range c.Variables {
		if v.Before != "" {
			diff = append(diff, "- variable "+v.Name+" on chassis "+v.Chassis+" = "+v.Before)
		}
		if v.After != "" {
			diff = append(diff, "+ variable "+v.Name+" on chassis "+v.Chassis+" = "+v.After)
		}
	}
	for _, link := range c.Links {
		if link.Attach {
			diff = append(diff, "+ "+link.String())
		} else {
			diff = append(diff, "- "+link.String())
		}
	}
	if c.DropGroup != "" {
		diff = append(diff, "- group "+c.DropGroup)
	}
	for _, chassis := range c.DropChassis {
		diff = append(diff, "- empty template row of chassis "+chassis)
	}
	return diff
}

// only returns, after a prefix, the lines that others lacks.
func only(prefix string, lines, others []string) []string {
	others = slices.Sorted(slices.Values(others))
	var out []string
	for _, line := range lines {
		if _, found := slices.BinarySearch(others, line); !found {
			out = append(out, prefix+line)
		}
	}
	return out
}

// rowLines leaves out what the row's name already says, unless it disagrees.
func rowLines(r *plan.Row) []string {
	if r == nil {
		return nil
	}
	lines := slices.Concat(pairs("vip ", r.VIPs, " -> "), pairs("option ", r.Options, "="), pairs("port of ", r.Mappings, " = "))
	for _, id := range pairs("", r.ExternalIDs, "=") {
		owner, isOwner := strings.CutPrefix(id, plan.KeyOwner+"=")
		if implied := id == plan.KeyFormat+"="+plan.Format || isOwner && strings.Contains(r.Name, owner+"/"); !implied {
			lines = append(lines, "external_id "+id)
		}
	}
	if !strings.Contains(r.Name, "/"+r.Protocol.String()) {
		lines = append(lines, "protocol "+r.Protocol.String())
	}
	if len(r.SelectionFields) > 0 {
		lines = append(lines, "selection_fields "+strings.Join(r.SelectionFields, ","))
	}
	for _, check := range r.Checks {
		lines = append(lines, "health check "+check.VIP+" "+strings.Join(pairs("", check.Options, "="), " "))
	}
	return lines
}
