// Package config holds the programs' settings. Each comes from the first of: a
// flag, the --config file, Kube-OVN's environment variable, the default.
package config

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/pflag"
	"k8s.io/klog/v2"
	"sigs.k8s.io/yaml"

	"github.com/ovnlb/ovnlb/pkg/program/serve"
)

// APIVersion is the version of the configuration files.
const APIVersion = "ovnlb.io/v1"

// Settings are the configuration of one program.
type Settings interface {
	program() program
	groups() []group
	// validate returns every mistake.
	validate() []error
}

type program struct {
	name, kind, summary string
}

// group is a section of --help.
type group struct {
	title string
	flags *pflag.FlagSet
}

func newGroup(title string, define func(*pflag.FlagSet)) group {
	flags := pflag.NewFlagSet(title, pflag.ContinueOnError)
	flags.SortFlags = false
	define(flags)
	return group{title, flags}
}

// general are the flags that are not settings.
type general struct {
	file, writeTo string
	help, version bool
}

func (g *general) group() group {
	return newGroup("General", func(f *pflag.FlagSet) {
		f.StringVar(&g.file, "config", "", "Read settings from this `file`. Flags override it.")
		f.StringVar(&g.writeTo, "write-config-to", "", "Write the settings to this `file` (- for standard output) and exit.")
		logging := flag.NewFlagSet("", flag.ContinueOnError)
		klog.InitFlags(logging)
		f.AddGoFlag(logging.Lookup("v"))
		f.Lookup("v").Usage = "How much to log; 2 adds each transaction and flow."
		f.BoolVar(&g.version, "version", false, "Print the version and exit.")
		f.BoolVarP(&g.help, "help", "h", false, "Print this and exit.")
	})
}

// Load fills settings, which start as the defaults, from the command line and
// the file that it names. The error lists every mistake. run is false if the
// command line asked for something that Load has now done.
func Load(settings Settings, args []string, stdout io.Writer) (run bool, err error) {
	var g general
	groups := append(settings.groups(), g.group())
	given, errs := parse(groups, args)
	// The flags are set before the file, to find it, and again after, to override it.
	errs = append(errs, set(given)...)
	switch {
	case g.help:
		return false, usage(stdout, settings.program(), groups)
	case g.version:
		_, err := fmt.Fprintln(stdout, settings.program().name, serve.Version())
		return false, err
	case g.file != "":
		errs = append(errs, readFile(g.file, settings)...)
		set(given)
	}
	for _, mistake := range settings.validate() {
		// --write-config-to writes a template, which may lack required settings.
		if g.writeTo == "" || !errors.Is(mistake, errRequired) {
			errs = append(errs, mistake)
		}
	}
	if len(errs) > 0 {
		return false, errors.Join(errs...)
	}
	if g.writeTo != "" {
		return false, write(settings, g.writeTo, stdout)
	}
	return true, nil
}

type givenFlag struct {
	flag  *pflag.Flag
	value string
}

// parse continues after a bad flag, where pflag would stop, so that every mistake is reported.
func parse(groups []group, args []string) (given []givenFlag, errs []error) {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	for _, group := range groups {
		flags.AddFlagSet(group.flags)
	}
	for len(args) > 0 {
		take := 1
		note := func(f *pflag.Flag, value string) error {
			given = append(given, givenFlag{f, value})
			return nil
		}
		err := flags.ParseAll(args[:1], note)
		valueFollows := len(args) > 1 && !strings.HasPrefix(args[1], "--")
		if _, wantsValue := errors.AsType[*pflag.ValueRequiredError](err); wantsValue && valueFollows {
			take, err = 2, flags.ParseAll(args[:2], note)
		} else if err != nil && valueFollows && !strings.Contains(args[0], "=") && !strings.HasPrefix(args[1], "-") {
			take = 2 // The value of an unknown flag is not a second mistake.
		}
		if err == nil && flags.NArg() > 0 {
			err = fmt.Errorf("unexpected argument %q; a flag's value follows an equals sign", args[0])
		}
		if err != nil {
			errs = append(errs, err)
		}
		args = args[take:]
	}
	return given, errs
}

func set(given []givenFlag) (errs []error) {
	for _, g := range given {
		before := g.flag.Value.String()
		if err := g.flag.Value.Set(g.value); err != nil {
			errs = append(errs, fmt.Errorf("--%s: %q is not a valid %s", g.flag.Name, g.value, g.flag.Value.Type()))
			_ = g.flag.Value.Set(before) // A failed Set leaves zero, which would be reported again.
		}
	}
	return errs
}

func usage(out io.Writer, p program, groups []group) error {
	text := fmt.Sprintf("%s\n\nUsage:\n  %s [flags]\n", p.summary, p.name)
	for _, g := range groups {
		text += fmt.Sprintf("\n%s flags:\n%s", g.title, g.flags.FlagUsagesWrapped(120))
	}
	_, err := io.WriteString(out, text)
	return err
}

func write(settings Settings, path string, stdout io.Writer) error {
	data, err := yaml.Marshal(settings)
	if err != nil {
		return err
	}
	data = slices.Concat(fmt.Appendf(nil, "apiVersion: %s\nkind: %s\n", APIVersion, settings.program().kind), data)
	if path == "-" {
		_, err = stdout.Write(data)
	} else {
		err = os.WriteFile(path, data, 0o644)
	}
	if err != nil {
		return fmt.Errorf("--write-config-to: %w", err)
	}
	return nil
}

// Main loads settings and runs a program. It returns the exit status: 2 for a
// mistake in the settings, 1 for any other failure.
func Main(settings Settings, args []string, run func(context.Context) error) int {
	defer klog.Flush()
	name := settings.program().name
	proceed, err := Load(settings, args, os.Stdout)
	if err != nil {
		fmt.Fprintf(os.Stderr, "%s: cannot start:\n  %s\nSee %s --help.\n", name, strings.ReplaceAll(err.Error(), "\n", "\n  "), name)
		return 2
	}
	if !proceed {
		return 0
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // A second signal ends the process at once.
	if err := run(ctx); err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", name, err)
		return 1
	}
	return 0
}
