package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"text/tabwriter"

	"golang.org/x/term"
	"sigs.k8s.io/yaml"
)

// colour is an ANSI code.
type colour string

const (
	red    colour = "31"
	green  colour = "32"
	yellow colour = "33"
	plain  colour = "39"
	bold   colour = "1"
)

// page buffers the text that a command prints.
type page struct {
	bytes.Buffer
	coloured bool
}

func (p *page) linef(format string, args ...any) { _, _ = fmt.Fprintf(p, format+"\n", args...) }

func (p *page) paint(c colour, text string) string {
	if !p.coloured {
		return text
	}
	return "\x1b[" + string(c) + "m" + text + "\x1b[0m"
}

// table aligns rows as kubectl does. A column before the last must be painted in every row or in none.
func (p *page) table(indent string, rows [][]string) {
	w := tabwriter.NewWriter(p, 0, 0, 3, ' ', 0)
	for _, row := range rows {
		_, _ = io.WriteString(w, indent+strings.Join(row, "\t")+"\n")
	}
	_ = w.Flush() // Writing to a buffer cannot fail.
}

// print writes value in the format of -o, or else what text puts on the page.
func (a *app) print(value any, text func(*page)) error {
	file, isFile := a.Out.(*os.File)
	p := &page{coloured: isFile && term.IsTerminal(int(file.Fd())) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"}
	switch a.output {
	case "json":
		encoder := json.NewEncoder(p)
		encoder.SetIndent("", "  ")
		encoder.SetEscapeHTML(false)
		if err := encoder.Encode(value); err != nil {
			return err
		}
	case "yaml":
		data, err := yaml.Marshal(value)
		if err != nil {
			return err
		}
		p.Write(data)
	default:
		text(p)
	}
	_, err := p.WriteTo(a.Out)
	return err
}

// foundIf returns errFound if something was found and printing it succeeded, and otherwise err.
func foundIf(found bool, err error) error {
	if err == nil && found {
		return errFound
	}
	return err
}

// pairs returns "prefix key separator value" for each entry, sorted.
func pairs(prefix string, m map[string]string, separator string) []string {
	var lines []string
	for _, key := range slices.Sorted(maps.Keys(m)) {
		lines = append(lines, strings.TrimSpace(prefix+key+separator+m[key]))
	}
	return lines
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

func texts[T fmt.Stringer](values []T) []string {
	out := make([]string, len(values))
	for i, value := range values {
		out[i] = value.String()
	}
	return out
}
