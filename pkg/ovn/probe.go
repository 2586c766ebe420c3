package ovn

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// probeAll has OVN check backends through rows that are attached to nothing.
// Failing ones come back as lb.Failing and leave the serving rows. Checks on a
// serving row would not do: templates cannot have them, affinity ignores them, a
// node whose backends all fail would drop, unmapped backends would get no traffic,
// and with prefer_local_backend one can crash northd.
func (p *planner) probeAll() {
	for i := range p.Frontends {
		p.probe(&frontend{Frontend: &p.Frontends[i]})
	}
}

func (p *planner) probe(f *frontend) {
	var backends []netip.AddrPort
	var row *Row
	subnet := ""
	for _, e := range f.Endpoints {
		if e.Probe == nil {
			continue
		}
		if row == nil {
			row, subnet = p.row(f, ShapeProbe), e.Probe.Subnet
		}
		backends = append(backends, e.Backend)
		row.setMapping(e.Backend.Addr(), e.Port+":"+bracketed(e.Probe.Source))
	}
	if row == nil {
		return
	}
	row.VIPs[f.vip()] = join(slices.Compact(backends))
	row.ExternalIDs[keyProbeSubnets] = strings.Join(p.ProbeSubnets, ",")
	row.Checks = append(row.Checks, Check{
		VIP: f.vip(),
		Options: map[string]string{
			"interval":      seconds(p.Check.Interval),
			"timeout":       seconds(p.Check.Timeout),
			"success_count": strconv.Itoa(p.Check.SuccessCount),
			"failure_count": strconv.Itoa(p.Check.FailureCount),
		},
		ExternalIDs: map[string]string{KeyOwner: p.Owner.String(), keyProbeSubnet: subnet},
	})
}

func (r *Row) isProbe() bool { return r.hasShape(ShapeProbe) }

func probeRows(rows []*Row) []*Row {
	var probes []*Row
	for _, row := range rows {
		if row.isProbe() {
			probes = append(probes, row)
		}
	}
	return probes
}

func sameRows(a, b []*Row) bool {
	return slices.EqualFunc(a, b, func(x, y *Row) bool {
		return x.Name == y.Name && x.Attached() == y.Attached() && len(ChangedColumns(x, y)) == 0
	})
}

// ProbeSubnets returns, sorted, the Subnets whose probe Vips some rows use.
func ProbeSubnets(rows []*Row) []string {
	var subnets []string
	for _, row := range rows {
		subnets = slices.AppendSeq(subnets, strings.SplitSeq(row.ExternalIDs[keyProbeSubnets], ","))
		for _, check := range row.Checks {
			subnets = append(subnets, check.ExternalIDs[keyProbeSubnet])
		}
	}
	slices.Sort(subnets)
	return slices.DeleteFunc(slices.Compact(subnets), func(name string) bool { return name == "" })
}
