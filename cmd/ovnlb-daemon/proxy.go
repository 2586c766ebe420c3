package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"

	"k8s.io/klog/v2"

	"github.com/ovnlb/ovnlb/pkg/daemon/proxy"
	"github.com/ovnlb/ovnlb/pkg/lb"
	"github.com/ovnlb/ovnlb/pkg/node/nft"
	"github.com/ovnlb/ovnlb/pkg/program/config"
	"github.com/ovnlb/ovnlb/pkg/program/confirm"
	"github.com/ovnlb/ovnlb/pkg/program/serve"
)

// proxyMain is the proxy subcommand. Its exit statuses are those of config.Main.
func proxyMain(args []string) int {
	switch {
	case len(args) > 0 && args[0] == "cleanup":
		return runCleanup("proxy cleanup", "Remove ovnlb's nftables table, and no other. Stop the proxy first.", args[1:], nil, removeTable)
	case len(args) == 1 && args[0] == "leave-ipvs":
		return exitStatus("proxy leave-ipvs", proxy.LeaveIPVS())
	case len(args) > 0 && args[0] == "status":
		return exitStatus("proxy status", printStatus(args[1:]))
	}
	settings := config.DefaultProxy(os.Getenv)
	return config.Main(settings, args, func(ctx context.Context) error { return runProxy(ctx, settings) })
}

func runProxy(ctx context.Context, settings *config.Proxy) error {
	serve.DefaultGCPercent(25)
	serve.SampleHeap(settings.EnablePprof)
	if _, err := nft.Exists(); err != nil {
		return err
	}
	client, err := connect(settings.Kubeconfig, "ovnlb-proxy")
	if err != nil {
		return err
	}
	registry := serve.NewRegistry()
	p := proxy.New(settings, client, registry)
	if err := serve.Start(ctx, settings.Serving(), p, registry); err != nil {
		return err
	}
	klog.InfoS("Starting", "version", serve.Version(), "node", settings.NodeName)
	p.Run(ctx)
	return nil
}

func removeTable(options cleanupOptions) error {
	exists, err := nft.Exists()
	switch {
	case err != nil:
		return err
	case !exists:
		fmt.Println("Nothing to remove.")
		return nil
	case options.dryRun:
		fmt.Printf("Would remove the nftables table inet %s (dry run).\n", nft.TableName)
		return nil
	case !options.yes:
		if err := confirm.Ask(os.Stdin, os.Stderr, "Remove the nftables table inet "+nft.TableName+"?"); err != nil {
			return err
		}
	}
	if err := nft.Remove(); err != nil {
		return err
	}
	fmt.Printf("Removed the nftables table inet %s.\n", nft.TableName)
	return nil
}

// printStatus prints a host.Status as JSON. Each argument is an address, such as 192.0.2.1:80/TCP.
func printStatus(args []string) error {
	addresses := make([]lb.Address, len(args))
	for i, arg := range args {
		if err := addresses[i].UnmarshalText([]byte(arg)); err != nil {
			return fmt.Errorf("%q is not IP:PORT/PROTOCOL: %w", arg, err)
		}
	}
	status, err := proxy.ReadStatus(context.Background(), addresses)
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(status)
}
