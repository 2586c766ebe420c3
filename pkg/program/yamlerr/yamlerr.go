// Package yamlerr gives the YAML library's errors the right line, and names the usual causes in text that was pasted.
// It also refuses what would cost that library too much.
package yamlerr

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Error is what is wrong at a line of a document.
type Error struct {
	Line    int
	Message string
}

func (e Error) Error() string { return fmt.Sprintf("line %d: %s", e.Line, e.Message) }

var withLine = regexp.MustCompile(`line (\d+): (.*)`)

// From takes the line out of an error of the YAML library. fallback is for an error that names none.
func From(err error, fallback int) Error {
	found := withLine.FindStringSubmatch(err.Error())
	if found == nil {
		return Error{fallback, strings.TrimPrefix(err.Error(), "yaml: ")}
	}
	line, _ := strconv.Atoi(found[1])
	return Error{line, found[2]}
}

// Syntax finds the first line with which a document stops parsing: the
// parser names the start of the enclosing block, or no line at all.
func Syntax(err error, document string) Error {
	// Each try parses the document again, so a large one gets fewer.
	mostLines := min(300, (4<<20)/(len(document)+1))
	found := From(err, 1)
	lines := strings.SplitAfter(document, "\n")
	first := max(1, found.Line)
	for end := first; end <= min(len(lines), first+mostLines); end++ {
		if again := yaml.Unmarshal([]byte(strings.Join(lines[:end], "")), new(yaml.Node)); again != nil && again.Error() == err.Error() {
			found.Line = end
			break
		}
	}
	// Text pasted from a web page can cause an error on a later line than its own.
	for i, line := range lines[:min(len(lines), found.Line)] {
		text, _, _ := strings.Cut(strings.TrimLeft(line, " "), "#")
		switch {
		case strings.HasPrefix(text, "```"):
			return Error{i + 1, "a Markdown fence; remove the line"}
		case strings.HasPrefix(text, "//"):
			return Error{i + 1, "a // comment, which neither YAML nor JSON has"}
		case strings.HasPrefix(text, "\u00a0") || strings.Contains(text, ":\u00a0") || strings.HasPrefix(text, "-\u00a0"):
			return Error{i + 1, "a no-break space; replace it by a plain one"}
		case i+1 == found.Line && strings.HasPrefix(text, "\t"):
			found.Message = "a tab in the indentation; YAML needs spaces"
		}
	}
	return found
}
