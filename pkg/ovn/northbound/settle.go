package northbound

import (
	"context"
	"time"

	libovsdb "github.com/ovn-kubernetes/libovsdb/ovsdb"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/ovnlb/ovnlb/pkg/ovsdb"
)

// Settle waits, as "ovn-nbctl --wait=hv sync" does, until every chassis has
// acted on what the database holds now. It returns false if the time runs out.
func (s *Session) Settle(ctx context.Context, timeout time.Duration) (bool, error) {
	guard := s.requireToken()
	err := s.transact(ctx, []libovsdb.Operation{guard, bumpNbCfg(guard.Where)})
	if err != nil {
		return false, err
	}
	return awaitChassis(ctx, s.conn, timeout)
}

// Settle is Session.Settle for a client that holds no token, and must not take the leader's.
func Settle(ctx context.Context, conn *ovsdb.Conn, timeout time.Duration) (bool, error) {
	err := mark(ctx, conn)
	if err != nil {
		return false, err
	}
	return awaitChassis(ctx, conn, timeout)
}

// Mark raises nb_cfg, so that a chassis which reports Sequence afterwards has all that the database holds now.
// It needs no token, and may be called while another goroutine writes.
func (s *Session) Mark(ctx context.Context) error { return mark(ctx, s.conn) }

func mark(ctx context.Context, conn *ovsdb.Conn) error {
	return conn.Transact(ctx, bumpNbCfg([]libovsdb.Condition{libovsdb.NewCondition("nb_cfg", libovsdb.ConditionGreaterThanOrEqual, 0)}))
}

func awaitChassis(ctx context.Context, conn *ovsdb.Conn, timeout time.Duration) (bool, error) {
	type counters struct {
		Wanted  int64 `json:"nb_cfg"`
		Reached int64 `json:"hv_cfg"`
	}
	var goal int64
	// The reads take the outer context: one that is cut short would end the session.
	err := wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, timeout, true, func(context.Context) (bool, error) {
		rows, err := ovsdb.Select[counters](ctx, conn, tableGlobal, []string{"nb_cfg", "hv_cfg"})
		if err != nil || len(rows) == 0 {
			return false, err
		}
		if goal == 0 {
			goal = rows[0].Wanted
		}
		return rows[0].Reached >= goal, nil
	})
	if wait.Interrupted(err) && ctx.Err() == nil {
		return false, nil
	}
	return err == nil, err
}
