package cli

import (
	"context"
	"errors"
	"fmt"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/ovnlb/ovnlb/pkg/cli/check"
	"github.com/ovnlb/ovnlb/pkg/cluster"
)

func (a *app) checkCommand() *cobra.Command {
	var options check.Options
	cmd := &cobra.Command{
		Use: "check", Args: cobra.NoArgs,
		Short: "Prove by packets that the installation works",
		Long: `Put a client and a backend on some nodes, and connect through each kind of VIP that the cluster is set up for, in each family.
The pods and Services are made in the namespace of -n, and are removed at the end, also after an interrupt.
The exit status is 1 if a case fails.`,
		Example: `  kubectl ovnlb check
  kubectl ovnlb check --vpc tenant -o junit >check.xml`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if options.Sample < 1 || options.Timeout <= 0 || options.Timeout > check.MaxTimeout {
				return fmt.Errorf("--sample must be 1 or more, and --timeout above 0 and at most %s", check.MaxTimeout)
			}
			// Neither a second interrupt nor a closed pipe may end the tool while its objects exist.
			ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
			defer stop()
			signal.Ignore(syscall.SIGPIPE)
			report, err := a.check(ctx, options)
			if report == nil {
				return err
			}
			return foundIf(report.Count(check.Failed) > 0, errors.Join(err, a.print(report, func(p *page) { p.checkReport(report, a.output == "junit") })))
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&options.Subnet, "subnet", "", "Put the pods in the Subnet of this `name`. The default is the namespace's.")
	flags.StringVar(&options.VPC, "vpc", "", "Put the pods in a Subnet of the VPC of this `name`.")
	flags.IntVar(&options.Sample, "sample", 5, "Use this `number` of nodes, chosen at random from those that are ready and not cordoned.")
	flags.StringSliceVar(&options.Nodes, "nodes", nil, "Use the nodes in this comma `list`.")
	flags.StringVar(&options.Image, "image", "", imageUsage)
	flags.DurationVar(&options.Timeout, "timeout", 30*time.Second, "How long the VIPs may take to work, and to follow a change.")
	cmd.MarkFlagsMutuallyExclusive("subnet", "vpc")
	cmd.MarkFlagsMutuallyExclusive("sample", "nodes")
	a.outputFlag(cmd, "junit")
	return cmd
}

func (a *app) check(ctx context.Context, options check.Options) (*check.Report, error) {
	finder, err := a.finder()
	if err != nil {
		return nil, err
	}
	controller, err := finder.Controller(ctx, a.overrides())
	if err != nil {
		return nil, err
	}
	if controller.Settings.NonPrimaryCNIMode {
		return nil, errors.New("a pod's first network is not Kube-OVN's here, so it would not test ovnlb; use explain --probe from a pod that has an attachment")
	}
	if options.Image, err = agentImage(options.Image, controller); err != nil {
		return nil, err
	}
	if options.Namespace, err = a.namespace(); err != nil {
		return nil, err
	}
	if controller.Deployment != nil {
		options.PullSecrets = controller.Deployment.Spec.Template.Spec.ImagePullSecrets
	}
	options.Progress = func(format string, args ...any) { _, _ = fmt.Fprintf(a.ErrOut, format+"\n", args...) }
	state := cluster.NewState(controller.Settings.ClusterOptions())
	if err := readCluster(ctx, finder, state); err != nil {
		return nil, err
	}
	return check.Run(ctx, finder, state, options)
}

func (p *page) checkReport(r *check.Report, junit bool) {
	if junit {
		p.linef("%s", r.JUnit())
		return
	}
	colours := map[check.Status]colour{check.Passed: green, check.Failed: red, check.Skipped: yellow}
	rows := [][]string{{"CASE", "FAMILY", p.paint(plain, "RESULT"), "DETAIL"}}
	for _, c := range r.Cases {
		rows = append(rows, []string{c.Name, string(c.Family), p.paint(colours[c.Status], string(c.Status)), c.Detail})
	}
	p.table("", rows)
	p.linef("\n%d passed, %d failed and %d skipped, on %s.", r.Count(check.Passed), r.Count(check.Failed), r.Count(check.Skipped), count(len(r.Nodes), "node"))
	if r.Count(check.Failed) > 0 {
		p.linef("kubectl ovnlb doctor looks for the cause.")
	}
}
