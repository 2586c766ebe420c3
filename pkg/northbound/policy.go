package northbound

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/ovn-kubernetes/libovsdb/ovsdb"

	"github.com/ovnlb/ovnlb/pkg/ovsrpc"
)

// ACLParent is the port group or the switch that has an ACL.
type ACLParent struct {
	Name        string     `json:"name"`
	ExternalIDs ovsrpc.Map `json:"external_ids"`
	IsSwitch    bool       `json:"-"`
}

// ParentOfACL finds an ACL by its priority and the start of its UUID, which is all that a logical flow says of it.
func ParentOfACL(ctx context.Context, conn *ovsrpc.Conn, hint string, priority int) (ACLParent, error) {
	type acl struct {
		ID ovsrpc.Set[ovsrpc.UUID] `json:"_uuid"`
	}
	acls, err := ovsrpc.Select[acl](ctx, conn, "ACL", []string{"_uuid"}, ovsdb.NewCondition("priority", ovsdb.ConditionEqual, priority))
	if err != nil {
		return ACLParent{}, fmt.Errorf("read ACL: %w", err)
	}
	at := slices.IndexFunc(acls, func(a acl) bool { return hint != "" && strings.HasPrefix(a.ID[0].String(), hint) })
	if at < 0 {
		return ACLParent{}, fmt.Errorf("no ACL's UUID begins with %q", hint)
	}
	hasIt := ovsdb.NewCondition("acls", ovsdb.ConditionIncludes, ovsrpc.EncodeUUID(acls[at].ID[0]))
	for _, table := range []string{"Port_Group", "Logical_Switch"} {
		attachments, err := ovsrpc.Select[ACLParent](ctx, conn, table, []string{"name", "external_ids"}, hasIt)
		if err != nil {
			return ACLParent{}, fmt.Errorf("read %s: %w", table, err)
		}
		if len(attachments) > 0 {
			attachments[0].IsSwitch = table == "Logical_Switch"
			return attachments[0], nil
		}
	}
	return ACLParent{}, fmt.Errorf("nothing has the ACL %s", acls[at].ID[0])
}
