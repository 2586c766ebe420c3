package scenario_test

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/ovn"
	"github.com/ovnlb/ovnlb/test/driver"
)

// line is one line of an expected section, and the name of the owner or row that it stands under.
type line struct{ under, text string }

type page []line

func (p *page) addf(under, format string, args ...any) {
	*p = append(*p, line{under, fmt.Sprintf(format, args...)})
}

func whole(lines []line) string {
	var out strings.Builder
	for _, l := range lines {
		out.WriteString(l.text + "\n")
	}
	return out.String()
}

// changes lists the lines that have gone, and then those that are new.
func changes(before, after []line) string {
	var out strings.Builder
	list := func(sign string, lines, others []line) {
		for _, l := range lines {
			if !slices.Contains(others, l) {
				fmt.Fprintln(&out, sign, strings.TrimSpace(l.under+" "+strings.TrimSpace(l.text)))
			}
		}
	}
	list("-", before, after)
	list("+", after, before)
	return out.String()
}

// renderRows shows what is stored for each owner. It leaves out the canary rows and the nodes' variables.
func renderRows(c *driver.Controller) page {
	var p page
	for _, owner := range c.Owners() {
		if _, isGenerated := lb.RuleBehind(owner.Name); owner == ovn.ClusterOwner() || isGenerated && len(c.Decisions[owner].Frontends) == 0 {
			continue
		}
		d, name := c.Decisions[owner], owner.String()
		p.addf("", "%s", name)
		if d.Refused {
			p.addf(name, "  is refused")
		}
		for _, problem := range d.Problems {
			p.addf(name, "  problem %s: %s", problem.Reason, problem.Message)
		}
		for _, left := range d.LeftOut {
			if !slices.ContainsFunc(d.Problems, func(problem lb.Problem) bool { return problem.Message == left.Why }) {
				p.addf(name, "  left out: %s", left.Why)
			}
		}
		for _, f := range d.Frontends {
			if len(f.ExtraSwitches) > 0 {
				p.addf(name, "  offers %s on %s too", f.Address, strings.Join(f.ExtraSwitches, ","))
			}
		}
		for _, text := range describeChecks(d.Checks) {
			p.addf(name, "  %s", text)
		}
		stored := c.Session.Stored(owner)
		for _, row := range stored.Rows {
			p.addRow(owner, c.Session.Served(owner).VPC, row)
		}
		for _, acl := range slices.SortedFunc(maps.Keys(stored.ACLs), func(a, b ovn.ACL) int { return cmp.Compare(a.Match, b.Match) }) {
			p.addf(name, "  ACL in tier %d at %d on %s: %s: %s", acl.Tier, acl.Priority, strings.Join(stored.ACLs[acl], ","), acl.Match, acl.Action)
		}
		for _, v := range slices.SortedFunc(maps.Keys(stored.Variables), compareVariables) {
			p.addf(name, "  on %s: %s=%q", v.Chassis, v.Name, stored.Variables[v])
		}
	}
	return p
}

// describeChecks returns a sorted line for each check.
func describeChecks(checks map[lb.Check]string) []string {
	var lines []string
	for c, node := range checks {
		kind := strings.Join(strings.Fields(fmt.Sprintln(c.Kind, c.HTTP.Path, c.HTTP.Host, c.HTTP.Statuses)), " ")
		lines = append(lines, fmt.Sprintf("%s checks %s of %s from %s: %s %v", node, c.Backend, c.Port, c.Source, kind, c.Timing))
	}
	slices.Sort(lines)
	return lines
}

func compareVariables(a, b ovn.Variable) int {
	return cmp.Or(cmp.Compare(a.Chassis, b.Chassis), cmp.Compare(a.Name, b.Name))
}

func (p *page) addRow(owner lb.Owner, vpc string, row *ovn.Row) {
	column := func(name string, values map[string]string) {
		for _, key := range slices.Sorted(maps.Keys(values)) {
			p.addf(row.Name, "    %s %s=%q", name, key, values[key])
		}
	}
	p.addf("", "  row %s in %s", row.Name, cmp.Or(row.Group, row.Switch, strings.Join(row.Switches, ","), "nothing"))
	if row.Router != "" {
		p.addf(row.Name, "    on router %s", row.Router)
	}
	column("vip", row.VIPs)
	column("option", row.Options)
	column("mapping", row.Mappings)
	others := maps.Clone(row.ExternalIDs)
	for key, want := range map[string]string{ovn.KeyOwner: owner.String(), ovn.KeyFormat: "3", ovn.KeyVPC: vpc} {
		if others[key] != want {
			p.addf(row.Name, "    lacks the mark %s", key)
		}
		delete(others, key)
	}
	column("external_id", others)
	if len(row.SelectionFields) > 0 {
		p.addf(row.Name, "    selection_fields %v", row.SelectionFields)
	}
}

func renderFlows(nodes map[string]*driver.Daemon) page {
	var p page
	for _, name := range slices.Sorted(maps.Keys(nodes)) {
		planned := nodes[name].Plan
		for _, note := range planned.Notes {
			p.addf("", "%s: note: %s", name, note)
		}
		table := planned.Tables[driver.Bridge]
		for _, match := range slices.Sorted(maps.Keys(table)) {
			p.addf("", "%s: %s -> %s", name, match, table[match])
		}
	}
	return p
}
