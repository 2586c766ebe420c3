package cluster

import (
	"slices"
)

// multimap keeps a few values for each key. The zero value is ready to use.
type multimap[K, V comparable] map[K][]V

// set adds a value, unless it is there, or removes it.
func (m *multimap[K, V]) set(key K, value V, present bool) {
	values := (*m)[key]
	at := slices.Index(values, value)
	switch {
	case present && at < 0:
		m.store(key, append(values, value))
	case !present && at >= 0:
		m.store(key, slices.Delete(values, at, at+1))
	}
}

// setSorted is set for a key whose values stay in order.
func (m *multimap[K, V]) setSorted(key K, value V, present bool, compare func(a, b V) int) {
	m.store(key, setSorted((*m)[key], value, present, compare))
}

func (m *multimap[K, V]) store(key K, values []V) {
	if len(values) == 0 {
		delete(*m, key)
		return
	}
	if *m == nil {
		*m = multimap[K, V]{}
	}
	(*m)[key] = values
}

func setSorted[V any](values []V, value V, present bool, compare func(a, b V) int) []V {
	at, found := slices.BinarySearchFunc(values, value, compare)
	switch {
	case present && !found:
		return slices.Insert(values, at, value)
	case !present && found:
		return slices.Delete(values, at, at+1)
	}
	return values
}
