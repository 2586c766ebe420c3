package lab

import (
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
)

// BalancedTo returns, sorted, the backends to which the switch has sent connections to a VIP that it
// still remembers. It shows how a group is used that is too large for ovs-ofctl to print.
func (s *Switch) BalancedTo(vip netip.Addr) ([]netip.AddrPort, error) {
	table, err := s.AppCtl("dpctl/dump-conntrack")
	entry := regexp.MustCompile(`dst=` + regexp.QuoteMeta(vip.String()) + `,[^)]*\),reply=\(src=([^,]+),[^,]+,sport=(\d+)`)
	var backends []netip.AddrPort
	for _, match := range entry.FindAllStringSubmatch(table, -1) {
		host := match[1]
		if vip.Is6() {
			host = "[" + host + "]"
		}
		if backend, err := netip.ParseAddrPort(host + ":" + match[2]); err == nil && backend.Addr() != vip {
			backends = append(backends, backend)
		}
	}
	slices.SortFunc(backends, netip.AddrPort.Compare)
	return slices.Compact(backends), err
}

// Tracks reports whether the switch has a conntrack entry for a connection from an address to another.
func (s *Switch) Tracks(from, to netip.AddrPort) (bool, error) {
	table, err := s.AppCtl("dpctl/dump-conntrack")
	return strings.Contains(table, fmt.Sprintf("orig=(src=%s,dst=%s,sport=%d,dport=%d)", from.Addr(), to.Addr(), from.Port(), to.Port())), err
}
