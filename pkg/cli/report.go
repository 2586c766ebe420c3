package cli

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/ovnlb/ovnlb/pkg/cli/explain"
	"github.com/ovnlb/ovnlb/pkg/doctor"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

// report puts the verdict first. Without wide, its length does not grow with the nodes, ports or backends.
func (p *page) report(r *explain.Report, wide bool) {
	p.verdict(r)
	if r.Owner == "" {
		return
	}
	head := r.Owner
	if r.VPC != "" {
		head += " in VPC " + r.VPC
	}
	if r.From != "" {
		head += ", from " + r.From
	}
	if len(r.Announcers) > 0 {
		head += ", announced by " + doctor.Some(r.Announcers)
	}
	p.linef("\n%s", p.paint(bold, head))
	if wide {
		for _, f := range r.Frontends {
			p.frontend(f)
		}
	} else {
		p.frontendsInBrief(r.Frontends)
	}
	for _, why := range r.LeftOut {
		p.linef("%s", why)
	}
	if wide {
		p.rows(r)
	}
}

func (p *page) verdict(r *explain.Report) {
	switch {
	case r.Broken != nil:
		p.linef("%s %s\n   Fix: %s", p.paint(red, "Broken:"), r.Broken.What, r.Broken.Fix)
	case len(r.Probes) > 0 && r.Gap(explain.CheckProbe) == "":
		p.linef("%s", p.paint(green, "Connections are answered."))
	case len(r.Unchecked) > 0:
		p.linef("%s", p.paint(yellow, "No fault was found, but some steps were not checked."))
	default:
		p.linef("The configuration is sound. No connection was tried; --probe makes some.")
	}
	for _, fault := range r.Also {
		p.linef("  %s %s\n   Fix: %s", p.paint(yellow, "Also:"), fault.What, fault.Fix)
	}
	p.probes(r.Probes)
	var reasons []string
	steps := map[string][]string{}
	for _, gap := range r.Unchecked {
		if steps[gap.Why] == nil {
			reasons = append(reasons, gap.Why)
		}
		steps[gap.Why] = append(steps[gap.Why], string(gap.Step))
	}
	for _, why := range reasons {
		p.linef("Not checked: %s (%s)", strings.Join(steps[why], ", "), why)
	}
}

// probes prints one line for all the addresses that have the same result.
func (p *page) probes(probes []explain.Probed) {
	var results []string
	addresses := map[string][]string{}
	for _, probed := range probes {
		result := fmt.Sprintf("by %s: %d of %d answered", probed.By, probed.Answered, probed.Sent)
		if addresses[result] == nil {
			results = append(results, result)
		}
		addresses[result] = append(addresses[result], probed.Address)
	}
	for _, result := range results {
		p.linef("Probed %s %s", doctor.Some(addresses[result]), result)
	}
}

// frontendsInBrief prints one line for all the addresses that have the same outcomes.
func (p *page) frontendsInBrief(frontends []explain.Frontend) {
	var summaries, renderings, unused []string
	addresses := map[string][]string{}
	for _, f := range frontends {
		summary := fmt.Sprintf("(%s, locality %s): %s", f.Origin, f.Locality, outcomes(f.Paths))
		if addresses[summary] == nil {
			summaries = append(summaries, summary)
		}
		addresses[summary] = append(addresses[summary], f.Address)
		if f.Rendering != nil {
			renderings = append(renderings, fmt.Sprintf("rendering: %s, because %s", f.Rendering.Rendering, f.Rendering.Because))
		}
		unused = append(unused, neverReached(f.Paths)...)
	}
	for _, summary := range summaries {
		p.linef("  %s %s", doctor.Some(addresses[summary]), summary)
	}
	if len(unused) > 0 {
		p.linef("  left out: %s", doctor.Some(unused))
	}
	for _, rendering := range slices.Compact(slices.Sorted(slices.Values(renderings))) {
		p.linef("  %s", rendering)
	}
}

// outcomes sums up what the nodes' clients get.
func outcomes(paths []explain.Path) string {
	var sizes []int
	nodes := map[explain.Outcome][]string{}
	for _, path := range paths {
		nodes[path.Outcome] = append(nodes[path.Outcome], path.Nodes...)
		if path.Outcome == explain.Forwarded {
			sizes = append(sizes, len(path.Backends))
		}
	}
	var parts []string
	for _, outcome := range slices.Sorted(maps.Keys(nodes)) {
		text := string(outcome)
		if outcome == explain.Forwarded {
			text += " to " + countRange(slices.Min(sizes), slices.Max(sizes), "backend")
		}
		if len(nodes) > 1 {
			text += " from " + doctor.Some(nodes[outcome])
		}
		parts = append(parts, text)
	}
	return strings.Join(parts, "; ")
}

func countRange(least, most int, noun string) string {
	if least == most {
		return count(most, noun)
	}
	return fmt.Sprintf("%d to %s", least, count(most, noun))
}

// neverReached returns the backends that every path leaves out, each with a reason.
func neverReached(paths []explain.Path) []string {
	var out []string
	times := map[netip.AddrPort]int{}
	for _, path := range paths {
		for _, u := range path.Unused {
			times[u.Backend]++
			if times[u.Backend] == len(paths) {
				out = append(out, fmt.Sprintf("%s (%s)", u.Backend.Addr(), u.Why))
			}
		}
	}
	return out
}

func (p *page) rows(r *explain.Report) {
	for _, row := range r.Rows {
		where := "on switch " + doctor.Some(row.Switches)
		if len(row.Switches) == 0 {
			where = "on no switch"
		}
		if row.Group != "" {
			where = "in group " + row.Group + ", " + where
		}
		if row.Router != "" {
			where += ", on router " + row.Router
		}
		p.linef("\nRow %s, %s", row.Name, where)
		if row.Meaning != "" {
			p.linef("  (%s)", row.Meaning)
		}
		variables := map[string]string{}
		for name, value := range row.Variables {
			variables[name] = visible(value)
		}
		for _, line := range slices.Concat(pairs("vip ", row.VIPs, " -> "), pairs("variable ", variables, " = "), pairs("port of ", row.Mappings, " = ")) {
			p.linef("  %s", line)
		}
		if len(row.Options) > 0 {
			p.linef("  options %s", strings.Join(pairs("", row.Options, "="), " "))
		}
	}
}

func (p *page) frontend(f explain.Frontend) {
	p.linef("\n%s (%s, locality %s)", f.Address, f.Origin, f.Locality)
	if f.Rendering != nil {
		p.linef("  rendering: %s, because %s", f.Rendering.Rendering, f.Rendering.Because)
	}
	if f.Affinity {
		p.linef("  each client keeps to one backend")
	}
	if f.Locality == lb.Steered.String() {
		p.linef("  outside traffic is let in at: %s", cmp.Or(doctor.Some(f.Entries), "no node"))
	}
	for _, path := range f.Paths {
		p.linef("  from %s: %s", doctor.Some(path.Nodes), path.Outcome)
		var rows [][]string
		for _, b := range path.Backends {
			rows = append(rows, []string{b.String(), p.paint(green, "reached")})
		}
		for _, u := range path.Unused {
			rows = append(rows, []string{u.Backend.String(), "left out: " + u.Why})
		}
		p.table("    ", rows)
	}
}
