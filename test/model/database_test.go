package model_test

import (
	"context"
	"iter"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/northbound"
	"github.com/ovnlb/ovnlb/pkg/ovsrpc"
	"github.com/ovnlb/ovnlb/test/lab"
)

// Each case starts from the rows that the last one left, as a restart after a long outage would.
func TestSecondSyncIsEmpty(t *testing.T) {
	l, err := lab.Start(lab.Options{ControlPlaneOnly: true})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := l.Close(); err != nil {
			t.Error(err)
		}
	})
	// Only the database is under test.
	if err := l.Northd.Stop(); err != nil {
		t.Fatal(err)
	}
	if _, err := l.NBCtl("ls-add", "overlay", "--", "ls-add", "underlay", "--", "ls-add", "tenant"); err != nil {
		t.Fatal(err)
	}
	writes := 0
	rapid.Check(t, func(t *rapid.T) {
		f, session := drawFlags(t), open(t, l)
		f.OldSchema = !session.HashIPv6
		p := drawPlanner(t, f, untidy())
		if err := session.Claim(t.Context(), "test", func(context.Context) error { return nil }); err != nil {
			t.Fatal(err)
		}
		for range 2 {
			must(t, p.Turn())
			for change := range p.differences(session) {
				if err := session.Commit(t.Context(), []northbound.Change{change}); err != nil {
					t.Fatalf("%s: %s: %v", change.Owner, change.Summary(), err)
				}
				writes++
			}
			for name, s := range map[string]*northbound.Session{"the writer": session, "a new session": open(t, l)} {
				for change := range p.differences(s) {
					t.Fatalf("%s still wants to write %s: %s", name, change.Owner, change.Summary())
				}
			}
			p.disturb(t)
		}
	})
	if writes == 0 {
		t.Error("nothing was ever written")
	}
}

func open(t *rapid.T, l *lab.Lab) *northbound.Session {
	endpoints, err := ovsrpc.ParseEndpoints(l.NBSocket)
	if err != nil {
		t.Fatal(err)
	}
	client := ovsrpc.Client{Database: northbound.Database, Endpoints: endpoints, Timeouts: ovsrpc.DefaultTimeouts()}
	conn, err := client.Connect(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(conn.Close)
	session, err := northbound.Open(t.Context(), conn, nil)
	if err != nil {
		t.Fatal(err)
	}
	return session
}

// differences yields what a full sync writes. Each change is computed after the one before has been used.
func (p *planner) differences(session *northbound.Session) iter.Seq[northbound.Change] {
	return func(yield func(northbound.Change) bool) {
		owners := append(session.Owners(), p.Owners()...)
		slices.SortFunc(owners, lb.Owner.Compare)
		for _, owner := range slices.Compact(owners) {
			want := p.Database.Stored(owner)
			if change := session.Diff(owner, &want); !change.Empty() && !yield(change) {
				return
			}
		}
		for _, change := range session.DiffSwitches(p.World().Attachments(func(string) bool { return false })) {
			if !yield(change) {
				return
			}
		}
	}
}
