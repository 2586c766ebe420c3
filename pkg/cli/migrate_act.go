package cli

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/ovnlb/ovnlb/pkg/cli/migrate"
	"github.com/ovnlb/ovnlb/pkg/ovn/northbound"
)

// act makes a step's writes. They are all idempotent.
func (m *migrator) act(ctx context.Context, action migrate.Action, o *observation) error {
	switch action {
	case migrate.None:
	case migrate.AnnotateOptOuts:
		return each(ctx, migrate.OptOutsToAnnotate(o.State), o.finder.AnnotateOptOut)
	case migrate.SetEnableLB:
		return o.setEnableLB(ctx)
	case migrate.AwaitNodes:
		return m.awaitNodes(ctx, o)
	case migrate.DeleteKubeOVNRows:
		return northbound.DeleteRows(ctx, o.north, o.KubeOVNRows)
	case migrate.ClearLeftovers:
		return errors.Join(
			each(ctx, o.Leftovers, o.finder.ClearLeftover), each(ctx, o.RouterVIPs, o.finder.ClearRouterVIP), each(ctx, o.VPCsWithRows, o.finder.ClearRowsOfVPC))
	case migrate.TouchServices:
		return each(ctx, o.Unsteered, o.finder.Touch)
	case migrate.StopOvnlb:
		return o.finder.Stop(ctx, o.controller)
	case migrate.RemoveOurRows:
		return m.cleanup(ctx, cleanupOptions{yes: true, keepGenerated: true, quiet: true})
	case migrate.LeaveIPVS:
		return o.finder.LeaveIPVS(ctx, migrate.NodesWithIPVSSources(o.State))
	case migrate.CleanUpKubeProxy:
		return o.finder.CleanUpKubeProxy(ctx, o.kubeProxy, migrate.NodesToClean(o.State), o.cleanupPods)
	case migrate.RemoveTables:
		// Each node's ports are free as soon as its own proxy has stopped.
		return errors.Join(o.finder.RemoveTables(ctx, o.proxy), o.promptKubeProxy(ctx))
	case migrate.PromptKubeProxy:
		return o.promptKubeProxy(ctx)
	}
	return nil
}

func (o *observation) promptKubeProxy(ctx context.Context) error {
	if !migrate.HasHealthPorts(o.State) {
		return nil
	}
	return o.finder.PromptKubeProxy(ctx)
}

// each continues after a failure, so that one object does not block the others.
func each[T any](ctx context.Context, items []T, do func(context.Context, T) error) error {
	var errs []error
	for _, item := range items {
		errs = append(errs, do(ctx, item))
	}
	return errors.Join(errs...)
}

func (o *observation) setEnableLB(ctx context.Context) error {
	wrong := migrate.SubnetsToSet(o.State)
	return each(ctx, o.Subnets, func(ctx context.Context, subnet migrate.Subnet) error {
		if !slices.Contains(wrong, subnet.Name) {
			return nil
		}
		return o.finder.SetEnableLB(ctx, subnet.Name, !subnet.OptedOut)
	})
}

func (m *migrator) awaitNodes(ctx context.Context, o *observation) error {
	const timeout = time.Minute
	settled, err := northbound.Settle(ctx, o.north, timeout)
	if err != nil || settled {
		return err
	}
	const late = "a chassis has not caught up in a minute; kubectl ovnlb doctor names it"
	if !m.force {
		return errors.New(late + ", and --force goes on without it")
	}
	m.notef("%s", late)
	return nil
}
