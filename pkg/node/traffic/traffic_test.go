package traffic

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"
)

func groupStats(lines ...string) func(func(GroupStats)) error {
	return func(visit func(GroupStats)) error {
		for _, line := range lines {
			if stats, ok := ParseGroupStats(line); ok {
				visit(stats)
			}
		}
		return nil
	}
}

func groupLine(seconds float64, first, second int) string {
	return fmt.Sprintf(" group_id=7,duration=%.3fs,ref_count=2,packet_count=%d,byte_count=0,bucket0:packet_count=%d,byte_count=0,bucket1:packet_count=%d,byte_count=0\n",
		seconds, first+second, first, second)
}

func TestAGroupIsCountedOnceAcrossItsReplacements(t *testing.T) {
	var meter GroupMeter
	for _, step := range []struct {
		name string
		each func(func(GroupStats)) error
		want uint64
	}{
		{"its past is not new", groupStats("OFPST_GROUP reply (OF1.5) (xid=0x6):", groupLine(60, 10, 20)), 0},
		{"it grows", groupStats(groupLine(61, 11, 22)), 3},
		{"it is idle", groupStats(groupLine(62, 11, 22)), 0},
		{"a busier one has its number", groupStats(groupLine(0.2, 30, 30)), 60},
		{"so has one that is older than that was", groupStats(groupLine(0.9, 40, 40)), 80},
		{"it has gone", groupStats(), 0},
		{"its number returns", groupStats(groupLine(0.5, 1, 1)), 2},
		{"a reading fails", func(func(GroupStats)) error { return errors.New("hung up") }, 0},
		{"the next starts again", groupStats(groupLine(9, 5, 5)), 0},
		{"and counting goes on", groupStats(groupLine(10, 5, 6)), 1},
	} {
		grown, _ := meter.Read(time.Second, step.each)
		var got uint64
		for _, g := range grown {
			got += g.Total()
		}
		if got != step.want {
			t.Errorf("%s: got %d connections, want %d", step.name, got, step.want)
		}
	}
}

func TestBackendsAreOnlyThoseOfTheGroupThatWasCounted(t *testing.T) {
	const bucket = ",bucket=bucket_id:0,weight:100,actions=ct(commit,table=20,zone=NXM_NX_REG13[0..15],nat(dst=[2001:db8::5]:80),exec(set_field:0x2/0x2->ct_mark))"
	// A weight repeats a backend.
	backends := map[uint32][]netip.AddrPort{7: ParseBackends(" group_id=7,type=select,selection_method=hash,fields=ipv6_src" + bucket + bucket)}
	for again, want := range map[string]uint64{groupLine(5.1, 1, 2): 3, groupLine(0.1, 1, 2): 0} {
		meter := GroupMeter{groups: map[uint32]*Group{}}
		grown, _ := meter.Read(time.Second, groupStats(groupLine(5, 1, 2)))
		if err := Describe(grown, backends, 50*time.Millisecond, groupStats(again)); err != nil {
			t.Fatal(err)
		}
		got := map[netip.AddrPort]uint64{}
		for backend, connections := range grown[0].Connections() {
			got[backend] += connections
		}
		if got[netip.MustParseAddrPort("[2001:db8::5]:80")] != want {
			t.Errorf("after %q: got %v, want %d", again, got, want)
		}
	}
}

func flowLine(cookie, packets, idle int, match string) string {
	return fmt.Sprintf(" cookie=%#x, duration=5.1s, table=21, n_packets=%d, n_bytes=0, idle_age=%d, priority=120,ct_state=+new+trk,metadata=0x3,%s"+
		" actions=set_field:0x50/0xffff->reg2,group:7\n", cookie, packets, idle, match)
}

func TestAFlowIsNeverCountedTwice(t *testing.T) {
	const match = "tcp,nw_dst=192.0.2.1,tp_dst=80"
	var meter FlowMeter
	for _, step := range []struct{ name, line, want string }{
		{"its past is not new", flowLine(1, 100, 0, match), ""},
		{"it grows", flowLine(1, 105, 0, match), "5"},
		{"it is overwritten, and keeps its count", flowLine(2, 107, 0, match), "2 replaced"},
		{"it is deleted and added", flowLine(3, 4, 0, match), "4 replaced"},
		{"it has only just stopped", flowLine(3, 4, 60, match), "0"},
		{"it may still be cached", flowLine(3, 4, 5, match), "0"},
		{"it is idle", flowLine(3, 4, 60, match), ""},
		{"it has gone", "", "replaced"},
		{"it is new, and its packets are not counted yet", flowLine(4, 0, 1, match), "0"},
		{"it had none", flowLine(4, 0, 60, match), ""},
	} {
		flows, _ := meter.Read(func(visit func(string)) error { visit(step.line); return nil })
		var got []string
		for _, flow := range slices.Backward(flows) {
			if flow.Replaced {
				got = append(got, "replaced")
			} else {
				got = append(got, fmt.Sprint(flow.Connections))
			}
		}
		if strings.Join(got, " ") != step.want {
			t.Errorf("%s: got %q, want %q", step.name, got, step.want)
		}
	}
}

func TestFlowsOfEachOVNAreRead(t *testing.T) {
	for match, want := range map[string]string{
		"sctp6,ipv6_dst=2001:db8::1,tp_dst=80":                               "[2001:db8::1]:80/SCTP",
		"ip,reg1=0x110035/0xffffff,nw_dst=192.0.2.1":                         "192.0.2.1:53/UDP",
		"ip,reg4=0xa100005,reg8=0x50/0xffff,reg9=0x40/0x40,nw_dst=192.0.2.1": "192.0.2.1:0/TCP",
	} {
		flow, _, ok := parseFlow(flowLine(1, 1, 0, match))
		if !ok || flow.VIP.String() != want || flow.Group != 7 || flow.Datapath != 3 {
			t.Errorf("%s: got %+v, want %s", match, flow, want)
		}
	}
}
