package manifest

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/ovnlb/ovnlb/pkg/program/yamlerr"
)

// parse returns a file's documents as trees whose lines are the file's.
func parse(data []byte) ([]*yaml.Node, []yamlerr.Error) {
	text := normalize(data)
	if at := strings.IndexFunc(text, func(r rune) bool { return r < ' ' && r != '\n' && r != '\t' }); at >= 0 {
		message := fmt.Sprintf("the control character %q; this is not a YAML or JSON file", text[at])
		return nil, []yamlerr.Error{{Line: 1 + strings.Count(text[:at], "\n"), Message: message}}
	}
	start := strings.TrimLeft(text, " \t\n")
	if !strings.HasPrefix(start, "{") && !strings.HasPrefix(start, "[") {
		return parseYAML(text)
	}
	roots, notJSON := parseJSON(text)
	if notJSON == nil {
		return roots, nil
	}
	// YAML's flow style starts as JSON does, but seldom with a quoted key.
	roots, errs := parseYAML(text)
	if len(errs) > 0 && strings.HasPrefix(strings.TrimLeft(start, "{[ \t\n"), `"`) {
		return nil, []yamlerr.Error{*notJSON}
	}
	return roots, errs
}

// normalize returns UTF-8 with Unix line ends, and without the byte order marks of concatenated
// files. UTF-16 that lacks a mark becomes ASCII once its zero bytes are removed. Its other
// characters are corrupted, but they occur only in comments and in annotations that we do not read.
func normalize(data []byte) string {
	text, _, _ := transform.String(unicode.BOMOverride(unicode.UTF8.NewDecoder()), string(data)) // It replaces what it cannot decode.
	text = strings.ReplaceAll(text, "\x00", "")
	text = strings.NewReplacer("\ufeff", "", "\r\n", "\n", "\r", "\n").Replace(strings.TrimRight(text, "\x1a"))
	return noisyComment.ReplaceAllString(text, "$1")
}

// noisyComment matches a comment with a control character in it, which YAML would refuse.
var noisyComment = regexp.MustCompile(`(?m)((?:^|[ \t])#).*[\x01-\x08\x0b-\x1f\x7f].*$`)

var (
	separator = regexp.MustCompile(`(?m)^---([ \t]|$)`)
	directive = regexp.MustCompile(`(?m)^%YAML .*$`)
	template  = regexp.MustCompile(`(?m)^[^#'"\n]*\{\{`)
)

// parseYAML parses each document apart, so that a bad one does not hide those after it.
func parseYAML(text string) (roots []*yaml.Node, errs []yamlerr.Error) {
	text = directive.ReplaceAllString(text, "")
	from, before := 0, 0
	for _, next := range append(separator.FindAllStringIndex(text, -1), []int{len(text)}) {
		document := text[from:next[0]]
		for decoder := yaml.NewDecoder(strings.NewReader(document)); ; {
			var root yaml.Node
			if err := decoder.Decode(&root); err != nil {
				if !errors.Is(err, io.EOF) {
					errs = append(errs, syntaxError(err, document, before))
				}
				break
			}
			adjust(&root, before)
			// A value in double braces parses, as a map whose key is a map.
			if line := templateLine(&root); line > 0 {
				errs = append(errs, yamlerr.Error{Line: line, Message: renderFirst})
				break
			}
			roots = append(roots, root.Content...)
		}
		from, before = next[0], before+strings.Count(document, "\n")
	}
	return roots, errs
}

const renderFirst = "this is a template; render it first, as with: helm template CHART | kubectl ovnlb plan -f -"

func templateLine(node *yaml.Node) int {
	for i, child := range node.Content {
		if node.Kind == yaml.MappingNode && i%2 == 0 && child.Kind == yaml.MappingNode {
			return child.Line
		}
		if line := templateLine(child); line > 0 {
			return line
		}
	}
	return 0
}

// syntaxError describes why a document does not parse. before is the number of lines that precede it.
func syntaxError(err error, document string, before int) yamlerr.Error {
	if at := template.FindStringIndex(document); at != nil {
		return yamlerr.Error{Line: before + 1 + strings.Count(document[:at[0]], "\n"), Message: renderFirst}
	}
	found := yamlerr.Syntax(err, document)
	found.Line += before
	return found
}

// adjust moves a tree to its place in the file, and types its scalars as kubectl does.
func adjust(node *yaml.Node, before int) {
	node.Line += before
	for i, child := range node.Content {
		isKey := node.Kind == yaml.MappingNode && i%2 == 0
		switch word := strings.ToLower(child.Value); {
		case child.Kind != yaml.ScalarNode || child.Tag == "!!merge":
		case isKey || child.Tag == "!!timestamp":
			child.Tag = "!!str"
		case child.Style != 0:
		case word == "yes" || word == "on":
			child.Tag, child.Value = "!!bool", "true"
		case word == "no" || word == "off":
			child.Tag, child.Value = "!!bool", "false"
		}
		adjust(child, before)
	}
}

// parseJSON accepts a stream of values, as jq prints, and the escapes that YAML lacks.
func parseJSON(text string) ([]*yaml.Node, *yamlerr.Error) {
	decoder := jsontext.NewDecoder(strings.NewReader(text), jsontext.AllowInvalidUTF8(true))
	line, counted := 1, int64(0)
	lineAt := func(offset int64) int {
		offset = min(max(offset, counted), int64(len(text)))
		line, counted = line+strings.Count(text[counted:offset], "\n"), offset
		return line
	}
	open := []*yaml.Node{{}}
	for {
		token, err := decoder.ReadToken()
		if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
			return nil, &yamlerr.Error{Line: lineAt(syntax.ByteOffset), Message: "bad JSON: " + syntax.Err.Error()}
		} else if err != nil {
			return open[0].Content, nil
		}
		node := &yaml.Node{Kind: yaml.ScalarNode, Value: token.String(), Line: lineAt(decoder.InputOffset())}
		parent := open[len(open)-1]
		switch token.Kind() {
		case '}', ']':
			open = open[:len(open)-1]
			continue
		case '{':
			node.Kind, open = yaml.MappingNode, append(open, node)
		case '[':
			node.Kind, open = yaml.SequenceNode, append(open, node)
		case '"':
			node.Tag = "!!str"
		case 'n':
			node.Tag = "!!null"
		default:
		}
		parent.Content = append(parent.Content, node)
	}
}
