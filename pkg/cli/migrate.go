package cli

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/ovnlb/ovnlb/pkg/cli/migrate"
	"github.com/ovnlb/ovnlb/pkg/doctor"
	"github.com/ovnlb/ovnlb/pkg/program/confirm"
)

// migrator runs one migration, in either direction.
type migrator struct {
	*app
	kubeProxy, back, dryRun, yes, force, probe bool
	// timeout bounds each step.
	timeout time.Duration
}

func (a *app) migrateCommand() *cobra.Command {
	m := &migrator{app: a}
	cmd := &cobra.Command{
		Use: "migrate", Args: cobra.NoArgs,
		Short: "Move the cluster from Kube-OVN's balancer or kube-proxy to ovnlb, or back",
		Long: `Move the cluster from Kube-OVN's balancer to ovnlb, or back, with traffic flowing. Each step is checked before the next.
Where you must install ovnlb or restart Kube-OVN, it says exactly how, and waits. It can be interrupted and run again.
It probes the VIPs over TCP before it starts and after each step, and halts if one that answered stops.
With --kube-proxy it moves the hosts off kube-proxy instead, or with --back onto it.
The exit status is 1 if the preflight finds a blocker, or if it halts.`,
		Example: "  kubectl ovnlb migrate --dry-run\n  kubectl ovnlb migrate\n  kubectl ovnlb migrate --back\n  kubectl ovnlb migrate --kube-proxy",
		RunE: func(cmd *cobra.Command, _ []string) error {
			if *a.kube.Namespace != "" {
				return errors.New("migrate covers the whole cluster, and takes no -n; --ovnlb-namespace says where ovnlb is installed")
			}
			return m.run(cmd.Context())
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&m.kubeProxy, "kube-proxy", false, "Move the hosts from kube-proxy to ovnlb's proxy.")
	flags.BoolVar(&m.back, "back", false, "Move from ovnlb to Kube-OVN's balancer, or to kube-proxy.")
	flags.BoolVar(&m.dryRun, "dry-run", false, "Show the preflight and the steps, and change nothing.")
	flags.BoolVarP(&m.yes, "yes", "y", false, "Do not ask.")
	flags.BoolVar(&m.force, "force", false, "Go on despite blockers, and without a node that does not catch up.")
	flags.BoolVar(&m.probe, "probe", true, "Probe the VIPs, and halt if one stops answering.")
	flags.DurationVar(&m.timeout, "timeout", 30*time.Minute, "How long to wait at one step.")
	return cmd
}

func (m *migrator) linef(format string, args ...any) {
	_, _ = fmt.Fprintf(m.Out, format+"\n", args...)
}

func (m *migrator) run(ctx context.Context) error {
	first, err := m.observe(ctx)
	if err != nil {
		return err
	}
	var migration migrate.Migration
	switch {
	case m.kubeProxy && m.back:
		migration = migrate.BackToKubeProxy()
	case m.kubeProxy:
		migration = migrate.OffKubeProxy()
		first.readOnHosts()
	case m.back:
		migration, err = migrate.Back(), first.readLosses(ctx)
	default:
		migration = migrate.Forward()
		first.readEffects()
	}
	first.close()
	if err != nil {
		return err
	}
	preflight := migration.Preflight(first.State)
	m.showPreflight(first.KubeOVN, preflight)
	if m.dryRun || !m.yes {
		m.showSteps(migration, first.State)
	}
	switch {
	case len(preflight.Blockers) > 0 && !m.force:
		m.linef("Nothing was changed. Remove the blockers, or accept them with --force.")
		return errFound
	case m.dryRun:
		m.linef("Nothing was changed (dry run).")
		return nil
	case !m.yes:
		err = confirm.Ask(m.In, m.ErrOut, fmt.Sprintf("Take these steps on the cluster at %s?", first.finder.Config.Host))
		if err != nil {
			return err
		}
	}
	return m.runSteps(ctx, migration, first)
}

func (m *migrator) runSteps(ctx context.Context, migration migrate.Migration, first *observation) error {
	watched, err := m.firstProbes(ctx, first)
	if err != nil {
		return err
	}
	last := first.State
	for i, step := range migration.Steps {
		m.linef("[%d/%d] %s", i+1, len(migration.Steps), step.Title)
		var silent []migrate.Probe
		state, idle, err := m.runStep(ctx, step)
		last = state
		if err == nil && !idle {
			silent, err = m.probeAgain(ctx, watched)
		}
		if err != nil {
			return fmt.Errorf("step %d: %w; it is safe to run this again", i+1, err)
		}
		if len(silent) > 0 {
			m.showHalt(i+1, silent, step.Undo(first.State))
			return errFound
		}
	}
	if len(watched) > 0 {
		m.linef("No VIP that answered has stopped.")
	}
	m.linef("%s", migration.NextSteps(last))
	return nil
}

func (m *migrator) showHalt(step int, silent []migrate.Probe, undo string) {
	m.linef("Halted after step %d. These answered before the move, and have stopped:", step)
	for _, probe := range silent {
		m.linef("  - %s", probe)
	}
	if undo == "" {
		m.linef("That step changed nothing.")
	} else {
		m.linef("To undo that step:\n  %s", strings.ReplaceAll(undo, "\n", "\n  "))
	}
	m.linef("kubectl ovnlb explain looks for the cause. If you run this again, it goes on without those that are still silent.")
}

// showList prints one item after its title, and more each on a line of its own.
func (m *migrator) showList(title string, items []string) {
	const most = 10
	items = slices.Compact(slices.Sorted(slices.Values(items)))
	if len(items) == 1 {
		m.linef("   %s: %s", title, items[0])
		return
	}
	m.linef("   %s:", title)
	for _, item := range items[:min(most, len(items))] {
		m.linef("     - %s", item)
	}
	if len(items) > most {
		m.linef("     and %d more", len(items)-most)
	}
}

func (m *migrator) showPreflight(k *doctor.KubeOVN, p migrate.Preflight) {
	most := 20
	if m.dryRun {
		most = math.MaxInt
	}
	m.linef("Kube-OVN: %s. Preflight: %s.", k.Image, count(len(p.Blockers), "blocker"))
	for _, group := range []struct {
		label string
		lines []string
	}{{"Blocker", p.Blockers}, {"Will change", p.Changes}, {"Fixed by migrating", p.Fixed}, {"Note", p.Notes}} {
		for _, line := range group.lines[:min(most, len(group.lines))] {
			m.linef("  %s: %s", group.label, line)
		}
		if more := len(group.lines) - most; more > 0 {
			m.linef("  %s: and %d more, which --dry-run lists", group.label, more)
		}
	}
}

func (m *migrator) showSteps(migration migrate.Migration, state *migrate.State) {
	for i, step := range migration.Steps {
		m.linef("%d. %s", i+1, step.Title)
		if step.Pending == nil || len(step.Pending(state)) == 0 {
			continue
		}
		m.showList("now", step.Pending(state))
		m.printInstructions(step, state)
	}
}

func (m *migrator) printInstructions(step migrate.Step, state *migrate.State) {
	if step.Instructions != nil && step.Instructions(state) != "" {
		m.linef("   >> %s", strings.ReplaceAll(step.Instructions(state), "\n", "\n      "))
	}
}

// runStep polls the cluster and acts until a step lacks nothing, and returns the last state. idle means that there was nothing to do.
func (m *migrator) runStep(ctx context.Context, step migrate.Step) (last *migrate.State, idle bool, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, m.timeout, fmt.Errorf("not done after %s", m.timeout))
	defer cancel()
	var pending []string
	for idle = step.Pending != nil; ; idle = false {
		began := time.Now()
		now, err := m.observe(ctx)
		if err == nil {
			pending, err = m.advance(ctx, step, now, pending)
			now.close()
		}
		switch {
		case err == nil && len(pending) == 0:
			return now.State, idle, nil
		case apierrors.IsForbidden(err):
			return nil, false, err
		case err != nil && ctx.Err() == nil:
			// A Helm upgrade of Kube-OVN can make the databases unreachable for a moment.
			m.notef("trying again: %v", err)
		}
		// Each poll lists the whole cluster, so a large one is polled less often.
		select {
		case <-ctx.Done():
			return nil, false, context.Cause(ctx)
		case <-time.After(max(time.Second/2, 2*time.Since(began))):
		}
	}
}

// advance returns what a step still lacks, and runs its Action if so. before is the result of the previous poll.
func (m *migrator) advance(ctx context.Context, step migrate.Step, now *observation, before []string) ([]string, error) {
	if step.Pending == nil {
		return nil, m.act(ctx, step.Action, now)
	}
	pending := step.Pending(now.State)
	if step.Churns && before != nil {
		pending = slices.DeleteFunc(slices.Clone(pending), func(item string) bool { return !slices.Contains(before, item) })
	}
	if len(pending) == 0 {
		return nil, nil
	}
	if doctor.Some(pending) != doctor.Some(before) {
		m.showList("waiting for", pending)
		m.printInstructions(step, now.State)
	}
	return pending, m.act(ctx, step.Action, now)
}
