package southbound

import (
	"context"
	"fmt"
	"strings"

	libovsdb "github.com/ovn-kubernetes/libovsdb/ovsdb"

	"github.com/ovnlb/ovnlb/pkg/ovsdb"
)

// Chassis returns the names of the registered chassis.
func Chassis(ctx context.Context, conn *ovsdb.Conn) (map[string]bool, error) {
	rows, err := ovsdb.Select[struct {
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

// Datapaths returns the name of each logical switch and router, by the number that it has in flows.
func Datapaths(ctx context.Context, conn *ovsdb.Conn) (map[uint64]string, error) {
	rows, err := ovsdb.Select[struct {
		Key         uint64    `json:"tunnel_key"`
		ExternalIDs ovsdb.Map `json:"external_ids"`
	}](ctx, conn, "Datapath_Binding", []string{"tunnel_key", "external_ids"})
	if err != nil {
		return nil, fmt.Errorf("read Datapath_Binding: %w", err)
	}
	names := map[uint64]string{}
	for _, row := range rows {
		names[row.Key] = row.ExternalIDs["name"]
	}
	return names, nil
}

// HintOfFlow returns the start of the UUID of the northbound row that a logical flow was made for, or "".
// ovn-trace gives the flow's stage, its priority and the start of its own UUID.
func HintOfFlow(ctx context.Context, conn *ovsdb.Conn, stage string, priority int, prefix string) (string, error) {
	rows, err := ovsdb.Select[struct {
		ID          ovsdb.Set[ovsdb.UUID] `json:"_uuid"`
		ExternalIDs ovsdb.Map             `json:"external_ids"`
	}](ctx, conn, "Logical_Flow", []string{"_uuid", "external_ids"},
		libovsdb.NewCondition("priority", libovsdb.ConditionEqual, priority),
		libovsdb.NewCondition("external_ids", libovsdb.ConditionIncludes, ovsdb.EncodeMap(map[string]string{"stage-name": stage})))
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
