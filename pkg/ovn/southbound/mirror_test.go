package southbound

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"github.com/ovnlb/ovnlb/pkg/lb"
)

const (
	firstID  = "00000000-0000-0000-0000-000000000001"
	secondID = "00000000-0000-0000-0000-000000000002"
)

func row(t *testing.T, table, id, change string) *update {
	in, err := decode(fmt.Appendf(nil, `{%q: {%q: {%s}}}`, table, id, change))
	if err != nil {
		t.Fatal(err)
	}
	return in
}

func connect(m *Mirror, dump ...*update) Changed {
	loaded := newTables()
	for _, in := range dump {
		loaded.apply(in)
	}
	return m.replace(loaded)
}

func TestAFloatingAddressFollowsItsHolder(t *testing.T) {
	ip, m := netip.MustParseAddr("10.16.0.9"), NewMirror(nil)
	connect(m)
	for _, step := range []struct {
		change  string
		holders []string
	}{
		{`"insert": {"logical_port": "vip", "options": ["map", [["virtual-ip", "10.16.0.9"]]]}`, nil},
		{`"modify": {"virtual_parent": "first"}`, []string{"first"}},
		{`"modify": {"virtual_parent": "second", "options": ["map", [["virtual-parents", "first,second"]]]}`, []string{"second"}},
		{`"delete": null`, nil},
	} {
		changed := m.apply(row(t, tableBinding, firstID, step.change))
		if got := m.Holders(ip); !slices.Equal(got, step.holders) || !slices.Contains(changed.Floating, ip) {
			t.Errorf("after %s the holders are %v, and %+v was reported", step.change, got, changed)
		}
	}
}

func TestANewConnectionReportsOnlyWhatDiffers(t *testing.T) {
	m := NewMirror(nil)
	chassis := row(t, tableChassis, secondID, `"initial": {"name": "c1"}`)
	bound := row(t, tableBinding, firstID, `"initial": {"logical_port": "vm", "chassis": ["uuid", "`+secondID+`"]}`)
	if changed := connect(m, chassis, bound); !changed.Features || m.Binding("vm") != (lb.Binding{Known: true, ChassisID: "c1"}) {
		t.Fatalf("the first connection gave %+v and %+v", changed, m.Binding("vm"))
	}
	if changed := connect(m, chassis, bound); changed.Features || len(changed.Ports) > 0 {
		t.Errorf("the same contents gave %+v", changed)
	}
	changed := connect(m, chassis, row(t, tableBinding, firstID, `"initial": {"logical_port": "vm"}`))
	if !slices.Contains(changed.Ports, "vm") || m.Binding("vm") != (lb.Binding{Known: true}) {
		t.Errorf("a port that was released meanwhile gave %+v and %+v", changed, m.Binding("vm"))
	}
	m.Forget()
	if m.Binding("vm").Known || m.State() != lb.SouthboundStale || m.Features().Watched {
		t.Error("something is still known after Forget")
	}
}

func TestATemplateRowIsHeldUntilItIsEmptyAndItsChassisHasGone(t *testing.T) {
	m := NewMirror(nil)
	chassis, emptied := row(t, tableChassis, firstID, `"initial": {"name": "c1"}`), row(t, tableTemplate, secondID, `"initial": {"chassis": "c1"}`)
	for _, c := range []struct {
		dump []*update
		want bool
	}{{nil, true}, {[]*update{chassis}, true}, {[]*update{chassis, emptied}, true}, {[]*update{emptied}, false}} {
		connect(m, c.dump...)
		if got := m.Holds("c1"); got != c.want {
			t.Errorf("with %d rows, Holds is %t", len(c.dump), got)
		}
	}
}

func TestOnlyChassisWithAnOVNControllerOfOursAreRegistered(t *testing.T) {
	m := NewMirror(nil)
	for _, key := range []string{"is-remote", "is-vtep"} {
		connect(m, row(t, tableChassis, firstID, `"initial": {"name": "c1", "hostname": "n1"}`),
			row(t, tableChassis, secondID, `"initial": {"name": "far", "other_config": ["map", [["`+key+`", "true"]]]}`))
		if got := m.Registered(); !slices.Equal(got, []lb.Registration{{ChassisID: "c1", Hostname: "n1"}}) {
			t.Errorf("beside a chassis with %s, %v are registered", key, got)
		}
	}
}
