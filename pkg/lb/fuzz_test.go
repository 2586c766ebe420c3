package lb_test

import (
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

// unsafeInOVN would change the meaning of a row's VIP or of a flow's match.
const unsafeInOVN = ", %^\"\n"

func addSeeds(f *testing.F, seeds ...string) {
	for _, seed := range append(seeds, "", " ") {
		f.Add(seed)
	}
}

func FuzzParseIP(f *testing.F) {
	addSeeds(f, "192.0.2.1", " 2001:DB8::1 ", "::ffff:192.0.2.1", "::ffff:127.0.0.1", "fe80::1%eth0", "192.0.2.01", "0.0.0.0", "224.0.0.1")
	f.Fuzz(func(t *testing.T, text string) {
		ip, err := lb.ParseIP(text)
		if err != nil {
			return
		}
		if other := net.ParseIP(strings.TrimSpace(text)); !other.Equal(ip.AsSlice()) || other.IsLoopback() || other.IsMulticast() || other.IsUnspecified() {
			t.Errorf("%q is accepted as %s, and package net reads %s", text, ip, other)
		}
		if again, err := lb.ParseIP(ip.String()); err != nil || again != ip || ip.Is4In6() || strings.ContainsAny(ip.String(), unsafeInOVN) {
			t.Errorf("%q gives %s, which gives %s, %v", text, ip, again, err)
		}
	})
}

func FuzzParseRange(f *testing.F) {
	addSeeds(f, "192.0.2.0/24", " 192.0.2.77/26", "0.0.0.0/0", "2001:db8::1/64", "::ffff:192.0.2.0/120", "192.0.2.0/33", "fe80::%eth0/64")
	f.Fuzz(func(t *testing.T, text string) {
		prefix, err := lb.ParseRange(text)
		if err != nil {
			return
		}
		if _, other, err := net.ParseCIDR(strings.TrimSpace(text)); err != nil || other.String() != prefix.String() {
			t.Errorf("%q is accepted as %s, and package net reads %s, %v", text, prefix, other, err)
		}
	})
}

func FuzzParseMAC(f *testing.F) {
	addSeeds(f, "00:00:5e:00:53:01", " 00:00:5E:00:53:FF", "0:0:5e:0:53:1", "00-00-5e-00-53-01", "00:00:5e:00:53:01:02")
	f.Fuzz(func(t *testing.T, text string) {
		mac, err := lb.ParseMAC(text)
		if err != nil {
			return
		}
		if other, err := net.ParseMAC(strings.TrimSpace(text)); err != nil || !slices.Equal(other, mac[:]) {
			t.Errorf("%q is accepted as %s, and package net reads %s, %v", text, mac, other, err)
		}
	})
}

func FuzzParseOwner(f *testing.F) {
	addSeeds(f, "Service/default/web", "SwitchLBRule/web", "Service/web", "SwitchLBRule/a/b", "Service//web", "Service/a/b/c", "SwitchLBRule/a/")
	f.Fuzz(func(t *testing.T, text string) {
		owner, ok := lb.ParseOwner(text)
		if ok && (owner.String() != text || owner.Name == "") || !ok && owner != (lb.Owner{}) {
			t.Errorf("%q gives %#v, %t", text, owner, ok)
		}
	})
}
