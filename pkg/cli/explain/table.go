package explain

import (
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

// Table asks whether a node's integration bridge balances an address as the rows say.
type Table struct {
	Node    string
	Address lb.Address

	// Flows are those for the address's IP, and Groups all groups, as ovs-ofctl prints them.
	Flows, Groups string
	Err           error

	want []netip.AddrPort
}

var (
	groupAction = regexp.MustCompile(`[=,]group:(\d+)`)
	groupLine   = regexp.MustCompile(`group_id=(\d+),`)
	natTarget   = regexp.MustCompile(`nat\(dst=([^),]+)`)
)

func (t *Table) evaluate(r *Report) {
	switch {
	case t.Err != nil:
		r.skip(CheckFlows, "%v", t.Err)
	case !t.hasBackends():
		r.fail("If it lasts, see that ovn-northd runs in ovn-central and ovn-controller in that node's ovs-ovn, and read their logs.",
			"the flows on %s do not balance %s as the rows say, so OVN has not brought the rows to that node", t.Node, t.Address)
	}
}

// hasBackends reports whether one of the groups that the flows use has exactly the wanted backends.
func (t *Table) hasBackends() bool {
	used := map[string]bool{}
	for _, found := range groupAction.FindAllStringSubmatch(t.Flows, -1) {
		used[found[1]] = true
	}
	for line := range strings.Lines(t.Groups) {
		id := groupLine.FindStringSubmatch(line)
		if id == nil || !used[id[1]] {
			continue
		}
		var backends []netip.AddrPort
		for _, found := range natTarget.FindAllStringSubmatch(line, -1) {
			if backend, err := netip.ParseAddrPort(found[1]); err == nil {
				backends = append(backends, backend)
			}
		}
		slices.SortFunc(backends, netip.AddrPort.Compare)
		if slices.Equal(backends, t.want) {
			return true
		}
	}
	return false
}
