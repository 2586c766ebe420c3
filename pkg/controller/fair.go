package controller

import "cmp"

// fairList is first in, first out for each tenant, and the tenants take turns.
// So a tenant with many changes delays another's by one task at most.
type fairList struct {
	tasks map[string][]*task
	// turns holds the tenants that have tasks, the next one first.
	turns []string
}

func (l *fairList) push(t *task) {
	if l.tasks == nil {
		l.tasks = map[string][]*task{}
	}
	tenant := cmp.Or(t.tenant, t.owner.Namespace)
	if len(l.tasks[tenant]) == 0 {
		l.turns = append(l.turns, tenant)
	}
	l.tasks[tenant] = append(l.tasks[tenant], t)
}

// pop returns the next task of the tenant whose turn it is, or nil if the list is empty.
func (l *fairList) pop() *task {
	if len(l.turns) == 0 {
		return nil
	}
	tenant := l.turns[0]
	l.turns = l.turns[1:]
	waiting := l.tasks[tenant]
	first := waiting[0]
	waiting[0] = nil
	if len(waiting) == 1 {
		delete(l.tasks, tenant)
	} else {
		l.tasks[tenant] = waiting[1:]
		l.turns = append(l.turns, tenant)
	}
	return first
}
