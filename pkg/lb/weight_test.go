package lb

import (
	"fmt"
	"math"
	"net/netip"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestEachWeightHasItsShareFromEveryNode(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		f := Frontend{Locality: rapid.SampledFrom([]Locality{Anywhere, LocalFirst}).Draw(t, "locality")}
		due, total := map[uint8]float64{}, 0.0
		for i := range rapid.IntRange(2, 30).Draw(t, "backends") {
			e := Endpoint{
				Backend: netip.AddrPortFrom(netip.AddrFrom4([4]byte{192, 0, 2, byte(i)}), 80),
				Weight:  rapid.SampledFrom([]uint8{1, 3, 9, 10, 91, MaxWeight}).Draw(t, "weight"), Node: fmt.Sprint(rapid.IntRange(0, 3).Draw(t, "node")),
			}
			f.Endpoints = append(f.Endpoints, e)
			due[e.Weight] += float64(e.Weight)
			total += float64(e.Weight)
		}
		s := NewSelector(&f)
		for _, node := range []string{"0", "1", "elsewhere"} {
			backends, _ := s.For(Node{Name: node})
			list, exact := s.Weigh(backends, math.MaxInt32)
			got := map[uint8]float64{}
			for _, backend := range list {
				e := f.Endpoints[backend.Addr().As4()[3]]
				got[e.Weight] += 1 / float64(len(list))
				isLocalPeer := func(peer Endpoint) bool { return peer.Node == node && peer.Weight == e.Weight }
				if f.Locality == LocalFirst && e.Node != node && slices.ContainsFunc(f.Endpoints, isLocalPeer) {
					t.Fatalf("node %s uses %s, though it has a backend of that weight", node, backend)
				}
			}
			for weight, sum := range due {
				if !exact || math.Abs(got[weight]*total/sum-1) > 0.045 {
					t.Fatalf("on node %s the weight %d has %.4f, want %.4f", node, weight, got[weight], sum/total)
				}
			}

			most := rapid.IntRange(1, 60).Draw(t, "most")
			short, _ := s.Weigh(backends, most)
			distinct := slices.Compact(slices.SortedFunc(slices.Values(short), netip.AddrPort.Compare))
			if len(short) > max(most, len(backends)) || !slices.Equal(distinct, backends) {
				t.Fatalf("with room for %d, %v became %v", most, backends, short)
			}
		}
	})
}
