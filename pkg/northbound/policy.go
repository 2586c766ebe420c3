package northbound

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/ovn-kubernetes/libovsdb/ovsdb"

	"github.com/ovnlb/ovnlb/pkg/ovsrpc"
)

// ACLHolder is the port group or the switch that has an ACL.
type ACLHolder struct {
	Name        string     `json:"name"`
	ExternalIDs ovsrpc.Map `json:"external_ids"`
	IsSwitch    bool       `json:"-"`
}

// HolderOfACL finds an ACL by its priority and the start of its UUID, which is all that a logical flow says of it.
func HolderOfACL(ctx context.Context, conn *ovsrpc.Conn, hint string, priority int) (ACLHolder, error) {
	type acl struct {
		ID ovsrpc.Set[ovsrpc.UUID] `json:"_uuid"`
	}
	acls, err := ovsrpc.Select[acl](ctx, conn, "ACL", []string{"_uuid"}, ovsdb.NewCondition("priority", ovsdb.ConditionEqual, priority))
	if err != nil {
		return ACLHolder{}, fmt.Errorf("read ACL: %w", err)
	}
	at := slices.IndexFunc(acls, func(a acl) bool { return hint != "" && strings.HasPrefix(a.ID[0].String(), hint) })
	if at < 0 {
		return ACLHolder{}, fmt.Errorf("no ACL's UUID begins with %q", hint)
	}
	hasIt := ovsdb.NewCondition("acls", ovsdb.ConditionIncludes, ovsrpc.EncodeUUID(acls[at].ID[0]))
	for _, table := range []string{"Port_Group", "Logical_Switch"} {
		holders, err := ovsrpc.Select[ACLHolder](ctx, conn, table, []string{"name", "external_ids"}, hasIt)
		if err != nil {
			return ACLHolder{}, fmt.Errorf("read %s: %w", table, err)
		}
		if len(holders) > 0 {
			holders[0].IsSwitch = table == "Logical_Switch"
			return holders[0], nil
		}
	}
	return ACLHolder{}, fmt.Errorf("nothing has the ACL %s", acls[at].ID[0])
}
