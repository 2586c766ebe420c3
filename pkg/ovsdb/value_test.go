package ovsdb

import (
	"maps"
	"reflect"
	"slices"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/google/uuid"
)

const someID = "0c6a8d3e-7f5b-4c1d-9e2a-123456789abc"

type sample struct {
	Map     Map         `json:"map"`
	Strings Set[string] `json:"strings"`
	Numbers Set[int]    `json:"numbers"`
	IDs     Set[UUID]   `json:"ids"`
}

// valueCases has nil for what RFC 7047, section 5.1, does not allow.
var valueCases = map[string]*sample{
	`{}`: {},
	`{"map": ["map", []], "strings": ["set", []]}`:   {Map: Map{}, Strings: Set[string]{}},
	`{"map": ["map", [["a", "1"], ["set", ""]]]}`:    {Map: Map{"a": "1", "set": ""}},
	`{"strings": "set", "numbers": -1}`:              {Strings: Set[string]{"set"}, Numbers: Set[int]{-1}},
	`{"strings": ["set", ["a", "b"]]}`:               {Strings: Set[string]{"a", "b"}},
	`{"ids": ["uuid", "` + someID + `"]}`:            {IDs: Set[UUID]{uuid.MustParse(someID)}},
	`{"ids": ["set", [["uuid", "` + someID + `"]]]}`: {IDs: Set[UUID]{uuid.MustParse(someID)}},
	`{"map": ["map", [["a"]]]}`:                      nil,
	`{"map": {"a": "1"}}`:                            nil,
	`{"ids": ["uuid", "short"]}`:                     nil,
	`{"numbers": ["set", ["1"]]}`:                    nil,
	`{"strings": ["set", ["a"`:                       nil,
	`{"strings": []}`:                                nil,
}

func TestDecodeValues(t *testing.T) {
	for text, want := range valueCases {
		got, err := Decode[*sample]([]byte(text))
		if (err != nil) != (want == nil) || err == nil && !reflect.DeepEqual(got, want) {
			t.Errorf("%s gives %+v, %v; want %+v", text, got, err, want)
		}
	}
}

func FuzzDecodeValues(f *testing.F) {
	for text := range valueCases {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		got, err := Decode[sample](data)
		if err != nil {
			return
		}
		text, err := json.Marshal(map[string]Encoded{"map": EncodeMap(got.Map), "strings": EncodeStrings(got.Strings), "ids": EncodeUUIDs(got.IDs)})
		if err != nil {
			t.Fatal(err)
		}
		again, err := Decode[sample](text)
		if err != nil || !maps.Equal(again.Map, got.Map) || !slices.Equal(again.Strings, got.Strings) || !slices.Equal(again.IDs, got.IDs) {
			t.Errorf("%s gives %+v, which gives %+v, %v", data, got, again, err)
		}
	})
}

// The rules are those of "Update2 notification" in ovsdb-server(7).
func TestDifferences(t *testing.T) {
	old := map[string]string{"kept": "1", "removed": "2", "changed": "3"}
	got := Map{"removed": "2", "changed": "4", "added": ""}.Patched(old)
	if want := map[string]string{"kept": "1", "changed": "4", "added": ""}; !maps.Equal(got, want) || old["changed"] != "3" {
		t.Errorf("the map is %v, and the old one %v; want %v", got, old, want)
	}
	members := []int{1, 2}
	if got := (Set[int]{1, 3}).Toggled(members); !slices.Equal(got, []int{2, 3}) || members[0] != 1 {
		t.Errorf("the set is %v, and the old one %v", got, members)
	}
	for want, sent := range map[string]Set[string]{"old": nil, "": {}, "new": {"new"}} {
		optional := "old"
		if sent.Assign(&optional); optional != want {
			t.Errorf("%#v makes an optional column %q; want %q", sent, optional, want)
		}
	}
}
