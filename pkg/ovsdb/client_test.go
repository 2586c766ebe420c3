package ovsdb

import (
	"strings"
	"testing"
)

func TestOrderOfEndpoints(t *testing.T) {
	endpoints := func(names string) (all []Endpoint) {
		for name := range strings.FieldsSeq(names) {
			all = append(all, Endpoint{Unix, name})
		}
		return all
	}
	for _, c := range []struct{ discovered, last, want string }{
		{"", "", "a b c"},
		{"", "b", "c a b"},
		{"c d", "", "c d a b"},
		{"d", "d", "a b c d"},
		{"e", "d", "e a b c"},
	} {
		client := Client{Endpoints: endpoints("a b c"), Discover: func() []Endpoint { return endpoints(c.discovered) }, last: Endpoint{Unix, c.last}}
		var got []string
		for _, endpoint := range client.candidates() {
			got = append(got, endpoint.Address)
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}
