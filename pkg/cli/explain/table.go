package explain

import (
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/node/integration"
	"github.com/ovnlb/ovnlb/pkg/node/openflow"
)

// Table asks whether a node's integration bridge balances an address as the rows say.
type Table struct {
	Node    string
	Address lb.Address

	// Flows are those for the address's IP, and Groups those that they choose from for the address, as ovs-ofctl prints them.
	Flows, Groups string
	// Ours are the daemon's flows on that bridge. They are read only if NeedsDaemon.
	Ours openflow.Table
	Err  error

	want []netip.AddrPort
	// pinned is set for affinity with a timeout. addressed is set if the daemon must give the frames their MAC.
	pinned, addressed bool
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
	case t.addressed && !integration.Steers(t.Ours, t.Address.Addr()):
		r.fail(runDaemon, "the integration bridge of %s lacks the daemon's flows, so frames for %s do not get their backend's MAC", t.Node, t.Address)
	case t.pinned && !integration.KeepsFirstPackets(t.Ours):
		r.Also = append(r.Also, Fault{
			fmt.Sprintf("the integration bridge of %s lacks the daemon's flows, so OVN drops each new client's first packet to %s", t.Node, t.Address), runDaemon,
		})
	}
}

const runDaemon = "See that ovnlb-daemon runs on that node, and read its log."

// NeedsDaemon reports whether the connection depends on the daemon's flows on the integration bridge.
func (t *Table) NeedsDaemon() bool { return t.pinned || t.addressed }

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
		if slices.Equal(slices.Compact(backends), t.want) {
			return true
		}
	}
	return false
}
