package source

import (
	"math/rand/v2"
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
		m.store(key, append(withRoom(values), value))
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
		return slices.Insert(withRoom(values), at, value)
	case !present && found:
		return slices.Delete(values, at, at+1)
	}
	return values
}

// withRoom returns a list that has room for another value. A full list grows by a random share. If lists
// doubled, one edit would move all those that some rivals share, and allocate megabytes while the objects are locked.
func withRoom[V any](values []V) []V {
	if len(values) < cap(values) {
		return values
	}
	room := 1 + rand.IntN(len(values)+1)
	return append(make([]V, 0, len(values)+room), values...)
}
