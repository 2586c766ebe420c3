package cli

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"github.com/ovnlb/ovnlb/pkg/program/serve"
)

type versions struct {
	Tool string `json:"tool"`
	// Controller is what the leader says of itself, and Image what its Deployment names.
	Controller string `json:"controller,omitempty"`
	Image      string `json:"image,omitempty"`
}

func (a *app) versionCommand() *cobra.Command {
	var toolOnly bool
	cmd := &cobra.Command{
		Use: "version", Args: cobra.NoArgs,
		Short: "Print the versions of this tool and of the controller",
		RunE: func(cmd *cobra.Command, _ []string) error {
			v := &versions{Tool: serve.Version()}
			var unread error
			if !toolOnly {
				unread = a.readControllerVersion(cmd.Context(), v)
			}
			err := a.print(v, func(p *page) {
				p.linef("Tool:       %s", v.Tool)
				if !toolOnly && unread == nil {
					p.linef("Controller: %s", cmp.Or(v.Controller, "unknown, since no leader says"))
					p.linef("Image:      %s", cmp.Or(v.Image, "none is installed"))
				}
			})
			return cmp.Or(unread, err)
		},
	}
	cmd.Flags().BoolVar(&toolOnly, "client", false, "Print only the tool's, and contact nothing.")
	a.outputFlag(cmd)
	return cmd
}

func (a *app) readControllerVersion(ctx context.Context, v *versions) error {
	finder, err := a.finder()
	if err != nil {
		return err
	}
	controller, err := finder.Controller(ctx, a.overrides())
	if err != nil {
		return err
	}
	lease, err := finder.Lease(ctx, controller)
	v.Controller, v.Image = lease.Version(), controller.Image()
	return err
}
