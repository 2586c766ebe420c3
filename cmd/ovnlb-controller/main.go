// Command ovnlb-controller turns Services, SwitchLBRules and RouterLBRules into OVN load balancers.
package main

import (
	"context"
	"os"

	"k8s.io/klog/v2"

	"github.com/ovnlb/ovnlb/pkg/cluster/kube"
	"github.com/ovnlb/ovnlb/pkg/controller"
	"github.com/ovnlb/ovnlb/pkg/program/config"
	"github.com/ovnlb/ovnlb/pkg/program/serve"
)

func main() {
	settings := config.DefaultController(os.Getenv)
	os.Exit(config.Main(settings, os.Args[1:], func(ctx context.Context) error { return run(ctx, settings) }))
}

func run(ctx context.Context, settings *config.Controller) error {
	api, err := kube.LoadConfig(settings.Kubeconfig, "ovnlb-controller/"+serve.Version())
	if err != nil {
		return err
	}
	registry := serve.NewRegistry()
	c, err := controller.New(settings, api, registry)
	if err != nil {
		return err
	}
	if err := serve.Start(ctx, settings.Serving(), c, registry); err != nil {
		return err
	}
	klog.InfoS("Starting", "version", serve.Version(), "locality", settings.Locality, "preferLocal", settings.PreferLocal)
	return c.Run(ctx)
}
