package decide

import (
	"maps"
	"slices"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/plan"
)

// Memory is a Database for those who have no northbound database: the daemon, plans
// made from files, and tests. The zero value is empty. It is not safe for concurrent use.
type Memory struct {
	plans  map[lb.Owner]plan.Plan
	ledger plan.Ledger
}

// Apply stores a Plan as a write to the database would, and says whom else that may affect.
func (m *Memory) Apply(owner lb.Owner, want *plan.Plan) plan.Shift {
	next := plan.Plan{Rows: want.Rows, Variables: want.Variables}
	if want.Keep {
		next = m.plans[owner]
		next.Rows = slices.Clone(next.Rows)
		for _, edited := range want.Rows {
			at := slices.IndexFunc(next.Rows, func(row *plan.Row) bool { return row.Name == edited.Name })
			next.Rows[at] = edited
		}
	}
	if m.plans == nil {
		m.plans = map[lb.Owner]plan.Plan{}
	}
	m.plans[owner] = next
	if len(next.Rows)+len(next.Variables) == 0 {
		delete(m.plans, owner)
	}
	return m.ledger.Update(owner, next.Rows)
}

// Owners returns, in no order, each owner that has rows or variables.
func (m *Memory) Owners() []lb.Owner { return slices.Collect(maps.Keys(m.plans)) }

// Stored implements Database.
func (m *Memory) Stored(owner lb.Owner) plan.Plan { return m.plans[owner] }

// Record implements Database.
func (m *Memory) Record(owner lb.Owner) lb.Record { return m.ledger.Record(owner) }

// Holders implements Database.
func (m *Memory) Holders(address lb.Address) []lb.Owner { return m.ledger.Holders(address) }
