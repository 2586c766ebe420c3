package ovn

import (
	"maps"
	"net/netip"
	"reflect"
	"testing"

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
	return Environment{Topology: lb.NewTopology(nil), Observations: lb.Observed{}}.Render(b, &stored).Plan
}

func expectBoundedParts(t *testing.T, p Plan, b *lb.Balancer, multiple int) {
	t.Helper()
	keys := 0
	for _, row := range p.Rows {
		keys += len(row.VIPs)
		if _, known := row.Shape(); !known || !sizeOf([]*Row{row}).fits(multiple) {
			t.Errorf("%s has the size %v, and its shape is known: %t", row.Name, sizeOf([]*Row{row}), known)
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
	expectBoundedParts(t, render(large, Plan{}), large, 1)
}

func TestAnAddressStaysInItsPartWhileOthersComeAndGo(t *testing.T) {
	before := render(manyPorts(500, 1500), Plan{})
	for _, b := range []*lb.Balancer{manyPorts(1, 1500), manyPorts(1400, 1900), manyPorts(1200, 1500), manyPorts(1500, 1500)} {
		after := render(b, before)
		expectBoundedParts(t, after, b, 2)
		now := placements(after.Rows)
		for address, was := range placements(before.Rows) {
			if is, stays := now[address]; stays && is.part != was.part {
				t.Fatalf("%v has moved from part %d to %d", address, was.part, is.part)
			}
		}
	}
}

// Format 1 has all of an owner's addresses of one protocol in one row.
func TestAnUndividedRowIsDivided(t *testing.T) {
	b := manyPorts(1, lb.MaxFrontends)
	parts := render(b, Plan{}).Rows
	whole := *parts[0]
	whole.VIPs = map[string]string{}
	for _, row := range parts {
		maps.Copy(whole.VIPs, row.VIPs)
	}
	expectBoundedParts(t, render(b, Plan{Rows: []*Row{&whole}}), b, 2)
}
