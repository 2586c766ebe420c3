package ovsdb

import (
	"fmt"
	"maps"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/uuid"
)

// UUID identifies a row.
type UUID = uuid.UUID

// Table is one table's part of a dump or of a notification.
type Table[R any] map[UUID]Update[R]

// Update is what happened to one row. Columns that are left out have their
// default value in a new row, and are unchanged in a modified one.
type Update[R any] struct {
	Initial *R `json:"initial"`
	Insert  *R `json:"insert"`
	Modify  *R `json:"modify"`
}

// Row returns the columns that were sent, or nil if the row was deleted. A new
// row is its difference from an empty one, so both can be applied alike.
func (u Update[R]) Row() *R {
	switch {
	case u.Initial != nil:
		return u.Initial
	case u.Insert != nil:
		return u.Insert
	}
	return u.Modify
}

// Map is a column of strings by string.
type Map map[string]string

// UnmarshalJSONFrom reads ["map", [[key, value], ...]].
func (m *Map) UnmarshalJSONFrom(d *jsontext.Decoder) error {
	if err := expect(d, '[', '"', '['); err != nil {
		return err
	}
	*m = Map{}
	var pair [2]string
	for d.PeekKind() == '[' {
		if err := json.UnmarshalDecode(d, &pair); err != nil {
			return err
		}
		(*m)[pair[0]] = pair[1]
	}
	return expect(d, ']', ']')
}

// Patched returns old with this difference applied. It may return either map,
// and changes neither: a pair that is there already is removed, any other is set.
func (m Map) Patched(old map[string]string) map[string]string {
	if len(m) == 0 {
		return old
	}
	if len(old) == 0 {
		return m
	}
	patched := maps.Clone(old)
	for key, value := range m {
		if had, ok := old[key]; ok && had == value {
			delete(patched, key)
		} else {
			patched[key] = value
		}
	}
	return patched
}

// Set is a column of any number of values. In a modified row, a column that can have several
// values lists those added or removed, while one that can have at most one gives its new value.
type Set[T comparable] []T

// UnmarshalJSONFrom reads ["set", [atom, ...]] or one atom, which may be ["uuid", text].
func (s *Set[T]) UnmarshalJSONFrom(d *jsontext.Decoder) error {
	*s = Set[T]{}
	if d.PeekKind() != '[' {
		return s.readValue(d)
	}
	if err := expect(d, '['); err != nil {
		return err
	}
	tag, err := d.ReadToken()
	if err != nil {
		return err
	}
	if tag.String() != "set" {
		return s.readTagged(d)
	}
	if err := expect(d, '['); err != nil {
		return err
	}
	for err == nil && d.PeekKind() != ']' {
		if d.PeekKind() != '[' {
			err = s.readValue(d)
		} else if err = expect(d, '[', '"'); err == nil {
			err = s.readTagged(d)
		}
	}
	if err != nil {
		return err
	}
	return expect(d, ']', ']')
}

func (s *Set[T]) readValue(d *jsontext.Decoder) error {
	var value T
	*s = append(*s, value)
	return json.UnmarshalDecode(d, &(*s)[len(*s)-1])
}

// readTagged reads the rest of ["uuid", text].
func (s *Set[T]) readTagged(d *jsontext.Decoder) error {
	if err := s.readValue(d); err != nil {
		return err
	}
	return expect(d, ']')
}

// Toggled returns old with this difference applied, and leaves old alone. It is for small sets.
func (s Set[T]) Toggled(old []T) []T {
	if len(s) == 0 {
		return old
	}
	toggled := slices.Clone(old)
	for _, value := range s {
		if at := slices.Index(toggled, value); at >= 0 {
			toggled = slices.Delete(toggled, at, at+1)
		} else {
			toggled = append(toggled, value)
		}
	}
	return toggled
}

// Assign stores an optional column's value in to, if the column was sent.
func (s Set[T]) Assign(to *T) {
	var none T
	switch {
	case len(s) > 0:
		*to = s[0]
	case s != nil:
		*to = none
	}
}

func expect(d *jsontext.Decoder, kinds ...jsontext.Kind) error {
	for _, kind := range kinds {
		token, err := d.ReadToken()
		if err != nil {
			return err
		}
		if token.Kind() != kind {
			return fmt.Errorf("found %s where an OVSDB value has %s", token.Kind(), kind)
		}
	}
	return nil
}

// Encoded is a column's value in OVSDB's notation, for use in an operation.
type Encoded [2]any

// EncodeMap encodes a map.
func EncodeMap(m map[string]string) Encoded {
	pairs := make([][2]string, 0, len(m))
	for key, value := range m {
		pairs = append(pairs, [2]string{key, value})
	}
	return Encoded{"map", pairs}
}

// EncodeStrings encodes a set of strings.
func EncodeStrings(values []string) Encoded { return Encoded{"set", append([]string{}, values...)} }

// EncodeUUID encodes a reference.
func EncodeUUID(id UUID) Encoded { return Encoded{"uuid", id.String()} }

// EncodeUUIDs encodes a set of references.
func EncodeUUIDs(ids []UUID) Encoded {
	atoms := make([][2]string, len(ids))
	for i, id := range ids {
		atoms[i] = [2]string{"uuid", id.String()}
	}
	return Encoded{"set", atoms}
}
