package cluster

import (
	"net/netip"
	"slices"
	"testing"
)

func TestSubnetsAtFindsNestedRangesByName(t *testing.T) {
	c := NewState(Options{})
	for name, ranges := range map[string][]string{
		"a": {"192.0.2.0/26", "2001:db8::/64"}, "b": {"192.0.2.0/24", "192.0.2.0/25"}, "c": {"192.0.2.0/26"}, "gone": {"192.0.2.0/30"},
	} {
		subnet := &Subnet{Name: name}
		for _, text := range ranges {
			subnet.Ranges = append(subnet.Ranges, netip.MustParsePrefix(text))
		}
		c.Put(subnet, nil)
	}
	c.Delete(KindSubnet, Name{Name: "gone"}, nil)
	for ip, want := range map[string][]string{"192.0.2.1": {"a", "b", "c"}, "192.0.2.200": {"b"}, "2001:db8::1": {"a"}, "198.51.100.1": nil} {
		var got []string
		for _, subnet := range c.SubnetsAt(netip.MustParseAddr(ip)) {
			got = append(got, subnet.Name)
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s is in %v, want %v", ip, got, want)
		}
	}
}
