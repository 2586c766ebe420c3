package manifest

import (
	"bytes"
	"errors"
	"iter"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/ovnlb/ovnlb/pkg/program/yamlerr"
)

// part is some of a file's text, and the number of lines that precede it. A parsed
// tree takes 40 times the memory of its text, so a file is cut up before it is parsed.
type part struct {
	text   []byte
	before int
}

// cut returns what precedes an offset, and the rest.
func (p part) cut(at int) (head, tail part) {
	return part{p.text[:at], p.before}, part{p.text[at:], p.before + bytes.Count(p.text[:at], []byte("\n"))}
}

// cutAtLine cuts before the first line that matches, other than the very first. If there is none, tail is empty.
func (p part) cutAtLine(matches func(line []byte) bool) (head, tail part) {
	at := 0
	for line := range bytes.Lines(p.text) {
		if at > 0 && matches(line) {
			break
		}
		at += len(line)
	}
	return p.cut(at)
}

// splitAtLines yields the parts that begin at each line that matches.
func (p part) splitAtLines(matches func(line []byte) bool) iter.Seq[part] {
	return func(yield func(part) bool) {
		for rest := p; len(rest.text) > 0; {
			var next part
			next, rest = rest.cutAtLine(matches)
			if !yield(next) {
				return
			}
		}
	}
}

// beginsWith returns a test for the lines whose first word is a marker, after the indentation that the marker has.
func beginsWith(marker string) func(line []byte) bool {
	return func(line []byte) bool {
		rest, found := bytes.CutPrefix(line, []byte(marker))
		return found && (len(rest) == 0 || bytes.ContainsAny(rest[:1], " \t\n"))
	}
}

// splitYAMLList takes the items out of a List in block style, as kubectl prints it. A document with no such items is all head.
func splitYAMLList(document part) (head part, items iter.Seq[part]) {
	start, rest := document.cutAtLine(beginsWith("items:"))
	if beginsWith("items:")(document.text) {
		start, rest = document.cut(0)
	}
	key, rest := rest.cutAtLine(func(line []byte) bool { return beginsWith("-")(bytes.TrimLeft(line, " ")) })
	sequence, end := rest.cutAtLine(func(line []byte) bool { return !bytes.ContainsAny(line[:1], " -#\n") })
	indent := sequence.text[:len(sequence.text)-len(bytes.TrimLeft(sequence.text, " "))]
	head = part{bytes.Join([][]byte{start.text, key.text, end.text}, nil), document.before}
	return head, sequence.splitAtLines(beginsWith(string(indent) + "-"))
}

// jsonValues yields the values in a stream. If inside is set, it yields those of the first
// value instead: a list's items, or a map's keys and values in turn. It ends at a mistake.
func (p part) jsonValues(inside bool) iter.Seq[part] {
	return func(yield func(part) bool) {
		decoder := p.jsonDecoder()
		if inside {
			_, _ = decoder.ReadToken() // After a mistake, the next read fails too.
		}
		for rest := p; ; {
			value, err := decoder.ReadValue()
			if err != nil {
				return
			}
			var next part
			_, rest = rest.cut(int(decoder.InputOffset()) - len(value) - (len(p.text) - len(rest.text)))
			next, rest = rest.cut(len(value))
			if !yield(next) {
				return
			}
		}
	}
}

// jsonDecoder accepts the escapes that YAML lacks. It does not copy from a Buffer.
func (p part) jsonDecoder() *jsontext.Decoder {
	return jsontext.NewDecoder(bytes.NewBuffer(p.text), jsontext.AllowInvalidUTF8(true))
}

// jsonMistake returns nil for a stream of JSON values, as jq prints.
func (p part) jsonMistake() *yamlerr.Error {
	for decoder := p.jsonDecoder(); ; {
		_, err := decoder.ReadValue()
		if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
			_, rest := p.cut(min(int(syntax.ByteOffset), len(p.text)))
			return &yamlerr.Error{Line: rest.before + 1, Message: "bad JSON: " + syntax.Err.Error()}
		} else if err != nil {
			return nil
		}
	}
}

// splitJSONList takes the items out of a List, or of a bare list. A value with no items is all head.
func splitJSONList(value part) (head part, items iter.Seq[part]) {
	if value.text[0] == '[' {
		return part{[]byte(`{"kind": "List"}`), value.before}, value.jsonValues(true)
	}
	var members [][]byte
	var key []byte
	var list part
	for next := range value.jsonValues(true) {
		switch {
		case key == nil:
			key = next.text
			continue
		case string(key) == `"items"` && next.text[0] == '[':
			list = next
		default:
			members = append(members, bytes.Join([][]byte{key, next.text}, []byte(":")))
		}
		key = nil
	}
	return part{bytes.Join([][]byte{[]byte("{"), bytes.Join(members, []byte(",")), []byte("}")}, nil), value.before}, list.jsonValues(true)
}
