package northbound

import (
	"encoding/json"
	"errors"
	"fmt"
	"testing"

	guuid "github.com/google/uuid"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/ovn"
	"github.com/ovnlb/ovnlb/pkg/ovsdb"
)

type object = map[string]any

func nthOwner(i int) lb.Owner { return lb.ServiceOwner("default", fmt.Sprintf("web-%d", i)) }

func nthID(i int) uuid { return guuid.NewSHA1(guuid.Nil, fmt.Append(nil, i)) }

func planOf(i int, backends string) *ovn.Plan {
	return &ovn.Plan{Rows: []*ovn.Row{{
		Name: "ovnlb/" + nthOwner(i).String() + "/tcp", Group: ovn.GroupName("vpc"),
		VIPs: map[string]string{"192.0.2.1:80": backends}, Options: map[string]string{"reject": "true"},
		ExternalIDs: map[string]string{ovn.KeyOwner: nthOwner(i).String(), ovn.KeyFormat: ovn.CurrentFormat, ovn.KeyVPC: "vpc"},
	}}}
}

const someBackends = "10.16.0.1:8080,10.16.0.2:8080,10.16.0.3:8080,10.16.0.4:8080,10.16.0.5:8080"

func apply(tb testing.TB, m *Mirror, tables object) Touched {
	data, err := json.Marshal(tables)
	if err != nil {
		tb.Fatal(err)
	}
	touched, err := m.Apply(data)
	if err != nil {
		tb.Fatal(err)
	}
	return touched
}

// mirrorOf holds the rows of planOf for n owners, in one group.
func mirrorOf(tb testing.TB, n int) *Mirror {
	rows := object{}
	var ids []uuid
	for i := range n {
		r := planOf(i, someBackends).Rows[0]
		ids = append(ids, nthID(i))
		rows[nthID(i).String()] = object{"initial": object{
			"name": r.Name, "protocol": "tcp", "vips": ovsdb.EncodeMap(r.VIPs), "options": ovsdb.EncodeMap(r.Options), "external_ids": ovsdb.EncodeMap(r.ExternalIDs),
		}}
	}
	m := NewMirror()
	apply(tb, m, object{tableBalancer: rows, tableGroup: object{
		nthID(-1).String(): object{"initial": object{"name": ovn.GroupName("vpc"), "load_balancer": ovsdb.EncodeUUIDs(ids)}},
	}})
	return m
}

func TestDiffUndoesWhatOthersDid(t *testing.T) {
	const name = "ovnlb/Service/default/web-0/tcp"
	row := func(update object) object { return object{tableBalancer: object{nthID(0).String(): update}} }
	for _, c := range []struct {
		name   string
		update object
		want   string
	}{
		{"a backend changed", row(object{"modify": object{"vips": ovsdb.EncodeMap(map[string]string{"192.0.2.1:80": "10.0.0.9:80"})}}), "set vips of " + name},
		{"the mark removed", row(object{"modify": object{"external_ids": ovsdb.EncodeMap(map[string]string{ovn.KeyOwner: nthOwner(0).String()})}}), "set external_ids of " + name},
		{"the row renamed", row(object{"modify": object{"name": "other"}}), "add " + name + ", delete other"},
		{"the row deleted", row(object{"delete": nil}), "add " + name},
		{"the group deleted", object{tableGroup: object{nthID(-1).String(): object{"delete": nil}}}, "attach row " + name + " to group ovnlb_vpc"},
		{"a stray variable", object{tableChassis: object{nthID(-2).String(): object{"insert": object{
			"chassis": "c1", "variables": ovsdb.EncodeMap(map[string]string{"ovnlb.s.default.web_0.x": "1", "theirs": "2"}),
		}}}}, "write 1 template variables"},
	} {
		t.Run(c.name, func(t *testing.T) {
			m := mirrorOf(t, 2)
			if change := m.Diff(nthOwner(0), planOf(0, someBackends)); !change.Empty() {
				t.Fatalf("a converged owner needs: %s", change.Summary())
			}
			if _, notified := apply(t, m, c.update).Owners[nthOwner(0)]; !notified {
				t.Error("the owner was not named as touched")
			}
			if change := m.Diff(nthOwner(0), planOf(0, someBackends)); change.Summary() != c.want {
				t.Errorf("got %q, want %q", change.Summary(), c.want)
			}
		})
	}
}

func TestADeletedChassisRowIsReportedEvenWithoutAVariableOfOurs(t *testing.T) {
	m, id := NewMirror(), nthID(0).String()
	apply(t, m, object{tableChassis: object{id: object{"insert": object{"chassis": "one"}}}})
	if touched := apply(t, m, object{tableChassis: object{id: object{"delete": nil}}}); !touched.Attachments {
		t.Errorf("got %+v, so a write to that row would be lost unseen", touched)
	}
}

// BenchmarkDiff shows that an owner's cost does not depend on how many there are.
func BenchmarkDiff(b *testing.B) {
	for _, owners := range []int{100, 10_000} {
		m := mirrorOf(b, owners)
		for name, backends := range map[string]string{"converged": someBackends, "changed": "10.16.0.9:8080"} {
			b.Run(fmt.Sprintf("%d-owners/%s", owners, name), func(b *testing.B) {
				owner, want := nthOwner(0), planOf(0, backends)
				b.ReportAllocs()
				for b.Loop() {
					if change := m.Diff(owner, want); change.Empty() != (name == "converged") {
						b.Fatal("wrong difference")
					}
				}
			})
		}
	}
}

func TestRowsOfANewerFormatAreNeverWritten(t *testing.T) {
	m := mirrorOf(t, 2)
	marks := func(id int, ids map[string]string) {
		apply(t, m, object{tableBalancer: object{nthID(id).String(): object{"modify": object{"external_ids": ovsdb.EncodeMap(ids)}}}})
	}
	marks(0, map[string]string{ovn.KeyFormat: "4"})
	for _, want := range []*ovn.Plan{{}, planOf(0, "10.16.0.9:80")} {
		if change := m.Diff(nthOwner(0), want); !change.Empty() {
			t.Errorf("it would %s", change.Summary())
		}
	}

	unknownKind := object{"name": "later", "external_ids": ovsdb.EncodeMap(map[string]string{ovn.KeyOwner: "LaterRule/a", ovn.KeyFormat: "4"})}
	apply(t, m, object{
		tableBalancer: object{nthID(5).String(): object{"insert": unknownKind}, nthID(6).String(): object{"insert": object{"name": "theirs"}}},
		tableGroup:    object{nthID(-1).String(): object{"modify": object{"load_balancer": ovsdb.EncodeUUIDs([]uuid{nthID(5), nthID(6)})}}},
	})
	changes := m.DiffSwitches(ovn.Attachments{Spare: func(string) bool { return false }})
	if len(changes) != 1 || changes[0].Summary() != "detach row theirs from group ovnlb_vpc" {
		t.Errorf("the attachments need %+v", changes)
	}
}

func TestANameWithANULIsRefusedUnsent(t *testing.T) {
	want := planOf(0, someBackends)
	want.Rows[0].Group = ovn.GroupName("a\x00b")
	// The session has no connection, so sending anything would crash.
	s := &Session{Mirror: NewMirror()}
	err := s.Commit(t.Context(), []Change{s.Diff(nthOwner(0), want)})
	if _, refused := errors.AsType[*ovsdb.RefusedError](err); !refused {
		t.Errorf("got %v", err)
	}
}
