package scenario_test

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/ovnlb/ovnlb/pkg/flow"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/plan"
	"github.com/ovnlb/ovnlb/pkg/source"
)

func renderRows(cluster *source.Cluster, homes source.Homes, options plan.Options) (out []byte) {
	line := func(format string, args ...any) { out = fmt.Appendf(out, format+"\n", args...) }
	column := func(name string, values map[string]string) {
		for _, key := range slices.Sorted(maps.Keys(values)) {
			line("    %s %s=%q", name, key, values[key])
		}
	}
	for _, owner := range slices.Compact(slices.SortedFunc(cluster.Owners(), lb.Owner.Compare)) {
		balancer := cluster.Resolve(owner, homes)
		p := plan.Build(&balancer, cluster.Nodes(), options)
		line("%s", owner)
		if p.Keep {
			line("  keeps what it has")
		}
		for _, problem := range p.Problems {
			line("  problem %s: %s", problem.Reason, problem.Message)
		}
		for _, left := range balancer.LeftOut {
			if !slices.ContainsFunc(p.Problems, func(problem lb.Problem) bool { return problem.Message == left.Why }) {
				line("  left out: %s", left.Why)
			}
		}
		for _, row := range p.Rows {
			line("  row %s in %s", row.Name, cmp.Or(row.Group, row.Switch, "nothing"))
			column("vip", row.VIPs)
			column("option", row.Options)
			column("mapping", row.Mappings)
			marks := map[string]string{plan.KeyOwner: owner.String(), plan.KeyFormat: "1", plan.KeyVPC: balancer.VPC}
			others := maps.Clone(row.ExternalIDs)
			for key, want := range marks {
				if others[key] != want {
					line("    lacks the mark %s", key)
				}
				delete(others, key)
			}
			column("external_id", others)
			if len(row.SelectionFields) > 0 {
				line("    selection_fields %v", row.SelectionFields)
			}
			for _, check := range row.Checks {
				line("    check %s %v", check.VIP, check.Options)
			}
		}
		for _, v := range slices.SortedFunc(maps.Keys(p.Variables), func(a, b plan.Variable) int {
			return cmp.Or(cmp.Compare(a.Chassis, b.Chassis), cmp.Compare(a.Name, b.Name))
		}) {
			line("  on %s: %s=%q", v.Chassis, v.Name, p.Variables[v])
		}
	}
	return out
}

// renderFlows gives every node one provider bridge, with the uplink on port 1
// and a patch port for each underlay Subnet from port 10 on.
func renderFlows(cluster *source.Cluster) (out []byte) {
	for i, node := range cluster.Nodes() {
		bridge := flow.Bridge{Name: "br-physical", Uplinks: []int{1}, Patches: map[string]int{}, MACs: []lb.MAC{{2, 0, 0, 0, 0, byte(i + 1)}}}
		for n, name := range slices.Sorted(maps.Keys(cluster.Switches())) {
			bridge.Patches[name] = 10 + n
		}
		p := flow.Build(cluster, flow.Host{Node: node.Name, Providers: map[string]flow.Bridge{"physical": bridge}})
		for _, note := range p.Notes {
			out = fmt.Appendf(out, "%s: note: %s\n", node.Name, note)
		}
		table := p.Tables[bridge.Name]
		for _, match := range slices.Sorted(maps.Keys(table)) {
			out = fmt.Appendf(out, "%s: %s -> %s\n", node.Name, match, table[match])
		}
	}
	return out
}
