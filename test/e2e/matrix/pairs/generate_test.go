package pairs

import (
	"maps"
	"slices"
	"testing"
)

func pairsOf(cases []Case, chosen func(Case) bool) map[pair]bool {
	pairs := map[pair]bool{}
	for _, c := range cases {
		if !chosen(c) {
			continue
		}
		for _, p := range c.pairs() {
			pairs[p] = true
		}
	}
	return pairs
}

func anyCase(Case) bool    { return true }
func possible(c Case) bool { return len(c.Impossible()) == 0 }
func served(c Case) bool   { return possible(c) && c.Reaches(c.Client) }

func TestOnlyThesePairsAreImpossible(t *testing.T) {
	const needsGateway = "a RouterLBRule needs its VPC's gateway on the underlay, which is then a shared one"
	want := map[pair]string{
		{"RouterLBRule", "plain"}:                     needsGateway,
		{"RouterLBRule", "U2O"}:                       needsGateway,
		{"RouterLBRule", "logicalGateway"}:            needsGateway,
		{"RouterLBRule", "source ranges"}:             "a rule has no source ranges",
		{"SwitchLBRule", "source ranges"}:             "a rule has no source ranges",
		{"outside beyond a router", "logicalGateway"}: "no physical router leads to an underlay with a logical gateway",
	}
	all := everyCase()
	can := pairsOf(all, possible)
	for p := range pairsOf(all, anyCase) {
		if can[p] == (want[p] != "") {
			t.Errorf("%q: possible is %t, and the reason is %q", p, can[p], want[p])
		}
	}
	for _, c := range all {
		for _, p := range c.pairs() {
			if reason := want[p]; reason != "" && !slices.Contains(c.Impossible(), reason) {
				t.Fatalf("%s: got the reasons %q, want %q", c, c.Impossible(), reason)
			}
		}
	}
}

func TestBatchesCoverEveryPossiblePair(t *testing.T) {
	wantAll, wantServed := pairsOf(everyCase(), possible), pairsOf(everyCase(), served)
	for seed := range uint64(3) {
		var cases []Case
		batches := Batches(Generate(seed))
		for _, batch := range batches {
			cases = append(cases, batch.Cases...)
		}
		t.Logf("seed %d: %d pairs in %d cases and %d batches", seed, len(wantAll), len(cases), len(batches))
		if slices.ContainsFunc(cases, func(c Case) bool { return !possible(c) }) {
			t.Errorf("seed %d: a case is impossible", seed)
		}
		if got := pairsOf(cases, anyCase); !maps.Equal(got, wantAll) {
			t.Errorf("seed %d: got %d pairs, want %d", seed, len(got), len(wantAll))
		}
		if got := pairsOf(cases, served); !maps.Equal(got, wantServed) {
			t.Errorf("seed %d: got %d pairs with a client that is answered, want %d", seed, len(got), len(wantServed))
		}
	}
}

func TestTheSeedDecides(t *testing.T) {
	cases := Generate(1)
	if !slices.Equal(Generate(1), cases) || !slices.Equal(Share(cases, 2, 1), Share(cases, 2, 1)) {
		t.Error("one seed gave different cases")
	}
	if slices.Equal(Generate(2), cases) {
		t.Error("two seeds gave the same cases")
	}
}
