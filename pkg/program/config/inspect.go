package config

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/pflag"
)

// Inspect fills c from the arguments of a controller that runs elsewhere. readFile
// fetches its --config file. Arguments that this version does not know are returned,
// since that controller may be newer. Paths and addresses are not checked.
func (c *Controller) Inspect(args []string, readFile func(path string) ([]byte, error)) (unknown []error, err error) {
	var g general
	all := pflag.NewFlagSet("", pflag.ContinueOnError)
	all.SetOutput(io.Discard)
	for _, group := range append(c.groups(), g.group()) {
		all.AddFlagSet(group.flags)
	}
	given, unknown := parse(all, args)
	// Setting -v would change the verbosity of this process.
	given = slices.DeleteFunc(given, func(f givenFlag) bool { return f.flag.Name == "v" })
	m := mistakes(set(given))
	if g.file != "" {
		data, err := readFile(g.file)
		if err != nil {
			return nil, fmt.Errorf("--config %s: %w", g.file, err)
		}
		for _, mistake := range Decode(data, c) {
			unknown = append(unknown, fmt.Errorf("%s: %w", g.file, mistake))
		}
		set(given)
	}
	c.checkBalancing(&m)
	return unknown, errors.Join(m...)
}
