// Command ovnlb-daemon steers MetalLB's VIPs on underlay Subnets to this node's pods, and flushes stale UDP entries.
// As "ovnlb-daemon proxy", it takes kube-proxy's place.
package main

import (
	"context"
	"os"

	"k8s.io/klog/v2"

	"github.com/ovnlb/ovnlb/pkg/cluster/kube"
	"github.com/ovnlb/ovnlb/pkg/daemon"
	"github.com/ovnlb/ovnlb/pkg/node/ovs"
	"github.com/ovnlb/ovnlb/pkg/program/agent"
	"github.com/ovnlb/ovnlb/pkg/program/config"
	"github.com/ovnlb/ovnlb/pkg/program/serve"
)

func main() {
	if len(os.Args) > 1 && os.Args[1] == "proxy" {
		os.Exit(proxyMain(os.Args[2:]))
	}
	serve.DefaultGCPercent(10)
	settings := config.DefaultDaemon(os.Getenv)
	if len(os.Args) > 1 && os.Args[1] == "cleanup" {
		os.Exit(cleanup(settings.OVSRunDir, os.Args[2:]))
	}
	if len(os.Args) > 1 && os.Args[1] == agent.Subcommand {
		os.Exit(agent.Main(os.Args[2:], os.Stdout, os.Stderr))
	}
	os.Exit(config.Main(settings, os.Args[1:], func(ctx context.Context) error { return run(ctx, settings) }))
}

func run(ctx context.Context, settings *config.Daemon) error {
	serve.SampleHeap(settings.EnablePprof)
	if err := ovs.CheckTool(); err != nil {
		return err
	}
	client, err := connect(settings.Kubeconfig, "ovnlb-daemon")
	if err != nil {
		return err
	}
	registry := serve.NewRegistry()
	d := daemon.New(settings, client, registry)
	if err := serve.Start(ctx, settings.Serving(), d, registry); err != nil {
		return err
	}
	klog.InfoS("Starting", "version", serve.Version(), "node", settings.NodeName)
	d.Run(ctx)
	return nil
}

func connect(kubeconfig, program string) (*kube.Client, error) {
	api, err := kube.LoadConfig(kubeconfig, program+"/"+serve.Version())
	if err != nil {
		return nil, err
	}
	return kube.NewClient(api)
}
