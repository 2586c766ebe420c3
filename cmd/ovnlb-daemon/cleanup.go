package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"

	"github.com/spf13/pflag"

	"github.com/ovnlb/ovnlb/pkg/daemon"
	"github.com/ovnlb/ovnlb/pkg/node/ovs"
	"github.com/ovnlb/ovnlb/pkg/program/confirm"
)

type cleanupOptions struct{ dryRun, yes bool }

// cleanup is the cleanup subcommand.
func cleanup(runDir string, args []string) int {
	more := pflag.NewFlagSet("", pflag.ContinueOnError)
	more.StringVar(&runDir, "ovs-run-dir", runDir, "The `directory` with db.sock and each bridge's .mgmt socket.")
	return runCleanup("cleanup", "Remove ovnlb's flows, and no others, from this node's bridges, and ovn-monitor-all if ovnlb set it. Stop the daemon first.", args, more,
		func(options cleanupOptions) error {
			return removeLeftovers(context.Background(), runDir, options.dryRun, options.yes)
		})
}

// runCleanup parses a subcommand's flags, of which more may be nil, and calls remove. Its exit statuses are those of config.Main.
func runCleanup(name, summary string, args []string, more *pflag.FlagSet, remove func(cleanupOptions) error) int {
	var options cleanupOptions
	flags := pflag.NewFlagSet(name, pflag.ContinueOnError)
	flags.AddFlagSet(more)
	flags.BoolVar(&options.dryRun, "dry-run", false, "Say what would be removed, and remove nothing.")
	flags.BoolVarP(&options.yes, "yes", "y", false, "Do not ask.")
	flags.Usage = func() {
		fmt.Printf("%s\n\nUsage:\n  ovnlb-daemon %s [flags]\n\nFlags:\n%s", summary, name, flags.FlagUsages())
	}
	err := flags.Parse(args)
	if err == nil && flags.NArg() > 0 {
		err = fmt.Errorf("unexpected argument %q", flags.Arg(0))
	}
	if errors.Is(err, pflag.ErrHelp) {
		return 0
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "ovnlb-daemon %s: %v\nSee ovnlb-daemon %[1]s --help.\n", name, err)
		return 2
	}
	return exitStatus(name, remove(options))
}

func exitStatus(subcommand string, err error) int {
	if err != nil {
		fmt.Fprintf(os.Stderr, "ovnlb-daemon %s: %v\n", subcommand, err)
		return 1
	}
	return 0
}

func removeLeftovers(ctx context.Context, runDir string, dryRun, yes bool) error {
	if err := ovs.CheckTool(); err != nil {
		return err
	}
	found, err := daemon.FindLeftovers(ctx, runDir)
	if err != nil {
		return err
	}
	count := 0
	for _, name := range slices.Sorted(maps.Keys(found.Flows)) {
		for _, match := range slices.Sorted(maps.Keys(found.Flows[name])) {
			fmt.Printf("%s: %s actions=%s\n", name, match, found.Flows[name][match])
			count++
		}
	}
	what := fmt.Sprintf("%d flows", count)
	if found.MonitorAll {
		what += " and external_ids:" + ovs.MonitorAll
	}
	switch {
	case found.IsEmpty():
		fmt.Println("Nothing to remove.")
		return nil
	case dryRun:
		fmt.Printf("Would remove %s (dry run).\n", what)
		return nil
	case !yes:
		if err := confirm.Ask(os.Stdin, os.Stderr, "Remove these "+what+"?"); err != nil {
			return err
		}
	}
	if err := daemon.RemoveLeftovers(ctx, runDir, found); err != nil {
		return err
	}
	fmt.Printf("Removed %s.\n", what)
	return nil
}
