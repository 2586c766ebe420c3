package integration

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"

	"github.com/ovnlb/ovnlb/pkg/node/openflow"
)

// Pipeline is what ovn-controller's flows show of the bridge's tables.
type Pipeline struct {
	// learnTables and hairpinTables hold, by datapath, the tables of the stages lb_aff_learn and nat_hairpin.
	learnTables, hairpinTables map[uint64]uint64
	// datapaths holds the datapath that each of the bridge's ports leads into.
	datapaths map[uint64]uint64
	// PinTable holds the learned flows. It is zero until a learning flow has been seen.
	PinTable uint64
}

// NewPipeline returns a Pipeline that has seen no flow.
func NewPipeline() *Pipeline {
	return &Pipeline{learnTables: map[uint64]uint64{}, hairpinTables: map[uint64]uint64{}, datapaths: map[uint64]uint64{}}
}

const newConnection = "ct_state=+new+trk"

// AffinityMatches select the learning flows, and the pins if their table is not zero. One monitor must watch both,
// since Pins needs their changes in order.
func AffinityMatches(pinTable uint64) []string {
	matches := []string{newConnection + "," + unknownClient}
	if pinTable != 0 {
		matches = append(matches, fmt.Sprint("table=", pinTable))
	}
	return matches
}

// SwitchMatches select the other flows that Note reads, and the Sentinel.
func SwitchMatches() []string { return []string{newConnection + "," + hairpin, "table=0"} }

// Sentinel is a flow that no packet matches. A monitor cannot select by cookie, so it stands for all of ours.
const Sentinel openflow.Match = sentinelField + ",priority=1"

const sentinelField = "metadata=0x6f766e6c62000000"

// IsWipe reports whether a line of a monitor is the Sentinel's deletion.
func IsWipe(flow openflow.Flow) bool {
	return flow.Event == openflow.Deleted && slices.Contains(flow.Fields, sentinelField)
}

var (
	learnAction    = regexp.MustCompile(`^learn\(table=(\d+)`)
	datapathAction = regexp.MustCompile(`set_field:(0x[0-9a-f]+)->metadata\b`)
	registerName   = regexp.MustCompile(`(?i)(?:->|_)((?:xx)?reg\d+)`)
)

func captured(pattern *regexp.Regexp, actions openflow.Actions) uint64 {
	found := pattern.FindStringSubmatch(string(actions))
	if found == nil {
		return 0
	}
	number, _ := strconv.ParseUint(found[1], 0, 64) // The patterns match only numbers.
	return number
}

// Note learns from one of ovn-controller's flows, and reports whether that told it anything new. It forgets nothing
// when a flow goes: our flows do no harm where they are not needed, and are then in place when they are needed again.
func (p *Pipeline) Note(flow openflow.Flow) bool {
	table, datapath := flow.Number("table"), flow.Number("metadata")
	switch pinTable := captured(learnAction, flow.Actions); {
	case flow.IsOurs() || flow.Event == openflow.Deleted:
	case pinTable != 0 && slices.Contains(flow.Fields, unknownClient):
		isNew := p.PinTable != pinTable
		p.PinTable = pinTable
		return set(p.learnTables, datapath, table) || isNew
	case slices.Contains(flow.Fields, hairpin) && slices.Contains(flow.Fields, newConnection):
		return set(p.hairpinTables, datapath, table)
	case table == 0:
		return set(p.datapaths, flow.Number("in_port"), captured(datapathAction, flow.Actions))
	}
	return false
}

func set(m map[uint64]uint64, key, value uint64) (changed bool) {
	if key == 0 || value == 0 || m[key] == value {
		return false
	}
	m[key] = value
	return true
}
