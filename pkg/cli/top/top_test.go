package top

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/node/conntrack"
	"github.com/ovnlb/ovnlb/pkg/node/traffic"
)

var near, far = netip.MustParseAddrPort("10.16.0.1:80"), netip.MustParseAddrPort("10.16.0.2:80")

func address(text string) lb.Address { return lb.Address{AddrPort: netip.MustParseAddrPort(text)} }

func balancer(name, vpc string, farState lb.State, vips ...string) *lb.Balancer {
	b := &lb.Balancer{Owner: lb.Owner{Kind: lb.Rule, Name: name}, VPC: vpc, Affinity: time.Hour}
	for _, vip := range vips {
		endpoints := []lb.Endpoint{{Backend: near, Node: "here"}, {Backend: far, Node: "there", State: farState}}
		b.Frontends = append(b.Frontends, lb.Frontend{Address: address(vip), Endpoints: endpoints})
	}
	return b
}

// group returns group 1, in which near has a weight of two.
func group(t *testing.T, packets ...uint64) []*traffic.Group {
	t.Helper()
	var meter traffic.GroupMeter
	_, _ = meter.Read(0, func(func(traffic.GroupStats)) error { return nil })
	grown, err := meter.Read(0, func(visit func(traffic.GroupStats)) error {
		visit(traffic.GroupStats{ID: 1, Packets: packets})
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	grown[0].Backends = []netip.AddrPort{near, near, far}
	return grown
}

func flow(vip string, datapath, connections uint64) traffic.Flow {
	return traffic.Flow{VIP: address(vip), Datapath: datapath, Group: 1, Connections: connections}
}

func describe(c Count) string {
	text := fmt.Sprint(c.Address, " ", strings.ReplaceAll(strings.Join(c.Owners, ","), "SwitchLBRule/", ""), " ", c.PerSecond)
	if c.Local != nil {
		text += fmt.Sprint(" local=", *c.Local)
	}
	if c.Partial {
		text += " partial"
	}
	return text
}

func TestOnlyWhatIsTrueIsShown(t *testing.T) {
	const one, two = "203.0.113.1:80", "203.0.113.2:80"
	a, b := balancer("a", "red", lb.Ready, one, "203.0.113.1:443"), balancer("b", "red", lb.Ready, two)
	open := map[conntrack.Translation]int{{VIP: address(one), Backend: far}: 3}
	for name, c := range map[string]struct {
		balancers []*lb.Balancer
		reading   Reading
		want      []string
	}{
		"a group of one VIP gives its share": {
			[]*lb.Balancer{a, b}, Reading{Flows: []traffic.Flow{flow(one, 1, 8)}, Groups: group(t, 2, 4, 2)},
			[]string{one + "/TCP a 4 local=0.75", "10.16.0.1:80 a 3 local=1", "10.16.0.2:80 a 1 local=0"},
		},
		"a shared group does not, even if the other VIP is not shown": {
			[]*lb.Balancer{a, b}, Reading{Flows: []traffic.Flow{flow(one, 1, 6), flow(two, 1, 2)}, Groups: group(t, 2, 4, 2)},
			[]string{one + "/TCP a 3", "10.16.0.1:80 a,b 3 local=1", "10.16.0.2:80 a,b 1 local=0"},
		},
		"unless all its connections went the same way": {
			[]*lb.Balancer{a, b}, Reading{Flows: []traffic.Flow{flow(one, 1, 4), flow(two, 1, 2)}, Groups: group(t, 2, 4, 0)},
			[]string{one + "/TCP a 2 local=1", "10.16.0.1:80 a,b 3 local=1"},
		},
		"the datapath tells equal VIPs apart": {
			[]*lb.Balancer{a, balancer("twin", "blue", lb.Ready, one)}, Reading{Flows: []traffic.Flow{flow(one, 1, 8), flow(one, 2, 4), flow(one, 9, 2)}},
			[]string{one + "/TCP a 4", one + "/TCP a,twin 1"},
		},
		"pinned clients do not tell their port": {
			[]*lb.Balancer{a}, Reading{Flows: []traffic.Flow{flow("203.0.113.1:0", 1, 2)}},
			[]string{"203.0.113.1 a 1"},
		},
		"a change of backends may have lost some": {
			[]*lb.Balancer{a}, Reading{Flows: []traffic.Flow{{VIP: address(one), Replaced: true}, flow(one, 1, 2)}},
			[]string{one + "/TCP a 1 partial"},
		},
		"the number of its old group may be another's": {
			[]*lb.Balancer{a}, Reading{Flows: []traffic.Flow{{VIP: address(one), Group: 1, Replaced: true}}, Groups: group(t, 1, 0, 0)}, nil,
		},
		"a draining backend has its open connections": {
			[]*lb.Balancer{balancer("a", "red", lb.Draining, one)}, Reading{Open: open}, []string{"10.16.0.2:80 a 0 open=3"},
		},
		"unless they may be another VPC's": {
			[]*lb.Balancer{balancer("a", "red", lb.Draining, one), balancer("twin", "blue", lb.Ready, one)}, Reading{Open: open}, []string{"10.16.0.2:80 a 0"},
		},
		"or were not read": {[]*lb.Balancer{balancer("a", "red", lb.Draining, one)}, Reading{}, []string{"10.16.0.2:80 a 0"}},
	} {
		view := View{Balancers: map[lb.Owner]*lb.Balancer{}, Shows: func(o lb.Owner) bool { return o.Name == "a" }, VPCs: map[uint64]string{1: "red", 2: "blue"}}
		for _, b := range c.balancers {
			view.Balancers[b.Owner] = b
		}
		view.Index()
		c.reading.Node, c.reading.Elapsed = "here", 2*time.Second
		report := view.Summarise([]Reading{c.reading})
		var got []string
		for _, vip := range report.VIPs {
			got = append(got, describe(vip.Count))
		}
		for _, backend := range report.Backends {
			got = append(got, describe(backend.Count))
			if backend.Open != nil {
				got[len(got)-1] += fmt.Sprint(" open=", *backend.Open)
			}
		}
		if diff := cmp.Diff(c.want, got); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}
