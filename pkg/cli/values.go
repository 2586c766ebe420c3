package cli

import (
	"cmp"

	"github.com/spf13/cobra"
)

func (a *app) valuesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "values", Args: cobra.NoArgs,
		Short: "Print the chart's values for this cluster, for rendering it offline",
		Long: `Print the values that "helm install" finds in the cluster by itself, for those who render the chart offline.
The exit status is 1 if one could not be found; a note names it.`,
		Example: "  kubectl ovnlb values >values.yaml\n  helm template ovnlb dist/chart --namespace kube-system --values values.yaml",
		RunE: func(cmd *cobra.Command, _ []string) error {
			finder, err := a.finder()
			if err != nil {
				return err
			}
			values, lacking, err := finder.Values(cmd.Context())
			if err != nil {
				return err
			}
			for _, what := range lacking {
				a.notef("%s", what)
			}
			a.output = cmp.Or(a.output, "yaml")
			return foundIf(len(lacking) > 0, a.print(values, nil))
		},
	}
	a.outputFlag(cmd)
	return cmd
}
