package plan

import (
	"iter"
	"maps"
	"time"
)

// variableChanges is the variables that differ between two Plans, and those that a Step has written so far.
type variableChanges struct {
	want map[Variable]string
	// byChassis holds the names that are yet to be written.
	byChassis map[string]map[string]bool
	// weights holds the effort of writing to a chassis. That is of all the owner's variables
	// there, because northd copies a chassis' row whole when one of them changes.
	weights map[string]time.Duration
	written map[Variable]string
}

func compareVariables(stored, want *Plan) *variableChanges {
	c := &variableChanges{
		want: want.Variables, byChassis: map[string]map[string]bool{},
		weights: map[string]time.Duration{}, written: make(map[Variable]string, len(stored.Variables)),
	}
	maps.Copy(c.written, stored.Variables)
	for v, after := range want.Variables {
		c.weights[v.Chassis] += VariableEffort(v.Name, after)
		if before, had := stored.Variables[v]; !had || before != after {
			addName(c.byChassis, v)
		}
	}
	for v, before := range stored.Variables {
		if _, wanted := want.Variables[v]; !wanted {
			c.weights[v.Chassis] += VariableEffort(v.Name, before)
			addName(c.byChassis, v)
		}
	}
	return c
}

func addName(byChassis map[string]map[string]bool, v Variable) {
	if byChassis[v.Chassis] == nil {
		byChassis[v.Chassis] = map[string]bool{}
	}
	byChassis[v.Chassis][v.Name] = true
}

func (c *variableChanges) effort(chassis iter.Seq[string]) time.Duration {
	var effort time.Duration
	for name := range chassis {
		effort += c.weights[name]
	}
	return effort
}

func (c *variableChanges) write(chassis string, names map[string]bool) {
	for name := range names {
		v := Variable{chassis, name}
		if value, wanted := c.want[v]; wanted {
			c.written[v] = value
		} else {
			delete(c.written, v)
		}
		delete(c.byChassis[chassis], name)
	}
}

// early returns the changes that are safe under the stored rows. Setting a variable always is.
// Removing one that a row uses could leave the chassis with no key, unless the row's keys are final.
func (c *variableChanges) early(stored, want *Plan, keepsKeys func(part int) bool) map[string]map[string]bool {
	safe := map[string]bool{}
	inUse := map[string]bool{}
	for _, row := range stored.Rows {
		for name := range row.variables() {
			inUse[name] = true
		}
	}
	for _, row := range want.Rows {
		kept := keepsKeys(row.part())
		for name := range row.variables() {
			safe[name] = kept
		}
	}
	return c.filter(func(v Variable) bool {
		_, wanted := c.want[v]
		return wanted || !inUse[v.Name] || safe[v.Name]
	})
}

// usedBy returns the changes to the variables that some rows refer to.
func (c *variableChanges) usedBy(rows []*Row) map[string]map[string]bool {
	names := map[string]bool{}
	for _, row := range rows {
		for name := range row.variables() {
			names[name] = true
		}
	}
	used := map[string]map[string]bool{}
	for name := range names {
		for chassis, pending := range c.byChassis {
			if pending[name] {
				addName(used, Variable{chassis, name})
			}
		}
	}
	return used
}

func (c *variableChanges) filter(keep func(Variable) bool) map[string]map[string]bool {
	kept := map[string]map[string]bool{}
	for chassis, names := range c.byChassis {
		for name := range names {
			if v := (Variable{chassis, name}); keep(v) {
				addName(kept, v)
			}
		}
	}
	return kept
}
