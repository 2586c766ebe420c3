package northbound

import (
	"context"
	"slices"

	"github.com/ovn-kubernetes/libovsdb/ovsdb"

	"github.com/ovnlb/ovnlb/pkg/ovsrpc"
)

// DeleteRows deletes Load_Balancer rows by name. It is for those that Kube-OVN leaves behind, and needs no token.
func DeleteRows(ctx context.Context, conn *ovsrpc.Conn, names []string) error {
	const batch = 500
	for some := range slices.Chunk(names, batch) {
		var t transaction
		for _, name := range some {
			t.delete(tableBalancer, ovsdb.NewCondition("name", ovsdb.ConditionEqual, name))
		}
		err := conn.Transact(ctx, t.operations...)
		if err != nil {
			return err
		}
	}
	return nil
}
