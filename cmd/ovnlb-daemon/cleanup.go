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

// cleanup is the cleanup subcommand. Its exit statuses are those of config.Main.
func cleanup(runDir string, args []string) int {
	flags := pflag.NewFlagSet("cleanup", pflag.ContinueOnError)
	flags.StringVar(&runDir, "ovs-run-dir", runDir, "The `directory` with db.sock and each bridge's .mgmt socket.")
	dryRun := flags.Bool("dry-run", false, "List the flows, and remove none.")
	yes := flags.BoolP("yes", "y", false, "Do not ask.")
	flags.Usage = func() {
		fmt.Printf("Remove ovnlb's flows, and no others, from this node's bridges. Stop the daemon first.\n\n"+
			"Usage:\n  ovnlb-daemon cleanup [flags]\n\nFlags:\n%s", flags.FlagUsages())
	}
	err := flags.Parse(args)
	if err == nil && flags.NArg() > 0 {
		err = fmt.Errorf("unexpected argument %q", flags.Arg(0))
	}
	if errors.Is(err, pflag.ErrHelp) {
		return 0
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "ovnlb-daemon cleanup: %v\nSee ovnlb-daemon cleanup --help.\n", err)
		return 2
	}
	if err := removeFlows(context.Background(), runDir, *dryRun, *yes); err != nil {
		fmt.Fprintf(os.Stderr, "ovnlb-daemon cleanup: %v\n", err)
		return 1
	}
	return 0
}

func removeFlows(ctx context.Context, runDir string, dryRun, yes bool) error {
	if err := ovs.CheckTool(); err != nil {
		return err
	}
	found, err := daemon.FindFlows(ctx, runDir)
	if err != nil {
		return err
	}
	count := 0
	for _, name := range slices.Sorted(maps.Keys(found)) {
		for _, match := range slices.Sorted(maps.Keys(found[name])) {
			fmt.Printf("%s: %s actions=%s\n", name, match, found[name][match])
			count++
		}
	}
	switch {
	case count == 0:
		fmt.Println("Nothing to remove.")
		return nil
	case dryRun:
		fmt.Printf("Would remove %d flows (dry run).\n", count)
		return nil
	case !yes:
		if err := confirm.Ask(os.Stdin, os.Stderr, fmt.Sprintf("Remove these %d flows?", count)); err != nil {
			return err
		}
	}
	if err := daemon.RemoveFlows(ctx, runDir, found); err != nil {
		return err
	}
	fmt.Printf("Removed %d flows.\n", count)
	return nil
}
