package southbound

import (
	"context"
	"fmt"

	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/ovsdb"
)

// Lagging returns the names of the nodes whose flows are older than a value of nb_cfg. A node whose chassis has left the
// database is among them, since its flows stay. A node that names no chassis is not.
func Lagging(ctx context.Context, conn *ovsdb.Conn, nodes []lb.Node, sequence int64) ([]string, error) {
	rows, err := ovsdb.Select[struct {
		Name    string `json:"name"`
		Reached int64  `json:"nb_cfg"`
	}](ctx, conn, "Chassis_Private", []string{"name", "nb_cfg"})
	if err != nil {
		return nil, fmt.Errorf("read Chassis_Private: %w", err)
	}
	current := map[string]bool{}
	for _, row := range rows {
		current[row.Name] = row.Reached >= sequence
	}
	var lagging []string
	for _, node := range nodes {
		if node.ChassisID != "" && !current[node.ChassisID] {
			lagging = append(lagging, node.Name)
		}
	}
	return lagging, nil
}
