package resilience_test

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/ovnlb/ovnlb/test/e2e/harness"
)

// watchCommits returns a function that tells how often a VIP was in the Load_Balancer
// table: at first, and after each commit that has changed a row of it since.
func watchCommits(vip netip.Addr) func() []int {
	GinkgoHelper()
	leader := strings.Split(l.NBSocket, ",")[Must(l.NBLeader())]
	monitor := Must(l.Spawn("commits", nil, l.Program("ovsdb-client"), "--format=json", "monitor", leader, "OVN_Northbound", "Load_Balancer", "vips,options"))
	DeferCleanup(monitor.Kill)
	states := func() (counts []int) {
		rows := map[any]string{}
		for decoder := json.NewDecoder(strings.NewReader(monitor.Log())); ; {
			// Each line is a UUID, an action and the columns. A "new" line has the UUID of the "old" one before it.
			var commit struct{ Data [][]any }
			if decoder.Decode(&commit) != nil {
				return counts
			}
			var id any
			for _, line := range commit.Data {
				if line[1] != "new" {
					id = line[0]
				}
				if rows[id] = fmt.Sprint(line[2:]); line[1] == "delete" {
					delete(rows, id)
				}
			}
			if strings.Contains(fmt.Sprint(commit.Data), vip.String()+":") {
				counts = append(counts, strings.Count(fmt.Sprint(rows), vip.String()+":"))
			}
		}
	}
	Eventually(states).Should(HaveLen(1))
	return states
}
