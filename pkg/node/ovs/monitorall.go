package ovs

import (
	"context"
	"fmt"

	libovsdb "github.com/ovn-kubernetes/libovsdb/ovsdb"

	"github.com/ovnlb/ovnlb/pkg/ovsdb"
)

const (
	// MonitorAll is the key in the root row's external_ids that has ovn-controller load the southbound database at once.
	// Otherwise it loads it in stages after a restart. Meanwhile it flushes the conntrack zones of the localnet ports
	// that it has not seen yet, which resets steered connections.
	MonitorAll = "ovn-monitor-all"
	// monitorAllIsOurs records that ovnlb set MonitorAll, so that cleanup leaves an administrator's choice alone.
	monitorAllIsOurs = "ovnlb-set-monitor-all"
)

// LacksMonitorAll reports whether nobody has given MonitorAll a value.
func (l *Layout) LacksMonitorAll() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.setting(MonitorAll) == ""
}

// HasOurMonitorAll reports whether SetMonitorAll has been called, and not undone.
func (l *Layout) HasOurMonitorAll() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.setting(monitorAllIsOurs) != ""
}

// SetMonitorAll turns MonitorAll on, unless it has a value by now.
func SetMonitorAll(ctx context.Context, conn *ovsdb.Conn) error {
	return mutateMonitorAll(ctx, conn, libovsdb.MutateOperationInsert)
}

// UnsetMonitorAll undoes SetMonitorAll. A value that someone has changed since then stays.
func UnsetMonitorAll(ctx context.Context, conn *ovsdb.Conn) error {
	return mutateMonitorAll(ctx, conn, libovsdb.MutateOperationDelete)
}

func mutateMonitorAll(ctx context.Context, conn *ovsdb.Conn, mutator libovsdb.Mutator) error {
	pairs := ovsdb.EncodeMap(map[string]string{MonitorAll: "true", monitorAllIsOurs: "true"})
	// The table has one row. libovsdb would leave out an empty list of conditions, which the server requires.
	anyRow := libovsdb.NewCondition("external_ids", libovsdb.ConditionIncludes, ovsdb.EncodeMap(nil))
	err := conn.Transact(ctx, libovsdb.Operation{
		Op: libovsdb.OperationMutate, Table: "Open_vSwitch", Where: []libovsdb.Condition{anyRow},
		Mutations: []libovsdb.Mutation{{Column: "external_ids", Mutator: mutator, Value: pairs}},
	})
	if err != nil {
		return fmt.Errorf("%s external_ids:%s: %w", mutator, MonitorAll, err)
	}
	return nil
}
