package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/ovnlb/ovnlb/pkg/cli/migrate"
	"github.com/ovnlb/ovnlb/pkg/doctor"
	"github.com/ovnlb/ovnlb/pkg/program/confirm"
)

// mover runs one migration, in either direction.
type mover struct {
	*app
	back, dryRun, yes, force bool
	// timeout bounds each step.
	timeout time.Duration
}

func (a *app) migrateCommand() *cobra.Command {
	m := &mover{app: a}
	cmd := &cobra.Command{
		Use: "migrate", Args: cobra.NoArgs,
		Short: "Move the cluster from Kube-OVN's balancer to ovnlb, or back",
		Long: `Move the cluster from Kube-OVN's balancer to ovnlb, or back, with traffic flowing. Each step is checked before the next.
Where you must install ovnlb or restart Kube-OVN, it says exactly how, and waits. It can be interrupted and run again.
The exit status is 1 if the preflight finds a blocker.`,
		Example: "  kubectl ovnlb migrate --dry-run\n  kubectl ovnlb migrate\n  kubectl ovnlb migrate --back",
		RunE: func(cmd *cobra.Command, _ []string) error {
			if *a.kube.Namespace != "" {
				return errors.New("migrate covers the whole cluster, and takes no -n; --ovnlb-namespace says where ovnlb is installed")
			}
			return m.run(cmd.Context())
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&m.back, "back", false, "Move from ovnlb to Kube-OVN's balancer.")
	flags.BoolVar(&m.dryRun, "dry-run", false, "Show the preflight and the steps, and change nothing.")
	flags.BoolVarP(&m.yes, "yes", "y", false, "Do not ask.")
	flags.BoolVar(&m.force, "force", false, "Go on despite blockers, and without a node that does not catch up.")
	flags.DurationVar(&m.timeout, "timeout", 30*time.Minute, "How long to wait at one step.")
	return cmd
}

func (m *mover) sayf(format string, args ...any) { _, _ = fmt.Fprintf(m.Out, format+"\n", args...) }

func (m *mover) run(ctx context.Context) error {
	move := migrate.Forth()
	if m.back {
		move = migrate.Back()
	}
	first, err := m.observe(ctx)
	if err != nil {
		return err
	}
	preflight := move.Preflight(first.State)
	m.showPreflight(first.KubeOVN, preflight)
	if m.dryRun || !m.yes {
		m.showSteps(move, first.State)
	}
	first.close()
	switch {
	case len(preflight.Blockers) > 0 && !m.force:
		m.sayf("Nothing was changed. Remove the blockers, or accept them with --force.")
		return errFound
	case m.dryRun:
		m.sayf("Nothing was changed (dry run).")
		return nil
	case !m.yes:
		err = confirm.Ask(m.In, m.ErrOut, fmt.Sprintf("Take these steps on the cluster at %s?", first.finder.Config.Host))
		if err != nil {
			return err
		}
	}
	var last *migrate.State
	for i, step := range move.Steps {
		m.sayf("[%d/%d] %s", i+1, len(move.Steps), step.Title)
		last, err = m.runStep(ctx, step)
		if err != nil {
			return fmt.Errorf("step %d: %w; it is safe to run this again", i+1, err)
		}
	}
	m.sayf("%s", move.Afterword(last))
	return nil
}

func (m *mover) showPreflight(k *doctor.KubeOVN, p migrate.Preflight) {
	const most = 20
	m.sayf("Kube-OVN: %s. Preflight: %s.", k.Image, count(len(p.Blockers), "blocker"))
	if minor, _ := k.Release(); minor == 0 {
		m.notef("the image's tag names no version, so these are the steps for v1.14, which are safe on every later one")
	}
	for _, group := range []struct {
		label string
		lines []string
	}{{"Blocker", p.Blockers}, {"The move mends", p.Mended}, {"Note", p.Notes}} {
		for _, line := range group.lines[:min(most, len(group.lines))] {
			m.sayf("  %s: %s", group.label, line)
		}
		if more := len(group.lines) - most; more > 0 {
			m.sayf("  %s: and %d more", group.label, more)
		}
	}
}

func (m *mover) showSteps(move migrate.Move, state *migrate.State) {
	for i, step := range move.Steps {
		m.sayf("%d. %s", i+1, step.Title)
		if step.Lacks == nil || len(step.Lacks(state)) == 0 {
			continue
		}
		m.sayf("   now: %s", doctor.Some(step.Lacks(state)))
		m.ask(step, state)
	}
}

func (m *mover) ask(step migrate.Step, state *migrate.State) {
	if step.Ask != nil && step.Ask(state) != "" {
		m.sayf("   >> %s", strings.ReplaceAll(step.Ask(state), "\n", "\n      "))
	}
}

// runStep polls the cluster and acts until a step lacks nothing, and returns the last state.
func (m *mover) runStep(ctx context.Context, step migrate.Step) (*migrate.State, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, m.timeout, fmt.Errorf("not done after %s", m.timeout))
	defer cancel()
	var lacks []string
	for {
		began := time.Now()
		now, err := m.observe(ctx)
		if err == nil {
			lacks, err = m.advance(ctx, step, now, lacks)
			now.close()
		}
		switch {
		case err == nil && len(lacks) == 0:
			return now.State, nil
		case apierrors.IsForbidden(err):
			return nil, err
		case err != nil && ctx.Err() == nil:
			// A Helm upgrade of Kube-OVN can make the databases unreachable for a moment.
			m.notef("trying again: %v", err)
		}
		// Each poll lists the whole cluster, so a large one is polled less often.
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(max(time.Second/2, 2*time.Since(began))):
		}
	}
}

// advance returns what a step still lacks, and runs its Action if so. before is the result of the previous poll.
func (m *mover) advance(ctx context.Context, step migrate.Step, now *observation, before []string) ([]string, error) {
	if step.Lacks == nil {
		return nil, m.act(ctx, step.Action, now)
	}
	lacks := step.Lacks(now.State)
	if step.Churns && before != nil {
		lacks = slices.DeleteFunc(slices.Clone(lacks), func(lack string) bool { return !slices.Contains(before, lack) })
	}
	if len(lacks) == 0 {
		return nil, nil
	}
	if doctor.Some(lacks) != doctor.Some(before) {
		m.sayf("   waiting for: %s", doctor.Some(lacks))
		m.ask(step, now.State)
	}
	return lacks, m.act(ctx, step.Action, now)
}
