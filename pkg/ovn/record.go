package ovn

import (
	"cmp"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

// record returns the external_ids that ServedBy reads back.
func (p *planner) record() map[string]string {
	ids := map[string]string{KeyOwner: p.Owner.String(), KeyFormat: CurrentFormat, KeyVPC: p.VPC}
	if p.UID != "" {
		ids[keyUID] = p.UID
	}
	if p.VPCAssumed {
		ids[keyAssumed] = "true"
	}
	return ids
}

// NewerFormat returns the row's format if a later release wrote it, and otherwise "".
func (r *Row) NewerFormat() string { return NewerFormat(r.ExternalIDs) }

// NewerFormat returns the format that external_ids name if it is a later release's, and otherwise "".
func NewerFormat(externalIDs map[string]string) string {
	format := externalIDs[KeyFormat]
	stored, err := strconv.Atoi(format)
	current, _ := strconv.Atoi(CurrentFormat)
	if err != nil || stored <= current {
		return ""
	}
	return format
}

// NewerFormatOf returns the format of rows that a later release wrote, and otherwise "".
func NewerFormatOf(rows []*Row) string {
	format := ""
	for _, row := range rows {
		format = max(format, row.NewerFormat())
	}
	return format
}

// ServedBy reads what an owner's rows say that it serves.
func ServedBy(rows []*Row) lb.Served {
	served := lb.Served{NewerFormat: NewerFormatOf(rows), Addresses: Addresses(rows)}
	confirmed := false
	// The external_ids of an earlier release's probe rows can be stale.
	for _, row := range servingRows(rows) {
		served.UID = max(served.UID, row.ExternalIDs[keyUID])
		served.VPC = max(served.VPC, row.ExternalIDs[KeyVPC])
		confirmed = confirmed || row.confirmsVPC()
	}
	served.Assumed = served.VPC != "" && !confirmed

	// Before format 3, source ranges kept an address off all switches but one, and were not recorded.
	if isForOneSwitch := func(row *Row) bool { return strings.Contains(row.Name, onlySwitch) }; slices.ContainsFunc(rows, isForOneSwitch) {
		open := lb.Served{Addresses: Addresses(slices.DeleteFunc(slices.Clone(rows), isForOneSwitch))}
		for _, address := range served.Addresses {
			if !open.Has(address) {
				served.Restrict(address.Addr(), nil)
			}
		}
	}
	for _, row := range rows {
		row.readSources(&served)
	}
	return served
}

func (r *Row) isFormat1() bool { return r.ExternalIDs[KeyFormat] <= "1" }

// readSources notes the source ranges that the row records.
func (r *Row) readSources(served *lb.Served) {
	for key, list := range r.ExternalIDs {
		text, isSources := strings.CutPrefix(key, keySources)
		ip, err := netip.ParseAddr(text)
		if !isSources || err != nil {
			continue
		}
		var ranges []netip.Prefix
		for text := range strings.SplitSeq(list, ",") {
			if prefix, err := lb.ParseRange(text); err == nil {
				ranges = append(ranges, prefix)
			}
		}
		served.Restrict(ip, ranges)
	}
}

func (r *Row) confirmsVPC() bool {
	if !r.isFormat1() {
		return r.ExternalIDs[keyAssumed] == ""
	}
	// Format 1 does not say, but it put an owner that had backends in their VPC.
	for _, backends := range r.VIPs {
		if backends != "" {
			return true
		}
	}
	return false
}

// recordUnhealthy stores the unhealthy backends in the first serving row of the first part.
func (p *planner) recordUnhealthy(rows []*Row) {
	if len(p.Unhealthy) == 0 {
		return
	}
	var entries []string
	for _, target := range p.Unhealthy {
		entries = append(entries, target.Address.String()+"="+target.Port)
	}
	slices.Sort(entries)
	if serving := servingRows(rows); len(serving) > 0 {
		first := slices.MinFunc(serving, func(a, b *Row) int { return cmp.Or(cmp.Compare(a.part(), b.part()), cmp.Compare(a.Name, b.Name)) })
		first.ExternalIDs[keyUnhealthy] = strings.Join(slices.Compact(entries), ",")
	}
}

// Unhealthy returns the backends that a health check or an unbound port had taken out when the rows were written.
func (p *Plan) Unhealthy() map[lb.Target]bool {
	var targets []lb.Target
	for _, row := range p.Rows {
		for entry := range strings.SplitSeq(row.ExternalIDs[keyUnhealthy], ",") {
			if target, ok := parseTarget(entry); ok {
				targets = append(targets, target)
			}
		}
		if row.isFormat1() && row.hasShape(ShapeProbe) {
			targets = append(targets, unserved(row, p.BackendIPs())...)
		}
	}
	if len(targets) == 0 {
		return nil
	}
	unhealthy := map[lb.Target]bool{}
	for _, target := range targets {
		unhealthy[target] = true
	}
	return unhealthy
}

// unserved returns the backends that a row probes and no row serves. Format 1 has no other record of failures.
func unserved(probes *Row, served map[netip.Addr]bool) []lb.Target {
	var targets []lb.Target
	for _, list := range probes.VIPs {
		for _, backend := range ParseBackends(list) {
			if !served[backend.Addr()] {
				targets = append(targets, lb.Target{Port: probes.MappedPort(backend.Addr()), Address: lb.Address{AddrPort: backend, Protocol: probes.Protocol}})
			}
		}
	}
	return targets
}

func parseTarget(entry string) (lb.Target, bool) {
	address, port, found := strings.Cut(entry, "=")
	if !found {
		return lb.Target{}, false
	}
	backendText, protocolText, _ := strings.Cut(address, "/")
	backend, backendErr := netip.ParseAddrPort(backendText)
	protocol, protocolErr := lb.ParseProtocol(protocolText)
	return lb.Target{Port: port, Address: lb.Address{AddrPort: backend, Protocol: protocol}}, backendErr == nil && protocolErr == nil
}
