package conntrack_test

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/ovnlb/ovnlb/pkg/node/conntrack"
)

// Zone 3 is a port of the switch 0x2, and zone 4 one of 0x7, in another VPC.
var ingress = []string{
	` cookie=0x1, table=0, priority=100,in_port=5 actions=set_field:0x3/0xffff->reg13,set_field:0x1->reg11,set_field:0x2->metadata,resubmit(,8)`,
	` cookie=0x2, table=0, priority=150,in_port=6,dl_vlan=100 actions=pop_vlan,set_field:0x4->reg13,set_field:0x7->metadata,resubmit(,8)`,
}

// Zone 5 is that of the router 0x3. Zone 6 is that of a switch to which it passes packets.
var outputs = []string{
	` cookie=0x3, table=43, priority=100,reg15=0x1,metadata=0x3 actions=set_field:0x5->reg11,set_field:0x8->reg12,resubmit(,44)`,
	` cookie=0x3, table=65, priority=100,reg15=0x1,metadata=0x3 actions=clone(ct_clear,set_field:0->reg11,set_field:0x6->reg11,set_field:0x2->metadata,resubmit(,8))`,
}

func onRouter(flow string) string {
	return strings.Replace(flow, "+new+trk,metadata=0x2", "+new-rel+trk,metadata=0x3", 1)
}

func entry(zone int, backend string) string {
	return fmt.Sprintf("udp,orig=(src=10.16.0.9,dst=192.0.2.1,sport=999,dport=53),reply=(src=%s,dst=10.16.0.9,sport=53,dport=999),zone=%d,mark=2", backend, zone)
}

func flowTo(table, priority int, more, actions string) string {
	const head = " cookie=0x9, duration=1.1s, table=%d, n_packets=0, n_bytes=0, idle_age=1, priority=%d,ct_state=+new+trk,metadata=0x2,nw_dst=192.0.2.1,%s actions=%s"
	return fmt.Sprintf(head, table, priority, more, actions)
}

var groups = map[uint32][]netip.AddrPort{
	1: {netip.MustParseAddrPort("10.16.0.1:53"), netip.MustParseAddrPort("10.16.0.2:53")},
	2: {netip.MustParseAddrPort("10.16.0.2:53")},
}

func TestStale(t *testing.T) {
	const port = "udp,tp_dst=53"
	both := flowTo(21, 120, port, "group:1")
	for name, c := range map[string]struct {
		entry string
		flows []string
		stale bool
	}{
		"a current backend":                  {entry(3, "10.16.0.1"), []string{both}, false},
		"a backend that has gone":            {entry(3, "10.16.0.3"), []string{both}, true},
		"an untranslated flow":               {entry(3, "192.0.2.1"), []string{both}, true},
		"the port in a register, from 26.03": {entry(3, "10.16.0.3"), []string{flowTo(21, 120, "ip,reg1=0x110035/0xffffff", "group:1")}, true},
		"TCP's port in that register":        {entry(3, "10.16.0.3"), []string{flowTo(21, 120, "ip,reg1=0x60035/0xffffff", "group:1")}, false},
		"another VPC":                        {entry(4, "10.16.0.3"), []string{both}, false},
		"a zone that is no port's":           {entry(9, "10.16.0.3"), []string{both}, false},
		"another port of the VIP":            {entry(3, "10.16.0.3"), []string{flowTo(21, 120, "udp,tp_dst=54", "group:1")}, false},
		"a local list that outranks":         {entry(3, "10.16.0.1"), []string{both, flowTo(21, 140, port, "group:2")}, true},
		"an affinity flow":                   {entry(3, "10.16.0.1"), []string{both, flowTo(21, 150, port+",reg4=0xa100002", "group:2")}, false},
		"an ACL with the same match":         {entry(3, "10.16.0.1"), []string{both, flowTo(16, 2000, port, "drop")}, false},
		"a marker for another node":          {entry(3, "192.0.2.1"), []string{both, flowTo(21, 139, port, "resubmit(,22)")}, false},
		"a VIP that now drops":               {entry(3, "10.16.0.1"), []string{flowTo(21, 120, port, "drop")}, true},
		"a VIP that now refuses":             {entry(3, "10.16.0.1"), []string{flowTo(21, 120, port, "set_field:0/0xffffffff->xxreg0,controller(userdata=00.00.00.16)")}, true},
		"a VIP that is now passed on":        {entry(3, "10.16.0.1"), []string{both, flowTo(21, 139, port, "resubmit(,22)")}, true},
		"a translation with no group":        {entry(3, "10.16.0.1"), []string{flowTo(21, 120, port, "ct(commit,table=22,nat(dst=10.16.0.1:53))")}, false},
		"a choice in another table":          {entry(3, "10.16.0.1"), []string{flowTo(21, 120, port, "set_field:0x1->reg4,resubmit(,90)")}, false},
		"an ACL beside an unknown action":    {entry(3, "10.16.0.1"), []string{flowTo(16, 2000, port, "drop"), flowTo(21, 120, port, "resubmit(,90)")}, false},
		"a router's current backend":         {entry(5, "10.16.0.1"), []string{onRouter(both)}, false},
		"a router's backend that has gone":   {entry(5, "10.16.0.3"), []string{onRouter(both)}, true},
		"a router that lacks the VIP":        {entry(5, "10.16.0.3"), []string{both}, false},
		"the zone of a router's neighbour":   {entry(6, "10.16.0.3"), []string{onRouter(both)}, false},
		"a group that cannot be read":        {entry(3, "10.16.0.3"), []string{flowTo(21, 120, port, "group:77")}, false},
		"a match of an unknown form":         {entry(3, "10.16.0.3"), []string{flowTo(21, 120, "ip,reg5=0x35", "group:1")}, false},
	} {
		var table conntrack.Table
		table.Add(c.entry)
		pipeline := conntrack.NewPipeline(&table)
		feed(ingress, pipeline.AddIngress)
		feed(c.flows, pipeline.AddFlow)
		feed(outputs, pipeline.AddOutput)
		for _, group := range pipeline.Groups() {
			pipeline.AddGroup(group, groups[group])
		}
		if stale := pipeline.Stale(); (len(stale) > 0) != c.stale {
			t.Errorf("%s: found %v stale", name, stale)
		}
	}
}

func feed(lines []string, to func(string)) {
	for _, line := range lines {
		to(line)
	}
}

func TestManyClientsAreFlushedAtOnce(t *testing.T) {
	const line = "udp,orig=(src=fd00::9,dst=2001:db8::1,sport=%d,dport=53),reply=(src=fd00::1,dst=fd00::9,sport=5353,dport=%[1]d),zone=3"
	route := conntrack.Route{Zone: 3, To: netip.MustParseAddrPort("[2001:db8::1]:53"), Backend: netip.MustParseAddrPort("[fd00::1]:5353")}
	const original = "ct_nw_proto=17,ct_ipv6_dst=2001:db8::1,ct_tp_dst=53"
	var table conntrack.Table
	for clients, want := range [][]string{
		{"zone=3", original + ",ct_ipv6_src=fd00::9,ct_tp_src=1000"},
		{"zone=3", original, "ct_ipv6_src=fd00::1,ct_tp_src=5353"},
	} {
		for i := range 1 + 100*clients {
			table.Add(fmt.Sprintf(line, 1000+i))
		}
		if got := table.FlushArguments(route); len(got) != 1 || !slices.Equal(got[0], want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
