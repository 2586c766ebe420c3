package controller

import "cmp"

// fairList is first in, first out for each tenant, and round robin across tenants. So a tenant with many changes delays
// another's by one task at most.
type fairList struct {
	tasks map[string][]*task
	// order holds the tenants that have tasks, the next one first.
	order []string
}

func (l *fairList) push(t *task) {
	if l.tasks == nil {
		l.tasks = map[string][]*task{}
	}
	tenant := cmp.Or(t.tenant, t.owner.Namespace)
	if len(l.tasks[tenant]) == 0 {
		l.order = append(l.order, tenant)
	}
	l.tasks[tenant] = append(l.tasks[tenant], t)
}

// pop returns the first task of the next tenant, or nil if the list is empty.
func (l *fairList) pop() *task {
	if len(l.order) == 0 {
		return nil
	}
	tenant := l.order[0]
	l.order = l.order[1:]
	waiting := l.tasks[tenant]
	first := waiting[0]
	waiting[0] = nil
	if len(waiting) == 1 {
		delete(l.tasks, tenant)
	} else {
		l.tasks[tenant] = waiting[1:]
		l.order = append(l.order, tenant)
	}
	return first
}
