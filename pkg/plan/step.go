package plan

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

// A change that would keep northd from everyone else's for long is written in steps. After each
// step, every address is served on every node either as it was or as it should be.
//
// Addresses that the owner no longer has go first, since they may be someone else's by now. Then come
// passes over the variables, some chassis at a time, and over the rows, some parts at a time.

// Step is a Plan on the way from what is stored to what is wanted.
type Step struct {
	Plan   Plan
	Effort time.Duration
	// Whole means that Plan is the wanted one.
	Whole bool
	// Next is where the following Step begins. It is zero when a pass is over.
	Next Cursor
}

// Cursor is a place in a pass. With it an owner that never stops changing still has all of its rows written in turn.
type Cursor struct {
	// begun tells the start of a pass that is under way from the zero Cursor.
	begun bool
	// chassis is the last one whose variables were written, and part the first that is still to come.
	chassis string
	part    int
}

// probePart stands for the probe rows, which come last.
const probePart = math.MaxInt32

// NextStep returns as much of the way from stored to want as fits in a budget of effort. That
// is never less than one part, or the variables of one chassis.
func NextStep(stored, want *Plan, from Cursor, budget time.Duration) Step {
	if want.Keep {
		return Step{Plan: *want, Whole: true}
	}
	s := &stepper{stored: stored, want: want, budget: budget, taken: map[int]bool{}}
	s.compareRows()
	s.variables = compareVariables(stored, want)
	if whole := s.wholeEffort(); whole <= budget {
		return Step{Plan: *want, Effort: whole, Whole: true}
	}
	s.wanted = placements(want.Rows)
	s.next = from
	s.next.begun = true
	if rows, withdrew := s.withdraw(); withdrew {
		return Step{Plan: Plan{Rows: rows, Variables: stored.Variables}, Effort: s.effort, Next: s.next}
	}
	if s.takeVariables() {
		s.takeParts()
	}
	if from.chassis == "" && from.part == 0 && s.effort == 0 && len(s.taken) == 0 {
		// Parts can wait for each other if someone else has copied keys between them.
		return Step{Plan: *want, Effort: s.wholeEffort(), Whole: true}
	}
	return Step{Plan: Plan{Rows: s.rows(), Variables: s.variables.written}, Effort: s.effort, Next: s.next}
}

// stepper gathers one Step.
type stepper struct {
	stored, want *Plan
	budget       time.Duration
	// parts holds only those that differ.
	parts     map[int]*partChange
	variables *variableChanges
	wanted    map[lb.Address]placement

	taken  map[int]bool
	effort time.Duration
	next   Cursor
}

// partChange is the rows of one part, by name.
type partChange struct {
	stored, want map[string]*Row
	effort       time.Duration
}

func (r *Row) stepPart() int {
	if r.isProbe() {
		return probePart
	}
	return r.part()
}

func (s *stepper) compareRows() {
	s.parts = map[int]*partChange{}
	partOf := func(row *Row) *partChange {
		number := row.stepPart()
		if s.parts[number] == nil {
			s.parts[number] = &partChange{stored: map[string]*Row{}, want: map[string]*Row{}}
		}
		return s.parts[number]
	}
	for _, row := range s.stored.Rows {
		partOf(row).stored[row.Name] = row
	}
	for _, row := range s.want.Rows {
		partOf(row).want[row.Name] = row
	}
	maps.DeleteFunc(s.parts, func(_ int, part *partChange) bool { return !part.compare() })
}

// compare works out the part's effort, and reports whether its rows differ.
func (c *partChange) compare() (differs bool) {
	for name, after := range c.want {
		before := c.stored[name]
		if before == nil || len(ChangedColumns(before, after)) > 0 {
			differs = true
			c.effort += RowEffort(before, after)
		}
	}
	for name, before := range c.stored {
		if c.want[name] == nil {
			differs = true
			c.effort += RowEffort(before, nil)
		}
	}
	return differs
}

func (s *stepper) wholeEffort() time.Duration {
	effort := s.variables.effort(maps.Keys(s.variables.byChassis))
	for _, part := range s.parts {
		effort += part.effort
	}
	return effort
}

// spend reports whether there is room in the Step, and takes it if so.
func (s *stepper) spend(effort time.Duration) bool {
	if s.effort > 0 && s.effort+effort > s.budget {
		return false
	}
	s.effort += effort
	return true
}

