package ovn

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

// northd and ovn-controller redo a whole row when any of it changes, so a large owner's addresses are
// divided into parts, each with rows of its own. All rows of one address are in one part. An address
// stays in the part that stores it for as long as it can, because a move flushes its UDP flows.
const (
	// A part takes new addresses up to these sizes, and keeps those that it has up to twice as much.
	keysPerPart  = 200
	bytesPerPart = 768 << 10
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
	at := strings.IndexAny(name, scopeMarks)
	if at < 0 {
		return name, ""
	}
	return name[:at], name[at:]
}

// size is what some keys of rows amount to.
type size struct{ keys, bytes int }

func (s size) plus(other size) size { return size{s.keys + other.keys, s.bytes + other.bytes} }

// fits reports whether s is at most a multiple of the size up to which a part takes new addresses.
func (s size) fits(multiple int) bool {
	return s.keys <= multiple*keysPerPart && s.bytes <= multiple*bytesPerPart
}

// placement is the part in which some rows have an address, and the size of its keys there.
type placement struct {
	part int
	size size
}

func placements(rows []*Row) map[lb.Address]placement {
	placed := map[lb.Address]placement{}
	for _, row := range servingRows(rows) {
		part := row.part()
		for key, list := range row.VIPs {
			address := row.addressOf(key)
			earlier := placed[address]
			placed[address] = placement{max(part, earlier.part), earlier.size.plus(size{1, len(key) + len(list)})}
		}
	}
	return placed
}

// load is what one part holds.
type load struct {
	size      size
	variables []string
}

// admit adds an address to the load if the sum fits. An empty part admits anything.
func (l *load) admit(more size, variables []string, multiple int) bool {
	sum := l.size.plus(more)
	all := slices.Compact(slices.Sorted(slices.Values(slices.Concat(l.variables, variables))))
	if l.size.keys > 0 && (!sum.fits(multiple) || len(all) > maxVariablesPerPart) {
		return false
	}
	l.size, l.variables = sum, all
	return true
}

// divideRows returns the planner's rows in as many parts as they need.
func (p *planner) divideRows(rows, stored []*Row) []*Row {
	isDivided := slices.ContainsFunc(stored, func(row *Row) bool { return row.part() > 0 })
	if !isDivided && len(p.variablesOf) <= maxVariablesPerPart/2 && sizeOf(rows).fits(1) {
		// This is nearly every owner.
		return rows
	}
	parts := p.assignParts(placements(rows), placements(stored))
	divided := slices.DeleteFunc(slices.Clone(rows), (*Row).serves)
	for _, row := range servingRows(rows) {
		divided = slices.AppendSeq(divided, maps.Values(row.divide(parts)))
	}
	return divided
}

func sizeOf(rows []*Row) size {
	var sum size
	for _, row := range rows {
		for key, list := range row.VIPs {
			sum = sum.plus(size{1, len(key) + len(list)})
		}
	}
	return sum
}

func (p *planner) assignParts(wanted, stored map[lb.Address]placement) map[lb.Address]int {
	parts := make(map[lb.Address]int, len(wanted))
	loads := map[int]*load{}
	admit := func(address lb.Address, part, multiple int) bool {
		if loads[part] == nil {
			loads[part] = &load{}
		}
		parts[address] = part
		return loads[part].admit(wanted[address].size, p.variablesOf[address], multiple)
	}
	var unplaced []lb.Address
	for _, address := range slices.SortedFunc(maps.Keys(wanted), lb.Address.Compare) {
		was, isStored := stored[address]
		if !isStored || !admit(address, was.part, 2) {
			unplaced = append(unplaced, address)
		}
	}
	part := 0
	for _, address := range unplaced {
		for !admit(address, part, 1) {
			part++
		}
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
