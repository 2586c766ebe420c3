package cluster_test

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/ovnlb/ovnlb/pkg/cluster"
)

func FuzzParseVIPs(f *testing.F) {
	for _, seed := range []string{"", ",", "203.0.113.1", "2001:db8::1, 203.0.113.1", "203.0.113.1,", "203.0.113.1,::ffff:203.0.113.2", "203.0.113.1:80"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		ips, err := cluster.ParseVIPs(text)
		if err != nil {
			return
		}
		if len(ips) != 1+strings.Count(text, ",") || len(ips) > 2 || len(ips) == 2 && (!ips[0].Is4() || !ips[1].Is6()) {
			t.Errorf("%q gives %v; want each item, at most one of a family, IPv4 first", text, ips)
		}
	})
}

func FuzzParseSelector(f *testing.F) {
	for _, seed := range []string{"", "app:web", "app = web\ntier:", "example.com/app:web", "app:web\napp:shop", "app", ":web", "a:b:c", "a!=b"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		items := strings.Split(text, "\n")
		selector, err := cluster.ParseSelector(items)
		if err != nil {
			return
		}
		if _, err := labels.ValidatedSelectorFromSet(selector); err != nil {
			t.Errorf("%q gives %v, which Kubernetes refuses: %v", items, selector, err)
		}
		// An item that was dropped would select more pods.
		for _, item := range items {
			key, value, _ := strings.Cut(strings.ReplaceAll(item, ":", "="), "=")
			if got, ok := selector[strings.TrimSpace(key)]; !ok || got != strings.TrimSpace(value) {
				t.Errorf("%v lacks %q", selector, item)
			}
		}
	})
}
