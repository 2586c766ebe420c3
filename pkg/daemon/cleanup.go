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

// Leftovers is what a daemon leaves on its node when it exits.
type Leftovers struct {
	// Flows holds our flows on each bridge that has any.
	Flows map[string]openflow.Table
	// MonitorAll means that the daemon has set ovs.MonitorAll.
	MonitorAll bool
}

// IsEmpty reports whether there is nothing to remove.
func (l *Leftovers) IsEmpty() bool { return len(l.Flows) == 0 && !l.MonitorAll }

// FindLeftovers needs no API server.
func FindLeftovers(ctx context.Context, runDir string) (*Leftovers, error) {
	conn, err := LocalClient(runDir).Connect(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	layout, err := ovs.WatchLayout(ctx, conn, func() {})
	if err != nil {
		return nil, err
	}
	found := &Leftovers{Flows: map[string]openflow.Table{}, MonitorAll: layout.HasOurMonitorAll()}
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
			found.Flows[name] = table
		}
	}
	return found, nil
}

// RemoveLeftovers deletes what FindLeftovers found, and fails if it comes back.
func RemoveLeftovers(ctx context.Context, runDir string, found *Leftovers) error {
	if found.MonitorAll {
		if err := unsetMonitorAll(ctx, runDir); err != nil {
			return err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(found.Flows)) {
		if err := (ovs.Flows{RunDir: runDir}).Apply(ctx, name, openflow.Diff(found.Flows[name], nil)); err != nil {
			return fmt.Errorf("bridge %s: %w", name, err)
		}
	}
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(repairTime):
	}
	left, err := FindLeftovers(ctx, runDir)
	if err == nil && !left.IsEmpty() {
		err = errors.New("the flows came back: stop this node's ovnlb-daemon, and run this again")
	}
	return err
}

func unsetMonitorAll(ctx context.Context, runDir string) error {
	conn, err := LocalClient(runDir).Connect(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	return ovs.UnsetMonitorAll(ctx, conn)
}
