package daemon

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/ovnlb/ovnlb/pkg/node/openflow"
	"github.com/ovnlb/ovnlb/pkg/node/ovs"
)

// repairTime is long enough for a daemon that is still running to restore its flows.
const repairTime = time.Second

// FindFlows returns our flows on each bridge that has any. It needs no API server.
func FindFlows(ctx context.Context, runDir string) (map[string]openflow.Table, error) {
	conn, err := LocalClient(runDir).Connect(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	layout, err := ovs.WatchLayout(ctx, conn, func() {})
	if err != nil {
		return nil, err
	}
	found := map[string]openflow.Table{}
	bridges := layout.Bridges()
	if name := layout.Integration().Name; name != "" {
		bridges = append(bridges, name)
	}
	for _, name := range bridges {
		table, err := ovs.Flows{RunDir: runDir}.Dump(ctx, name)
		if err != nil {
			return nil, fmt.Errorf("bridge %s: %w", name, err)
		}
		if len(table) > 0 {
			found[name] = table
		}
	}
	return found, nil
}

// RemoveFlows deletes what FindFlows found, and fails if it comes back.
func RemoveFlows(ctx context.Context, runDir string, found map[string]openflow.Table) error {
	for _, name := range slices.Sorted(maps.Keys(found)) {
		if err := (ovs.Flows{RunDir: runDir}).Apply(ctx, name, openflow.Diff(found[name], nil)); err != nil {
			return fmt.Errorf("bridge %s: %w", name, err)
		}
	}
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(repairTime):
	}
	left, err := FindFlows(ctx, runDir)
	if err == nil && len(left) > 0 {
		err = errors.New("the flows came back: stop this node's ovnlb-daemon, and run this again")
	}
	return err
}
