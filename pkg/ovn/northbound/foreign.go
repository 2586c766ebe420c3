package northbound

import (
	"context"
	"slices"

	libovsdb "github.com/ovn-kubernetes/libovsdb/ovsdb"

	"github.com/ovnlb/ovnlb/pkg/ovsdb"
)

// DeleteRows deletes Load_Balancer rows by name. It is for those that Kube-OVN leaves behind, and needs no token.
func DeleteRows(ctx context.Context, conn *ovsdb.Conn, names []string) error {
	const batch = 500
	for some := range slices.Chunk(names, batch) {
		var t transaction
		for _, name := range some {
			t.delete(tableBalancer, libovsdb.NewCondition("name", libovsdb.ConditionEqual, name))
		}
		err := conn.Transact(ctx, t.operations...)
		if err != nil {
			return err
		}
	}
	return nil
}
