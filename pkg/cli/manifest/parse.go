package manifest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ovnlb/ovnlb/pkg/program/yamlerr"
)

// maxObjectSize is the largest request that an API server takes.
const maxObjectSize = 3 << 20

// syntax is how YAML or JSON is read.
type syntax struct {
	// parse returns trees whose lines are the file's, up to the first mistake.
	parse     func(part) ([]*yaml.Node, *yamlerr.Error)
	splitList func(part) (head part, items iter.Seq[part])
}

func (r *Reader) readText(file string, text []byte) {
	r.file, r.limits, r.pastLimit = file, yamlerr.Limits{}, false
	whole := part{text: normalize(text)}
	if at := slices.IndexFunc(whole.text, isControl); at >= 0 {
		_, rest := whole.cut(at)
		r.failf(rest.before+1, "the control character %q, which YAML and JSON forbid; if this is text, save it as UTF-8", whole.text[at])
		return
	}
	var notJSON *yamlerr.Error
	start := bytes.TrimLeft(whole.text, " \t\n")
	if bytes.HasPrefix(start, []byte("{")) || bytes.HasPrefix(start, []byte("[")) {
		notJSON = whole.jsonMistake()
		if notJSON == nil {
			r.readParts(syntax{parseJSON, splitJSONList}, whole.jsonValues(false))
			return
		}
	}
	// Each document is parsed apart, so that a bad one does not hide those after it.
	before := len(r.Errors)
	r.readParts(syntax{parseYAML, splitYAMLList}, whole.splitAtLines(beginsWith("---")))
	// YAML's flow style starts as JSON does, but seldom with a quoted key.
	if notJSON != nil && r.unparsed && bytes.HasPrefix(bytes.TrimLeft(start, "{[ \t\n"), []byte(`"`)) {
		r.Errors = r.Errors[:before]
		r.fail(*notJSON)
	}
}

func (r *Reader) readParts(s syntax, documents iter.Seq[part]) {
	r.unparsed = false
	for document := range documents {
		switch {
		case r.stopped():
			return
		case checkSize(document) != nil:
			r.readLongList(s, document)
		default:
			r.readPart(s, document, metav1.TypeMeta{})
		}
	}
}

// readLongList reads a List one item at a time.
func (r *Reader) readLongList(s syntax, document part) {
	head, items := s.splitList(document)
	var meta typeMeta
	roots := r.parse(s, head)
	if len(roots) != 1 || roots[0].Decode(&meta) != nil || !strings.HasSuffix(meta.Kind, "List") {
		if len(roots) > 0 {
			r.refuse(*checkSize(document))
		}
		return
	}
	for item := range items {
		if r.stopped() {
			return
		}
		r.readPart(s, item, meta.ofItems())
	}
}

func (r *Reader) readPart(s syntax, p part, implied metav1.TypeMeta) {
	for _, root := range r.parse(s, p) {
		r.visit(root, implied, 0)
	}
}

// parse returns nothing for a part that is past a limit.
func (r *Reader) parse(s syntax, p part) []*yaml.Node {
	if err := checkSize(p); err != nil {
		r.refuse(*err)
		return nil
	}
	roots, err := s.parse(p)
	if err != nil {
		r.unparsed = true
		r.fail(*err)
	}
	for _, root := range roots {
		if err := r.limits.Check(root); err != nil {
			r.pastLimit = true
			r.fail(*err)
			return nil
		}
	}
	return roots
}

// checkSize returns why a part is too large to be parsed at once, or nil.
func checkSize(p part) *yamlerr.Error {
	if len(p.text) > maxObjectSize {
		const tooLarge = "an object larger than the limit of %d MiB, which no API server takes; only a List as kubectl prints it may be larger"
		return &yamlerr.Error{Line: p.before + 1, Message: fmt.Sprintf(tooLarge, maxObjectSize>>20)}
	}
	err := yamlerr.CheckMarks(p.text)
	if err != nil {
		err.Line += p.before
	}
	return err
}

func (r *Reader) refuse(why yamlerr.Error) {
	r.pastLimit, r.unparsed = true, true
	r.fail(why)
}

func isControl(b byte) bool { return b < ' ' && b != '\n' && b != '\t' }

// normalize returns text with Unix line ends, and without the byte order marks of concatenated files.
func normalize(text []byte) []byte {
	for _, change := range [][2]string{{"\ufeff", ""}, {"\r\n", "\n"}, {"\r", "\n"}} {
		// A replacement copies the text even if it finds nothing.
		if bytes.Contains(text, []byte(change[0])) {
			text = bytes.ReplaceAll(text, []byte(change[0]), []byte(change[1]))
		}
	}
	return text
}

var (
	directive = regexp.MustCompile(`(?m)^%YAML .*$`)
	template  = regexp.MustCompile(`(?m)^[^#'"\n]*\{\{`)
)

func parseYAML(p part) (roots []*yaml.Node, mistake *yamlerr.Error) {
	document := string(p.text)
	if strings.Contains(document, "%YAML ") {
		document = directive.ReplaceAllString(document, "")
	}
	for decoder := yaml.NewDecoder(strings.NewReader(document)); ; {
		var root yaml.Node
		if err := decoder.Decode(&root); errors.Is(err, io.EOF) {
			return roots, nil
		} else if err != nil {
			return roots, new(syntaxError(err, document, p.before))
		}
		adjust(&root, p.before)
		// A value in double braces parses, as a map whose key is a map.
		if line := templateLine(&root); line > 0 {
			return roots, &yamlerr.Error{Line: line, Message: renderFirst}
		}
		roots = append(roots, root.Content...)
	}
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

// parseJSON is for text that is known to be JSON.
func parseJSON(p part) ([]*yaml.Node, *yamlerr.Error) {
	decoder := p.jsonDecoder()
	open := []*yaml.Node{{}}
	for rest := p; ; {
		token, err := decoder.ReadToken()
		if err != nil {
			return open[0].Content, nil
		}
		_, rest = rest.cut(int(decoder.InputOffset()) - (len(p.text) - len(rest.text)))
		node := &yaml.Node{Kind: yaml.ScalarNode, Value: token.String(), Line: rest.before + 1}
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
