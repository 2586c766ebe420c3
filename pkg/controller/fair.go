package controller

// fairList is first in, first out within a namespace, and the namespaces take turns.
// So a tenant with many changes delays another's by one turn at most.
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

// pop returns the next task of the namespace whose turn it is, or nil if the list is empty.
func (l *fairList) pop() *task {
	if len(l.turns) == 0 {
		return nil
	}
	namespace := l.turns[0]
	waiting := l.tasks[namespace]
	first := waiting[0]
	waiting[0] = nil
	l.tasks[namespace] = waiting[1:]
	if len(waiting) == 1 {
		delete(l.tasks, namespace)
		l.turns = l.turns[1:]
	}
	return first
}

// endTurn sends a namespace to the back, if it is its turn.
func (l *fairList) endTurn(namespace string) {
	if len(l.turns) > 0 && l.turns[0] == namespace {
		l.turns = append(l.turns[1:], namespace)
	}
}
