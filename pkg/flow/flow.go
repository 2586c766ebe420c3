// Package flow turns Decisions into OpenFlow flows for a node's
// provider bridges. It is pure.
package flow

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Cookie marks our flows. Its last byte is the version of their format.
const Cookie uint64 = 0x6f766e6c62000001

// CookieMask selects our flows of every version.
const CookieMask uint64 = 0xffffffffffffff00

// Match identifies a flow within a bridge: its table, priority and match fields,
// as ovs-ofctl prints them but sorted.
type Match string

// Actions are a flow's actions, as ovs-ofctl prints them.
type Actions string

// Table is our flows on one bridge.
type Table map[Match]Actions

func newMatch(fields ...string) Match {
	fields = slices.Clone(fields)
	slices.Sort(fields)
	return Match(strings.Join(fields, ","))
}

// Diff returns the ovs-ofctl commands that turn have into want, sorted. Adding
// a flow replaces the one with the same Match.
func Diff(have, want Table) []string {
	var commands []string
	for match := range have {
		if _, wanted := want[match]; !wanted {
			commands = append(commands, fmt.Sprintf("delete_strict cookie=%#x/%#x,%s", Cookie&CookieMask, CookieMask, match))
		}
	}
	for match, actions := range want {
		if have[match] != actions {
			commands = append(commands, fmt.Sprintf("add cookie=%#x,%s actions=%s", Cookie, match, actions))
		}
	}
	slices.Sort(commands)
	return commands
}

// ParseDump reads the output of "ovs-ofctl dump-flows --no-names", and keeps our flows.
func ParseDump(dump string) (Table, error) {
	table := Table{}
	for line := range strings.Lines(dump) {
		line = strings.TrimSpace(line)
		if line == "" || strings.Contains(line, "_FLOW reply") {
			continue
		}
		head, actions, found := strings.Cut(" "+line, " actions=")
		if !found {
			return nil, fmt.Errorf("no actions in the flow %.200q", line)
		}
		var fields []string
		var cookie uint64
		altered := false
		for _, field := range strings.FieldsFunc(head, func(r rune) bool { return r == ',' || r == ' ' }) {
			switch key, value, _ := strings.Cut(field, "="); key {
			case "cookie":
				var err error
				if cookie, err = strconv.ParseUint(value, 0, 64); err != nil {
					return nil, fmt.Errorf("bad cookie in the flow %.200q", line)
				}
			case "duration", "n_packets", "n_bytes", "idle_age", "hard_age", "reset_counts":
			case "idle_timeout", "hard_timeout", "importance", "send_flow_rem", "check_overlap", "no_packet_counts", "no_byte_counts":
				altered = true
			default:
				if field != "table=0" {
					fields = append(fields, field)
				}
			}
		}
		if cookie&CookieMask != Cookie&CookieMask {
			continue
		}
		if altered || cookie != Cookie {
			actions = "" // Equals nothing that is wanted, so the flow is rewritten or deleted.
		}
		table[newMatch(fields...)] = oldStyle(actions)
	}
	return table, nil
}

// oldStyle spells a MAC rewrite as OpenFlow 1.0 does, whichever version it was dumped in.
func oldStyle(actions string) Actions {
	if rest, ok := strings.CutPrefix(actions, "set_field:"); ok {
		if mac, after, ok := strings.Cut(rest, "->eth_dst"); ok {
			return Actions("mod_dl_dst:" + mac + after)
		}
	}
	return Actions(actions)
}
