package openflow

import (
	"slices"
	"testing"
)

func TestDiffAgainstADump(t *testing.T) {
	have, err := ParseDump(`OFPST_FLOW reply (OF1.4) (xid=0x2):
 cookie=0x6f766e6c62000001, duration=3.1s, table=0, n_packets=0, n_bytes=0, priority=10003,tcp,in_port=1,tp_dst=80 actions=set_field:00:00:00:01:00:01->eth_dst,output:2
 cookie=0x6f766e6c62000001, priority=10002,tcp,in_port=1,tp_dst=81 actions=drop
 cookie=0x6f766e6c62000001, hard_timeout=5, priority=10002,tcp,in_port=1,tp_dst=82 actions=drop
 cookie=0x1000, priority=10000,tcp,in_port=1,tp_dst=83 actions=drop
 priority=0 actions=NORMAL
`)
	if err != nil {
		t.Fatal(err)
	}
	got := Diff(have, Table{
		NewMatch("priority=10003", "tcp", "in_port=1", "tp_dst=80"): "mod_dl_dst:00:00:00:01:00:01,output:2",
		NewMatch("priority=10002", "tcp", "in_port=1", "tp_dst=82"): "drop",
	})
	want := []string{
		"add cookie=0x6f766e6c62000001,in_port=1,priority=10002,tcp,tp_dst=82 actions=drop",
		"delete_strict cookie=0x6f766e6c62000000/0xffffffffffffff00,in_port=1,priority=10002,tcp,tp_dst=81",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
