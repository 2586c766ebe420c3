package plan

import (
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

// manyPorts returns an owner with a few endpoints behind each port from first to last.
func manyPorts(first, last uint16) *lb.Balancer {
	b, _ := balancerOf(lb.Anywhere, 3, 1)
	f := b.Frontends[0]
	b.Frontends = nil
	for port := first; port <= last; port++ {
		f.Address.AddrPort = netip.AddrPortFrom(f.Address.Addr(), port)
		b.Frontends = append(b.Frontends, f)
	}
	return b
}

func render(b *lb.Balancer, stored Plan) Plan {
	return Ground{Topology: lb.NewTopology(nil), Observations: lb.Observed{}}.Render(b, &stored).Plan
}

func expectBoundedParts(t *testing.T, p Plan, b *lb.Balancer, limit time.Duration) {
	t.Helper()
	keys := 0
	for _, row := range p.Rows {
		keys += len(row.VIPs)
		if _, known := row.Shape(); !known || row.effort() > limit {
			t.Errorf("%s takes %s, and its shape is known: %t", row.Name, row.effort(), known)
		}
	}
	if served := len(Addresses(p.Rows)); served != len(b.Frontends) || keys != served {
		t.Errorf("%d keys serve %d of %d addresses", keys, served, len(b.Frontends))
	}
	if again := render(b, p); !reflect.DeepEqual(again.Rows, p.Rows) {
		t.Error("the rows change when they are planned again")
	}
}

func TestAUsualServiceHasOneRowAndALargeOneBoundedParts(t *testing.T) {
	if rows := render(manyPorts(1, 100), Plan{}).Rows; len(rows) != 1 || rows[0].Name != "ovnlb/Service/default/web/tcp" {
		t.Errorf("100 ports have %d rows, the first being %s", len(rows), rows[0].Name)
	}
	large := manyPorts(1, lb.MaxFrontends)
	expectBoundedParts(t, render(large, Plan{}), large, partFill)
}

func TestAnAddressStaysInItsPartWhileOthersComeAndGo(t *testing.T) {
	before := render(manyPorts(500, 1500), Plan{})
	for _, b := range []*lb.Balancer{manyPorts(1, 1500), manyPorts(1400, 1900), manyPorts(1200, 1500)} {
		after := render(b, before)
		expectBoundedParts(t, after, b, partLimit)
		now := placements(after.Rows)
		for address, was := range placements(before.Rows) {
			if is, stays := now[address]; stays && is.part != was.part {
				t.Fatalf("%v has moved from part %d to %d", address, was.part, is.part)
			}
		}
	}
}

func TestAServiceThatHasShrunkEndsWithOneRow(t *testing.T) {
	small := manyPorts(1500, 1500)
	stored, _ := stepsBetween(t, render(manyPorts(500, 1500), Plan{}), small, partLimit)
	if got, want := render(small, stored), render(small, Plan{}); !reflect.DeepEqual(got.Rows, want.Rows) {
		t.Errorf("its row is %s, want %s", got.Rows[0].Name, want.Rows[0].Name)
	}
}

// stepsBetween writes an owner in steps, and returns the effort of each.
func stepsBetween(t *testing.T, stored Plan, b *lb.Balancer, budget time.Duration) (Plan, []time.Duration) {
	t.Helper()
	var efforts []time.Duration
	var from Cursor
	for range 100 {
		want := render(b, stored)
		step := NextStep(&stored, &want, from, budget)
		efforts = append(efforts, effortBetween(stored, step.Plan))
		stored, from = step.Plan, step.Next
		if step.Whole {
			return stored, efforts
		}
	}
	t.Fatal("the steps do not end")
	return Plan{}, nil
}

func effortBetween(before, after Plan) time.Duration {
	pairs := map[string][2]*Row{}
	for side, p := range []Plan{before, after} {
		for _, row := range p.Rows {
			pair := pairs[row.Name]
			pair[side] = row
			pairs[row.Name] = pair
		}
	}
	var effort time.Duration
	for pair := range maps.Values(pairs) {
		if pair[0] != pair[1] {
			effort += RowEffort(pair[0], pair[1])
		}
	}
	return effort
}

func TestALargeServiceComesChangesAndGoesInBoundedSteps(t *testing.T) {
	const budget = 200 * time.Millisecond
	moved := manyPorts(1, lb.MaxFrontends)
	for i := range moved.Frontends {
		moved.Frontends[i].Endpoints = moved.Frontends[i].Endpoints[1:]
	}
	var stored Plan
	for i, b := range []*lb.Balancer{manyPorts(1, lb.MaxFrontends), moved, manyPorts(1001, 3000), manyPorts(1, 0)} {
		var efforts []time.Duration
		stored, efforts = stepsBetween(t, stored, b, budget)
		// A row that only loses addresses is also sent again, which the budget leaves out.
		if len(efforts) < 5 || slices.Max(efforts) > budget+budget/10 {
			t.Errorf("change %d took the steps %v", i, efforts)
		}
		expectBoundedParts(t, stored, b, partLimit)
	}
}

// Format 1 has all of an owner's addresses of one protocol in one row.
func TestAnUndividedRowIsDividedInSteps(t *testing.T) {
	b := manyPorts(1, lb.MaxFrontends)
	parts := render(b, Plan{}).Rows
	whole := *parts[0]
	whole.VIPs = map[string]string{}
	for _, row := range parts {
		maps.Copy(whole.VIPs, row.VIPs)
	}
	stored, efforts := stepsBetween(t, Plan{Rows: []*Row{&whole}}, b, partLimit)
	// A move is an addition and a removal.
	if len(efforts) < 4 || slices.Max(efforts) > 2*partLimit+partLimit/10 {
		t.Errorf("the steps were %v", efforts)
	}
	expectBoundedParts(t, stored, b, partLimit)
}

func TestPartsThatWaitForEachOtherAreWrittenTogether(t *testing.T) {
	want := render(manyPorts(1, 300), Plan{})
	first, second := *want.Rows[0], *want.Rows[1]
	first.VIPs, second.VIPs = second.VIPs, first.VIPs
	if step := NextStep(&Plan{Rows: []*Row{&first, &second}}, &want, Cursor{}, time.Millisecond); !step.Whole {
		t.Errorf("the step has the effort %s, and is not the whole", step.Effort)
	}
}

func TestEveryPartOfAnOwnerThatNeverStopsChangingIsWrittenInTurn(t *testing.T) {
	b := manyPorts(1, lb.MaxFrontends)
	stored := render(b, Plan{})
	original := b.Frontends[0].Endpoints[0].Backend.Addr()
	var from Cursor
	ip := netip.MustParseAddr("10.17.0.1")
	for range len(stored.Rows) {
		for i := range b.Frontends {
			b.Frontends[i].Endpoints = []lb.Endpoint{{Backend: netip.AddrPortFrom(ip, 8080)}}
		}
		ip = ip.Next()
		step := NextStep(&stored, new(render(b, stored)), from, partFill)
		stored, from = step.Plan, step.Next
	}
	if stored.BackendIPs()[original] {
		t.Error("a part still has its first backends")
	}
}
