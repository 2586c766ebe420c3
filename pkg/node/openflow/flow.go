// Package openflow reads and compares flows in the text form of ovs-ofctl. It is pure.
package openflow

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// Cookie marks our flows. Its last byte is the version of their format.
const Cookie uint64 = 0x6f766e6c62000001

// CookieMask selects our flows of every version.
const CookieMask uint64 = 0xffffffffffffff00

// OurCookies returns the ovs-ofctl match that selects them.
func OurCookies() string { return fmt.Sprintf("cookie=%#x/%#x", Cookie&CookieMask, CookieMask) }

// Match identifies a flow within a bridge: its table, priority and match fields,
// as ovs-ofctl prints them but sorted.
type Match string

// Actions are a flow's actions, as ovs-ofctl prints them.
type Actions string

// Table is our flows on one bridge.
type Table map[Match]Actions

// NewMatch puts fields in the order that makes matches comparable.
func NewMatch(fields ...string) Match {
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
			commands = append(commands, fmt.Sprintf("delete_strict %s,%s", OurCookies(), match))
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
		flow, err := Parse(line)
		if err != nil {
			return nil, err
		}
		if flow.IsOurs() {
			table[NewMatch(flow.Fields...)] = flow.Effect()
		}
	}
	return table, nil
}

// Flow is a flow as ovs-ofctl prints it, in a dump or in a monitor's output. A monitor leaves out the priority.
type Flow struct {
	// Event is ADDED, MODIFIED or DELETED in a monitor's output, and Reason says why a flow was deleted.
	Event, Reason string
	Cookie        uint64
	// Fields hold the table, the priority and the match.
	Fields []string
	// Settings are the timeouts and flags, which ours never have.
	Settings []string
	Actions  Actions
}

// Drop is the actions of a flow that has none.
const Drop Actions = "drop"

// Parse reads one line of ovs-ofctl's output.
func Parse(line string) (Flow, error) {
	head, actions, _ := strings.Cut(" "+line, " actions=")
	flow := Flow{Actions: cmp.Or(Actions(actions), Drop)}
	for field := range strings.FieldsFuncSeq(head, func(r rune) bool { return r == ',' || r == ' ' }) {
		switch key, value, _ := strings.Cut(field, "="); key {
		case "cookie":
			cookie, err := strconv.ParseUint(value, 0, 64)
			if err != nil {
				return Flow{}, fmt.Errorf("bad cookie in the flow %.200q", line)
			}
			flow.Cookie = cookie
		case "event":
			flow.Event = value
		case "reason":
			flow.Reason = value
		case "duration", "n_packets", "n_bytes", "idle_age", "hard_age", "reset_counts":
		case "idle_timeout", "hard_timeout", "importance", "send_flow_rem", "check_overlap", "no_packet_counts", "no_byte_counts":
			flow.Settings = append(flow.Settings, field)
		default:
			if field != "table=0" {
				flow.Fields = append(flow.Fields, field)
			}
		}
	}
	return flow, nil
}

// The values of Flow.Event.
const (
	Added    = "ADDED"
	Modified = "MODIFIED"
	Deleted  = "DELETED"
)

// Number returns the value of a field, or zero if the flow lacks it or it is no number.
func (f Flow) Number(key string) uint64 {
	for _, field := range f.Fields {
		if name, value, _ := strings.Cut(field, "="); name == key {
			number, _ := strconv.ParseUint(value, 0, 64)
			return number
		}
	}
	return 0
}

// IsOurs reports whether the flow has our cookie, of any version.
func (f Flow) IsOurs() bool { return f.Cookie&CookieMask == Cookie&CookieMask }

// Effect returns the flow's actions, or "" if it has another cookie, a timeout or a
// flag. No wanted flow has empty actions, so Diff rewrites or deletes such a flow.
func (f Flow) Effect() Actions {
	if len(f.Settings) > 0 || f.Cookie != Cookie {
		return ""
	}
	// Ours are spelled as in OpenFlow 1.0, whichever version they were printed in.
	actions := strings.Split(string(f.Actions), ",")
	for i, action := range actions {
		if field, setsMAC := strings.CutSuffix(action, "->eth_dst"); setsMAC {
			actions[i] = SetMAC + strings.TrimPrefix(field, "set_field:")
		} else if action == "pop_vlan" {
			actions[i] = Untag
		}
	}
	return Actions(strings.Join(actions, ","))
}

// These are actions. SetMAC is followed by the destination MAC.
const (
	SetMAC = "mod_dl_dst:"
	Untag  = "strip_vlan"
)

// ToIP returns the fields that match packets to an IP.
func ToIP(ip netip.Addr) []string {
	if ip.Is4() {
		return []string{"ip", Destination(ip)}
	}
	return []string{"ipv6", Destination(ip)}
}

// Destination is the field of ToIP that holds the IP.
func Destination(ip netip.Addr) string {
	if ip.Is4() {
		return "nw_dst=" + ip.String()
	}
	return "ipv6_dst=" + ip.String()
}

// Filter returns the ovs-ofctl match that selects the flows for an IP.
func Filter(ip netip.Addr) string { return strings.Join(ToIP(ip), ",") }
