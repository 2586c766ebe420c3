package nodecheck

import (
	"encoding/json"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/cluster/apis"
	"github.com/ovnlb/ovnlb/pkg/lb"
)

func TestAFullNodeKeepsTheChecksOfSmallRulesAndFitsEtcd(t *testing.T) {
	for _, name := range []string{"web.default", strings.Repeat("n", 253)} {
		nth := func(i int) lb.Check {
			backend := netip.AddrPortFrom(netip.MustParseAddr("2001:db8:1111:2222:3333:4444:5555:6666"), uint16(i+1))
			return lb.Check{Port: name, Backend: backend, Source: backend.Addr(), Probe: lb.Probe{Kind: lb.ProbeTCP}}
		}
		var large []lb.Check
		for i := range lb.MaxProbes {
			large = append(large, nth(i))
		}
		small := nth(lb.MaxProbes)
		got := assign(map[lb.Owner][]lb.Check{{Kind: lb.Rule, Name: "a"}: large, {Kind: lb.Rule, Name: "z"}: {small}})
		verdicts := map[lb.Check]lb.Health{}
		for _, check := range got.checks {
			verdicts[check] = lb.Health{Result: lb.Unchecked, Since: time.Unix(1e9, 0).UTC(), Reason: strings.Repeat("r", 80)}
		}
		stored, err := json.Marshal(apis.NodeCheck{Spec: cluster.NodeCheckSpec(got.checks, got.full), Status: cluster.NodeCheckStatus(verdicts)})
		if err != nil || !got.full || !slices.Contains(got.checks, small) || len(got.checks) > lb.MaxNodeChecks || len(stored) > 1_400_000 {
			t.Errorf("%d checks take %d bytes; full is %t; %v", len(got.checks), len(stored), got.full, err)
		}
	}
}
