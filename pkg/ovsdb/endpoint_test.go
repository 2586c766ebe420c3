package ovsdb

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

var endpointCases = []struct{ list, want, mistake string }{
	{list: "tcp:[192.0.2.1]:6641, ssl:[2001:db8::1]:6641,unix:/run/nb.sock", want: "[tcp:192.0.2.1:6641 ssl:[2001:db8::1]:6641 unix:/run/nb.sock]"},
	{list: "tcp:OVN-nb.kube-system.svc.:6641", want: "[tcp:OVN-nb.kube-system.svc.:6641]"},
	{list: "", mistake: "must start with"},
	{list: "tcp:192.0.2.1:6641,", mistake: "must start with"},
	{list: "192.0.2.1:6641", mistake: "must start with"},
	{list: "unix:", mistake: "path is missing"},
	{list: "tcp:2001:db8::1:6641", mistake: "in brackets"},
	{list: "tcp:192.0.2.1:0", mistake: "port"},
	{list: "tcp:192.0.2.1:65536", mistake: "port"},
	{list: "tcp::6641", mistake: "host"},
}

func TestParseEndpoints(t *testing.T) {
	for _, c := range endpointCases {
		got, err := ParseEndpoints(c.list)
		if c.mistake == "" && (err != nil || fmt.Sprint(got) != c.want) || c.mistake != "" && !says(err, c.mistake) {
			t.Errorf("%q gives %v, %v; want %s%s", c.list, got, err, c.want, c.mistake)
		}
	}
}

func FuzzParseEndpoints(f *testing.F) {
	for _, c := range endpointCases {
		f.Add(c.list)
	}
	f.Fuzz(func(t *testing.T, list string) {
		endpoints, err := ParseEndpoints(list)
		if err != nil {
			return
		}
		var texts []string
		for _, e := range endpoints {
			texts = append(texts, e.String())
		}
		again, err := ParseEndpoints(strings.Join(texts, ","))
		if err != nil || !slices.Equal(again, endpoints) || len(endpoints) != 1+strings.Count(list, ",") {
			t.Errorf("%q gives %v, which gives %v, %v", list, endpoints, again, err)
		}
	})
}
