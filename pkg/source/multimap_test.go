package source

import (
	"cmp"
	"slices"
	"testing"
)

// A tenant's Services can all claim the same thousands of addresses, so that each edit adds to thousands of equally long lists.
func TestListsOfOneLengthDoNotAllMoveInOneEdit(t *testing.T) {
	const keys, edits, short = 500, 150, 16
	for name, add := range map[string]func(m *multimap[int, int], key, value int){
		"unsorted": func(m *multimap[int, int], key, value int) { m.set(key, value, true) },
		"sorted":   func(m *multimap[int, int], key, value int) { m.setSorted(key, value, true, cmp.Compare) },
	} {
		t.Run(name, func(t *testing.T) {
			var m multimap[int, int]
			var want []int
			moves := 0
			for value := range edits {
				moved := 0
				for key := range keys {
					room := cap(m[key])
					add(&m, key, value)
					if cap(m[key]) != room {
						moved++
					}
				}
				if value >= short && moved > keys/2 {
					t.Errorf("edit %d moved %d of %d lists", value, moved, keys)
				}
				moves += moved
				want = append(want, value)
			}
			if moves > keys*edits/5 {
				t.Errorf("%d of %d additions moved a list", moves, keys*edits)
			}
			if !slices.Equal(m[0], want) {
				t.Errorf("a list holds %v", m[0])
			}
		})
	}
}
