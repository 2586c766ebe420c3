package plan

import (
	"net/netip"
	"slices"
	"strconv"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

// probe has OVN check a Frontend's backends through a row that is attached to
// nothing; failing ones come back as lb.Failing and leave the serving rows.
// Checks on a serving row would not do: templates cannot have them, affinity
// ignores them, a node whose backends all fail would drop, unmapped backends
// would get no traffic, and with prefer_local_backend one can crash northd.
func (p *planner) probe(f *lb.Frontend) {
	var backends []netip.AddrPort
	var row *Row
	subnet := ""
	for _, e := range f.Endpoints {
		if e.Probe == nil {
			continue
		}
		if row == nil {
			row, subnet = p.row(f, probe), e.Probe.Subnet
		}
		backends = append(backends, e.Backend)
		row.setMapping(e.Backend.Addr(), e.Port, bracketed(e.Probe.Source))
	}
	if row == nil {
		return
	}
	vip, timing := f.Address.AddrPort.String(), p.options.Check
	row.VIPs[vip] = join(slices.Compact(backends))
	row.Checks = append(row.Checks, Check{
		VIP: vip,
		Options: map[string]string{
			"interval":      seconds(timing.Interval),
			"timeout":       seconds(timing.Timeout),
			"success_count": strconv.Itoa(timing.SuccessCount),
			"failure_count": strconv.Itoa(timing.FailureCount),
		},
		ExternalIDs: map[string]string{KeyOwner: p.Owner.String(), keyProbeSubnet: subnet},
	})
}
