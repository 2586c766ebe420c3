package ovn

import (
	"slices"
	"testing"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

func TestJudgeReadsWhatEachNorthdWrites(t *testing.T) {
	const v4, v6 = "ct.new && ip4.dst == 127.111.118.1 && ", "ct.new && ip6.dst == 100::6f76:1 && "
	const resident = ` && is_chassis_resident("node-n1")`
	const to4, to6 = "ct_lb_mark(backends=127.111.118.2:9);", "ct_lb_mark(backends=[100::6f76:2]:9);"
	stock := []LogicalFlow{{v4 + "tcp.dst == 1", to4}, {v6 + "tcp.dst == 1", to6}, {v4 + "tcp.dst == 2", to4}}
	local4, local6 := LogicalFlow{v4 + "tcp.dst == 1" + resident, to4}, LogicalFlow{v6 + "tcp.dst == 1" + resident, to6}
	unbracketed := LogicalFlow{local6.Match, "ct_lb_mark(backends=100::6f76:2:9);"}
	distributed := []LogicalFlow{
		{v4 + "reg1[16..23] == 6 && reg1[0..15] == 1", to4},
		{v4 + "reg1[16..23] == 6 && reg1[0..15] == 3", `ct_lb_mark_local(backends="node-n1":127.111.118.2:9,"node-n2":127.111.118.3:9);`},
		{v6 + "reg1[16..23] == 6 && reg1[0..15] == 3", `ct_lb_mark_local(backends="node-n1":[100::6f76:2]:9);`},
	}
	for name, c := range map[string]struct {
		before Features
		flows  []LogicalFlow
		want   Features
	}{
		"stock": {flows: stock, want: Features{PreferLocal: ByFamily{Ignored, Ignored}, Marker: Ignored}},
		"patched": {
			flows: append([]LogicalFlow{local4, local6, {v4 + "tcp.dst == 2", "next;"}}, stock...),
			want:  Features{PreferLocal: ByFamily{Supported, Supported}, Marker: Supported},
		},
		"patched without brackets": {
			flows: append([]LogicalFlow{local4, unbracketed, local6}, stock...),
			want:  Features{PreferLocal: ByFamily{Supported, Broken}, Marker: Ignored},
		},
		"26.03": {
			before: Features{NewChassis: true, PreferLocal: ByFamily{IPv4: Supported}}, flows: distributed,
			want: Features{NewChassis: true, PreferLocal: ByFamily{IPv4: Ignored}, Distributed: ByFamily{Supported, Supported}},
		},
		"26.03 with an old chassis": {flows: distributed, want: Features{PreferLocal: ByFamily{IPv4: Ignored}}},
		"an emptied database":       {before: Features{Marker: Supported}, want: Features{Marker: Supported}},
	} {
		for range 2 {
			if got := c.before.Judge(c.flows); got != c.want {
				t.Errorf("%s: got %+v, want %+v", name, got, c.want)
			}
			slices.Reverse(c.flows)
		}
	}
}

func TestAutoTakesAnOptionOnlyOnProof(t *testing.T) {
	for _, support := range []Support{Unproven, Supported, Ignored, Broken} {
		for _, watched := range []bool{false, true} {
			both := ByFamily{support, support}
			for _, choice := range Choices(lb.ModeAuto, Features{Watched: watched, NewChassis: true, PreferLocal: both, Distributed: both}) {
				proven := watched && support == Supported && choice.Behaviour != Hints
				if (choice.Rendering != RenderKeyed) != proven || choice.Because() == "" {
					t.Errorf("with support %d and watched %t: %+v", support, watched, choice)
				}
			}
		}
	}
}
