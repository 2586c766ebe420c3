package ovsdb

import (
	"slices"
	"testing"
	"testing/synctest"
)

func TestLockReportsEachChangeUntilUnlock(t *testing.T) {
	const notification = `{"id": null, "method": %q, "params": [%q]}`
	for reply, want := range map[string][]bool{`{"locked": true}`: {true, false, true}, `{"locked": false}`: {false, true}} {
		withLeader(t, func(p peer) {
			p.answer("lock", reply)
			p.send(notification, "stolen", "ours")
			p.send(notification, "stolen", "another")
			p.send(notification, "locked", "ours")
			p.answer("unlock", "{}")
			p.send(notification, "stolen", "ours")
		}, func(t *testing.T, conn *Conn) {
			var got []bool
			if err := conn.Lock(t.Context(), "ours", func(held bool) { got = append(got, held) }); err != nil {
				t.Fatal(err)
			}
			synctest.Wait()
			if err := conn.Unlock(t.Context(), "ours"); err != nil {
				t.Fatal(err)
			}
			synctest.Wait()
			if !slices.Equal(got, want) {
				t.Errorf("after %s, got %v, want %v", reply, got, want)
			}
		})
	}
}
