package ovn

import (
	"maps"
	"net/netip"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestSlotsMoveOnlyTheClientsOfBackendsThatLeave(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		most := rapid.IntRange(2, 200).Draw(t, "most")
		var slots, before []netip.AddrPort
		for range 20 {
			backends := drawBackends(t, before)
			next := assignSlots(slots, backends, most)
			checkShares(t, next, backends)
			if n := len(backends); n > 1 && len(next) < min(most, slotsPerEntry*n) {
				t.Fatalf("%d slots leave the shares of %d backends more than a quarter apart", len(next), n)
			}
			if again := assignSlots(next, backends, most); !slices.Equal(again, next) {
				t.Fatalf("a second sync changes %v to %v", next, again)
			}
			joined := slices.ContainsFunc(backends, func(b netip.AddrPort) bool { return !slices.Contains(before, b) })
			if !joined && len(backends) > 1 {
				for i, backend := range slots {
					if slices.Contains(backends, backend) && (i >= len(next) || next[i] != backend) || len(next) > len(slots) {
						t.Fatalf("slot %d of %v has moved in %v", i, slots, next)
					}
				}
			}
			slots, before = next, backends
		}
	})
}

// drawBackends either removes one of before, or draws any set.
func drawBackends(t *rapid.T, before []netip.AddrPort) []netip.AddrPort {
	if len(before) > 1 && rapid.Bool().Draw(t, "removal") {
		at := rapid.IntRange(0, len(before)-1).Draw(t, "leaver")
		return slices.Delete(slices.Clone(before), at, at+1)
	}
	var backends []netip.AddrPort
	for _, last := range rapid.SliceOfNDistinct(rapid.ByteMax(60), 1, 40, rapid.ID).Draw(t, "backends") {
		backends = append(backends, netip.AddrPortFrom(netip.AddrFrom4([4]byte{10, 0, 0, last}), 80))
	}
	slices.SortFunc(backends, netip.AddrPort.Compare)
	return backends
}

func checkShares(t *rapid.T, slots, backends []netip.AddrPort) {
	counts := map[netip.AddrPort]int{}
	for _, backend := range slots {
		counts[backend]++
	}
	if listed := slices.SortedFunc(maps.Keys(counts), netip.AddrPort.Compare); !slices.Equal(listed, backends) {
		t.Fatalf("the slots have %v, want %v", listed, backends)
	}
	if shares := slices.Collect(maps.Values(counts)); slices.Max(shares)-slices.Min(shares) > 1 {
		t.Fatalf("uneven shares: %v", counts)
	}
}
