package openflow_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ovnlb/ovnlb/pkg/node/openflow"
)

func FuzzParseDump(f *testing.F) {
	for _, seed := range []string{
		"",
		"OFPST_FLOW reply (OF1.4) (xid=0x2):\n priority=0 actions=NORMAL\n",
		" cookie=0x6f766e6c62000001, priority=10003,tcp,in_port=1,nw_dst=198.51.100.16,tp_dst=80 actions=set_field:00:00:00:01:00:01->eth_dst,output:2\n",
		" cookie=0x6f766e6c62000001, duration=1.5s, table=0, n_packets=0, hard_timeout=5, priority=10002,udp6,ipv6_dst=2001:db8::1 actions=drop\n",
		" cookie=0x6f766e6c62000002, table=3, ip actions=drop\n cookie=0x1000, priority=10000,ip actions=drop",
		" cookie=x actions=",
		" cookie=0x6f766e6c62000001",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, dump string) {
		table, err := openflow.ParseDump(dump)
		if err != nil {
			return
		}
		if commands := openflow.Diff(table, table); len(commands) > 0 {
			t.Errorf("a table differs from itself: %q", commands)
		}
		// Whatever was parsed, deleting it must take one command for each flow, and must match only our cookie.
		commands := openflow.Diff(table, nil)
		if len(commands) != len(table) || len(table) > strings.Count(dump, "cookie=") {
			t.Errorf("%d commands for %d flows", len(commands), len(table))
		}
		for _, command := range commands {
			match, ours := strings.CutPrefix(command, fmt.Sprintf("delete_strict cookie=%#x/%#x", openflow.Cookie&openflow.CookieMask, openflow.CookieMask))
			if !ours || strings.Contains(match, ",cookie=") || strings.ContainsAny(match, " \n") {
				t.Errorf("%q could delete the flows of others", command)
			}
		}
	})
}
