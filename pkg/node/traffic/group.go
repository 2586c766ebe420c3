// Package traffic turns the counters of the integration bridge into new connections. It is pure.
//
// The packet that opens a connection hits the flow of its VIP, and then one bucket of the group that holds the backends.
// Equal lists of backends share a group, so a bucket does not tell the VIP. A change of backends replaces both the flow
// and the group, and what they had counted since the last reading goes with them.
package traffic

import (
	"iter"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// GroupStats is one reading of a group's counters.
type GroupStats struct {
	ID  uint32
	Age time.Duration
	// Packets has an item for each bucket.
	Packets []uint64
}

// Group is a group that has had packets.
type Group struct {
	GroupStats
	// Backends has an item for each bucket, which is zero if that translates no address. It is nil until Describe.
	Backends []netip.AddrPort
	// added holds what each bucket counted between the last two readings.
	added []uint64
	seen  bool
}

// Describe gives groups the backends that have been read for their numbers. ovn-controller gives a deleted group's number
// to the next, so each must then read the counters again, to show that the numbers still mean the same groups.
// pause is the time since the meter's reading ended.
func Describe(groups []*Group, backends map[uint32][]netip.AddrPort, pause time.Duration, each func(visit func(GroupStats)) error) error {
	byID := map[uint32]*Group{}
	for _, g := range groups {
		byID[g.ID] = g
	}
	return each(func(now GroupStats) {
		if g := byID[now.ID]; g != nil && g.continues(now, pause) && len(backends[g.ID]) == len(g.Packets) {
			g.Backends = backends[g.ID]
		}
	})
}

// Connections yields the new connections of each bucket that had any. A backend with a weight has several buckets.
func (g *Group) Connections() iter.Seq2[netip.AddrPort, uint64] {
	return func(yield func(netip.AddrPort, uint64) bool) {
		for i, backend := range g.Backends {
			if backend.IsValid() && g.added[i] > 0 && !yield(backend, g.added[i]) {
				return
			}
		}
	}
}

// Total returns the new connections of all buckets.
func (g *Group) Total() uint64 { return sum(g.added) }

func sum(counts []uint64) (total uint64) {
	for _, count := range counts {
		total += count
	}
	return total
}

// continues reports whether a reading is of this group, and not of a younger one with the same number.
func (g *Group) continues(now GroupStats, pause time.Duration) bool {
	// The margins allow for rounded ages, and for a clock that is not the switch's.
	if now.Age+time.Millisecond < g.Age+pause*9/10 || len(now.Packets) != len(g.Packets) {
		return false
	}
	for i, packets := range now.Packets {
		if packets < g.Packets[i] {
			return false
		}
	}
	return true
}

// GroupMeter follows the groups of one bridge. It keeps only those that have had packets. The zero value is ready to use.
type GroupMeter struct {
	groups map[uint32]*Group
}

// Read takes every group from each, which may reuse a GroupStats, and returns those with new connections. pause is the
// time from the end of the last reading to the start of this one. The first reading, and the first after an error, only
// sets the starting point.
func (m *GroupMeter) Read(pause time.Duration, each func(visit func(GroupStats)) error) ([]*Group, error) {
	isFirst := m.groups == nil
	if isFirst {
		m.groups = map[uint32]*Group{}
	}
	var grown []*Group
	err := each(func(now GroupStats) {
		if sum(now.Packets) == 0 {
			return
		}
		if g := m.update(now, pause); g.Total() > 0 && !isFirst {
			grown = append(grown, g)
		}
	})
	if err != nil {
		m.groups = nil
		return nil, err
	}
	for id, g := range m.groups {
		if !g.seen {
			delete(m.groups, id)
		}
		g.seen = false
	}
	return grown, nil
}

func (m *GroupMeter) update(now GroupStats, pause time.Duration) *Group {
	g := m.groups[now.ID]
	if g == nil || !g.continues(now, pause) {
		g = &Group{GroupStats: GroupStats{ID: now.ID, Packets: make([]uint64, len(now.Packets))}, added: make([]uint64, len(now.Packets))}
		m.groups[now.ID] = g
	}
	for i, packets := range now.Packets {
		g.added[i], g.Packets[i] = packets-g.Packets[i], packets
	}
	g.Age, g.seen = now.Age, true
	return g
}

// ParseGroupStats reads a line of "ovs-ofctl dump-group-stats".
func ParseGroupStats(line string) (GroupStats, bool) {
	var stats GroupStats
	for item := range strings.FieldsFuncSeq(line, isSeparator) {
		switch key, value, _ := strings.Cut(item, "="); {
		case key == "group_id":
			stats.ID = uint32(number(value))
		case key == "duration":
			stats.Age, _ = time.ParseDuration(value) // A failure gives zero, the age of a new group.
		case strings.HasSuffix(key, ":packet_count"):
			stats.Packets = append(stats.Packets, number(value))
		}
	}
	return stats, len(stats.Packets) > 0
}

var natAction = regexp.MustCompile(`nat\(dst=([^),]+)`)

// ParseBackends reads one group, as "ovs-ofctl dump-groups" prints it, for Describe.
func ParseBackends(dump string) []netip.AddrPort {
	var backends []netip.AddrPort
	for _, bucket := range strings.Split(dump, ",bucket=")[1:] {
		var backend netip.AddrPort
		if match := natAction.FindStringSubmatch(bucket); match != nil {
			backend, _ = netip.ParseAddrPort(match[1]) // An address with no port is none of our backends.
		}
		backends = append(backends, backend)
	}
	return backends
}

func isSeparator(r rune) bool { return r == ',' || r == ' ' || r == '\n' }

// number returns zero for text that is no number.
func number(text string) uint64 {
	value, _ := strconv.ParseUint(text, 0, 64)
	return value
}