// withdraw returns the stored rows without some of the addresses that are not wanted, if there are any.
// If the owner is another object or in another VPC now, all of them go before any new row comes.
func (s *stepper) withdraw() ([]*Row, bool) {
	before, after := RecordOf(s.stored.Rows), RecordOf(s.want.Rows)
	continues := before.Of(after.UID) && before.VPC == after.VPC
	stored := placements(s.stored.Rows)
	leaving := map[lb.Address]bool{}
	// In the order of their parts, few rows are written twice.
	byPart := func(a, b lb.Address) int { return cmp.Or(cmp.Compare(stored[a].part, stored[b].part), a.Compare(b)) }
	for _, address := range slices.SortedFunc(maps.Keys(stored), byPart) {
		if _, wanted := s.wanted[address]; wanted && continues {
			continue
		}
		if !s.spend(stored[address].effort) {
			break
		}
		leaving[address] = true
	}
	if len(leaving) == 0 {
		return nil, false
	}
	return rowsWithout(s.stored.Rows, func(address lb.Address) bool { return leaving[address] }), true
}

// takeVariables writes what need not wait for a row. It returns false if the Step is full.
func (s *stepper) takeVariables() bool {
	early := s.variables.early(s.stored, s.want, s.keepsKeys)
	for _, chassis := range slices.Sorted(maps.Keys(early)) {
		if chassis <= s.next.chassis {
			continue
		}
		if !s.spend(s.variables.weights[chassis]) {
			return false
		}
		s.variables.write(chassis, early[chassis])
		s.next.chassis = chassis
	}
	return true
}

// keepsKeys reports whether the stored rows of a part have all the keys that they should, and no other.
func (s *stepper) keepsKeys(number int) bool {
	sameKeys := func(a, b *Row) bool { return maps.EqualFunc(a.VIPs, b.VIPs, func(_, _ string) bool { return true }) }
	part := s.parts[number]
	return part == nil || maps.EqualFunc(part.stored, part.want, sameKeys)
}

// takeParts writes whole parts, each with the variables that its rows still lack.
func (s *stepper) takeParts() {
	skipped := false
	for _, number := range slices.Sorted(maps.Keys(s.parts)) {
		if number < s.next.part {
			continue
		}
		if s.mustFollow(number) {
			skipped = true
			continue
		}
		part := s.parts[number]
		lacking := s.variables.usedBy(slices.Collect(maps.Values(part.want)))
		if !s.spend(part.effort + s.variables.effort(maps.Keys(lacking))) {
			return
		}
		for chassis, names := range lacking {
			s.variables.write(chassis, names)
		}
		s.taken[number] = true
		// The variables have their turn again before the next parts.
		s.next.chassis, s.next.part = "", number+1
	}
	s.next = Cursor{begun: skipped}
}

// mustFollow reports whether a part holds an address that belongs in another, which is yet to be written.
func (s *stepper) mustFollow(number int) bool {
	if number == probePart {
		return false
	}
	for _, row := range s.parts[number].stored {
		for key := range row.VIPs {
			goal := s.wanted[row.addressOf(key)].part
			if goal != number && s.parts[goal] != nil && !s.taken[goal] {
				return true
			}
		}
	}
	return false
}

// rows returns the wanted rows of the parts that were taken, and the stored rows without the addresses of those.
func (s *stepper) rows() []*Row {
	isTaken := func(row *Row) bool { return s.taken[row.stepPart()] }
	staying := slices.DeleteFunc(slices.Clone(s.stored.Rows), isTaken)
	rows := rowsWithout(staying, func(address lb.Address) bool { return s.taken[s.wanted[address].part] })
	for _, row := range s.want.Rows {
		if isTaken(row) {
			rows = append(rows, row)
		}
	}
	sortRows(rows)
	return rows
}

// rowsWithout takes some addresses out of the serving rows, and leaves out the rows that this empties.
func rowsWithout(rows []*Row, leaves func(lb.Address) bool) []*Row {
	var rest []*Row
	for _, row := range rows {
		edited := row.without(leaves)
		if edited == row || len(edited.VIPs) > 0 {
			rest = append(rest, edited)
		}
	}
	return rest
}
