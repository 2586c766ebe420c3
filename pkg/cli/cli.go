// Package cli implements the commands of kubectl ovnlb. They only gather inputs
// and print. The decisions come from the same pure code that the controller runs.
package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/ovnlb/ovnlb/pkg/cli/live"
	"github.com/ovnlb/ovnlb/pkg/program/config"
	"github.com/ovnlb/ovnlb/pkg/program/serve"
)

// The exit statuses are those of diff and of kubectl diff.
const (
	exitFound  = 1
	exitFailed = 2
)

// errFound ends a command that worked, and has printed a difference or a fault.
var errFound = errors.New("found")

// app is the flags that all commands share.
type app struct {
	genericiooptions.IOStreams
	kube *genericclioptions.ConfigFlags
	// settings are the controller's own flags. Those that are set override the installed ones.
	settings *pflag.FlagSet

	northbound, southbound, tlsDir   string
	ovnlbNamespace, kubeOVNNamespace string
	output                           string
	// noted holds the notes already printed, so that a command that polls does not repeat them.
	noted sync.Map
}

// Main runs a command line, and returns the exit status.
func Main(ctx context.Context, argv []string, streams genericiooptions.IOStreams) int {
	args := argv[1:]
	// kubectl completes a plugin by running a program of this name, which can be a link to us.
	if strings.HasPrefix(filepath.Base(argv[0]), "kubectl_complete-") {
		args = slices.Concat([]string{cobra.ShellCompRequestCmd}, args)
	}
	root := newRoot(streams)
	root.SetArgs(append([]string{}, args...))
	switch err := root.ExecuteContext(ctx); {
	case err == nil:
		return 0
	case errors.Is(err, errFound):
		return exitFound
	default:
		_, _ = fmt.Fprintf(streams.ErrOut, "error: %v\n", err)
		return exitFailed
	}
}

func newRoot(streams genericiooptions.IOStreams) *cobra.Command {
	a := &app{IOStreams: streams, kube: genericclioptions.NewConfigFlags(true), settings: settingFlags()}
	root := &cobra.Command{
		Use:   "kubectl-ovnlb",
		Short: "Show, check and remove what ovnlb programs in OVN",
		Long: `Show, check and remove what ovnlb programs in OVN.

The controller's settings are read from its Deployment; its flags, given here, override them.
Exit status: 0 if all is well, 1 if a difference or a fault was found, 2 if the command failed.`,
		Version:       serve.Version(),
		Annotations:   map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl ovnlb"},
		SilenceErrors: true, SilenceUsage: true,
	}
	root.SetIn(a.In)
	root.SetOut(a.Out)
	root.SetErr(a.ErrOut)
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w\nSee %s --help", err, cmd.CommandPath())
	})
	flags := root.PersistentFlags()
	flags.StringVar(&a.northbound, "ovn-nb-addr", "", "Reach the northbound database directly: a comma `list` of tcp:HOST:PORT, ssl:HOST:PORT or unix:PATH.")
	flags.StringVar(&a.southbound, "ovn-sb-addr", "", "The same `list` for the southbound database.")
	flags.StringVar(&a.tlsDir, "tls-dir", "", "A `directory` with cacert, cert and key, in place of the Secret kube-ovn-tls.")
	flags.StringVar(&a.ovnlbNamespace, "ovnlb-namespace", metav1.NamespaceSystem, "The `namespace` that ovnlb is installed in.")
	flags.StringVar(&a.kubeOVNNamespace, "kube-ovn-namespace", metav1.NamespaceSystem, "The `namespace` that Kube-OVN is installed in.")
	flags.AddFlagSet(a.settings)

	// As in kubectl, the flags that every command has are hidden from --help, and listed by "options".
	shared := pflag.NewFlagSet("", pflag.ContinueOnError)
	a.kube.AddFlags(shared)
	options := fmt.Sprintf("The controller's flags:\n%s\nkubectl's flags:\n%s", a.settings.FlagUsagesWrapped(120), shared.FlagUsagesWrapped(120))
	flags.AddFlagSet(shared)
	for _, set := range []*pflag.FlagSet{a.settings, shared} {
		set.VisitAll(func(f *pflag.Flag) { f.Hidden = f.Name != "namespace" && f.Name != "kubeconfig" && f.Name != "context" })
	}
	root.SetUsageTemplate(root.UsageTemplate() + "Use \"kubectl ovnlb options\" for the controller's flags and kubectl's, which every command takes.\n")
	root.AddCommand(a.listCommand(), a.explainCommand(), a.doctorCommand(), a.planCommand(), a.cleanupCommand())
	root.AddCommand(a.checkCommand(), a.topCommand(), a.waitCommand())
	root.AddCommand(a.migrateCommand(), a.valuesCommand(), a.versionCommand(), &cobra.Command{
		Use: "options", Short: "List the flags that every command takes", Args: cobra.NoArgs,
		Run: func(cmd *cobra.Command, _ []string) { cmd.Print(options) },
	})
	_ = root.RegisterFlagCompletionFunc("namespace", a.completeNamespaces) // It fails only for an unknown flag.
	return root
}

