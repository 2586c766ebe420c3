package controller

// fairList is first in, first out within a namespace, and the namespaces take turns.
// So a tenant with many changes delays another's by one owner at most.
type fairList struct {
	tasks map[string][]*task
	// turns holds the namespaces that have tasks, the next one first.
	turns []string
}

func (l *fairList) push(t *task) {
	if l.tasks == nil {
		l.tasks = map[string][]*task{}
	}
	namespace := t.owner.Namespace
	if len(l.tasks[namespace]) == 0 {
		l.turns = append(l.turns, namespace)
	}
	l.tasks[namespace] = append(l.tasks[namespace], t)
}

// pop returns nil if the list is empty.
func (l *fairList) pop() *task {
	if len(l.turns) == 0 {
		return nil
	}
	namespace := l.turns[0]
	l.turns = l.turns[1:]
	waiting := l.tasks[namespace]
	first := waiting[0]
	waiting[0] = nil
	if len(waiting) == 1 {
		delete(l.tasks, namespace)
		return first
	}
	l.tasks[namespace] = waiting[1:]
	l.turns = append(l.turns, namespace)
	return first
}
