package cli

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/ovnlb/ovnlb/pkg/cli/migrate"
	"github.com/ovnlb/ovnlb/pkg/cluster"
	"github.com/ovnlb/ovnlb/pkg/doctor"
	"github.com/ovnlb/ovnlb/pkg/ovn/northbound"
)

// act does a step's writes. Each can be repeated.
func (m *mover) act(ctx context.Context, action migrate.Action, l *look) error {
	switch action {
	case migrate.None:
	case migrate.AnnotateOptOuts:
		return each(migrate.OptOutsToAnnotate(l.State), func(subnet string) error { return l.finder.AnnotateOptOut(ctx, subnet) })
	case migrate.SetEnableLB:
		return l.setEnableLB(ctx)
	case migrate.AwaitNodes:
		return m.awaitNodes(ctx, l)
	case migrate.DeleteTheirRows:
		return northbound.DeleteRows(ctx, l.north, l.TheirRows)
	case migrate.ClearLeftovers:
		return l.clearLeftovers(ctx)
	case migrate.TouchServices:
		return each(l.Unsteered, func(service cluster.Name) error { return l.finder.Touch(ctx, service.Namespace, service.Name) })
	case migrate.StopOvnlb:
		return l.finder.Stop(ctx, l.controller)
	case migrate.RemoveOurRows:
		return m.cleanup(ctx, cleanupOptions{yes: true, keepGenerated: true, quiet: true})
	}
	return nil
}

// each goes on after a failure, so that one object holds up no other.
func each[T any](items []T, do func(T) error) error {
	var errs []error
	for _, item := range items {
		errs = append(errs, do(item))
	}
	return errors.Join(errs...)
}

func (l *look) setEnableLB(ctx context.Context) error {
	wrong := migrate.SubnetsToSet(l.State)
	return each(l.Subnets, func(subnet migrate.Subnet) error {
		if !slices.Contains(wrong, subnet.Name) {
			return nil
		}
		return l.finder.SetEnableLB(ctx, subnet.Name, !subnet.OptedOut)
	})
}

func (l *look) clearLeftovers(ctx context.Context) error {
	services := each(l.Leftovers, func(service string) error {
		namespace, name, _ := strings.Cut(service, "/")
		return l.finder.Unannotate(ctx, namespace, name, doctor.AnnotationLeftover)
	})
	return errors.Join(services, each(l.NamingVPCs, func(vpc string) error { return l.finder.ClearRowsOfVPC(ctx, vpc) }))
}

func (m *mover) awaitNodes(ctx context.Context, l *look) error {
	const patience = time.Minute
	settled, err := northbound.Settle(ctx, l.north, patience)
	if err != nil || settled {
		return err
	}
	const late = "a chassis has not caught up in a minute; kubectl ko sbctl list Chassis_Private shows which has the lowest nb_cfg"
	if !m.force {
		return errors.New(late + ", and --force goes on without it")
	}
	m.notef("%s", late)
	return nil
}
