package southbound

import (
	"context"
	"fmt"
	"net/netip"
	"regexp"
	"strings"

	"github.com/ovn-kubernetes/libovsdb/ovsdb"

	"github.com/ovnlb/ovnlb/pkg/ovsrpc"
	"github.com/ovnlb/ovnlb/pkg/plan"
)

// Chassis returns the names of the registered chassis.
func Chassis(ctx context.Context, conn *ovsrpc.Conn) (map[string]bool, error) {
	rows, err := ovsrpc.Select[struct {
		Name string `json:"name"`
	}](ctx, conn, "Chassis", []string{"name"})
	if err != nil {
		return nil, fmt.Errorf("read Chassis: %w", err)
	}
	names := map[string]bool{}
	for _, row := range rows {
		names[row.Name] = true
	}
	return names, nil
}

var destination = regexp.MustCompile(`ip[46]\.dst == ([0-9a-fA-F.:]+)`)

// Locality finds out from the logical flows whether northd honours
// prefer_local_backend. With witnesses it makes the server scan every flow.
// It is for where there is no canary row, and so Mirror.Abilities cannot tell.
func Locality(ctx context.Context, conn *ovsrpc.Conn, witnesses []plan.Witness) (plan.Locality, error) {
	if len(witnesses) == 0 {
		return plan.LocalityUnknown, nil
	}
	// The bindings come first, so that the flows are no older than they are.
	bound := map[string]bool{}
	for _, w := range witnesses {
		rows, err := ovsrpc.Select[struct {
			Chassis ovsrpc.Set[ovsrpc.UUID] `json:"chassis"`
		}](ctx, conn, "Port_Binding", []string{"chassis"}, ovsdb.NewCondition("logical_port", ovsdb.ConditionEqual, w.Port))
		if err != nil {
			return plan.LocalityUnknown, fmt.Errorf("read Port_Binding: %w", err)
		}
		bound[w.Port] = len(rows) > 0 && len(rows[0].Chassis) > 0
	}
	rows, err := ovsrpc.Select[struct {
		Match string `json:"match"`
	}](ctx, conn, "Logical_Flow", []string{"match"},
		ovsdb.NewCondition("external_ids", ovsdb.ConditionIncludes, ovsrpc.EncodeMap(map[string]string{"stage-name": "ls_in_lb"})))
	if err != nil {
		return plan.LocalityUnknown, fmt.Errorf("read Logical_Flow: %w", err)
	}
	flows := map[netip.Addr]bool{}
	for _, row := range rows {
		if found := destination.FindStringSubmatch(row.Match); found != nil {
			if vip, err := netip.ParseAddr(found[1]); err == nil {
				flows[vip] = flows[vip] || strings.Contains(row.Match, "is_chassis_resident")
			}
		}
	}
	return plan.JudgeLocality(witnesses, flows, bound), nil
}

// HintOfFlow returns the start of the UUID of the northbound row that a logical flow was made for, or "".
// ovn-trace gives the flow's stage, its priority and the start of its own UUID.
func HintOfFlow(ctx context.Context, conn *ovsrpc.Conn, stage string, priority int, prefix string) (string, error) {
	rows, err := ovsrpc.Select[struct {
		ID          ovsrpc.Set[ovsrpc.UUID] `json:"_uuid"`
		ExternalIDs ovsrpc.Map              `json:"external_ids"`
	}](ctx, conn, "Logical_Flow", []string{"_uuid", "external_ids"},
		ovsdb.NewCondition("priority", ovsdb.ConditionEqual, priority),
		ovsdb.NewCondition("external_ids", ovsdb.ConditionIncludes, ovsrpc.EncodeMap(map[string]string{"stage-name": stage})))
	if err != nil {
		return "", fmt.Errorf("read Logical_Flow: %w", err)
	}
	for _, row := range rows {
		if strings.HasPrefix(row.ID[0].String(), prefix) {
			return row.ExternalIDs["stage-hint"], nil
		}
	}
	return "", nil
}
