package plan

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

// northd and ovn-controller redo a whole row when any of it changes, so a large owner's addresses are
// divided into parts, each with rows of its own. All rows of one address are in one part. An address
// stays in the part that stores it for as long as it can, because a move flushes its UDP flows.
const (
	// partFill is the effort up to which a part takes new addresses.
	partFill = 100 * time.Millisecond
	// partLimit is the effort past which a part gives addresses up.
	partLimit = 2 * partFill
	// maxVariablesPerPart counts the owner's own. ovn-controller redoes a whole row for each of its
	// variables that changes, and keeps memory for each pass: 200 in one row can take it 5 GiB.
	maxVariablesPerPart = 4
)

// partMark and a number follow the Shape's suffix in the rows of the second and later parts.
const partMark = "#"

// part returns the number of the row's part, counting from zero.
func (r *Row) part() int {
	name, _ := cutScope(r.Name)
	_, digits, _ := strings.Cut(name, partMark)
	number, _ := strconv.ParseUint(digits, 10, 16) // A name without a number is that of the first part.
	return max(0, int(number)-1)
}

func nameInPart(name string, part int) string {
	if part == 0 {
		return name
	}
	name, scope := cutScope(name)
	return name + partMark + strconv.Itoa(part+1) + scope
}

func cutScope(name string) (before, scope string) {
	at := strings.IndexAny(name, onlySwitch+exceptSwitch)
	if at < 0 {
		return name, ""
	}
	return name[:at], name[at:]
}

// placement is where some rows have an address, and what its keys cost there.
type placement struct {
	part   int
	effort time.Duration
}

func placements(rows []*Row) map[lb.Address]placement {
	placed := map[lb.Address]placement{}
	for _, row := range servingRows(rows) {
		part := row.part()
		for key := range row.VIPs {
			address := row.addressOf(key)
			placed[address] = placement{max(part, placed[address].part), placed[address].effort + row.keyEffort(key)}
		}
	}
	return placed
}

// load is what one part holds.
type load struct {
	effort    time.Duration
	variables []string
	// closed means that the part has given up an address. It takes none, so that no two parts wait for each other's write.
	closed bool
}

// admit adds to the load, unless that would take it past limit. An empty part admits anything.
func (l *load) admit(effort time.Duration, variables []string, limit time.Duration) bool {
	all := slices.Compact(slices.Sorted(slices.Values(slices.Concat(l.variables, variables))))
	if l.effort > 0 && (l.effort+effort > limit || len(all) > maxVariablesPerPart) {
		return false
	}
	l.effort, l.variables = l.effort+effort, all
	return true
}

// divideRows returns the planner's rows in as many parts as they need.
func (p *planner) divideRows(rows, stored []*Row) []*Row {
	if isSmall(rows) && isSmall(stored) && p.countVariables() <= maxVariablesPerPart {
		return rows
	}
	parts := p.assignParts(placements(rows), placements(stored))
	divided := probeRows(rows)
	for _, row := range servingRows(rows) {
		divided = slices.AppendSeq(divided, maps.Values(row.divide(parts)))
	}
	return divided
}

func isSmall(rows []*Row) bool {
	var effort time.Duration
	for _, row := range rows {
		if len(row.Checks) == 0 {
			effort += row.effort()
		}
	}
	return effort <= partFill
}

func (p *planner) countVariables() int {
	distinct := map[string]bool{}
	for _, names := range p.variablesOf {
		for _, name := range names {
			distinct[name] = true
		}
	}
	return len(distinct)
}

func (p *planner) assignParts(wanted, stored map[lb.Address]placement) map[lb.Address]int {
	parts := make(map[lb.Address]int, len(wanted))
	loads := map[int]*load{}
	loadOf := func(part int) *load {
		if loads[part] == nil {
			loads[part] = &load{}
		}
		return loads[part]
	}
	// The write that brings an address's new keys also takes its old ones away.
	effortOf := func(address lb.Address) time.Duration { return max(wanted[address].effort, stored[address].effort) }

	var homeless []lb.Address
	for _, address := range slices.SortedFunc(maps.Keys(wanted), lb.Address.Compare) {
		home, isStored := stored[address]
		if isStored && loadOf(home.part).admit(effortOf(address), p.variablesOf[address], partLimit) {
			parts[address] = home.part
			continue
		}
		if isStored {
			loadOf(home.part).closed = true
		}
		homeless = append(homeless, address)
	}
	part := 0
	for _, address := range homeless {
		for loadOf(part).closed || !loadOf(part).admit(effortOf(address), p.variablesOf[address], partFill) {
			part++
		}
		parts[address] = part
	}
	return parts
}

// divide returns a row for each part that has some of this one's addresses.
func (r *Row) divide(parts map[lb.Address]int) map[int]*Row {
	unmarked := maps.Clone(r.ExternalIDs)
	maps.DeleteFunc(unmarked, func(key, _ string) bool { return strings.HasPrefix(key, keyMarker) })
	pieces := map[int]*Row{}
	for key, list := range r.VIPs {
		part := parts[r.addressOf(key)]
		if pieces[part] == nil {
			piece := *r
			piece.Name, piece.VIPs, piece.ExternalIDs = nameInPart(r.Name, part), map[string]string{}, maps.Clone(unmarked)
			pieces[part] = &piece
		}
		pieces[part].VIPs[key] = list
		if port, marked := r.ExternalIDs[keyMarker+key]; marked {
			pieces[part].ExternalIDs[keyMarker+key] = port
		}
	}
	return pieces
}
