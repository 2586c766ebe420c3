package ovn

import (
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

func TestExactlyOneKeyOfACoverExpandsOnEachOtherChassis(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		// Repeated hashes make chassis that no hash prefix can separate.
		hashes := rapid.OneOf(rapid.Uint32(), rapid.SampledFrom([]uint32{0, 1, 1 << 31, 1<<32 - 1}))
		var all, exceptions []lb.Chassis
		for i, hash := range rapid.SliceOfN(hashes, 1, 60).Draw(t, "hashes") {
			all = append(all, lb.Chassis{Node: lb.Node{Name: fmt.Sprint("n-", i), ChassisID: fmt.Sprint(i)}, Hash: hash})
		}
		slices.SortFunc(all, lb.Chassis.Compare)
		for _, chassis := range all {
			if rapid.IntRange(0, 3).Draw(t, "excepted") == 0 {
				exceptions = append(exceptions, chassis)
			}
		}
		variables := Environment{RenderOptions: lb.RenderOptions{Mode: lb.ModeTemplate}, Topology: &lb.Topology{All: all}}.RenderCluster("vpc", &Plan{}).Plan.Variables
		suffixes := cover(all, exceptions)
		for _, chassis := range all {
			expanded, want := 0, 1
			for _, suffix := range suffixes {
				if _, set := variables[Variable{chassis.ChassisID, strings.TrimPrefix(suffix, "^")}]; set || suffix == "" {
					expanded++
				}
			}
			if slices.Contains(exceptions, chassis) {
				want = 0
			}
			if expanded != want {
				t.Fatalf("%d of %v expand on %+v, want %d", expanded, suffixes, chassis, want)
			}
		}
	})
}

func TestZonesOfDifferentNamesNeverShareAVariable(t *testing.T) {
	valid := regexp.MustCompile(`^[a-z][A-Za-z0-9_.]*$`)
	seen := map[string]string{}
	for _, zone := range []string{"", "a-b", "a_b", "A-b", "a.b", "615f62", "é", "a^b:"} {
		name := markerVariable(letterZone, zone)
		owner, _ := VariableOwner(name)
		if other, taken := seen[name]; taken || !valid.MatchString(name) || owner != ClusterOwner() {
			t.Errorf("the zone %q has the variable %s of %v, and so has %q", zone, name, owner, other)
		}
		seen[name] = zone
	}
}

func TestKeysOfEveryFormatLeadBackToTheirAddress(t *testing.T) {
	const hex = "20010db8000000000000000000000001"
	for key, want := range map[string]string{
		"192.0.2.1:80":                                  "192.0.2.1:80",
		"[2001:db8::1]:80":                              "[2001:db8::1]:80",
		"192.0.2.1:80^ovnlb.z.a^ovnlb.h.01":             "192.0.2.1:80",
		"^ovnlb.r.my_rule." + hex + "_a:80^ovnlb.n.n_1": "[2001:db8::1]:80",
		"^ovnlb.c.ipv6 1 a2^ovnlb.c.colon^ovnlb.c.colon b0:80^ovnlb.z.a": "[1a2::b0]:80",
		"^ovnlb.s.ns.web.tcp80_" + hex + "_v:80":                         "[2001:db8::1]:80",
		"^ovnlb.s.ns.web.udp53_c0000201_d:53":                            "192.0.2.1:53",
	} {
		if got, ok := KeyAddress(key); !ok || got.String() != want {
			t.Errorf("%s leads to %s, want %s", key, got, want)
		}
	}
	for _, key := range []string{"", "^", "^theirs:80", "^a_zz_v:80", "192.0.2.1"} {
		if got, ok := KeyAddress(key); ok {
			t.Errorf("%q was taken for %s", key, got)
		}
	}
}

func TestAnIPv6AddressIsSpelledInTokensThatOVNReads(t *testing.T) {
	// OVN's lexer takes variables, identifiers, and numbers that have no letter and no leading zero.
	tokens := regexp.MustCompile(`^\^ovnlb\.c\.ipv6(\^ovnlb\.c\.colon| 0| [1-9][0-9]*| [a-f][0-9a-f]*)*$`)
	rapid.Check(t, func(t *rapid.T) {
		ip := netip.AddrFrom16([16]byte(rapid.SliceOfN(rapid.OneOf(rapid.Just[byte](0), rapid.Byte()), 16, 16).Draw(t, "bytes")))
		if ip.Is4In6() {
			t.Skip("such a VIP is read as IPv4")
		}
		spelled := spellIPv6(ip)
		if got, _ := KeyAddress(spelled + ":80^ovnlb.h.01"); !tokens.MatchString(spelled) || got != netip.AddrPortFrom(ip, 80) {
			t.Fatalf("%s is spelled %q, which leads to %s", ip, spelled, got)
		}
	})
}
