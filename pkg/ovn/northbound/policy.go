package northbound

import (
	"context"
	"fmt"
	"slices"
	"strings"

	libovsdb "github.com/ovn-kubernetes/libovsdb/ovsdb"

	"github.com/ovnlb/ovnlb/pkg/ovsdb"
)

// ACLParent is the port group or the switch that has an ACL.
type ACLParent struct {
	Name        string    `json:"name"`
	ExternalIDs ovsdb.Map `json:"external_ids"`
	IsSwitch    bool      `json:"-"`
}

// ParentOfACL finds an ACL by its priority and the start of its UUID, which is all that a logical flow says of it.
func ParentOfACL(ctx context.Context, conn *ovsdb.Conn, hint string, priority int) (ACLParent, error) {
	type acl struct {
		ID ovsdb.Set[ovsdb.UUID] `json:"_uuid"`
	}
	acls, err := ovsdb.Select[acl](ctx, conn, "ACL", []string{"_uuid"}, libovsdb.NewCondition("priority", libovsdb.ConditionEqual, priority))
	if err != nil {
		return ACLParent{}, fmt.Errorf("read ACL: %w", err)
	}
	at := slices.IndexFunc(acls, func(a acl) bool { return hint != "" && strings.HasPrefix(a.ID[0].String(), hint) })
	if at < 0 {
		return ACLParent{}, fmt.Errorf("no ACL's UUID begins with %q", hint)
	}
	hasIt := libovsdb.NewCondition("acls", libovsdb.ConditionIncludes, ovsdb.EncodeUUID(acls[at].ID[0]))
	for _, table := range []string{"Port_Group", "Logical_Switch"} {
		parents, err := ovsdb.Select[ACLParent](ctx, conn, table, []string{"name", "external_ids"}, hasIt)
		if err != nil {
			return ACLParent{}, fmt.Errorf("read %s: %w", table, err)
		}
		if len(parents) > 0 {
			parents[0].IsSwitch = table == "Logical_Switch"
			return parents[0], nil
		}
	}
	return ACLParent{}, fmt.Errorf("nothing has the ACL %s", acls[at].ID[0])
}
