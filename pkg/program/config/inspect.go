package config

import (
	"errors"
	"fmt"
	"slices"
)

// Inspect fills c from the arguments of a controller that runs elsewhere. readFile
// fetches its --config file. Arguments that this version does not know are returned,
// since that controller may be newer. Paths and addresses are not checked.
func (c *Controller) Inspect(args []string, readFile func(path string) ([]byte, error)) (unknown []error, err error) {
	var g general
	given, unknown := parse(append(c.groups(), g.group()), args)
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
