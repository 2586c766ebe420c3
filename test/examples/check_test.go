package examples

import (
	"net/netip"
	"testing"

	"github.com/ovnlb/ovnlb/test/lab"
)

func TestJudge(t *testing.T) {
	client, node := netip.MustParseAddr("10.16.0.2"), netip.MustParseAddr("100.64.0.2")
	a := lab.Result{Outcome: lab.Answered, Server: "a", Source: client}
	b := lab.Result{Outcome: lab.Answered, Server: "b", Source: client}
	local := check{want: []string{"a"}, source: client}
	sticky := check{want: []string{"a", "b"}, source: client, sticky: true}
	for name, test := range map[string]struct {
		check  check
		sample lab.Sample
		holds  bool
	}{
		"all local":         {local, lab.Sample{a, a}, true},
		"one remote answer": {local, lab.Sample{a, b}, false},
		"one timeout":       {local, lab.Sample{a, {Outcome: lab.TimedOut}}, false},
		"source rewritten":  {local, lab.Sample{a, {Outcome: lab.Answered, Server: "a", Source: node}}, false},
		"sticks":            {sticky, lab.Sample{b, b}, true},
		"wanders":           {sticky, lab.Sample{a, b}, false},
		"always refused":    {sticky, lab.Sample{{Outcome: lab.Refused}}, false},
	} {
		if err := test.check.judge(test.sample); (err == nil) != test.holds {
			t.Errorf("%s: got %v, want holds=%t", name, err, test.holds)
		}
	}
}
