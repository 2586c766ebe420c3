package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/ovnlb/ovnlb/pkg/cli/live"
	"github.com/ovnlb/ovnlb/pkg/doctor"
	"github.com/ovnlb/ovnlb/pkg/program/confirm"
)

type cleanupOptions struct {
	dryRun, yes, force, keepGenerated bool
	// quiet is for a caller that shows its own progress.
	quiet bool
}

func (a *app) cleanupCommand() *cobra.Command {
	var o cleanupOptions
	cmd := &cobra.Command{
		Use: "cleanup", Args: cobra.NoArgs,
		Short: "Remove all that ovnlb owns, and nothing else",
		Long: `Remove all that ovnlb owns in OVN and in Kubernetes, and nothing else. VIPs that nothing else serves stop answering.
Stop the controller first. Each node's flows are removed there, by "ovnlb-daemon cleanup",
and a proxy's table by "ovnlb-daemon proxy cleanup".`,
		Example: "  kubectl ovnlb cleanup --dry-run\n  kubectl ovnlb cleanup --keep-generated",
		RunE: func(cmd *cobra.Command, _ []string) error {
			if *a.kube.Namespace != "" {
				return errors.New("cleanup covers the whole cluster, and takes no -n; --ovnlb-namespace says where ovnlb is installed")
			}
			return a.cleanup(cmd.Context(), o)
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&o.dryRun, "dry-run", false, "List what would be removed, and remove nothing.")
	flags.BoolVarP(&o.yes, "yes", "y", false, "Do not ask.")
	flags.BoolVar(&o.force, "force", false, "Go on although a controller seems to be running.")
	flags.BoolVar(&o.keepGenerated, "keep-generated", false, "Leave the rules' Services for Kube-OVN, without ovnlb's marks.")
	return cmd
}

func (a *app) cleanup(ctx context.Context, o cleanupOptions) error {
	s, err := a.open(ctx)
	if err != nil {
		return err
	}
	defer s.close()
	lease, err := s.checkStopped(ctx)
	if err != nil && !o.dryRun && !o.force {
		return fmt.Errorf("%w; nothing was removed (--force goes on regardless)", err)
	} else if err != nil {
		a.notef("%v", err)
	}
	steps, err := s.objectActions(ctx, o.keepGenerated, lease)
	if err != nil {
		return err
	}
	removal := s.newOVNCleanup()
	if len(removal.preserved) > 0 {
		a.notef("leaving the rows that a later release of ovnlb wrote, and what they need to serve; use that release to remove them: %s",
			doctor.Some(removal.preservedNames()))
	}
	inOVN := removal.lines()
	lines := slices.Clone(inOVN)
	for _, step := range steps {
		lines = append(lines, step.text)
	}
	say := func(lines ...string) error {
		if o.quiet {
			return nil
		}
		return a.print(nil, func(p *page) {
			for _, line := range lines {
				p.linef("%s", line)
			}
		})
	}
	switch {
	case len(lines) == 0:
		return say("Nothing to remove.")
	case o.dryRun:
		return say(append(lines, "Would make "+count(len(lines), "change")+" (dry run).")...)
	}
	if err := say(lines...); err != nil {
		return err
	}
	if !o.yes {
		if err := confirm.Ask(a.In, a.ErrOut, fmt.Sprintf("Make these changes to the cluster at %s?", s.finder.Config.Host)); err != nil {
			return err
		}
		// The question may have been open for a long time.
		if _, err := s.checkStopped(ctx); err != nil && !o.force {
			return fmt.Errorf("%w; nothing was removed", err)
		}
	}
	if len(inOVN) > 0 {
		if err := removal.run(ctx); err != nil {
			return fmt.Errorf("the northbound database: %w; it is safe to run this again", err)
		}
	}
	var errs []error
	for _, step := range steps {
		if err := step.do(ctx); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", step.text, err))
		}
	}
	if len(errs) > 0 {
		return errors.Join(errs...)
	}
	return say("Made " + count(len(lines), "change") + ". Flows stay on each node until \"ovnlb-daemon cleanup\" runs there.")
}

// checkStopped returns the Lease, and an error if a controller may be running. It would undo the cleanup.
func (s *snapshot) checkStopped(ctx context.Context) (live.Lease, error) {
	lease, err := s.finder.Lease(ctx, s.controller)
	err = cmp.Or(err, s.controller.Forbidden)
	switch d := s.controller.Deployment; {
	case err != nil:
		return lease, fmt.Errorf("cannot tell whether a controller is running: %w", err)
	case lease.Leader != "":
		return lease, fmt.Errorf("the controller %s holds the Lease, and would put everything back: stop it first", lease.Leader)
	case d != nil && d.Status.Replicas > 0:
		return lease, fmt.Errorf("the Deployment %s still has pods, which would put everything back: scale it to zero first", d.Name)
	}
	return lease, nil
}
