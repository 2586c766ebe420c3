// Package underlay computes the OpenFlow flows that steer ingress IPs from a
// node's provider bridges into OVN. It is pure.
package underlay

import (
	"cmp"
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
		if !strings.Contains(" "+line, " actions=") {
			return nil, fmt.Errorf("no actions in the flow %.200q", line)
		}
		flow, err := parseFlow(line)
		if err != nil {
			return nil, err
		}
		if flow.isOurs() {
			table[newMatch(flow.fields...)] = flow.effect()
		}
	}
	return table, nil
}

// printed is a flow as ovs-ofctl prints it.
type printed struct {
	cookie  uint64
	fields  []string
	actions string
	// altered means that it has a timeout or a flag, which ours never do.
	altered bool
}

func parseFlow(line string) (printed, error) {
	head, actions, _ := strings.Cut(" "+line, " actions=")
	flow := printed{actions: cmp.Or(actions, actionDrop)}
	for _, field := range strings.FieldsFunc(head, func(r rune) bool { return r == ',' || r == ' ' }) {
		switch key, value, _ := strings.Cut(field, "="); key {
		case "cookie":
			cookie, err := strconv.ParseUint(value, 0, 64)
			if err != nil {
				return printed{}, fmt.Errorf("bad cookie in the flow %.200q", line)
			}
			flow.cookie = cookie
		case "duration", "n_packets", "n_bytes", "idle_age", "hard_age", "reset_counts", "reason":
		case "idle_timeout", "hard_timeout", "importance", "send_flow_rem", "check_overlap", "no_packet_counts", "no_byte_counts":
			flow.altered = true
		default:
			if field != "table=0" {
				flow.fields = append(flow.fields, field)
			}
		}
	}
	return flow, nil
}

func (p printed) isOurs() bool { return p.cookie&CookieMask == Cookie&CookieMask }

// effect returns the flow's actions, or "" if it has another cookie, a timeout or a
// flag. No wanted flow has empty actions, so Diff rewrites or deletes such a flow.
func (p printed) effect() Actions {
	if p.altered || p.cookie != Cookie {
		return ""
	}
	return Actions(oldStyle.Replace(p.actions))
}

// oldStyle spells our actions as OpenFlow 1.0 does, whichever version they were printed in. We
// set only the destination MAC, so a flow that sets another field still differs from all of ours.
var oldStyle = strings.NewReplacer("set_field:", actionSetMAC, "->eth_dst", "", "pop_vlan", actionUntag)
