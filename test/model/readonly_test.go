package model_test

import (
	"context"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/ovnlb/ovnlb/pkg/ovn/northbound"
	"github.com/ovnlb/ovnlb/pkg/ovsdb"
	"github.com/ovnlb/ovnlb/test/lab"
)

// A backup server answers every read and refuses every write.
func TestTheClientBacksOffFromAReadOnlyDatabase(t *testing.T) {
	// Any other failure is retried at least every 0.6 s.
	const backedOff, mostAttempts = time.Second, 8
	socket, stop, err := lab.StartNorthbound(t.TempDir(), "--sync-from=unix:"+filepath.Join(t.TempDir(), "absent.sock"))
	if err != nil {
		t.Fatal(err)
	}
	defer stop() //nolint:errcheck // The server also ends with this process.

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	client := ovsdb.Client{Database: northbound.Database, Timeouts: ovsdb.DefaultTimeouts(), Endpoints: []ovsdb.Endpoint{{Scheme: ovsdb.Unix, Address: socket}}}
	var failedAt time.Time
	var pauses []time.Duration
	client.Follow(ctx, func(conn *ovsdb.Conn) error {
		if !failedAt.IsZero() {
			pauses = append(pauses, time.Since(failedAt))
		}
		if len(pauses) == mostAttempts-1 {
			cancel()
		}
		session, err := northbound.Open(ctx, conn, nil)
		if err != nil {
			return err
		}
		return session.Fence(ctx, "test", func(context.Context) error { return nil })
	}, func(err error) {
		if !strings.Contains(err.Error(), "not allowed") {
			t.Errorf("the claim gave %v", err)
		}
		failedAt = time.Now()
	})
	if len(pauses) == 0 || pauses[len(pauses)-1] < backedOff {
		t.Errorf("the pauses were %v", pauses)
	}
}