func settingFlags() *pflag.FlagSet {
	c := config.DefaultController(func(string) string { return "" })
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	c.BalancingFlags(flags)
	c.SecondaryNetworkFlag(flags)
	flags.String("cluster-router", c.ClusterRouter, "The `name` of the default VPC.")
	flags.String("node-switch", c.NodeSwitch, "The `name` of the join switch.")
	flags.String("leader-elect-resource-namespace", c.LeaderElection.ResourceNamespace, "The Lease's `namespace`.")
	flags.String("leader-elect-resource-name", c.LeaderElection.ResourceName, "The Lease's `name`.")
	return flags
}

func (a *app) overrides() []string {
	var args []string
	a.settings.VisitAll(func(f *pflag.Flag) {
		if f.Changed {
			args = append(args, "--"+f.Name+"="+f.Value.String())
		}
	})
	return args
}

// notef prints a note once, on standard error, so that standard output stays machine-readable.
func (a *app) notef(format string, args ...any) {
	note := fmt.Sprintf(format, args...)
	if _, repeated := a.noted.LoadOrStore(note, true); !repeated {
		_, _ = fmt.Fprintln(a.ErrOut, "note:", note)
	}
}

func (a *app) finder() (*live.Finder, error) {
	api, err := a.kube.ToRESTConfig()
	if err != nil {
		return nil, err
	}
	api = rest.CopyConfig(api)
	api.UserAgent, api.QPS, api.Burst, api.WarningHandler = "kubectl-ovnlb/"+serve.Version(), 100, 200, rest.NoWarnings{}
	f := &live.Finder{Config: api, Namespace: a.ovnlbNamespace, KubeOVNNamespace: a.kubeOVNNamespace, Notef: a.notef}
	if f.Kube, err = kubernetes.NewForConfig(api); err != nil {
		return nil, err
	}
	f.Dynamic, err = dynamic.NewForConfig(api)
	return f, err
}

// namespace is that of -n, or of the context.
func (a *app) namespace() (string, error) {
	namespace, _, err := a.kube.ToRawKubeConfigLoader().Namespace()
	return cmp.Or(namespace, metav1.NamespaceDefault), err
}

// outputFlag adds -o, and refuses a format before any work is done.
func (a *app) outputFlag(cmd *cobra.Command, more ...string) {
	formats := append([]string{"json", "yaml"}, more...)
	cmd.Flags().StringVarP(&a.output, "output", "o", "", "The `format`: "+strings.Join(formats, ", ")+".")
	_ = cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions(formats, cobra.ShellCompDirectiveNoFileComp))
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if a.output != "" && !slices.Contains(formats, a.output) {
			return fmt.Errorf("-o %s: the formats are %s", a.output, strings.Join(formats, ", "))
		}
		return nil
	}
}
